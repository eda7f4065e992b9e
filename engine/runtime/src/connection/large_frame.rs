//! A large frame is read into a buffer of its own, which its message can then keep without a copy.

use bytes::BufMut;

/// With less than this to come, most of the frame would have to be copied anyway.
const MIN_MISSING_BYTES: usize = 128 << 10;
/// A peer that only announces a large frame gets no more space than so many times what it has sent.
const GROWTH: usize = 32;

pub(super) struct LargeFrame {
    bytes: Vec<u8>,
    length: usize,
}

impl LargeFrame {
    /// Takes the start of a frame of `length` bytes out of `input`, if it is worth it.
    pub fn begin(input: &mut Vec<u8>, length: usize) -> Option<Box<Self>> {
        (length >= input.len() + MIN_MISSING_BYTES).then(|| {
            let mut bytes = Vec::with_capacity(length.min(GROWTH * input.len()));
            bytes.append(input);
            Box::new(Self { bytes, length })
        })
    }

    /// It ends no later than the frame does.
    pub fn space(&mut self) -> bytes::buf::Limit<&mut Vec<u8>> {
        let Self { bytes, length } = self;
        if bytes.len() == bytes.capacity() {
            bytes.reserve_exact((*length).min(GROWTH * bytes.len()) - bytes.len());
        }
        let missing = *length - bytes.len();
        bytes.limit(missing)
    }

    pub fn is_whole(&self) -> bool {
        self.bytes.len() == self.length
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_space_follows_what_has_come_and_ends_at_the_size_of_the_frame() {
        let length = 3_000_001;
        let mut frame = LargeFrame::begin(&mut vec![7; 5], length).unwrap();
        while !frame.is_whole() {
            let mut space = frame.space();
            let count = space.chunk_mut().len().min(70_000);
            space.put_bytes(7, count);
            assert!(frame.bytes.capacity() <= GROWTH * frame.bytes.len());
        }
        let bytes = frame.into_bytes();
        assert_eq!((bytes.capacity(), bytes), (length, vec![7; length]));
    }
}
