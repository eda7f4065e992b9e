//! Loading what the next deliveries and settlements need into the CPU's cache, so that their waits overlap.

use super::Queues;
use super::state::{Entry, Lane};
use crate::model::Tag;

impl Queues {
    #[inline]
    fn unsettled_entry(&self, tag: Tag) -> Option<&Entry> {
        self.entries.get(self.unsettled(tag)?.entry)
    }

    #[inline]
    pub fn prefetch_unsettled(&self, tag: Tag) {
        if let Some(envelope) = self.unsettled_entry(tag).and_then(|entry| entry.envelope.as_ref()) {
            envelope.prefetch();
        }
    }

    /// This follows [`Self::prefetch_unsettled`] at some distance.
    #[inline]
    pub fn prefetch_removal(&self, tag: Tag) {
        let Some(entry) = self.unsettled_entry(tag) else { return };
        self.lanes.prefetch(entry.lane);
        if let Some(next) = entry.links.next {
            self.entries.prefetch(next);
        }
    }

    /// After this message, the next ready lane most likely has its turn, or else the next message of this lane.
    #[inline]
    pub(super) fn prefetch_delivery_after(&self, entry: &Entry, lane: &Lane) {
        let next_lane = lane.status_links.next;
        let next = next_lane.map_or(entry.links.next, |lane| self.lanes[lane].cursor);
        let Some(next) = next else { return };
        if let Some(envelope) = &self.entries[next].envelope {
            envelope.prefetch_counts();
        }
    }
}
