//! A message enters a queue and leaves it. All counts and indexes are kept here.

use std::iter::successors;
use std::sync::Arc;

use super::Core;
use super::timers::Timer;
use crate::cost;
use crate::memory::Category;
use crate::state::{Entry, EntryRef, EntryState, Flag, Gate, LaneRef, Mark, QueueRef};
use crate::view::Step;
use crate::{Enqueued, Envelope, LaneNumber, Placement, QoS, Record, Seq, Time};

impl Core {
    /// Gives the message its numbers, records it if it `is_stored`, and puts it in its place. One that is
    /// delayed, or goes to a backlog, has no entry yet.
    pub(super) fn enqueue(
        &mut self,
        queue: QueueRef,
        mut placement: Placement,
        message: Enqueued,
        is_stored: bool,
    ) -> (Seq, Option<EntryRef>) {
        self.slice.spend(1);
        let seq = self.journal.next_seq();
        placement.seq = seq;
        let lane = (placement.due_at == Time::ZERO).then(|| self.lane_for(queue, &placement));
        let is_numbered =
            placement.group.is_some() || (self.queues[queue].is_session() && placement.qos > QoS::AtMostOnce);
        if let Some(lane) = lane.filter(|_| is_numbered && placement.returns_to.is_none()) {
            placement.number = self.lanes[lane].last_number + 1;
        }
        placement.is_dispatchable = is_stored && lane.is_some_and(|lane| self.goes_out_soon(lane, placement.priority));
        let record = is_stored.then(|| message.clone());
        let envelope = match message {
            Enqueued::Envelope(envelope) => Some(envelope),
            Enqueued::Copy(..) => None,
        };
        let entry = match lane {
            Some(lane) if self.goes_to_backlog(queue, is_stored) => {
                envelope.iter().for_each(|envelope| self.trace_arrival(envelope, Some(queue), Step::Enqueued, None));
                self.lanes[lane].last_number += u64::from(is_numbered);
                self.add_to_backlog(queue, placement.clone(), envelope.filter(|_| !is_stored));
                None
            }
            Some(lane) => {
                let entry = self.insert(lane, &placement, envelope, is_stored);
                self.trace(entry, Step::Enqueued, None, None);
                if self.queues[queue].settings.last_value && placement.group.is_some() && placement.returns_to.is_none()
                {
                    self.drop_older_values(entry);
                }
                Some(entry)
            }
            None => {
                envelope.iter().for_each(|envelope| self.trace_arrival(envelope, Some(queue), Step::Delayed, None));
                self.delay(queue, placement.clone(), envelope.filter(|_| !is_stored));
                None
            }
        };
        if let Some(message) = record {
            self.journal.write(Record::Enqueue(placement, message));
        }
        (seq, entry)
    }

    /// The one way into a lane, for new messages and restored ones.
    pub(super) fn insert(
        &mut self,
        lane_ref: LaneRef,
        placement: &Placement,
        envelope: Option<Arc<Envelope>>,
        is_stored: bool,
    ) -> EntryRef {
        let queue_ref = self.lanes[lane_ref].queue;
        self.count_in(queue_ref, placement.size, envelope.as_deref().filter(|_| !is_stored));
        let cached = envelope.as_deref().filter(|_| is_stored).map(cost::envelope);
        self.memory.add(Category::Indexes, cost::ENTRY);
        let entry = self.entries.insert(Entry::new(placement, lane_ref, envelope, is_stored));
        let mark = Mark { seq: placement.seq, entry };
        let queue = &mut self.queues[queue_ref];
        queue.by_priority[placement.priority.index()] += 1;
        queue.newest = placement.seq;
        let has_onlookers = !queue.selective.is_empty() || !queue.browsers.is_empty();

        let lane = &mut self.lanes[lane_ref];
        lane.add_waiting(placement.priority);
        if let Some(first_seq) = placement.returns_to {
            self.link_replayed(lane_ref, mark, first_seq);
        } else {
            lane.entries.push_back(&mut self.entries, entry, Entry::links);
            lane.cursor.get_or_insert(entry);
            if placement.number > 0 {
                lane.last_number = if placement.closes_group && lane.group.is_some() { 0 } else { placement.number };
            }
        }

        if let Some(bytes) = cached {
            self.cache.add(mark, bytes, &mut self.memory);
        }
        if placement.expires_at != Time::NEVER {
            self.add_expiry(queue_ref, placement.expires_at, mark);
        }
        if let Some(ids) = &placement.subscription_ids {
            self.memory.add(Category::Indexes, cost::subscription_ids(ids));
            self.subscription_ids.insert(placement.seq, placement.subscription_ids.clone());
        }
        if has_onlookers {
            self.mark_dirty(queue_ref);
        }
        self.note_arrival(queue_ref, mark, false);
        self.refresh(lane_ref);
        entry
    }

