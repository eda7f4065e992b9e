//! Reading the fields of one command, in either encoding.

use super::{Encoding, JavaText, Malformed, Parsed};

const CUT_SHORT: Malformed = Malformed("a command ends before its fields do");

pub struct Reader<'a> {
    rest: &'a [u8],
    encoding: Encoding,
    flags: &'a [u8],
    next_flag: usize,
}

impl<'a> Reader<'a> {
    pub fn loose(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, encoding: Encoding::LOOSE, flags: &[], next_flag: 0 }
    }

    /// `frame` is what follows the length. This also returns the command's type.
    pub fn of_frame(frame: &'a [u8], encoding: Encoding) -> Parsed<(u8, Self)> {
        let mut reader = Self { encoding, ..Self::loose(frame) };
        let kind = reader.byte()?;
        if encoding.is_tight {
            let length = match reader.byte()? {
                0xC0 => reader.byte()?.into(),
                0x80 => reader.short()?,
                length => length.into(),
            };
            reader.flags = reader.take(length.into())?;
        }
        Ok((kind, reader))
    }

    pub fn version(&self) -> i32 {
        self.encoding.version
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, length: usize) -> Parsed<&'a [u8]> {
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk().ok_or(CUT_SHORT)?;
        self.rest = rest;
        Ok(*first)
    }

    pub fn byte(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn short(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn int(&mut self) -> Parsed<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn bool(&mut self) -> Parsed<bool> {
        if !self.encoding.is_tight {
            return Ok(self.byte()? != 0);
        }
        let index = self.next_flag;
        self.next_flag += 1;
        Ok(self.flags.get(index / 8).ok_or(CUT_SHORT)? >> (index % 8) & 1 == 1)
    }

    pub fn long(&mut self) -> Parsed<i64> {
        let width = if self.encoding.is_tight { (self.bool()?, self.bool()?) } else { (true, true) };
        match width {
            (false, false) => Ok(0),
            (false, true) => self.short().map(i64::from),
            (true, false) => self.array().map(u32::from_be_bytes).map(i64::from),
            (true, true) => self.array().map(i64::from_be_bytes),
        }
    }

    /// Reads a length of 16 bits and the text.
    pub fn short_text(&mut self) -> Parsed<JavaText<'a>> {
        let length = self.short()?;
        let text = JavaText(self.take(length.into())?);
        if text.0.is_ascii() || text.is_valid() { Ok(text) } else { Err(Malformed("a text is not in Java's UTF-8")) }
    }

    pub fn text(&mut self) -> Parsed<Option<JavaText<'a>>> {
        if !self.bool()? {
            return Ok(None);
        }
        if self.encoding.is_tight {
            // This says whether it is ASCII, which is written no differently.
            self.bool()?;
        }
        self.short_text().map(Some)
    }

    /// Reads a length of 32 bits and the bytes.
    pub fn counted_bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = usize::try_from(self.int()?).map_err(|_| Malformed("a length is negative"))?;
        self.take(length)
    }

    pub fn bytes(&mut self) -> Parsed<Option<&'a [u8]>> {
        if self.bool()? { self.counted_bytes().map(Some) } else { Ok(None) }
    }

    /// Returns the type of an object whose fields follow, or `None` for null.
    pub fn object(&mut self) -> Parsed<Option<u8>> {
        if self.bool()? { self.byte().map(Some) } else { Ok(None) }
    }

    /// Returns false for null.
    pub fn object_of(&mut self, kind: u8) -> Parsed<bool> {
        match self.object()? {
            Some(found) if found != kind => Err(Malformed("a field holds an object of the wrong type")),
            found => Ok(found.is_some()),
        }
    }

    /// Only another broker fills the lists of a command, with the brokers that it has passed.
    pub fn no_list(&mut self) -> Parsed<()> {
        if self.bool()? && self.short()? > 0 {
            return Err(Malformed("a command has come through a network of brokers, which lanemq cannot join"));
        }
        Ok(())
    }
}
