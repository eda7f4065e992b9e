//! A message's own bytes. Small ones lie in a buffer that the next message can use again, and large ones are shared.

use std::ops::{Deref, RangeFrom};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Copying this much costs about as much as sharing it.
const MAX_SMALL_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Payload(Storage);

#[derive(Clone, Debug)]
enum Storage {
    Small(Vec<u8>),
    Shared(Bytes),
}

impl Payload {
    /// Replaces its bytes by those of `head` and `rest`.
    #[inline]
    pub fn fill(&mut self, head: &[u8], rest: &[u8]) {
        let length = head.len() + rest.len();
        match &mut self.0 {
            // The budget counts a payload by its length, so it may have no more to spare than an allocator would add.
            Storage::Small(buffer) if (length..=length + length / 8 + 16).contains(&buffer.capacity()) => {
                buffer.clear();
                if !head.is_empty() {
                    buffer.extend_from_slice(head);
                }
                buffer.extend_from_slice(rest);
            }
            _ => self.fill_anew(head, rest),
        }
    }

    fn fill_anew(&mut self, head: &[u8], rest: &[u8]) {
        let length = head.len() + rest.len();
        let mut buffer =
            Vec::with_capacity(if length > MAX_SMALL_BYTES { length } else { length.next_multiple_of(16) });
        buffer.extend_from_slice(head);
        buffer.extend_from_slice(rest);
        *self = buffer.into();
    }

    /// Returns `None` for a payload that is shared.
    #[inline]
    pub(super) fn own_capacity(&self) -> Option<usize> {
        if let Storage::Small(buffer) = &self.0 { Some(buffer.capacity()) } else { None }
    }

    /// `part` must lie within it.
    pub fn slice_ref(&self, part: &[u8]) -> Bytes {
        match &self.0 {
            Storage::Small(_) => Bytes::copy_from_slice(part),
            Storage::Shared(bytes) => bytes.slice_ref(part),
        }
    }

    pub fn slice(&self, range: RangeFrom<usize>) -> Bytes {
        self.slice_ref(&self[range])
    }

    pub fn to_bytes(&self) -> Bytes {
        self.slice(0..)
    }
}

impl Default for Payload {
    #[inline]
    fn default() -> Self {
        Self(Storage::Small(Vec::new()))
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Small(buffer) => buffer,
            Storage::Shared(bytes) => bytes,
        }
    }
}

impl From<Bytes> for Payload {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Storage::Shared(bytes))
    }
}

impl From<Vec<u8>> for Payload {
    #[inline]
    fn from(buffer: Vec<u8>) -> Self {
        Self(if buffer.capacity() > MAX_SMALL_BYTES { Storage::Shared(buffer.into()) } else { Storage::Small(buffer) })
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(Self::from)
    }
}
