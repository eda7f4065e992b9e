//! Asking the CPU for a message shortly before it is needed. One that has waited behind thousands is in no cache.

use std::mem::offset_of;
use std::slice;
use std::sync::Arc;

use prefetch_index::prefetch_index;

use super::Envelope;

const CACHE_LINE_BYTES: usize = 64;
/// An `Arc` keeps its two counts before its value.
const COUNT_BYTES: usize = 2 * size_of::<usize>();
/// Further on in a payload, the CPU sees by itself what comes next.
const PAYLOAD_BYTES: usize = 4 * CACHE_LINE_BYTES;

/// A payload is asked for this many items before its turn, and its envelope twice as many.
const DISTANCE: usize = 4;

impl Envelope {
    /// Call it before each item of a list, with the rest of the list.
    #[inline(always)]
    pub fn prefetch_among<T>(upcoming: &[T], envelope_of: impl Fn(&T) -> Option<&Arc<Self>>) {
        if let Some(envelope) = upcoming.get(2 * DISTANCE).and_then(&envelope_of) {
            envelope.prefetch();
        }
        if let Some(envelope) = upcoming.get(DISTANCE).and_then(&envelope_of) {
            envelope.prefetch_payload();
        }
    }

    /// This reads nothing, and so does not wait.
    #[inline]
    pub fn prefetch(self: &Arc<Self>) {
        let bytes = COUNT_BYTES + size_of::<Self>();
        for offset in (0..bytes).step_by(CACHE_LINE_BYTES).chain([bytes - 1]) {
            self.prefetch_at(offset);
        }
    }

    #[inline]
    pub(crate) fn prefetch_counts(self: &Arc<Self>) {
        self.prefetch_at(0);
    }

    /// An index may lie outside its slice, so any field of one byte can name each byte of the allocation.
    #[inline]
    fn prefetch_at(self: &Arc<Self>, offset: usize) {
        prefetch_index(slice::from_ref(&self.durable), offset.wrapping_sub(COUNT_BYTES + offset_of!(Self, durable)));
    }

    /// This reads the envelope, so it should follow [`Self::prefetch`] at some distance.
    #[inline]
    pub fn prefetch_payload(&self) {
        for offset in (0..=self.payload.len().min(PAYLOAD_BYTES)).step_by(CACHE_LINE_BYTES) {
            prefetch_index(&self.payload[..], offset);
        }
    }
}
