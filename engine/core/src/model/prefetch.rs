//! Asking the CPU for a message shortly before it is needed. One that has waited behind thousands is in no cache.

use std::mem::offset_of;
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

/// This reads nothing, and so does not wait. Nothing needs to lie at the address.
#[inline(always)]
pub(crate) fn prefetch_bytes(address: usize, bytes: usize) {
    // An index may lie outside its slice, so any slice can name each byte.
    let origin: &[u8] = &[];
    let start = address.wrapping_sub(origin.as_ptr().addr());
    for line in 0..bytes.div_ceil(CACHE_LINE_BYTES) {
        prefetch_index(origin, start.wrapping_add(line * CACHE_LINE_BYTES));
    }
    if bytes > 1 {
        prefetch_index(origin, start.wrapping_add(bytes - 1));
    }
}

/// Asks the CPU for all of a value, without waiting for it.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).addr(), size_of_val(value));
}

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

    #[inline(always)]
    pub fn prefetch(self: &Arc<Self>) {
        prefetch_bytes(Arc::as_ptr(self).addr() - COUNT_BYTES, COUNT_BYTES + size_of::<Self>());
    }

    /// The core needs no more of it to hand it out.
    #[inline(always)]
    pub(crate) fn prefetch_for_delivery(self: &Arc<Self>) {
        prefetch_bytes(Arc::as_ptr(self).addr() - COUNT_BYTES, 1);
        prefetch_bytes(Arc::as_ptr(self).addr() + offset_of!(Self, extras), 1);
    }

    /// This reads the envelope, so it should follow [`Self::prefetch`] at some distance.
    #[inline]
    pub fn prefetch_payload(&self) {
        for offset in (0..=self.payload.len().min(PAYLOAD_BYTES)).step_by(CACHE_LINE_BYTES) {
            prefetch_index(&self.payload[..], offset);
        }
    }
}
