//! Reading the fields of one command, in either encoding.

use super::{Encoding, JavaText, Malformed, Parsed};

const CUT_SHORT: Malformed = Malformed("a command ends before its fields do");

pub struct Reader<'a> {
    rest: &'a [u8],
    encoding: Encoding,
    /// The next flag is the lowest bit, and a set bit follows the last. No command that is read has more than this holds.
    flags: u128,
    /// Its texts have been checked before.
    is_trusted: bool,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn loose(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, encoding: Encoding::LOOSE, flags: 0, is_trusted: false }
    }

    /// Reads what the broker has written itself.
    #[inline(always)]
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self { is_trusted: true, ..Self::loose(bytes) }
    }

    /// `frame` is what follows the length. This also returns the command's type.
    #[inline(always)]
    pub fn of_frame(frame: &'a [u8], encoding: Encoding) -> Parsed<(u8, Self)> {
        let mut reader = Self { encoding, ..Self::loose(frame) };
        let kind = reader.byte()?;
        if encoding.is_tight {
            let length = match reader.byte()? {
                0xC0 => reader.byte()?.into(),
                0x80 => reader.short()?,
                length => length.into(),
            };
            let (bytes, mut flags) = (reader.take(length.into())?, [0; 16]);
            let count = bytes.len().min(flags.len() - 1);
            flags[..count].copy_from_slice(&bytes[..count]);
            flags[count] = 1;
            reader.flags = u128::from_le_bytes(flags);
        }
        Ok((kind, reader))
    }

    /// One test after the last field costs less than one for each flag.
    #[inline(always)]
    pub fn check_had_all_flags(&self) -> Parsed<()> {
        if self.encoding.is_tight && self.flags == 0 { Err(CUT_SHORT) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn version(&self) -> i32 {
        self.encoding.version
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Parsed<&'a [u8]> {
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk().ok_or(CUT_SHORT)?;
        self.rest = rest;
        Ok(*first)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline(always)]
    pub fn short(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline(always)]
    pub fn int(&mut self) -> Parsed<i32> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline(always)]
    pub fn bool(&mut self) -> Parsed<bool> {
        if !self.encoding.is_tight {
            return Ok(self.byte()? != 0);
        }
        let flag = self.flags & 1 == 1;
        self.flags >>= 1;
        Ok(flag)
    }

    #[inline(always)]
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
    #[inline(always)]
    pub fn short_text(&mut self) -> Parsed<JavaText<'a>> {
        let length = self.short()?;
        let text = JavaText(self.take(length.into())?);
        if self.is_trusted || text.0.is_ascii() || text.is_valid() {
            Ok(text)
        } else {
            Err(Malformed("a text is not in Java's UTF-8"))
        }
    }

    #[inline(always)]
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
    #[inline(always)]
    pub fn counted_bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = usize::try_from(self.int()?).map_err(|_| Malformed("a length is negative"))?;
        self.take(length)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Parsed<Option<&'a [u8]>> {
        if self.bool()? { self.counted_bytes().map(Some) } else { Ok(None) }
    }

    /// Returns the type of an object whose fields follow, or `None` for null.
    #[inline(always)]
    pub fn object(&mut self) -> Parsed<Option<u8>> {
        if self.bool()? { self.byte().map(Some) } else { Ok(None) }
    }

    /// Returns false for null.
    #[inline(always)]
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