    /// For a message that comes from the disk, with what is known of its attempts.
    pub(super) fn insert_stored(&mut self, lane: LaneRef, placement: &Placement) -> EntryRef {
        let entry = self.insert(lane, placement, None, true);
        if !self.attempts.is_empty() && self.attempts.contains_key(&placement.seq) {
            self.entries[entry].set(Flag::Attempted);
            self.honour_retry_wait(entry);
            self.refresh(lane);
        }
        entry
    }

    /// `volatile` is the envelope of a message that is not stored.
    pub(super) fn count_in(&mut self, queue: QueueRef, size: u32, volatile: Option<&Envelope>) {
        let queue = &mut self.queues[queue];
        queue.messages += 1;
        queue.bytes += u64::from(size);
        if let Some(envelope) = volatile {
            let bytes = cost::envelope(envelope);
            queue.volatile_bytes += bytes;
            if envelope.hold() {
                self.memory.add(Category::Bodies, bytes);
            }
        }
        self.stats.messages += 1;
    }

    pub(super) fn count_out(&mut self, queue: QueueRef, size: u32, volatile: Option<&Envelope>) {
        let queue = &mut self.queues[queue];
        queue.messages -= 1;
        queue.bytes -= u64::from(size);
        if let Some(envelope) = volatile {
            let bytes = cost::envelope(envelope);
            queue.volatile_bytes -= bytes;
            if envelope.release() {
                self.memory.remove(Category::Bodies, bytes);
            }
        }
        self.stats.messages -= 1;
        self.may_have_room = true;
    }

    /// Removes a message for good. If it is in flight, its consumer must have let go of it.
    pub(super) fn remove(&mut self, entry: EntryRef) {
        let lane = self.entries[entry].lane;
        self.unlink(entry);
        self.refresh(lane);
    }

    /// Takes the entry out of its lane, and gives it with its subscription ids. Its message still counts in its queue.
    #[inline]
    pub(super) fn detach_entry(&mut self, entry_ref: EntryRef) -> (Entry, crate::SubscriptionIds) {
        let Entry { lane: lane_ref, state, seq, .. } = self.entries[entry_ref];
        let priority = self.entries[entry_ref].priority();
        let queue_ref = self.lanes[lane_ref].queue;
        if !self.queues[queue_ref].selective.is_empty() {
            self.move_selections_off_entry(entry_ref);
        }
        if self.lanes[lane_ref].cursor == Some(entry_ref) {
            self.advance_cursor(lane_ref);
        }
        let (lane, queue) = (&mut self.lanes[lane_ref], &mut self.queues[queue_ref]);
        lane.entries.remove(&mut self.entries, entry_ref, Entry::links);
        let entry = self.entries.remove(entry_ref);
        self.memory.remove(Category::Indexes, cost::ENTRY);
        self.slice.spend(1);
        queue.by_priority[priority.index()] -= 1;
        if state == EntryState::InFlight {
            lane.in_flight -= 1;
            queue.in_flight -= 1;
        } else {
            lane.remove_waiting(priority);
        }
        if state == EntryState::Returned {
            queue.returned.remove(&(priority, seq));
        }
        if let Some(envelope) = entry.envelope.as_ref().filter(|_| entry.is(Flag::Stored)) {
            self.cache.forget(cost::envelope(envelope), &mut self.memory);
        }
        let ids = entry.is(Flag::Identified).then(|| self.subscription_ids.remove(&seq)).flatten().flatten();
        if let Some(ids) = &ids {
            self.memory.remove(Category::Indexes, cost::subscription_ids(ids));
        }
        (entry, ids)
    }

