//! Loading what the next deliveries and settlements need into the CPU's cache, so that their waits overlap.

use super::Queues;
use super::state::{Consumer, Entry, Lane};
use crate::model::{Command, Tag};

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

    /// This is for the outcomes at the front of `commands`, which are about to be taken together.
    #[inline]
    pub(super) fn prefetch_lanes(&self, consumer: &Consumer, commands: &[Command]) {
        for command in commands {
            let Command::Settle(tag, _) = command else { return };
            let Some(unsettled) = consumer.unsettled.get(tag.slot as usize) else { return };
            let entry = &self.entries[unsettled.entry];
            self.lanes.prefetch(entry.lane);
            entry.links.next.into_iter().for_each(|next| self.entries.prefetch(next));
        }
    }

    /// After this message, the next ready lanes most likely have their turns, or else the next messages of this lane.
    /// Each call reads only what an earlier one has asked for.
    #[inline(always)]
    pub(super) fn prefetch_delivery_after(&self, entry: &Entry, lane: &Lane) {
        let next_lane = lane.status_links.next.map(|next| &self.lanes[next]);
        if let Some(second) = next_lane.and_then(|next| next.status_links.next).map(|second| &self.lanes[second]) {
            second.status_links.next.into_iter().for_each(|third| self.lanes.prefetch(third));
            second.cursor.into_iter().for_each(|cursor| self.entries.prefetch(cursor));
        }
        let Some(next) = next_lane.map_or(entry.links.next, |lane| lane.cursor) else { return };
        if let Some(envelope) = &self.entries[next].envelope {
            envelope.prefetch_counts();
        }
    }
}
