//! Writing values.

use super::Item;

/// Appends values, and counts them for the list or map that they are in.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, count: 0 }
    }

    /// Writes one value that is already encoded.
    #[inline(always)]
    pub fn encoded(&mut self, bytes: &[u8]) -> &mut Self {
        self.count += 1;
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn item(&mut self, item: Item) -> &mut Self {
        self.encoded(item.encoded())
    }

    /// Writes a run of `count` encoded values, and nulls after it up to `wanted` values.
    #[inline]
    pub fn run(&mut self, (bytes, count): (&[u8], usize), wanted: usize) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self.out.resize(self.out.len() + wanted - count, 0x40);
        self.count += wanted as u32;
        self
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self, code: u8, bytes: [u8; N]) -> &mut Self {
        let mut value = [code; 9];
        value[1..=N].copy_from_slice(&bytes);
        self.encoded(&value[..=N])
    }

    #[inline(always)]
    pub fn null(&mut self) -> &mut Self {
        self.encoded(&[0x40])
    }

    #[inline]
    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T) -> &mut Self) -> &mut Self {
        match value {
            Some(value) => write(self, value),
            None => self.null(),
        }
    }

    #[inline(always)]
    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.encoded(&[0x42 - u8::from(value)])
    }

    #[inline(always)]
    pub fn ubyte(&mut self, value: u8) -> &mut Self {
        self.encoded(&[0x50, value])
    }

    pub fn byte(&mut self, value: i8) -> &mut Self {
        self.fixed(0x51, value.to_be_bytes())
    }

    pub fn ushort(&mut self, value: u16) -> &mut Self {
        self.fixed(0x60, value.to_be_bytes())
    }

    #[inline(always)]
    pub fn uint(&mut self, value: u32) -> &mut Self {
        match u8::try_from(value) {
            Ok(small) => self.encoded(&[0x52, small]),
            Err(_) => self.fixed(0x70, value.to_be_bytes()),
        }
    }

    pub fn ulong(&mut self, value: u64) -> &mut Self {
        self.fixed(0x80, value.to_be_bytes())
    }

    pub fn int(&mut self, value: i32) -> &mut Self {
        self.fixed(0x71, value.to_be_bytes())
    }

    #[inline(always)]
    pub fn long(&mut self, value: i64) -> &mut Self {
        self.fixed(0x81, value.to_be_bytes())
    }

    pub fn double(&mut self, value: f64) -> &mut Self {
        self.fixed(0x82, value.to_be_bytes())
    }

    pub fn timestamp(&mut self, value: u64) -> &mut Self {
        self.fixed(0x83, value.min(i64::MAX as u64).to_be_bytes())
    }

    #[inline(always)]
    fn size(&mut self, code: u8, size: usize) {
        match u8::try_from(size) {
            Ok(size) => self.out.extend_from_slice(&[code, size]),
            Err(_) => self.out.extend([code | 0x10].into_iter().chain((size as u32).to_be_bytes())),
        }
    }

    #[inline(always)]
    fn variable(&mut self, code: u8, bytes: &[u8]) -> &mut Self {
        self.size(code, bytes.len());
        self.encoded(bytes)
    }

    /// Writes one string of two parts.
    pub fn joined(&mut self, start: &str, end: &str) -> &mut Self {
        self.size(0xA1, start.len() + end.len());
        self.out.extend_from_slice(start.as_bytes());
        self.encoded(end.as_bytes())
    }

    #[inline]
    pub fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        self.variable(0xA0, bytes)
    }

    #[inline]
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.variable(0xA1, text.as_bytes())
    }

    #[inline(always)]
    pub fn symbol(&mut self, text: &str) -> &mut Self {
        self.variable(0xA3, text.as_bytes())
    }

    /// Writes an array of our own symbols, which are short and few.
    pub fn symbols(&mut self, symbols: &[&str]) -> &mut Self {
        let size = 2 + symbols.iter().map(|symbol| 1 + symbol.len()).sum::<usize>();
        self.encoded(&[0xE0, size as u8, symbols.len() as u8, 0xA3]);
        for symbol in symbols {
            self.out.push(symbol.len() as u8);
            self.out.extend_from_slice(symbol.as_bytes());
        }
        self
    }

    /// Describes the value that follows.
    #[inline(always)]
    pub fn descriptor(&mut self, code: u64) -> &mut Self {
        match u8::try_from(code) {
            Ok(small) => self.out.extend_from_slice(&[0x00, 0x53, small]),
            Err(_) => self.out.extend([0x00, 0x80].into_iter().chain(code.to_be_bytes())),
        }
        self
    }

    #[inline]
    pub fn composite(&mut self, descriptor: u64, fields: impl FnOnce(&mut Writer)) -> &mut Self {
        self.descriptor(descriptor).compound(0xC0, fields)
    }

    #[inline]
    pub fn map(&mut self, pairs: impl FnOnce(&mut Writer)) -> &mut Self {
        self.compound(0xC1, pairs)
    }

    pub fn list(&mut self, items: impl FnOnce(&mut Writer)) -> &mut Self {
        self.compound(0xC0, items)
    }

    /// It is written in the short form, and widened in the rare case that it does not fit.
    #[inline]
    fn compound(&mut self, code: u8, items: impl FnOnce(&mut Writer)) -> &mut Self {
        let start = self.out.len();
        self.encoded(&[code, 0, 0]);
        let mut inner = Writer::new(self.out);
        items(&mut inner);
        let count = inner.count;
        let length = self.out.len() - start - 3;
        if length < u8::MAX.into() {
            self.out[start + 1..start + 3].copy_from_slice(&[length as u8 + 1, count as u8]);
        } else {
            let header = [code | 0x10].into_iter().chain((length as u32 + 4).to_be_bytes()).chain(count.to_be_bytes());
            self.out.splice(start..start + 3, header);
        }
        self
    }
}