    /// [`Self::remove`] without bringing the lane up to date.
    pub(super) fn unlink(&mut self, entry_ref: EntryRef) {
        let Entry { lane: lane_ref, links, state, seq, .. } = self.entries[entry_ref];
        let (entry, _) = self.detach_entry(entry_ref);
        let queue_ref = self.lanes[lane_ref].queue;
        if entry.is(Flag::ClosesGroup) && (state == EntryState::InFlight || links.previous.is_none()) {
            self.lanes[lane_ref].gate = Gate::Release;
        }

        let is_stored = entry.is(Flag::Stored);
        if is_stored {
            self.journal.write_lazily(Record::Remove(seq));
            // The lane's count must outlive the last stored message that shows it.
            if self.lanes[lane_ref].group.is_some()
                && !links.next.is_some_and(|next| self.entries[next].is(Flag::Stored))
            {
                self.record_number(lane_ref);
            }
        } else if let Some(envelope) = &entry.envelope {
            self.forget_original(queue_ref, envelope, Mark { seq, entry: entry_ref });
        }
        if entry.is(Flag::Attempted) {
            self.returns.forget(queue_ref, seq);
            if let Some(attempts) = self.forget_attempts(seq, is_stored) {
                self.cancel(Some(attempts.retry_at), Timer::Rest(Mark { seq, entry: entry_ref }));
                if attempts.retry_at == self.lanes[lane_ref].retry_at {
                    self.end_retry_wait(lane_ref);
                }
            }
        }
        self.replayed.forget(seq);
        self.count_out(queue_ref, entry.size, entry.envelope.as_deref().filter(|_| !is_stored));
        self.trim_expiries(queue_ref);
        if self.queues[queue_ref].backlog.is_some() {
            self.mark_dirty(queue_ref);
        }
    }

    /// `first`, and those behind it in its lane.
    pub(super) fn entries_from(&self, first: Option<EntryRef>) -> impl Iterator<Item = EntryRef> {
        successors(first, |&entry| self.entries[entry].links.next)
    }

    pub(super) fn entries_back_from(&self, last: Option<EntryRef>) -> impl Iterator<Item = EntryRef> {
        successors(last, |&entry| self.entries[entry].links.previous)
    }

    pub(super) fn record_number(&mut self, lane: LaneRef) {
        let lane = &mut self.lanes[lane];
        let Some(group) = lane.group.clone() else { return };
        lane.is_recorded = lane.last_number > 0;
        let (queue, as_of) = (self.queues[lane.queue].id, self.journal.last_seq());
        self.journal.write_lazily(Record::Number(LaneNumber { queue, group, number: lane.last_number, as_of }));
    }

    /// Moves past the cursor's message, and past any that a selector took out of turn.
    pub(super) fn advance_cursor(&mut self, lane: LaneRef) {
        let lane = &mut self.lanes[lane];
        let mut next = lane.cursor.and_then(|cursor| self.entries[cursor].links.next);
        while let Some(entry) = next.map(|next| &self.entries[next])
            && entry.state != EntryState::Waiting
            && lane.group.is_none()
        {
            next = entry.links.next;
        }
        lane.cursor = next;
    }

    fn drop_older_values(&mut self, newest: EntryRef) {
        while let Some(older) = self.entries[newest].links.previous
            && self.entries[older].state != EntryState::InFlight
        {
            self.supersede(older);
        }
    }

    pub(super) fn supersede(&mut self, entry: EntryRef) {
        self.stats.superseded += 1;
        self.trace(entry, Step::Dropped, None, Some(&"its group has a newer value"));
        self.remove(entry);
    }
}
