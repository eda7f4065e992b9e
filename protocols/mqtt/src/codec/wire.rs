//! MQTT's basic types.

use std::borrow::Cow;

use super::{Checked, ProtocolError, require};

/// A packet's remaining length cannot say more than this.
pub const MAX_PACKET_SIZE: usize = 268_435_455;

fn truncated() -> ProtocolError {
    ProtocolError::malformed("the packet ends in the middle of a field")
}

/// Many clients drop their connection on a control character or a non-character.
fn is_disallowed(character: char) -> bool {
    character.is_control() || matches!(u32::from(character), 0xFDD0..=0xFDEF) || u32::from(character) & 0xFFFE == 0xFFFE
}

/// The loop has no early exit, so that the compiler can vectorise it.
fn is_plain_ascii(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |is_plain, byte| is_plain & (0x20..0x7F).contains(byte))
}

/// Makes text from another protocol fit for any MQTT client.
pub fn sanitized(text: &str) -> Cow<'_, str> {
    if is_plain_ascii(text.as_bytes()) || !text.contains(is_disallowed) {
        text.into()
    } else {
        text.replace(is_disallowed, "?").into()
    }
}

/// Holds what is left of a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finish(&self) -> Checked<()> {
        require(self.is_empty(), || ProtocolError::malformed("the packet has bytes left over"))
    }

    pub fn slice(&mut self, length: usize) -> Checked<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(truncated)
    }

    fn array<const N: usize>(&mut self) -> Checked<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn u8(&mut self) -> Checked<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Checked<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Checked<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn packet_id(&mut self) -> Checked<u16> {
        match self.u16()? {
            0 => Err(ProtocolError::protocol("the packet id is 0")),
            id => Ok(id),
        }
    }

    /// Returns `None` if the bytes end first.
    pub fn partial_varint(&mut self) -> Checked<Option<u32>> {
        let mut value = 0;
        for index in 0..4 {
            let Some(&byte) = self.0.split_off_first() else { return Ok(None) };
            value |= u32::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                require(byte > 0 || index == 0, || ProtocolError::malformed("a length is not in its shortest form"))?;
                return Ok(Some(value));
            }
        }
        Err(ProtocolError::malformed("a length has more than four bytes"))
    }

    pub fn varint(&mut self) -> Checked<u32> {
        self.partial_varint()?.ok_or_else(truncated)
    }

    pub fn binary(&mut self) -> Checked<&'a [u8]> {
        let length = self.u16()?;
        self.slice(length.into())
    }

    pub fn string(&mut self) -> Checked<&'a str> {
        let text = str::from_utf8(self.binary()?).map_err(|_| ProtocolError::malformed("a string is not UTF-8"))?;
        let is_allowed = is_plain_ascii(text.as_bytes()) || !text.contains(is_disallowed);
        require(is_allowed, || ProtocolError::malformed("a string holds a control character or a non-character"))?;
        Ok(text)
    }
}

pub trait Put {
    fn varint(&mut self, value: usize);
    /// The caller has to keep it within 65,535 bytes.
    fn binary(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn binary(&mut self, bytes: &[u8]) {
        self.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
        self.extend_from_slice(bytes);
    }
}

pub fn varint_length(value: usize) -> usize {
    value.checked_ilog2().unwrap_or(0) as usize / 7 + 1
}
