//! Writing the fields of one command, in either encoding.

use std::ops::Range;

use super::{Encoding, JavaText};

/// The bits come before the fields. A fixed space for them lets a command be written in one pass.
const FLAG_BYTES: usize = 16;

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    encoding: Encoding,
    /// These are the numbers of the bits in `out` that are still free for flags.
    free_flags: Range<usize>,
}

impl<'a> Writer<'a> {
    pub fn loose(out: &'a mut Vec<u8>) -> Self {
        Self { out, encoding: Encoding::LOOSE, free_flags: 0..0 }
    }

    pub fn frame(out: &mut Vec<u8>, encoding: Encoding, kind: u8, fields: impl FnOnce(&mut Writer)) {
        Self::frame_with_flags(out, encoding, kind, FLAG_BYTES as u16, fields);
    }

    /// A command with a list needs more space for its bits than others.
    #[inline]
    pub fn frame_with_flags(
        out: &mut Vec<u8>,
        encoding: Encoding,
        kind: u8,
        flag_bytes: u16,
        fields: impl FnOnce(&mut Writer),
    ) {
        let start = out.len();
        out.extend_from_slice(&[0, 0, 0, 0, kind]);
        let mut free_flags = 0..0;
        if encoding.is_tight {
            match flag_bytes.to_be_bytes() {
                [0, short @ ..64] => out.push(short),
                [high, low] => out.extend_from_slice(&[0x80, high, low]),
            }
            free_flags = 8 * out.len()..8 * (out.len() + usize::from(flag_bytes));
            out.resize(free_flags.end / 8, 0);
        }
        fields(&mut Writer { out, encoding, free_flags });
        let length = (out.len() - start - 4) as u32;
        out[start..][..4].copy_from_slice(&length.to_be_bytes());
    }

    /// Writes a command that wants no response.
    pub fn command(out: &mut Vec<u8>, encoding: Encoding, kind: u8, fields: impl FnOnce(&mut Writer)) {
        Self::frame(out, encoding, kind, |writer| fields(writer.no_response()));
    }

    /// Every command begins with its number, and with whether it wants a response.
    pub fn no_response(&mut self) -> &mut Self {
        self.int(0).bool(false)
    }

    pub fn version(&self) -> i32 {
        self.encoding.version
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    pub fn byte(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    pub fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        if !self.encoding.is_tight {
            return self.byte(value.into());
        }
        debug_assert!(!self.free_flags.is_empty(), "a command has more bits than it has space for");
        if let Some(bit) = self.free_flags.next() {
            self.out[bit / 8] |= u8::from(value) << (bit % 8);
        }
        self
    }

    /// An absent text, object, list or sequence of bytes is written alike.
    pub fn null(&mut self) -> &mut Self {
        self.bool(false)
    }

    pub fn long(&mut self, value: i64) -> &mut Self {
        let bytes = value.to_be_bytes();
        match value {
            _ if !self.encoding.is_tight => self.raw(&bytes),
            0 => self.bool(false).bool(false),
            1..=0xFFFF => self.bool(false).bool(true).raw(&bytes[6..]),
            0x1_0000..=0xFFFF_FFFF => self.bool(true).bool(false).raw(&bytes[4..]),
            _ => self.bool(true).bool(true).raw(&bytes),
        }
    }

    pub fn text(&mut self, text: Option<JavaText>) -> &mut Self {
        let Some(text) = text else { return self.null() };
        self.bool(true);
        if self.encoding.is_tight {
            // The client reads ASCII faster, and its length as a signed number.
            self.bool(text.0.len() < i16::MAX as usize && text.0.is_ascii());
        }
        text.write_short(self.out);
        self
    }

    pub fn string(&mut self, text: Option<&str>) -> &mut Self {
        self.text(text.map(JavaText::encode).as_deref().map(JavaText))
    }

    /// Writes what `content` appends, behind its length.
    pub fn bytes(&mut self, content: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        self.bool(true).int(0);
        let start = self.out.len();
        content(self.out);
        let length = (self.out.len() - start) as u32;
        self.out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    /// Begins an object, whose fields must follow.
    pub fn object(&mut self, kind: u8) -> &mut Self {
        self.bool(true).byte(kind)
    }

    /// Begins a message within another command.
    pub fn message(&mut self, kind: u8) -> &mut Self {
        self.object(kind);
        if self.encoding.is_tight {
            // This says that it is no frame of its own.
            self.bool(false);
        }
        self.no_response()
    }
}
