//! Reading values.

use super::{Checked, Error, descriptor, require};

const DESCRIBED: u8 = 0x00;
const NULL: u8 = 0x40;

#[cold]
fn truncated() -> Error {
    Error::decode("a value is longer than what holds it")
}

#[cold]
fn wrong_type() -> Error {
    Error::decode("a field has the wrong type")
}

/// Holds one value that has been measured but not decoded.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    bytes: &'a [u8],
    code: u8,
    /// The data starts after this many bytes of code and size. An element of an array has no code of its own, and 0
    /// here.
    data_at: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Timestamp(i64),
    Char(char),
    Uuid(u128),
    Binary(&'a [u8]),
    /// This is a string or a symbol.
    Text(&'a str),
}

/// Returns the width of a value's size field, and the size. The upper half of its code decides both.
#[inline(always)]
fn measure(code: u8, rest: &[u8]) -> Checked<(u8, usize)> {
    Ok(match code >> 4 {
        0x4 => (0, 0),
        width @ 0x5..=0x9 => (0, 1 << (width - 0x5)),
        0xA | 0xC | 0xE => (1, (*rest.first().ok_or_else(truncated)?).into()),
        0xB | 0xD | 0xF => (4, u32::from_be_bytes(*rest.first_chunk().ok_or_else(truncated)?) as usize),
        _ => return Err(Error::decode("a type code is unknown")),
    })
}

/// Returns the bytes that follow a type code and its size.
fn data<'a>(code: u8, input: &mut &'a [u8]) -> Checked<&'a [u8]> {
    let (size_bytes, length) = measure(code, input)?;
    Ok(&input.split_off(..usize::from(size_bytes) + length).ok_or_else(truncated)?[size_bytes.into()..])
}

#[inline]
fn number(bytes: &[u8]) -> u64 {
    match *bytes {
        [byte] => byte.into(),
        [a, b, c, d] => u32::from_be_bytes([a, b, c, d]).into(),
        _ => bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)),
    }
}

impl<'a> Item<'a> {
    pub const NULL: Item<'static> = Item { bytes: &[NULL], code: NULL, data_at: 1 };

    /// Takes the value that `input` starts with.
    #[inline(always)]
    pub fn take(input: &mut &'a [u8]) -> Checked<Self> {
        let (&code, rest) = input.split_first().ok_or_else(truncated)?;
        let (size_bytes, length) = if code == DESCRIBED { (0, described_length(rest)?) } else { measure(code, rest)? };
        let data_at = 1 + size_bytes;
        Ok(Self { bytes: input.split_off(..usize::from(data_at) + length).ok_or_else(truncated)?, code, data_at })
    }

