//! A suspect is a message that may have crashed a consumer or failed a transaction.
//!
//! It is delivered apart from other suspects, so that only the one at fault becomes a dead letter.

use super::Queues;
use super::state::{Barrier, EntryFlags, EntryState, Isolation};
use crate::clients::Clients;
use crate::context::{Context, EntryRef, QueueRef};
use crate::model::{Attempts, ConsumerRef};

impl Queues {
    #[inline(always)]
    pub(super) fn is_suspect(&self, entry_ref: EntryRef) -> bool {
        let entry = &self.entries[entry_ref];
        entry.has(EntryFlags::ATTEMPTED)
            && self.attempts.get(entry.seq).is_some_and(|attempts| {
                attempts.is_isolated || attempts.losses >= self.queue_of(entry_ref).settings.suspect_after()
            })
    }

    /// Delivers the suspect, or else sees to it that it is not the consumer's next choice again.
    pub(super) fn deliver_suspect(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        to: ConsumerRef,
        entry: EntryRef,
    ) {
        if self.consumers[to].isolation == Isolation::AllowsSuspects {
            return self.deliver(cx, clients, to, entry, true);
        }
        let lane_ref = self.entries[entry].lane;
        let lane = &mut self.lanes[lane_ref];
        if lane.is_grouped() && lane.in_flight > 0 {
            lane.barrier = Barrier::Settle;
        } else if self.consumers[to].holds_suspect {
            self.queues[lane.queue].suspects_set_aside.push_back(self.entries.handle(entry));
            if !lane.is_grouped() {
                self.remove_from_next(entry);
            }
            self.entries[entry].state = EntryState::SetAside;
            self.has_freed_work = true;
        } else {
            return self.deliver_only_suspect(cx, clients, to, entry);
        }
        self.update_lane(cx, lane_ref);
    }

    /// An isolated message waits until the consumer holds nothing, and then nothing follows it.
    fn deliver_only_suspect(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef, entry: EntryRef) {
        let is_isolated = self.attempts_of(entry).is_isolated
            && matches!(self.consumers[to].isolation, Isolation::Off | Isolation::On);
        if !is_isolated || self.consumers[to].unsettled.is_empty() {
            self.deliver(cx, clients, to, entry, true);
        }
        let consumer = &mut self.consumers[to];
        if is_isolated && !consumer.unsettled.is_empty() {
            consumer.isolation = Isolation::On;
        }
    }

    /// Call it for a consumer that settles nothing, and so may insist on a full batch.
    pub(super) fn ease_isolation(&mut self, cx: &mut Context, consumer_ref: ConsumerRef) {
        let consumer = &mut self.consumers[consumer_ref];
        consumer.isolation = match consumer.isolation {
            Isolation::On => Isolation::AllowsOthers,
            Isolation::AllowsOthers if consumer.has_answered_all() => Isolation::AllowsSuspects,
            _ => return,
        };
        if consumer.isolation == Isolation::AllowsSuspects {
            for entry in consumer.unsettled.values().map(|unsettled| unsettled.entry).collect::<Vec<_>>() {
                let lane = self.entries[entry].lane;
                if self.lanes[lane].barrier == Barrier::Settle && !self.entries[entry].has(EntryFlags::CLOSES_GROUP) {
                    self.lanes[lane].barrier = Barrier::None;
                    self.update_lane(cx, lane);
                }
            }
        }
        self.wake(consumer_ref);
    }

    /// One of the messages that were rolled back together has failed alone, so the others need no isolation.
    pub(super) fn clear_other_suspects(&mut self, cx: &mut Context, consumer: ConsumerRef, failed: EntryRef) {
        let failed = self.entries.handle(failed);
        if !self.consumers[consumer].rolled_back.contains(&failed) {
            return;
        }
        for other in std::mem::take(&mut self.consumers[consumer].rolled_back) {
            if other != failed && self.entries.find(other).is_some_and(|entry| !entry.is_in_flight()) {
                let attempts = self.attempts_of(other.entry);
                self.record_attempts(cx, other.entry, Attempts { is_isolated: false, ..attempts });
            }
        }
    }

    /// Gives the suspects that were set aside to consumers that hold none.
    pub(super) fn serve_suspects(&mut self, cx: &mut Context, clients: &mut Clients, queue: QueueRef) {
        if self.queues[queue].suspects_set_aside.is_empty() {
            return;
        }
        for consumer in self.queues[queue].consumers.clone() {
            let mut index = 0;
            while self.takes_suspects(consumer)
                && !self.queues[queue].awaits_commit(cx)
                && self.check_credit(clients, consumer)
                && let Some(&handle) = self.queues[queue].suspects_set_aside.get(index)
            {
                let Some(entry) = self.entries.find(handle).filter(|entry| entry.state == EntryState::SetAside) else {
                    self.queues[queue].suspects_set_aside.remove(index);
                    continue;
                };
                let lane = &self.lanes[entry.lane];
                if lane.is_grouped() && (lane.cursor != Some(handle.entry) || lane.is_parked) {
                    // A replayed message has gone ahead of it, so it is looked at again in its turn.
                    self.entries[handle.entry].state = EntryState::Waiting;
                } else if lane.owner.is_none_or(|owner| owner == consumer)
                    && self.may_take(cx, consumer, handle.entry) == Some(true)
                {
                    self.deliver_only_suspect(cx, clients, consumer, handle.entry);
                } else {
                    index += 1;
                }
            }
        }
    }

    fn takes_suspects(&self, consumer: ConsumerRef) -> bool {
        let consumer = &self.consumers[consumer];
        consumer.browser.is_none() && (!consumer.holds_suspect || consumer.isolation == Isolation::AllowsSuspects)
    }
}
