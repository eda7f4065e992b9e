//! Which consumers have released a message or declined it, and what follows from that.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::Queues;
use super::state::{Barrier, ConsumerHandle, EntryFlags};
use crate::context::{Context, EntryRef, QueueRef};
use crate::model::{ConsumerRef, DeadReason, Seq};

/// Only consumers that are still attached matter, so none of this is stored.
#[derive(Default)]
pub(super) struct Declines {
    released: HashMap<Seq, Vec<ConsumerHandle>>,
    declined: BTreeMap<(QueueRef, Seq), (EntryRef, Vec<ConsumerHandle>)>,
}

impl Declines {
    pub fn forget(&mut self, queue: QueueRef, seq: Seq) {
        self.released.remove(&seq);
        self.declined.remove(&(queue, seq));
    }
}

impl Queues {
    fn handle_of(&self, consumer: ConsumerRef) -> ConsumerHandle {
        ConsumerHandle { consumer, serial: self.consumers[consumer].serial }
    }

    fn is_attached(&self, handle: &ConsumerHandle) -> bool {
        self.consumers
            .get(handle.consumer)
            .is_some_and(|consumer| consumer.serial == handle.serial && !consumer.has_left)
    }

    /// Each consumer may release a message once without blame. After that it is a failed attempt.
    pub(super) fn release(&mut self, cx: &mut Context, by: ConsumerRef, entry_ref: EntryRef, was_seen: bool) {
        let entry = &mut self.entries[entry_ref];
        // A consumer that keeps its group's order has to release all that follow a message that has failed.
        if entry.links.previous.is_some() && self.lanes[entry.lane].is_grouped() {
            return self.give_back_without_failure(cx, entry_ref, was_seen, None);
        }
        entry.flags.insert(EntryFlags::ATTEMPTED);
        let (seq, handle) = (entry.seq, self.handle_of(by));
        if self.declines.released.get(&seq).is_some_and(|releasers| releasers.contains(&handle)) {
            return self.fail(cx, entry_ref, None);
        }
        let mut releasers = self.declines.released.remove(&seq).unwrap_or_default();
        releasers.retain(|releaser| self.is_attached(releaser));
        releasers.push(handle);
        self.declines.released.insert(seq, releasers);
        self.give_back_without_failure(cx, entry_ref, was_seen, None);
    }

    pub(super) fn has_declined(&self, consumer: ConsumerRef, entry: EntryRef) -> bool {
        let entry = &self.entries[entry];
        let key = (self.consumers[consumer].queue, entry.seq);
        entry.has(EntryFlags::ATTEMPTED)
            && self.declines.declined.get(&key).is_some_and(|(_, all)| all.contains(&self.handle_of(consumer)))
    }

    /// The message is for another consumer, and its lane goes along.
    pub(super) fn decline(&mut self, cx: &mut Context, by: ConsumerRef, entry: EntryRef, was_seen: bool) {
        self.entries[entry].flags.insert(EntryFlags::ATTEMPTED);
        let queue = self.consumers[by].queue;
        let key = (queue, self.entries[entry].seq);
        let mut decliners = self.declines.declined.remove(&key).map(|(_, all)| all).unwrap_or_default();
        let count_before = decliners.len();
        decliners.retain(|decliner| self.is_attached(decliner));
        // Among consumers that come and go there is always a new one, so then a decline has to count as a failure.
        let has_turnover = decliners.len() < count_before;
        decliners.push(self.handle_of(by));
        self.declines.declined.insert(key, (entry, decliners));
        if self.is_declined_by_all(queue, entry) {
            return self.dead_letter(cx, entry, DeadReason::Rejected);
        }
        if self.consumers[by].selection.is_none() {
            self.make_selective(by, None);
        }
        let lane = &mut self.lanes[self.entries[entry].lane];
        if lane.is_grouped() && lane.barrier != Barrier::Handover {
            lane.barrier = Barrier::Release;
        }
        if has_turnover {
            self.fail(cx, entry, None)
        } else {
            self.give_back_without_failure(cx, entry, was_seen, None)
        }
    }

    /// In a dead-letter queue a message waits for a new consumer instead, because it has nowhere else to go.
    fn is_declined_by_all(&self, queue: QueueRef, entry: EntryRef) -> bool {
        let queue = &self.queues[queue];
        let envelope = self.entries[entry].envelope.as_deref();
        let might_take = |&consumer_ref: &ConsumerRef| {
            let consumer = &self.consumers[consumer_ref];
            consumer.browser.is_none()
                && !consumer.is_standby
                && !self.has_declined(consumer_ref, entry)
                && consumer.selector().zip(envelope).is_none_or(|(selector, envelope)| selector.selects(envelope))
        };
        !queue.takes_dead_letters()
            && queue.consumers.iter().any(|&consumer| self.has_declined(consumer, entry))
            && !queue.consumers.iter().any(might_take)
    }

    /// Call it when a consumer has left, which may have been the last that could take some declined messages.
    pub(super) fn dead_letter_declined(&mut self, cx: &mut Context, queue: QueueRef) {
        let declined = self.declines.declined.range((queue, Seq(0))..=(queue, Seq(u64::MAX)));
        for entry in declined.map(|(_, (entry, _))| *entry).collect::<Vec<_>>() {
            if !self.entries[entry].is_in_flight() && self.is_declined_by_all(queue, entry) {
                self.dead_letter(cx, entry, DeadReason::Rejected);
            }
        }
    }
}