    /// Returns the whole value; null for an element of an array.
    #[inline]
    pub fn encoded(self) -> &'a [u8] {
        if self.data_at == 0 { Item::NULL.bytes } else { self.bytes }
    }

    /// Returns what follows the code and the size.
    #[inline(always)]
    fn data(self) -> &'a [u8] {
        self.bytes.get(self.data_at.into()..).unwrap_or_default()
    }

    /// Takes a described value: the code of its descriptor, and the value.
    #[inline(always)]
    pub fn take_described(input: &mut &'a [u8]) -> Checked<(u64, Self)> {
        let code = match **input {
            [DESCRIBED, 0x53, code, ..] => {
                *input = &input[3..];
                code.into()
            }
            _ => return Self::take(input)?.described()?.ok_or_else(wrong_type),
        };
        Ok((code, Self::take(input)?))
    }

    pub fn is_null(self) -> bool {
        self.code == NULL
    }

    pub fn is_described(self) -> bool {
        self.code == DESCRIBED
    }

    pub fn code(self) -> u8 {
        self.code
    }

    pub fn is_map(self) -> bool {
        matches!(self.code, 0xC1 | 0xD1)
    }

    #[inline]
    fn typed<T>(self, value: Option<T>) -> Checked<Option<T>> {
        if value.is_some() || self.is_null() { Ok(value) } else { Err(wrong_type()) }
    }

    pub fn described(self) -> Checked<Option<(u64, Self)>> {
        if !self.is_described() {
            return self.typed(None);
        }
        let rest = &mut { self.data() };
        let name = Self::take(rest)?;
        let code = name.ulong().ok().flatten().or(name.name().map(descriptor::code_of));
        Ok(Some((code.unwrap_or(descriptor::UNKNOWN), Self::take(rest)?)))
    }

    #[inline]
    pub fn bool(self) -> Checked<Option<bool>> {
        self.typed(match (self.code, self.data()) {
            (0x41, _) | (0x56, [1]) => Some(true),
            (0x42, _) | (0x56, [0]) => Some(false),
            _ => None,
        })
    }

    /// Reads a boolean that is false unless given.
    #[inline]
    pub fn flag(self) -> Checked<bool> {
        Ok(self.bool()? == Some(true))
    }

    /// Reads any unsigned integer.
    #[inline]
    pub fn ulong(self) -> Checked<Option<u64>> {
        self.typed(
            matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80).then(|| number(self.data())),
        )
    }

    #[inline]
    pub fn uint(self) -> Checked<Option<u32>> {
        self.ulong()?.map(|value| value.try_into().map_err(|_| wrong_type())).transpose()
    }

    pub fn binary(self) -> Checked<Option<&'a [u8]>> {
        self.typed(matches!(self.code, 0xA0 | 0xB0).then_some(self.data()))
    }

    /// Returns the bytes of a string or a symbol, which can be compared without a check for UTF-8.
    #[inline]
    pub fn name(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xA1 | 0xB1 | 0xA3 | 0xB3).then_some(self.data())
    }

    #[inline]
    pub fn text(self) -> Checked<Option<&'a str>> {
        self.typed(self.name())?
            .map(|bytes| str::from_utf8(bytes).map_err(|_| Error::decode("a string is not UTF-8")))
            .transpose()
    }

    /// Reads an integer or a timestamp. A negative one counts as zero.
    pub fn milliseconds(self) -> Option<u64> {
        match self.scalar()? {
            Scalar::Unsigned(value) => Some(value),
            Scalar::Signed(value) | Scalar::Timestamp(value) => Some(value.max(0) as u64),
            _ => None,
        }
    }

    /// Returns `None` for what is compound, decimal or malformed.
    pub fn scalar(self) -> Option<Scalar<'a>> {
        let signed = || {
            let unused = 64 - 8 * self.data().len() as u32;
            (number(self.data()) << unused) as i64 >> unused
        };
        Some(match self.code {
            NULL => Scalar::Null,
            0x41 | 0x42 | 0x56 => Scalar::Bool(self.bool().ok()??),
            0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81 => Scalar::Signed(signed()),
            0x72 => Scalar::Float(f32::from_bits(number(self.data()) as u32).into()),
            0x82 => Scalar::Float(f64::from_bits(number(self.data()))),
            0x73 => Scalar::Char(char::from_u32(number(self.data()) as u32)?),
            0x83 => Scalar::Timestamp(signed()),
            0x98 => Scalar::Uuid(u128::from_be_bytes(self.data().try_into().ok()?)),
            0xA0 | 0xB0 => Scalar::Binary(self.data()),
            0xA1 | 0xB1 | 0xA3 | 0xB3 => Scalar::Text(self.text().ok()??),
            _ => Scalar::Unsigned(self.ulong().ok()??),
        })
    }

    /// Returns the values of a list or an array, or a map's keys and values in turn. Null has none.
    #[inline(always)]
    pub fn items(self) -> Checked<Items<'a>> {
        let mut rest = self.data();
        let count_bytes = match self.code {
            NULL | 0x45 => return Ok(Items::default()),
            0xC0 | 0xC1 | 0xE0 => 1,
            0xD0 | 0xD1 | 0xF0 => 4,
            _ => return Err(wrong_type()),
        };
        let left = number(rest.split_off(..count_bytes).ok_or_else(truncated)?) as u32;
        let element = if self.code >= 0xE0 && left > 0 { Some(element_code(&mut rest)?) } else { None };
        // An array of nulls could claim billions of elements in ten bytes.
        require(left as usize <= rest.len() || (element.is_some() && left <= 256), truncated)?;
        Ok(Items { rest, left, element })
    }

    /// Returns the pairs of a map.
    #[inline]
    pub fn pairs(self) -> Checked<impl Iterator<Item = Checked<(Self, Self)>>> {
        let mut items = self.items()?;
        require((self.is_map() || self.is_null()) && items.left % 2 == 0, wrong_type)?;
        Ok(std::iter::from_fn(move || items.next().map(|key| Ok((key?, items.field()?)))))
    }

    /// Returns the value under a string or symbol key, if this is a map that has it.
    pub fn get(self, key: &str) -> Option<Self> {
        let mut pairs = self.pairs().ok()?.map_while(Result::ok);
        pairs.find(|(name, _)| name.name() == Some(key.as_bytes())).map(|(_, value)| value)
    }

    /// Tells whether a field that holds one symbol or several has this one.
    pub fn lists(self, symbol: &str) -> bool {
        let is_it = |item: Item| item.name() == Some(symbol.as_bytes());
        is_it(self) || self.items().is_ok_and(|items| items.map_while(Result::ok).any(is_it))
    }
}

