//! Cutting a stream into lines or frames.

use std::net::{IpAddr, Ipv6Addr};

use lanemq_runtime::without_bom;

/// An unfinished line may be this much over the limit, for a BOM and a CR.
const TRIMMED_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Lines,
    /// Each frame starts with four bytes of length, big-endian.
    Length,
    /// Frames start as with `Length`. Each then has its sender's IPv6 or mapped address, and the body of one datagram.
    Datagram,
}

pub fn put_datagram(out: &mut Vec<u8>, from: IpAddr, body: &[u8]) {
    let from = match from {
        IpAddr::V4(from) => from.to_ipv6_mapped(),
        IpAddr::V6(from) => from,
    };
    out.extend_from_slice(&((size_of::<Ipv6Addr>() + body.len()) as u32).to_be_bytes());
    out.extend_from_slice(&from.octets());
    out.extend_from_slice(body);
}

pub fn take_datagram(frame: &[u8]) -> Option<(IpAddr, &[u8])> {
    frame.split_first_chunk::<16>().map(|(from, body)| (Ipv6Addr::from(*from).to_canonical(), body))
}

pub struct TooLong;

pub struct Framer {
    framing: Framing,
    /// This is how much of an unfinished line has been searched, so that a long one is searched once.
    searched: usize,
    is_at_start: bool,
}

impl Framer {
    pub fn new(framing: Framing) -> Self {
        Self { framing, searched: 0, is_at_start: true }
    }

    /// Returns the piece that `input` starts with, once it is whole, and the bytes that it took.
    pub fn next<'a>(&mut self, input: &'a [u8], max_length: usize) -> Result<Option<(&'a [u8], usize)>, TooLong> {
        if self.framing != Framing::Lines {
            let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
            let length = u32::from_be_bytes(*length) as usize;
            return if length > max_length {
                Err(TooLong)
            } else {
                Ok(rest.get(..length).map(|frame| (frame, 4 + length)))
            };
        }
        let Some(end) = memchr::memchr(b'\n', &input[self.searched..]).map(|at| self.searched + at) else {
            self.searched = input.len();
            return if input.len() > max_length + TRIMMED_BYTES { Err(TooLong) } else { Ok(None) };
        };
        self.searched = 0;
        let line = self.trimmed(&input[..end]);
        if line.len() > max_length { Err(TooLong) } else { Ok(Some((line, end + 1))) }
    }

    /// A file sent through `nc` may start with a BOM and end its lines with CRLF.
    pub fn trimmed<'a>(&mut self, line: &'a [u8]) -> &'a [u8] {
        let line = if self.is_at_start { without_bom(line) } else { line };
        self.is_at_start = false;
        line.strip_suffix(b"\r").unwrap_or(line)
    }

    pub fn framing(&self) -> Framing {
        self.framing
    }
}
