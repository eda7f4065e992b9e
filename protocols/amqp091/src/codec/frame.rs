//! Finding one frame in a stream.

use super::{Malformed, Parsed};

pub(super) const FRAME_END: u8 = 0xCE;
/// A frame has so many bytes beside its payload.
pub const FRAME_OVERHEAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Returns the first frame once it is whole. Like RabbitMQ, it lets the payload alone have `frame_max` bytes.
    #[inline]
    pub fn first_in(input: &'a [u8], frame_max: usize) -> Parsed<Option<Self>> {
        let Some((&[kind, high, low, ref length @ ..], rest)) = input.split_first_chunk::<7>() else { return Ok(None) };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            _ => return Err(Malformed("a frame has an unknown type")),
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > frame_max {
            return Err(Malformed("a frame is larger than the frame_max of the connection"));
        }
        match rest.get(length) {
            None => Ok(None),
            Some(&FRAME_END) => {
                Ok(Some(Self { kind, channel: u16::from_be_bytes([high, low]), payload: &rest[..length] }))
            }
            Some(_) => Err(Malformed("a frame does not end where its length says")),
        }
    }

    pub fn length(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }
}
