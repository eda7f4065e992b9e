//! Which consumers have released a message or declined it, and what follows from that.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::Core;
use crate::state::{ConsumerHandle, ConsumerRef, EntryRef, EntryState, Flag, Gate, QueueRef};
use crate::{DeadReason, Seq};

/// Only consumers that are still attached matter, so none of this is stored.
#[derive(Default)]
pub(super) struct Returns {
    released: HashMap<Seq, Vec<ConsumerHandle>>,
    declined: BTreeMap<(QueueRef, Seq), (EntryRef, Vec<ConsumerHandle>)>,
}

impl Returns {
    pub fn forget(&mut self, queue: QueueRef, seq: Seq) {
        self.released.remove(&seq);
        self.declined.remove(&(queue, seq));
    }
}

impl Core {
    fn handle_for(&self, consumer: ConsumerRef) -> ConsumerHandle {
        ConsumerHandle { consumer, serial: self.consumers[consumer].serial }
    }

    fn is_attached(&self, handle: &ConsumerHandle) -> bool {
        self.consumers.get(handle.consumer).is_some_and(|consumer| consumer.serial == handle.serial)
    }

    /// Notes a release. True if this consumer has released the message before.
    pub(super) fn releases_again(&mut self, by: ConsumerRef, at: EntryRef) -> bool {
        let entry = &mut self.entries[at];
        // A consumer that keeps its group's order has to release all that follow a message that has failed.
        if entry.links.previous.is_some() && self.lanes[entry.lane].group.is_some() {
            return false;
        }
        entry.set(Flag::Attempted);
        let (seq, handle) = (entry.seq, self.handle_for(by));
        let mut releasers = self.returns.released.remove(&seq).unwrap_or_default();
        let is_again = releasers.contains(&handle);
        if !is_again {
            releasers.retain(|releaser| self.is_attached(releaser));
            releasers.push(handle);
        }
        self.returns.released.insert(seq, releasers);
        is_again
    }

    pub(super) fn has_declined(&self, consumer: ConsumerRef, entry: EntryRef) -> bool {
        let entry = &self.entries[entry];
        let key = (self.consumers[consumer].queue, entry.seq);
        entry.is(Flag::Attempted)
            && self.returns.declined.get(&key).is_some_and(|(_, all)| all.contains(&self.handle_for(consumer)))
    }

    /// The message is for another consumer, and its lane goes along.
    pub(super) fn decline(&mut self, by: ConsumerRef, at: EntryRef, was_seen: bool) {
        self.entries[at].set(Flag::Attempted);
        let key = (self.consumers[by].queue, self.entries[at].seq);
        let mut decliners = self.returns.declined.remove(&key).map(|(_, all)| all).unwrap_or_default();
        let count = decliners.len();
        decliners.retain(|decliner| self.is_attached(decliner));
        // Among consumers that come and go there is always a new one, so that has to count.
        let has_turnover = decliners.len() < count;
        decliners.push(self.handle_for(by));
        self.returns.declined.insert(key, (at, decliners));
        if self.is_declined_by_all(key.0, at) {
            return self.dead_letter(at, DeadReason::Rejected);
        }
        if self.consumers[by].selection.is_none() {
            self.make_selective(by, None);
        }
        let lane = &mut self.lanes[self.entries[at].lane];
        if lane.group.is_some() && lane.gate != Gate::Handover {
            lane.gate = Gate::Release;
        }
        if has_turnover { self.fail(at, None) } else { self.give_back_uncharged(at, was_seen, None) }
    }

    /// In a dead-letter queue it waits for a new consumer instead, because it has nowhere else to go.
    fn is_declined_by_all(&self, queue: QueueRef, at: EntryRef) -> bool {
        let queue = &self.queues[queue];
        let envelope = self.entries[at].envelope.as_deref();
        let may_take = |&consumer: &ConsumerRef| {
            let selector =
                self.consumers[consumer].selection.as_ref().and_then(|selection| selection.selector.as_ref());
            self.consumers[consumer].browser.is_none()
                && !self.has_declined(consumer, at)
                && selector.zip(envelope).is_none_or(|(selector, envelope)| selector.selects(envelope))
        };
        !queue.takes_dead_letters()
            && queue.consumers.iter().any(|&consumer| self.has_declined(consumer, at))
            && !queue.consumers.iter().any(may_take)
    }

    /// A consumer has left, which may have been the last that could take some declined messages.
    pub(super) fn dead_letter_declined(&mut self, queue: QueueRef) {
        let declined = self.returns.declined.range((queue, Seq(0))..=(queue, Seq(u64::MAX)));
        for entry in declined.map(|(_, (entry, _))| *entry).collect::<Vec<_>>() {
            if self.entries[entry].state != EntryState::InFlight && self.is_declined_by_all(queue, entry) {
                self.dead_letter(entry, DeadReason::Rejected);
            }
        }
    }
}
