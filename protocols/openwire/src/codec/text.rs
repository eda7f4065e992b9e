//! Text as Java writes it, which differs from UTF-8 for NUL and for characters above U+FFFF.

use std::borrow::Cow;

/// It is decoded only when needed, so that it can pass between two Java programs as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JavaText<'a>(pub &'a [u8]);

impl<'a> JavaText<'a> {
    /// Half of a surrogate pair, which a Java string may hold, becomes the replacement character.
    #[inline]
    pub fn decode(self) -> Cow<'a, str> {
        cesu8::from_java_cesu8(self.0).unwrap_or_else(|_| String::from_utf8_lossy(self.0))
    }

    #[inline]
    pub fn encode(text: &str) -> Cow<'_, [u8]> {
        if text.bytes().all(|byte| matches!(byte, 1..0x80)) {
            text.as_bytes().into()
        } else {
            cesu8::to_java_cesu8(text)
        }
    }

    /// Writes a length of 16 bits and the text. What does not fit is cut off between two characters.
    #[inline]
    pub fn write_short(self, out: &mut Vec<u8>) {
        let mut length = self.0.len().min(u16::MAX.into());
        while length > 0 && self.0.get(length).is_some_and(|byte| byte & 0xC0 == 0x80) {
            length -= 1;
        }
        out.extend_from_slice(&(length as u16).to_be_bytes());
        out.extend_from_slice(&self.0[..length]);
    }

    /// Whether a Java program can read it. One that cannot drops its connection.
    pub fn is_valid(self) -> bool {
        let mut bytes = self.0.iter();
        while let Some(first) = bytes.next() {
            let following = match first.leading_ones() {
                0 => 0,
                2 => 1,
                3 => 2,
                _ => return false,
            };
            if !(0..following).all(|_| bytes.next().is_some_and(|byte| byte.leading_ones() == 1)) {
                return false;
            }
        }
        true
    }
}
