//! What an outcome, or the end of its consumer, does to a message in flight.

use std::sync::Arc;

use hashbrown::HashSet;

use super::Core;
use super::timers::Timer;
use crate::cost;
use crate::memory::Category;
use crate::state::{ConsumerRef, EntryRef, EntryState, Flag, Flight, Isolation, Mark};
use crate::view::Step;
use crate::{Attempts, DeadReason, Ending, Fact, Outcome, QueueSettings, Record, Remark, Seq, Tag, Time};

/// The part of `limits.memory` that remarks may take in full.
const REMARKS_ONE_IN: u64 = 16;

fn remark_bytes(attempts: &Attempts) -> u64 {
    attempts.remark.as_ref().map_or(0, |remark| remark.size() as u64)
}

#[derive(Default)]
pub(super) struct RemarkBytes {
    kept: u64,
    pub in_batch: u64,
}

impl RemarkBytes {
    fn has_room(&self, size: u64, memory: u64) -> bool {
        self.kept.max(self.in_batch) + size <= memory / REMARKS_ONE_IN
    }
}

impl Core {
    pub fn is_unsettled(&self, tag: Tag) -> bool {
        let flight = self.consumers.get(tag.consumer).and_then(|consumer| consumer.flights.get(tag.flight as usize));
        flight.is_some_and(|flight| flight.serial == tag.serial)
    }

    pub fn settle(&mut self, tag: Tag, outcome: Outcome) {
        let Some(Flight { entry, .. }) = self.end_flight(tag) else { return };
        let step = match outcome {
            Outcome::Accepted => Step::Accepted,
            Outcome::Returned | Outcome::Released { .. } | Outcome::Deferred(_) => Step::Released,
            Outcome::Failed { .. } => Step::Failed,
            Outcome::Rejected | Outcome::Undeliverable { .. } => Step::Rejected,
        };
        self.trace(entry, step, Some(tag.consumer), None);
        match outcome {
            Outcome::Accepted => {
                self.stats.accepted += 1;
                self.queues[self.consumers[tag.consumer].queue].counts.accepted += 1;
                self.remove(entry);
            }
            Outcome::Returned => self.give_back(entry),
            Outcome::Released { .. } if self.releases_again(tag.consumer, entry) => self.fail(entry, None),
            Outcome::Released { was_seen } => self.give_back_uncharged(entry, was_seen, None),
            Outcome::Deferred(until) => self.give_back_uncharged(entry, false, Some(until)),
            Outcome::Failed { until } => self.fail(entry, until),
            Outcome::Rejected => self.dead_letter(entry, DeadReason::Rejected),
            Outcome::Undeliverable { .. } if self.entries[entry].is(Flag::Overdue) => self.expire(entry),
            Outcome::Undeliverable { was_seen } => self.decline(tag.consumer, entry, was_seen),
        }
    }

    /// Takes a delivery from its consumer. The message is then to be removed or given back.
    #[inline]
    pub(super) fn end_flight(&mut self, tag: Tag) -> Option<Flight> {
        if !self.is_unsettled(tag) {
            return None;
        }
        let consumer = &mut self.consumers[tag.consumer];
        let was_limited = consumer.flights.len() >= consumer.prefetch as usize;
        let flight = consumer.flights.remove(tag.flight as usize);
        self.memory.remove(Category::Indexes, cost::FLIGHT);
        consumer.progress_at = self.now;
        consumer.settled = consumer.settled.saturating_add(1);
        consumer.holds_suspect &= !flight.is_suspect;
        if flight.is_enlisted {
            consumer.enlisted -= 1;
            self.lanes[self.entries[flight.entry].lane].enlisted -= 1;
        }
        let ends_isolation = consumer.isolation != Isolation::Off && (consumer.flights.is_empty() || flight.is_suspect);
        if ends_isolation {
            consumer.isolation = Isolation::Off;
        }
        if was_limited || flight.is_suspect || ends_isolation {
            self.wake(tag.consumer);
        } else {
            self.wake_if_out_of_work(tag.consumer);
        }
        Some(flight)
    }

