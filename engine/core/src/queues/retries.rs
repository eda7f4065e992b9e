//! A message goes back to its own place, at once or after a delay.

use super::Queues;
use super::state::{EntryFlags, EntryState};
use crate::context::{Context, EntryHandle, EntryRef, LaneRef, Timer};
use crate::model::{Attempts, DeadReason, Time};

impl Queues {
    pub(super) fn attempts_of(&self, entry: EntryRef) -> Attempts {
        self.attempts.get(self.entries[entry].seq).cloned().unwrap_or_default()
    }

    pub(super) fn record_attempts(&mut self, cx: &mut Context, entry: EntryRef, attempts: Attempts) {
        let entry = &mut self.entries[entry];
        entry.flags.insert(EntryFlags::ATTEMPTED);
        self.attempts.insert(cx, entry.seq, attempts, entry.is_stored());
    }

    /// Charges the message with a failed attempt. `until` replaces the queue's retry delay.
    pub(super) fn fail(&mut self, cx: &mut Context, entry: EntryRef, until: Option<Time>) {
        let mut attempts = self.attempts_of(entry);
        attempts.delivery_count = attempts.delivery_count.saturating_add(1);
        attempts.failures = attempts.failures.saturating_add(1);
        let settings = &self.queue_of(entry).settings;
        if attempts.failures >= settings.max_deliveries {
            return self.dead_letter(cx, entry, DeadReason::MaxDeliveries);
        }
        attempts.retry_at = until.unwrap_or(cx.now + settings.retry_wait(attempts.failures));
        self.record_attempts(cx, entry, attempts);
        self.give_back(cx, entry);
    }

    /// This counts as no attempt, but a message that `was_seen` comes again as a repeat.
    pub(super) fn give_back_without_failure(
        &mut self,
        cx: &mut Context,
        entry: EntryRef,
        was_seen: bool,
        until: Option<Time>,
    ) {
        if was_seen || until.is_some() {
            let mut attempts = self.attempts_of(entry);
            attempts.delivery_count = attempts.delivery_count.saturating_add(was_seen.into());
            attempts.retry_at = until.unwrap_or(attempts.retry_at);
            self.record_attempts(cx, entry, attempts);
        }
        self.give_back(cx, entry);
    }

    /// Returns a message that was in flight to its own place.
    pub(super) fn give_back(&mut self, cx: &mut Context, entry_ref: EntryRef) {
        let entry = &mut self.entries[entry_ref];
        let lane_ref = entry.lane;
        let lane = &mut self.lanes[lane_ref];
        let queue_ref = lane.queue;
        let queue = &mut self.queues[queue_ref];
        if entry.has(EntryFlags::OVERDUE) && !queue.policy.has_packet_ids() {
            return self.expire(cx, entry_ref);
        }
        if queue.settings.last_value && lane.is_grouped() && entry.links.next.is_some() {
            return self.supersede(cx, entry_ref);
        }
        entry.state = EntryState::Waiting;
        lane.add_waiting(entry.priority());
        lane.in_flight -= 1;
        queue.in_flight -= 1;
        queue.in_flight_bytes -= u64::from(entry.size);
        if lane.is_grouped() {
            lane.must_rewind = true;
        } else {
            self.add_to_returned(entry_ref);
        }
        self.honour_retry_delay(cx, entry_ref);
        self.list_by_age(queue_ref, self.entries.handle(entry_ref), true);
        self.update_lane(cx, lane_ref);
        self.keep_length(cx, queue_ref);
    }

    /// Holds back a waiting message, and with it its lane, if its attempts say so.
    pub(super) fn honour_retry_delay(&mut self, cx: &mut Context, entry: EntryRef) {
        let (until, lane) = (self.attempts_of(entry).retry_at, self.entries[entry].lane);
        if self.lanes[lane].is_grouped() {
            self.begin_retry_wait(cx, lane, until);
        } else if until > cx.now {
            self.remove_from_next(entry);
            self.entries[entry].state = EntryState::AwaitingRetry;
            cx.timers.set(until, Timer::MessageRetry(self.entries.handle(entry)));
        }
    }

    /// Holds the whole lane back until `until`, or longer if it waits longer already.
    pub(super) fn begin_retry_wait(&mut self, cx: &mut Context, lane: LaneRef, until: Time) {
        if until > cx.now.max(self.lanes[lane].retry_at) {
            self.end_retry_wait(cx, lane);
            self.lanes[lane].retry_at = until;
            cx.timers.set(until, Timer::LaneRetry(lane));
        }
    }

    #[inline]
    pub(super) fn end_retry_wait(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        let lane = &mut self.lanes[lane_ref];
        if lane.awaits_retry() {
            cx.timers.cancel(lane.retry_at, Timer::LaneRetry(lane_ref));
            lane.retry_at = Time::ZERO;
        }
    }

    /// A lane's retry delay is over.
    pub fn retry_lane(&mut self, cx: &mut Context, lane: LaneRef) {
        self.end_retry_wait(cx, lane);
        self.update_lane(cx, lane);
    }

    /// An ungrouped message's retry delay is over.
    pub fn retry_message(&mut self, cx: &mut Context, handle: EntryHandle) {
        self.add_to_returned(handle.entry);
        self.update_lane(cx, self.entries[handle.entry].lane);
    }
}
