//! Finding whole frames in a connection's input. No byte is searched twice, however the input is split.

use lanemq_core::Refusal;

use super::headers::parse_header;
use super::{Frame, Version};

const MAX_HEAD_BYTES: usize = 256 << 10;
/// The headers of the protocol itself come on top of `limits.properties`.
const OWN_HEADERS: usize = 32;

pub struct FrameLimits {
    /// The name of the limit on a body, and its bytes.
    pub body: (&'static str, usize),
    pub properties: usize,
}

pub enum Decoded<'a> {
    /// These many bytes were line ends between frames.
    Heartbeats(usize),
    /// The number is the frame's length in the input.
    Frame(Frame<'a>, usize),
    Incomplete,
}

#[derive(Default)]
pub struct Decoder {
    /// So many bytes of the first frame have been searched for the end of its head, or of its body.
    searched: usize,
    head: Option<Head>,
}

#[derive(Clone, Copy)]
struct Head {
    length: usize,
    content_length: Option<usize>,
}

impl Decoder {
    /// Until it returns a frame, each call must have the same start of `input`. An error is the cause of the damage.
    pub fn decode<'a>(
        &mut self,
        input: &'a [u8],
        version: Version,
        limits: &FrameLimits,
    ) -> Result<Decoded<'a>, String> {
        let line_ends = input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
        if line_ends > 0 {
            return Ok(Decoded::Heartbeats(line_ends));
        }
        let mut parsed = None;
        let head = match self.head {
            Some(head) => head,
            None => {
                let Some(length) = self.find_end_of_head(input)? else { return Ok(Decoded::Incomplete) };
                let frame = parsed.insert(parse_head(&input[..length], version, limits)?);
                let content_length = frame.number("content-length").map_err(|error| error.to_string())?;
                self.searched = length;
                *self.head.insert(Head { length, content_length })
            }
        };
        let Some(end) = self.find_end_of_body(input, head, limits)? else { return Ok(Decoded::Incomplete) };
        *self = Self::default();
        let frame = match parsed {
            Some(frame) => frame,
            None => parse_head(&input[..head.length], version, limits)?,
        };
        Ok(Decoded::Frame(Frame { body: &input[head.length..end], ..frame }, end + 1))
    }

    /// Returns the length of the head with its empty line.
    fn find_end_of_head(&mut self, input: &[u8]) -> Result<Option<usize>, String> {
        let window = &input[..input.len().min(MAX_HEAD_BYTES)];
        for offset in memchr::memchr2_iter(b'\n', 0, &window[self.searched..]) {
            let index = self.searched + offset;
            if window[index] == 0 {
                return Err("a frame has a NUL before the empty line that ends its headers".into());
            }
            if window[..index].ends_with(b"\n") || window[..index].ends_with(b"\n\r") {
                return Ok(Some(index + 1));
            }
        }
        self.searched = window.len();
        if input.len() >= MAX_HEAD_BYTES {
            return Err(format!("the headers of a frame may have at most {MAX_HEAD_BYTES} bytes"));
        }
        Ok(None)
    }

    /// Returns the index of the frame's NUL.
    fn find_end_of_body(&mut self, input: &[u8], head: Head, limits: &FrameLimits) -> Result<Option<usize>, String> {
        let (limit_name, limit) = limits.body;
        let too_large = || Err(Refusal::limit(limit_name, limit).to_string());
        if let Some(content_length) = head.content_length {
            if content_length > limit {
                return too_large();
            }
            return match input.get(head.length + content_length) {
                None => Ok(None),
                Some(0) => Ok(Some(head.length + content_length)),
                Some(_) => Err("a body does not end with a NUL where its content-length, in bytes, says".into()),
            };
        }
        let end = memchr::memchr(0, &input[self.searched..]).map(|offset| self.searched + offset);
        self.searched = input.len();
        if end.unwrap_or(input.len()) - head.length > limit { too_large() } else { Ok(end) }
    }
}

fn parse_head<'a>(head: &'a [u8], version: Version, limits: &FrameLimits) -> Result<Frame<'a>, String> {
    let head = str::from_utf8(head).map_err(|_| "the command or a header of a frame is not UTF-8")?;
    let mut lines = head.lines();
    let command = lines.next().unwrap_or_default().trim();
    let mut headers = Vec::new();
    for line in lines.take_while(|line| !line.is_empty()) {
        if headers.len() >= limits.properties + OWN_HEADERS {
            return Err(Refusal::limit("properties", limits.properties).to_string());
        }
        headers.push(match (command, line.split_once(':')) {
            // These frames have no escapes, and a space may be part of a password.
            ("CONNECT" | "STOMP", Some((name, value))) => (name.into(), value.into()),
            _ => parse_header(line, version)?,
        });
    }
    Ok(Frame { command, headers, body: &[] })
}
