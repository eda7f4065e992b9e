//! Loading what the next deliveries and settlements need into the CPU's cache, so that their waits overlap.

use super::Queues;
use super::state::{Consumer, Entry, Lane};
use crate::context::{EntryRef, LaneRef};
use crate::model::{Command, Tag};

/// The entries that the outcomes at the front of `commands` are for.
#[inline(always)]
fn settled_entries(consumer: &Consumer, commands: &[Command]) -> impl Iterator<Item = EntryRef> {
    commands.iter().map_while(|command| {
        let Command::Settle(tag, _) = command else { return None };
        Some(consumer.unsettled.get(tag.slot)?.entry)
    })
}

impl Queues {
    #[inline]
    pub(super) fn unsettled_entry(&self, tag: Tag) -> Option<&Entry> {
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

    /// This is for outcomes that are about to be taken together.
    #[inline]
    pub(super) fn prefetch_entries(&self, consumer: &Consumer, commands: &[Command]) {
        settled_entries(consumer, commands).for_each(|entry| self.entries.prefetch(entry));
    }

    /// This follows [`Self::prefetch_entries`].
    #[inline]
    pub(super) fn prefetch_lanes(&self, consumer: &Consumer, commands: &[Command]) {
        for entry in settled_entries(consumer, commands).map(|entry| &self.entries[entry]) {
            self.lanes.prefetch(entry.lane);
            entry.links.next.into_iter().for_each(|next| self.entries.prefetch(next));
        }
    }

    /// Each of these lanes is about to get a message.
    #[inline]
    pub(super) fn prefetch_tails(&self, lanes: &[LaneRef]) {
        for &lane in lanes {
            self.lanes[lane].entries.tail.into_iter().for_each(|tail| self.entries.prefetch(tail));
        }
    }

    /// After this lane, the next ready ones most likely have their turns. Each call reads only what an earlier one has
    /// asked for. Returns the first one's message.
    #[inline(always)]
    pub(super) fn prefetch_lanes_after(&self, lane: &Lane) -> Option<&Entry> {
        let next_lane = &self.lanes[lane.status_links.next?];
        if let Some(second) = next_lane.status_links.next.map(|second| &self.lanes[second]) {
            second.status_links.next.into_iter().for_each(|third| self.lanes.prefetch(third));
            second.cursor.into_iter().for_each(|cursor| self.entries.prefetch(cursor));
        }
        let next = &self.entries[next_lane.cursor?];
        next.links.next.into_iter().for_each(|behind| self.entries.prefetch(behind));
        Some(next)
    }

    /// Without another ready lane, the next message of this one most likely follows.
    #[inline(always)]
    pub(super) fn prefetch_delivery_after(&self, entry: &Entry, lane: &Lane) {
        let next = self.prefetch_lanes_after(lane).or_else(|| Some(&self.entries[entry.links.next?]));
        if let Some(envelope) = next.and_then(|next| next.envelope.as_ref()) {
            envelope.prefetch_for_delivery();
        }
    }
}
