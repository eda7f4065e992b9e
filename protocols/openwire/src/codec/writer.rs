//! Writing the fields of one command, in either encoding.

use super::{Encoding, JavaText};

/// The bits come before the fields. A fixed space for them lets a command be written in one pass.
const FLAG_BYTES: usize = 16;

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    encoding: Encoding,
    /// These flags have yet to be put at `flags_at` in `out`.
    flags: u128,
    flag_count: u32,
    flags_at: usize,
}

/// Holds fields that many commands have, so that they are encoded only once.
pub struct Encoded {
    bytes: Vec<u8>,
    flags: u128,
    flag_count: u32,
}

impl Encoded {
    pub fn new(encoding: Encoding, fields: impl FnOnce(&mut Writer)) -> Self {
        let mut bytes = Vec::new();
        let mut writer = Writer { encoding, ..Writer::loose(&mut bytes) };
        fields(&mut writer);
        Self { flags: writer.flags, flag_count: writer.flag_count, bytes }
    }
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn loose(out: &'a mut Vec<u8>) -> Self {
        Self { out, encoding: Encoding::LOOSE, flags: 0, flag_count: 0, flags_at: 0 }
    }

    #[inline(always)]
    pub fn frame(out: &mut Vec<u8>, encoding: Encoding, kind: u8, fields: impl FnOnce(&mut Writer)) {
        Self::frame_with_flags(out, encoding, kind, FLAG_BYTES as u16, fields);
    }

    /// A command with a list needs more space for its bits than others, and calls [`Self::put_flags`] after each item.
    #[inline(always)]
    pub fn frame_with_flags(
        out: &mut Vec<u8>,
        encoding: Encoding,
        kind: u8,
        flag_bytes: u16,
        fields: impl FnOnce(&mut Writer),
    ) {
        let start = out.len();
        out.extend_from_slice(&[0, 0, 0, 0, kind]);
        let mut flags_at = 0;
        if encoding.is_tight {
            match flag_bytes.to_be_bytes() {
                [0, short @ ..64] => out.push(short),
                [high, low] => out.extend_from_slice(&[0x80, high, low]),
            }
            flags_at = out.len();
            out.resize(flags_at + usize::from(flag_bytes), 0);
        }
        let mut writer = Writer { out, encoding, flags: 0, flag_count: 0, flags_at };
        fields(&mut writer);
        writer.put_flags();
        let length = (out.len() - start - 4) as u32;
        out[start..][..4].copy_from_slice(&length.to_be_bytes());
    }

    #[inline(always)]
    pub fn put_flags(&mut self) {
        let (bytes, whole) = (self.flag_count.div_ceil(8) as usize, self.flag_count / 8);
        self.out[self.flags_at..][..bytes].copy_from_slice(&self.flags.to_le_bytes()[..bytes]);
        self.flags_at += whole as usize;
        (self.flags, self.flag_count) = (self.flags >> (8 * whole), self.flag_count % 8);
    }

    #[inline(always)]
    pub fn encoded(&mut self, fields: &Encoded) -> &mut Self {
        self.flags |= fields.flags << self.flag_count;
        self.flag_count += fields.flag_count;
        self.raw(&fields.bytes)
    }

    /// Writes a command that wants no response.
    #[inline(always)]
    pub fn command(out: &mut Vec<u8>, encoding: Encoding, kind: u8, fields: impl FnOnce(&mut Writer)) {
        Self::frame(
            out,
            encoding,
            kind,
            #[inline(always)]
            |writer| fields(writer.no_response()),
        );
    }

    /// Every command begins with its number, and with whether it wants a response.
    #[inline(always)]
    pub fn no_response(&mut self) -> &mut Self {
        self.int(0).bool(false)
    }

    #[inline(always)]
    pub fn version(&self) -> i32 {
        self.encoding.version
    }

    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline(always)]
    pub fn byte(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    #[inline(always)]
    pub fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline(always)]
    pub fn bool(&mut self, value: bool) -> &mut Self {
        if !self.encoding.is_tight {
            return self.byte(value.into());
        }
        self.flags |= u128::from(value) << self.flag_count;
        self.flag_count += 1;
        self
    }

    /// An absent text, object, list or sequence of bytes is written alike.
    #[inline(always)]
    pub fn null(&mut self) -> &mut Self {
        self.bool(false)
    }

    #[inline(always)]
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

    #[inline(always)]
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

    #[inline(always)]
    pub fn string(&mut self, text: Option<&str>) -> &mut Self {
        self.text(text.map(JavaText::encode).as_deref().map(JavaText))
    }

    /// Writes what `content` appends, behind its length.
    #[inline(always)]
    pub fn bytes(&mut self, content: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        self.bool(true).int(0);
        let start = self.out.len();
        content(self.out);
        let length = (self.out.len() - start) as u32;
        self.out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    /// Begins an object, whose fields must follow.
    #[inline(always)]
    pub fn object(&mut self, kind: u8) -> &mut Self {
        self.bool(true).byte(kind)
    }

    /// Begins a message within another command.
    #[inline(always)]
    pub fn message(&mut self, kind: u8) -> &mut Self {
        self.object(kind);
        if self.encoding.is_tight {
            // This says that it is no frame of its own.
            self.bool(false);
        }
        self.no_response()
    }
}
