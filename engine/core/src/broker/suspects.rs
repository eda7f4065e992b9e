//! Messages that may have ended a consumer or a transaction. They are singled out before they are charged.

use super::Core;
use crate::state::{ConsumerRef, EntryRef, EntryState, Flag, Gate, Isolation, Mark, QueueRef};

impl Core {
    pub(super) fn is_suspect(&self, entry: EntryRef) -> bool {
        let entry = &self.entries[entry];
        let threshold = || self.queues[self.lanes[entry.lane].queue].settings.suspect_after();
        entry.is(Flag::Attempted)
            && self
                .attempts
                .get(&entry.seq)
                .is_some_and(|attempts| attempts.is_isolated || attempts.losses >= threshold())
    }

    /// Delivers it, or else sees to it that it is not the consumer's next choice again.
    pub(super) fn deliver_suspect(&mut self, consumer: ConsumerRef, entry: EntryRef) {
        let lane = self.entries[entry].lane;
        if self.consumers[consumer].isolation == Isolation::Lifted {
            return self.deliver(consumer, entry, true);
        }
        if self.lanes[lane].group.is_some() && self.lanes[lane].in_flight > 0 {
            self.lanes[lane].gate = Gate::Barrier;
        } else if self.consumers[consumer].holds_suspect {
            if self.lanes[lane].group.is_none() {
                self.take_from_line(entry);
            }
            self.entries[entry].state = EntryState::Aside;
            let mark = Mark { seq: self.entries[entry].seq, entry };
            self.queues[self.lanes[lane].queue].aside.push_back(mark);
            self.has_freed_work = true;
        } else {
            return self.deliver_first_suspect(consumer, entry);
        }
        self.refresh(lane);
    }

    /// One that goes alone waits until the consumer holds nothing, and then nothing follows it.
    fn deliver_first_suspect(&mut self, to: ConsumerRef, entry: EntryRef) {
        let is_isolated = self.attempts_of(entry).is_isolated
            && matches!(self.consumers[to].isolation, Isolation::Off | Isolation::On);
        if !is_isolated || self.consumers[to].flights.is_empty() {
            self.deliver(to, entry, true);
        }
        let consumer = &mut self.consumers[to];
        if is_isolated && !consumer.flights.is_empty() {
            consumer.isolation = Isolation::On;
        }
    }

    /// For a consumer that settles nothing, and so may insist on a full batch.
    pub(super) fn ease_isolation(&mut self, at: ConsumerRef) {
        let consumer = &mut self.consumers[at];
        consumer.isolation = match consumer.isolation {
            Isolation::On => Isolation::Waived,
            Isolation::Waived if consumer.has_answered_all() => Isolation::Lifted,
            _ => return,
        };
        if consumer.isolation == Isolation::Lifted {
            for entry in consumer.flights.iter().map(|(_, flight)| flight.entry).collect::<Vec<_>>() {
                let lane = self.entries[entry].lane;
                if self.lanes[lane].gate == Gate::Barrier && !self.entries[entry].is(Flag::ClosesGroup) {
                    self.lanes[lane].gate = Gate::Open;
                    self.refresh(lane);
                }
            }
        }
        self.wake(at);
    }

    /// One of the messages that were rolled back together has failed alone, so the others need not go alone.
    pub(super) fn clear_others(&mut self, at: ConsumerRef, culprit: EntryRef) {
        let culprit = self.entries[culprit].seq;
        if !self.consumers[at].rolled_back.iter().any(|mark| mark.seq == culprit) {
            return;
        }
        for mark in std::mem::take(&mut self.consumers[at].rolled_back) {
            if mark.seq != culprit && mark.find(&self.entries).is_some_and(|entry| entry.state != EntryState::InFlight)
            {
                let attempts = self.attempts_of(mark.entry);
                self.record_attempts(mark.entry, crate::Attempts { is_isolated: false, ..attempts });
            }
        }
    }

    /// Gives suspects that were set aside to consumers that hold none.
    pub(super) fn serve_suspects(&mut self, at: QueueRef) {
        if self.queues[at].aside.is_empty() {
            return;
        }
        for consumer in self.queues[at].consumers.clone() {
            let mut index = 0;
            while (!self.consumers[consumer].holds_suspect || self.consumers[consumer].isolation == Isolation::Lifted)
                && self.consumers[consumer].browser.is_none()
                && !self.queue_awaits_commit(at)
                && self.is_able(consumer)
                && let Some(&mark) = self.queues[at].aside.get(index)
            {
                let Some(entry) = mark.find(&self.entries).filter(|entry| entry.state == EntryState::Aside) else {
                    self.queues[at].aside.remove(index);
                    continue;
                };
                let lane = &self.lanes[entry.lane];
                if lane.group.is_some() && (lane.cursor != Some(mark.entry) || lane.parked) {
                    // A replayed message has gone ahead of it; it is looked at again in its turn.
                    self.entries[mark.entry].state = EntryState::Waiting;
                } else if lane.owner.is_none_or(|owner| owner == consumer)
                    && self.may_take(consumer, mark.entry) == Some(true)
                {
                    self.deliver_first_suspect(consumer, mark.entry);
                } else {
                    index += 1;
                }
            }
        }
    }
}