    /// Keeps what a consumer says about a delivery, for later deliveries and for its dead letter.
    pub fn remark(&mut self, tag: Tag, remark: Arc<Remark>) {
        if !self.is_unsettled(tag) {
            return;
        }
        let entry = self.consumers[tag.consumer].flights[tag.flight as usize].entry;
        let attempts = self.attempts_of(entry);
        let remark = attempts.remark.as_ref().map(|earlier| Arc::new(remark.after(earlier))).unwrap_or(remark);
        // One outcome may cover thousands of messages, and no consumer can be made to wait for room.
        let has_room = self.remark_bytes.has_room(remark.size() as u64, self.settings.limits.memory);
        let remark = if has_room { remark } else { Arc::new(remark.shortened()) };
        self.remark_bytes.in_batch += remark.size() as u64;
        self.record_attempts(entry, Attempts { remark: Some(remark), ..attempts });
    }

    pub(super) fn settings_of(&self, entry: EntryRef) -> &QueueSettings {
        &self.queues[self.lanes[self.entries[entry].lane].queue].settings
    }

    pub(super) fn attempts_of(&self, entry: EntryRef) -> Attempts {
        self.attempts.get(&self.entries[entry].seq).cloned().unwrap_or_default()
    }

    pub(super) fn record_attempts(&mut self, at: EntryRef, attempts: Attempts) {
        let entry = &mut self.entries[at];
        entry.set(Flag::Attempted);
        let seq = entry.seq;
        if entry.is(Flag::Stored) {
            self.journal.put(Fact::Attempts(seq, attempts.clone()));
        }
        self.keep_attempts(seq, attempts);
    }

    pub(super) fn keep_attempts(&mut self, seq: Seq, attempts: Attempts) {
        self.memory.add(Category::Indexes, cost::attempts(&attempts));
        self.remark_bytes.kept += remark_bytes(&attempts);
        if let Some(earlier) = self.attempts.insert(seq, attempts) {
            self.memory.remove(Category::Indexes, cost::attempts(&earlier));
            self.remark_bytes.kept -= remark_bytes(&earlier);
        }
    }

    pub(super) fn forget_attempts(&mut self, seq: Seq, is_stored: bool) -> Option<Attempts> {
        let attempts = self.attempts.remove(&seq)?;
        self.memory.remove(Category::Indexes, cost::attempts(&attempts));
        self.remark_bytes.kept -= remark_bytes(&attempts);
        if is_stored {
            self.journal.write_lazily(Record::Delete(Box::new(Fact::Attempts(seq, Attempts::default()))));
        }
        Some(attempts)
    }

    /// It is no attempt, but if it `was_seen` it comes again as a repeat.
    pub(super) fn give_back_uncharged(&mut self, entry: EntryRef, was_seen: bool, until: Option<Time>) {
        if was_seen || until.is_some() {
            let mut attempts = self.attempts_of(entry);
            attempts.delivery_count = attempts.delivery_count.saturating_add(was_seen.into());
            attempts.retry_at = until.unwrap_or(attempts.retry_at);
            self.record_attempts(entry, attempts);
        }
        self.give_back(entry);
    }

    pub(super) fn fail(&mut self, entry: EntryRef, until: Option<Time>) {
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
        self.memory.remove(Category::Indexes, flights.len() as u64 * cost::FLIGHT);
        self.slice.spend(flights.len() as u64);
        let queue = consumer.queue;
        for flight in flights.iter().filter(|flight| flight.is_enlisted) {
            self.lanes[self.entries[flight.entry].lane].enlisted -= 1;
        }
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
            if let Some(session) = self.queues[queue].session.as_mut().filter(|_| ending != Ending::Unseen) {
                // A session is delivered in order, so one number in its record flags them all.
                let entry = &mut self.entries[flight.entry];
                session.facts.seen_up_to = session.facts.seen_up_to.max(entry.seq);
                entry.set(Flag::Attempted);
            } else if ending != Ending::Unseen || flight.is_enlisted {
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
        lane.add_waiting(entry.priority());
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
