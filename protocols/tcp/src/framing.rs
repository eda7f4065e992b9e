//! Cutting a stream into lines or frames.

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    #[default]
    Lines,
    /// Four bytes of length, big-endian, before each frame.
    Length,
}

pub struct TooLong;

pub struct Cutter {
    framing: Framing,
    /// How much of an unfinished line has been searched, so that a long one is searched once.
    searched: usize,
    is_at_start: bool,
}

impl Cutter {
    pub fn new(framing: Framing) -> Self {
        Self { framing, searched: 0, is_at_start: true }
    }

    /// The piece that `input` starts with, once it is whole, and the bytes that it took.
    pub fn next<'a>(&mut self, input: &'a [u8], longest: usize) -> Result<Option<(&'a [u8], usize)>, TooLong> {
        if self.framing == Framing::Length {
            let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
            let length = u32::from_be_bytes(*length) as usize;
            return if length > longest {
                Err(TooLong)
            } else {
                Ok(rest.get(..length).map(|frame| (frame, 4 + length)))
            };
        }
        let Some(end) = memchr::memchr(b'\n', &input[self.searched..]).map(|at| self.searched + at) else {
            self.searched = input.len();
            return if input.len() > longest + BOM.len() + 1 { Err(TooLong) } else { Ok(None) };
        };
        self.searched = 0;
        let line = self.trimmed(&input[..end]);
        if line.len() > longest { Err(TooLong) } else { Ok(Some((line, end + 1))) }
    }

    /// A file sent through `nc` may start with a BOM and end its lines with CRLF.
    pub fn trimmed<'a>(&mut self, line: &'a [u8]) -> &'a [u8] {
        let line = line.strip_prefix(BOM).filter(|_| self.is_at_start).unwrap_or(line);
        self.is_at_start = false;
        line.strip_suffix(b"\r").unwrap_or(line)
    }

    pub fn framing(&self) -> Framing {
        self.framing
    }
}