/// Measures a descriptor and a value, either of which may be described in turn.
fn described_length(start: &[u8]) -> Checked<usize> {
    let input = &mut { start };
    let mut missing = 2_usize;
    while missing > 0 {
        match *input.split_off_first().ok_or_else(truncated)? {
            DESCRIBED => missing += 1,
            code => {
                data(code, input)?;
                missing -= 1;
            }
        }
    }
    Ok(start.len() - input.len())
}

/// Returns the type of an array's elements, less any descriptors.
fn element_code(input: &mut &[u8]) -> Checked<u8> {
    loop {
        match *input.split_off_first().ok_or_else(truncated)? {
            DESCRIBED => {
                Item::take(input)?;
            }
            code => return Ok(code),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Items<'a> {
    rest: &'a [u8],
    left: u32,
    element: Option<u8>,
}

impl<'a> Items<'a> {
    /// Returns the next field. Those that are left out at the end are null.
    #[inline(always)]
    pub fn field(&mut self) -> Checked<Item<'a>> {
        self.next().unwrap_or(Ok(Item::NULL))
    }

    #[inline]
    pub fn fields<const N: usize>(mut self) -> Checked<[Item<'a>; N]> {
        let mut fields = [Item::NULL; N];
        for field in fields.iter_mut().take(self.left as usize) {
            *field = self.field()?;
        }
        Ok(fields)
    }

    /// Returns the next `count` fields of a list, still encoded, and how many of them there were.
    #[inline(always)]
    pub fn take_run(&mut self, count: usize) -> Checked<(&'a [u8], usize)> {
        require(self.element.is_none(), wrong_type)?;
        let start = self.rest;
        let count = count.min(self.left());
        for _ in 0..count {
            // Most fields are null, and one comparison passes over such a one.
            match self.rest {
                [NULL, rest @ ..] => self.rest = rest,
                _ => {
                    Item::take(&mut self.rest)?;
                }
            }
        }
        self.left -= count as u32;
        Ok((&start[..start.len() - self.rest.len()], count))
    }

    pub fn left(&self) -> usize {
        self.left as usize
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Checked<Item<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(match self.element {
            None => Item::take(&mut self.rest),
            Some(code) => data(code, &mut self.rest).map(|bytes| Item { bytes, code, data_at: 0 }),
        })
    }
}
