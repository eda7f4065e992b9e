//! The bytes of format 2, which only adds to format 1. Changing what any of these functions writes needs a new format.

mod accounts;
pub mod batch;
pub mod block;
pub mod envelope;
pub mod fact;
pub mod merge;
mod property;
mod remark;
mod topology;

use lanemq_core::Name;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

pub type Decoded<T> = Result<T, Malformed>;

pub trait Put {
    /// Seven bits to a byte, lowest first.
    fn number(&mut self, value: u64);
    fn bytes(&mut self, bytes: &[u8]);

    fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    fn flags<const N: usize>(&mut self, flags: [bool; N]) {
        self.number(flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u64::from(flag)));
    }

    fn optional_text(&mut self, text: &Option<Name>) {
        self.flags([text.is_some()]);
        if let Some(text) = text {
            self.text(text);
        }
    }

    fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.number(items.len() as u64);
        for item in items {
            write(self, item);
        }
    }

    /// Zero is `None`.
    fn optional_number(&mut self, value: Option<u64>) {
        self.number(value.map_or(0, |value| value + 1));
    }
}

impl Put for Vec<u8> {
    fn number(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

/// What is left to read.
pub struct Take<'a>(pub &'a [u8]);

impl<'a> Take<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn number(&mut self) -> Decoded<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(Malformed)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    pub fn small<T: TryFrom<u64>>(&mut self) -> Decoded<T> {
        self.number()?.try_into().map_err(|_| Malformed)
    }

    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let length: usize = self.small()?;
        self.0.split_off(..length).ok_or(Malformed)
    }

    pub fn text(&mut self) -> Decoded<Name> {
        str::from_utf8(self.bytes()?).map(Name::new).map_err(|_| Malformed)
    }

    pub fn flags<const N: usize>(&mut self) -> Decoded<[bool; N]> {
        let bits = self.number()?;
        Ok(std::array::from_fn(|bit| bits >> bit & 1 == 1))
    }

    /// Returns the bytes that `read` has gone past.
    #[inline]
    pub fn skip<T>(&mut self, read: impl FnOnce(&mut Self) -> Decoded<T>) -> Decoded<&'a [u8]> {
        let all = self.0;
        read(self)?;
        Ok(&all[..all.len() - self.0.len()])
    }

    pub fn when<T>(&mut self, is_present: bool, read: impl FnOnce(&mut Self) -> Decoded<T>) -> Decoded<Option<T>> {
        is_present.then(|| read(self)).transpose()
    }

    pub fn optional_text(&mut self) -> Decoded<Option<Name>> {
        let [is_present] = self.flags()?;
        self.when(is_present, Self::text)
    }

    pub fn optional_number(&mut self) -> Decoded<Option<u64>> {
        Ok(self.number()?.checked_sub(1))
    }

    pub fn choice<T: Copy>(&mut self, choices: &[T]) -> Decoded<T> {
        choices.get(self.small::<usize>()?).copied().ok_or(Malformed)
    }

    /// A count, and then that many items.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }
}

/// The place of `value` among `choices`, which [`Take::choice`] reads back.
pub fn place_of<T: PartialEq>(value: T, choices: &[T]) -> u64 {
    choices.iter().take_while(|choice| **choice != value).count() as u64
}
