//! Bounds the publishes that one connection has with the core, for a protocol whose senders cannot be told to wait.

use lanemq_core::Envelope;

const MAX_BYTES: usize = 4 << 20;
/// A publish counts for this many bytes beside its payload.
const BYTES_PER_PUBLISH: usize = 256;

/// While it is full, the adapter reads up to the next publish and no further. So nothing has to be refused.
#[derive(Default)]
pub struct PublishWindow {
    bytes: usize,
}

impl PublishWindow {
    /// Returns what to give to [`Self::remove`] when the publish is answered.
    #[inline]
    pub fn add(&mut self, envelope: &Envelope) -> usize {
        let bytes = envelope.payload.len() + BYTES_PER_PUBLISH;
        self.bytes += bytes;
        bytes
    }

    #[inline]
    pub fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}
