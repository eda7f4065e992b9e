//! Loading what the next deliveries and settlements need into the CPU's cache, so that their waits overlap.

use std::ops::RangeInclusive;

use super::state::{Consumer, Entry, Lane};
use super::{Queues, Target};
use crate::clients::Clients;
use crate::context::{EntryRef, LaneRef};
use crate::model::{Command, Tag, Time, prefetch};

/// For fewer subscribers the CPU overlaps the waits by itself, and more do not fit into its cache.
const SUBSCRIBERS: RangeInclusive<usize> = 8..=512;

/// The entries that the outcomes at the front of `commands` are for.
#[inline(always)]
fn settled_entries(consumer: &Consumer, commands: &[Command]) -> impl Iterator<Item = EntryRef> {
    commands.iter().map_while(|command| {
        let Command::Settle(tag, _) = command else { return None };
        Some(consumer.unsettled.get(tag.slot)?.entry)
    })
}

impl Queues {
    /// All these queues are about to get a message. Each pass reads only what the one before has asked for.
    #[inline]
    pub fn prefetch_subscribers(&mut self, clients: &Clients, targets: &[Target], now: Time) {
        if !SUBSCRIBERS.contains(&targets.len()) {
            return;
        }
        // Those that have just had a message are in the cache.
        let these = Some((targets[0].queue, now));
        if self.last_prefetched == these {
            return;
        }
        self.last_prefetched = these;
        targets.iter().for_each(|target| self.queues.prefetch(target.queue));
        let queues = || targets.iter().filter_map(|target| self.queues.get_unless_packed(target.queue));
        for queue in queues() {
            queue.consumers.first().into_iter().for_each(prefetch);
            queue.fifo_lane().into_iter().for_each(|lane| self.lanes.prefetch(lane));
        }
        let consumers = || queues().filter_map(|queue| queue.consumers.first().copied());
        consumers().for_each(|consumer| self.consumers.prefetch(consumer));
        for consumer in consumers().filter_map(|consumer| self.consumers.get_unless_packed(consumer)) {
            clients.prefetch(consumer.client);
            consumer.unsettled.prefetch(consumer.unsettled.next_slot());
        }
    }

    /// Each of these is about to be settled by another client.
    pub fn prefetch_outcomes(&self, clients: &Clients, tags: impl Iterator<Item = Tag> + Clone) {
        tags.clone().for_each(|tag| self.consumers.prefetch(tag.consumer));
        let consumers = tags.filter_map(|tag| Some((self.consumers.get_unless_packed(tag.consumer)?, tag.slot)));
        for (consumer, slot) in consumers.clone() {
            clients.prefetch(consumer.client);
            self.queues.prefetch(consumer.queue);
            consumer.unsettled.prefetch(slot);
        }
        for (consumer, slot) in consumers {
            clients.prefetch_progress(consumer.client);
            consumer.unsettled.get(slot).into_iter().for_each(|unsettled| self.entries.prefetch(unsettled.entry));
            let lane = self.queues.get_unless_packed(consumer.queue).and_then(|queue| queue.fifo_lane());
            lane.into_iter().for_each(|lane| self.lanes.prefetch(lane));
        }
    }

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
