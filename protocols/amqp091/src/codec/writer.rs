//! Writing frames and their fields.

use lanemq_core::MAX_SHORT_NAME_BYTES;

use super::frame::FRAME_END;
use super::method::BASIC_CLASS;
use super::{FRAME_OVERHEAD, FrameKind, Method, TableWriter};

pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    #[inline]
    pub fn frame(out: &mut Vec<u8>, kind: FrameKind, channel: u16, fields: impl FnOnce(&mut Writer)) {
        let [high, low] = channel.to_be_bytes();
        Writer(out).raw(&[kind as u8, high, low]).counted(fields).octet(FRAME_END);
    }

    #[inline]
    pub fn method(out: &mut Vec<u8>, channel: u16, method: Method, fields: impl FnOnce(&mut Writer)) {
        Self::frame(out, FrameKind::Method, channel, |writer| fields(writer.short(method.0).short(method.1)));
    }

    /// Writes the frames that follow a method with a message. `properties` begins with their flags.
    #[inline]
    pub fn content(
        out: &mut Vec<u8>,
        channel: u16,
        frame_max: usize,
        body: &[u8],
        properties: impl FnOnce(&mut Writer),
    ) {
        Self::frame(out, FrameKind::Header, channel, |fields| {
            properties(fields.short(BASIC_CLASS).short(0).long_long(body.len() as u64));
        });
        for part in body.chunks(frame_max - FRAME_OVERHEAD) {
            Self::frame(out, FrameKind::Body, channel, |fields| {
                fields.raw(part);
            });
        }
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn octet(&mut self, value: u8) -> &mut Self {
        self.0.push(value);
        self
    }

    #[inline]
    pub fn short(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub fn long(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub fn long_long(&mut self, value: u64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub fn bits<const N: usize>(&mut self, flags: [bool; N]) -> &mut Self {
        self.octet(flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u8::from(flag)))
    }

    /// What does not fit is cut off.
    #[inline]
    pub fn short_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        let bytes = &bytes[..bytes.len().min(MAX_SHORT_NAME_BYTES)];
        self.octet(bytes.len() as u8).raw(bytes)
    }

    /// What does not fit is cut off between two characters.
    #[inline]
    pub fn name(&mut self, text: &str) -> &mut Self {
        self.short_bytes(&text.as_bytes()[..text.floor_char_boundary(MAX_SHORT_NAME_BYTES)])
    }

    #[inline]
    pub fn long_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.long(bytes.len() as u32).raw(bytes)
    }

    /// Writes what `fields` writes, behind its length.
    #[inline]
    pub fn counted(&mut self, fields: impl FnOnce(&mut Writer)) -> &mut Self {
        let start = self.long(0).0.len();
        fields(self);
        let length = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    #[inline]
    pub fn table(&mut self, entries: impl FnOnce(&mut TableWriter)) -> &mut Self {
        self.counted(|fields| entries(&mut TableWriter(Writer(fields.0))))
    }
}
