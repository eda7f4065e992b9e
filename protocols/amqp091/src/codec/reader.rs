//! Reading the fields of one frame.

use super::{Malformed, Method, Parsed, Table};

const CUT_SHORT: Malformed = Malformed("a frame or a table ends before its fields do");

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub fn octet(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Parsed<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn long_long(&mut self) -> Parsed<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Flags that follow each other share one byte.
    #[inline]
    pub fn bits<const N: usize>(&mut self) -> Parsed<[bool; N]> {
        self.octet().map(|bits| std::array::from_fn(|bit| bits >> bit & 1 == 1))
    }

    #[inline]
    pub fn method(&mut self) -> Parsed<Method> {
        Ok(Method(self.short()?, self.short()?))
    }

    #[inline]
    pub fn short_bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = self.octet()?;
        self.take(length.into())
    }

    #[inline]
    pub fn long_bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = self.long()?;
        self.take(length as usize)
    }

    #[inline]
    pub fn name(&mut self) -> Parsed<&'a str> {
        str::from_utf8(self.short_bytes()?).map_err(|_| Malformed("a name or a routing key is not UTF-8"))
    }

    pub fn table(&mut self) -> Parsed<Table<'a>> {
        Table::checked(self.long_bytes()?)
    }
}
