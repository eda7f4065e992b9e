//! What an outcome, or the end of its consumer, does to a message in flight.

use hashbrown::HashSet;

use super::Core;
use super::timers::Timer;
use crate::state::{ConsumerRef, EntryRef, EntryState, Flag, Mark};
use crate::view::Step;
use crate::{Attempts, DeadReason, Ending, Fact, Outcome, QueueSettings, Tag, Time};

impl Core {
    pub fn is_unsettled(&self, tag: Tag) -> bool {
        let flight = self.consumers.get(tag.consumer).and_then(|consumer| consumer.flights.get(tag.flight as usize));
        flight.is_some_and(|flight| flight.serial == tag.serial)
    }

    pub fn settle(&mut self, tag: Tag, outcome: Outcome) {
        if !self.is_unsettled(tag) {
            return;
        }
        let consumer = &mut self.consumers[tag.consumer];
        let was_limited = consumer.flights.len() >= consumer.prefetch as usize;
        let flight = consumer.flights.remove(tag.flight as usize);
        consumer.progress_at = self.now;
        consumer.holds_suspect &= !flight.is_suspect;
        if was_limited || flight.is_suspect {
            self.wake(tag.consumer);
        }
        let entry = flight.entry;
        let step = match outcome {
            Outcome::Accepted => Step::Accepted,
            Outcome::Released { .. } => Step::Released,
            Outcome::Failed { .. } => Step::Failed,
            Outcome::Rejected | Outcome::Undeliverable => Step::Rejected,
        };
        self.trace(entry, step, Some(tag.consumer), None);
        match outcome {
            Outcome::Accepted => {
                self.stats.accepted += 1;
                self.queues[self.consumers[tag.consumer].queue].counts.accepted += 1;
                self.remove(entry);
            }
            Outcome::Undeliverable if self.entries[entry].is(Flag::Overdue) => self.expire(entry),
            Outcome::Rejected | Outcome::Undeliverable => self.dead_letter(entry, DeadReason::Rejected),
            Outcome::Released { until } => {
                if let Some(retry_at) = until {
                    self.record_attempts(entry, Attempts { retry_at, ..self.attempts_of(entry) });
                }
                self.give_back(entry);
            }
            Outcome::Failed { until } => self.fail(entry, until),
        }
    }

    fn settings_of(&self, entry: EntryRef) -> &QueueSettings {
        &self.queues[self.lanes[self.entries[entry].lane].queue].settings
    }

    pub(super) fn attempts_of(&self, entry: EntryRef) -> Attempts {
        self.attempts.get(&self.entries[entry].seq).copied().unwrap_or_default()
    }

    pub(super) fn record_attempts(&mut self, at: EntryRef, attempts: Attempts) {
        let entry = &mut self.entries[at];
        entry.set(Flag::Attempted);
        self.attempts.insert(entry.seq, attempts);
        if entry.is(Flag::Stored) {
            self.journal.put(Fact::Attempts(entry.seq, attempts));
        }
    }

    fn fail(&mut self, entry: EntryRef, until: Option<Time>) {
        let mut attempts = self.attempts_of(entry);
        attempts.delivery_count = attempts.delivery_count.saturating_add(1);
        attempts.failures = attempts.failures.saturating_add(1);
        let settings = self.settings_of(entry);
        if attempts.failures >= settings.max_deliveries {
            return self.dead_letter(entry, DeadReason::MaxDeliveries);
        }
        attempts.retry_at = until.unwrap_or(self.now + settings.retry_wait(attempts.failures));
        self.record_attempts(entry, attempts);
        self.give_back(entry);
    }

    /// Returns all that a departing consumer holds.
    pub(super) fn take_back_all(&mut self, at: ConsumerRef, ending: Ending) {
        let consumer = &mut self.consumers[at];
        let charges = ending == Ending::Lost && !self.queues[consumer.queue].is_ordinary;
        let mut flights: Vec<_> = consumer.flights.drain().collect();
        flights.sort_unstable_by_key(|flight| flight.serial);
        // Only the oldest of a lane can have been the consumer's undoing; ungrouped, any can.
        let mut lanes = HashSet::new();
        let is_charged = flights.iter().map(|flight| {
            let lane = self.entries[flight.entry].lane;
            charges && (self.lanes[lane].group.is_none() || lanes.insert(lane))
        });
        let is_charged: Vec<_> = is_charged.collect();
        let is_only_one = is_charged.iter().filter(|&&is_charged| is_charged).count() == 1;

        for (flight, is_charged) in flights.into_iter().zip(is_charged) {
            self.trace(flight.entry, Step::Returned, Some(at), None);
            if ending != Ending::Unseen {
                let mut attempts = self.attempts_of(flight.entry);
                attempts.delivery_count = attempts.delivery_count.saturating_add(1);
                attempts.failures = attempts.failures.saturating_add(is_charged.into());
                attempts.losses = attempts.losses.saturating_add(is_charged.into());
                let is_singled_out = is_charged && (flight.is_suspect || is_only_one);
                if is_singled_out && attempts.failures >= self.settings_of(flight.entry).max_deliveries {
                    self.dead_letter(flight.entry, DeadReason::MaxDeliveries);
                    continue;
                }
                self.record_attempts(flight.entry, attempts);
            }
            self.give_back(flight.entry);
        }
    }

    /// Returns a message to its own place.
    fn give_back(&mut self, at: EntryRef) {
        let entry = &mut self.entries[at];
        let (lane_ref, mark) = (entry.lane, Mark { seq: entry.seq, entry: at });
        let lane = &mut self.lanes[lane_ref];
        let queue_ref = lane.queue;
        let queue = &mut self.queues[queue_ref];
        if entry.is(Flag::Overdue) && !queue.is_session() {
            return self.expire(at);
        }
        if queue.settings.last_value && lane.group.is_some() && entry.links.next.is_some() {
            return self.supersede(at);
        }
        entry.state = EntryState::Waiting;
        lane.add_waiting(entry.priority);
        lane.in_flight -= 1;
        queue.in_flight -= 1;
        lane.rewind = lane.group.is_some();
        if lane.group.is_none() {
            self.line_up_again(at);
        }
        self.honour_retry_wait(at);
        self.note_arrival(queue_ref, mark, true);
        self.refresh(lane_ref);
    }

    /// Holds back a waiting message, and with it its lane, if its attempts say so.
    pub(super) fn honour_retry_wait(&mut self, at: EntryRef) {
        let until = self.attempts_of(at).retry_at;
        let (lane, seq) = (self.entries[at].lane, self.entries[at].seq);
        if self.lanes[lane].group.is_some() {
            self.begin_retry_wait(lane, until);
        } else if until > self.now {
            self.take_from_line(at);
            self.entries[at].state = EntryState::Resting;
            self.set_timer(until, Timer::Rest(Mark { seq, entry: at }));
        }
    }
}
