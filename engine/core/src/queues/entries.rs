//! A message enters a queue and leaves it. All counts and indexes are kept up to date here.

use std::sync::Arc;

use super::state::{Barrier, Entry, EntryFlags, EntryState};
use super::{Queue, Queues};
use crate::context::{Context, EntryHandle, EntryRef, LaneRef, QueueRef, Timer, cost};
use crate::model::view::Step;
use crate::model::{Category, Enqueued, Envelope, Placement, QoS, Record, Seq, SubscriptionIds, Time};

impl Queue {
    /// `unstored` is the envelope of a message that is not stored. Its body counts once, however many queues have it.
    #[inline]
    pub(super) fn count_in(&mut self, cx: &mut Context, size: u32, unstored: Option<&Envelope>) {
        self.messages += 1;
        self.bytes += u64::from(size);
        if let Some(envelope) = unstored {
            let bytes = cost::envelope(envelope);
            self.unstored_bytes += bytes;
            if envelope.hold() {
                cx.memory.add(Category::Bodies, bytes);
            }
        }
        cx.stats.messages += 1;
    }

    #[inline]
    pub(super) fn count_out(&mut self, cx: &mut Context, size: u32, unstored: Option<&Envelope>) {
        self.messages -= 1;
        self.bytes -= u64::from(size);
        if let Some(envelope) = unstored {
            let bytes = cost::envelope(envelope);
            self.unstored_bytes -= bytes;
            if envelope.release() {
                cx.memory.remove(Category::Bodies, bytes);
            }
        }
        cx.stats.messages -= 1;
        cx.note_freed_space();
    }
}

impl Queues {
    /// Gives the message its numbers, records it if it `is_stored`, and puts it in its place. One that is
    /// delayed, or goes to a backlog, gets no entry yet.
    pub(super) fn enqueue(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        mut placement: Placement,
        message: Enqueued,
        is_stored: bool,
    ) -> (Seq, Option<EntryRef>) {
        cx.slice.spend(1);
        let seq = cx.journal.next_seq();
        placement.seq = seq;
        let record = is_stored.then(|| message.clone());
        let envelope = match message {
            Enqueued::Envelope(envelope) => Some(envelope),
            Enqueued::Copy(..) => None,
        };
        let mut entry = None;
        if placement.due_at == Time::ZERO {
            entry = self.enqueue_in_lane(cx, queue, &mut placement, envelope, is_stored);
        } else {
            if let Some(envelope) = &envelope {
                self.trace_arrival(cx, envelope, queue, Step::Delayed, None);
            }
            self.delay(cx, queue, placement.clone(), envelope.filter(|_| !is_stored));
        }
        if let Some(message) = record {
            cx.journal.write(Record::Enqueue(placement, message));
        }
        (seq, entry)
    }

    #[inline]
    fn enqueue_in_lane(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        placement: &mut Placement,
        envelope: Option<Arc<Envelope>>,
        is_stored: bool,
    ) -> Option<EntryRef> {
        let lane = self.lane_for(cx, queue, placement.group.as_ref(), placement.priority);
        let needs_packet_id = self.queues[queue].policy.has_packet_ids() && placement.qos > QoS::AtMostOnce;
        let is_numbered = placement.group.is_some() || needs_packet_id;
        let is_new = placement.returns_to.is_none();
        if is_numbered && is_new {
            placement.number = self.lanes[lane].last_number + 1;
        }
        placement.is_dispatchable = is_stored && self.goes_out_soon(cx, lane, placement.priority);
        if self.queues[queue].goes_to_backlog(cx, is_stored) {
            if let Some(envelope) = &envelope {
                self.trace_arrival(cx, envelope, queue, Step::Enqueued, None);
            }
            self.lanes[lane].last_number += u64::from(is_numbered);
            self.add_to_backlog(cx, queue, placement.clone(), envelope.filter(|_| !is_stored));
            return None;
        }
        let entry = self.insert(cx, lane, placement, envelope, is_stored);
        self.trace(cx, entry, Step::Enqueued, None, None);
        if self.queues[queue].settings.last_value && placement.group.is_some() && is_new {
            self.drop_older_values(cx, entry);
        }
        Some(entry)
    }

    /// New and restored messages enter their lanes here. Only a direct delivery does not.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        cx: &mut Context,
        lane_ref: LaneRef,
        placement: &Placement,
        envelope: Option<Arc<Envelope>>,
        is_stored: bool,
    ) -> EntryRef {
        let queue_ref = self.lanes[lane_ref].queue;
        let queue = &mut self.queues[queue_ref];
        queue.count_in(cx, placement.size, envelope.as_deref().filter(|_| !is_stored));
        queue.by_priority[placement.priority.index()] += 1;
        queue.dispatchable += u32::from(placement.is_dispatchable);
        queue.newest = placement.seq;
        // A selector or a browser may want a message even though its lane was ready already.
        let is_watched = !queue.selective.is_empty() || !queue.browsers.is_empty();

        let cached_bytes = envelope.as_deref().filter(|_| is_stored).map(cost::envelope);
        cx.memory.add(Category::Indexes, Entry::BYTES);
        let entry = self.entries.insert(Entry::new(placement, lane_ref, envelope, is_stored));
        let handle = EntryHandle { seq: placement.seq, entry };
        let lane = &mut self.lanes[lane_ref];
        lane.add_waiting(placement.priority);
        let keeps_status = placement.returns_to.is_none()
            && lane.is_grouped()
            && lane.keeps_status(placement.priority, queue.settings.group_in_flight);
        if let Some(first_seq) = placement.returns_to {
            self.replayed.link(&mut self.entries, lane, handle, first_seq);
        } else {
            lane.entries.push_back(&mut self.entries, entry, Entry::links);
            lane.cursor.get_or_insert(entry);
            if placement.number > 0 {
                lane.last_number = if placement.closes_group && lane.is_grouped() { 0 } else { placement.number };
            }
        }

        if let Some(bytes) = cached_bytes {
            self.cache.add(cx, handle, bytes);
        }
        if placement.expires_at != Time::NEVER {
            self.add_expiry(cx, queue_ref, placement.expires_at, handle);
        }
        if let Some(ids) = &placement.subscription_ids {
            cx.memory.add(Category::Indexes, cost::subscription_ids(ids));
            self.subscription_ids.insert(placement.seq, Some(ids.clone()));
        }
        if is_watched {
            self.schedule_dispatch(queue_ref);
        }
        self.list_by_age(queue_ref, handle, false);
        if !keeps_status {
            self.update_lane(cx, lane_ref);
        }
        entry
    }

    /// Inserts a message that comes from the disk, with what is known of its attempts.
    pub(super) fn insert_stored(&mut self, cx: &mut Context, lane: LaneRef, placement: &Placement) -> EntryRef {
        let entry = self.insert(cx, lane, placement, None, true);
        if self.attempts.get(placement.seq).is_some() {
            self.entries[entry].flags.insert(EntryFlags::ATTEMPTED);
            self.honour_retry_delay(cx, entry);
            self.update_lane(cx, lane);
        }
        entry
    }

    /// Removes a message for good. If it is in flight, its consumer must have let go of it.
    pub(super) fn remove(&mut self, cx: &mut Context, entry: EntryRef) {
        let lane = self.entries[entry].lane;
        self.remove_without_lane_update(cx, entry);
        self.update_lane(cx, lane);
    }

    pub(super) fn remove_without_lane_update(&mut self, cx: &mut Context, entry_ref: EntryRef) {
        let Entry { lane, links, seq, .. } = self.entries[entry_ref];
        let handle = EntryHandle { seq, entry: entry_ref };
        let queue = self.lanes[lane].queue;
        let (entry, _) = self.take_entry(cx, entry_ref);
        if entry.has(EntryFlags::CLOSES_GROUP) && (entry.is_in_flight() || links.previous.is_none()) {
            self.lanes[lane].barrier = Barrier::Release;
        }
        if entry.is_stored() {
            cx.journal.write_lazily(Record::Remove(seq));
            // The lane's count must outlive the last stored message that shows it.
            if self.lanes[lane].is_grouped() && !links.next.is_some_and(|next| self.entries[next].is_stored()) {
                self.record_lane_number(cx, lane);
            }
        } else if let Some(envelope) = &entry.envelope {
            self.forget_original(cx, queue, envelope, handle);
        }
        if entry.has(EntryFlags::ATTEMPTED) {
            self.declines.forget(queue, seq);
            if let Some(attempts) = self.attempts.remove(cx, seq, entry.is_stored()) {
                cx.timers.cancel(attempts.retry_at, Timer::MessageRetry(handle));
                if attempts.retry_at == self.lanes[lane].retry_at {
                    self.end_retry_wait(cx, lane);
                }
            }
        }
        self.replayed.forget(seq);
        self.queues[queue].count_out(cx, entry.size, entry.unstored_envelope().map(Arc::as_ref));
        self.trim_expiries(cx, queue);
        if self.queues[queue].backlog.is_some() {
            self.schedule_dispatch(queue);
        }
        if let Some(envelope) = entry.envelope {
            envelope.recycle();
        }
    }

    /// Takes the entry out of its lane, with its subscription ids. The message still counts in its queue.
    #[inline(always)]
    pub(super) fn take_entry(&mut self, cx: &mut Context, entry_ref: EntryRef) -> (Entry, SubscriptionIds) {
        let lane_ref = self.entries[entry_ref].lane;
        let queue_ref = self.lanes[lane_ref].queue;
        if !self.queues[queue_ref].selective.is_empty() {
            self.move_selections_off_entry(cx, entry_ref);
        }
        if self.lanes[lane_ref].cursor == Some(entry_ref) {
            self.advance_cursor(lane_ref);
        }
        let (lane, queue) = (&mut self.lanes[lane_ref], &mut self.queues[queue_ref]);
        lane.entries.remove(&mut self.entries, entry_ref, Entry::links);
        let entry = self.entries.remove(entry_ref);
        cx.memory.remove(Category::Indexes, Entry::BYTES);
        cx.slice.spend(1);
        let priority = entry.priority();
        queue.by_priority[priority.index()] -= 1;
        queue.dispatchable -= u32::from(entry.has(EntryFlags::DISPATCHABLE));
        if entry.is_in_flight() {
            lane.in_flight -= 1;
            queue.in_flight -= 1;
            queue.in_flight_bytes -= u64::from(entry.size);
        } else {
            lane.remove_waiting(priority);
        }
        if entry.state == EntryState::Returned {
            queue.returned.remove(&(priority, entry.seq));
        }
        if entry.is_stored()
            && let Some(envelope) = &entry.envelope
        {
            self.cache.forget(cx, cost::envelope(envelope));
        }
        let mut ids = None;
        if entry.has(EntryFlags::HAS_SUBSCRIPTION_IDS) {
            ids = self.subscription_ids.remove(&entry.seq).flatten();
            cx.memory.remove(Category::Indexes, ids.as_deref().map_or(0, |ids| cost::subscription_ids(ids)));
        }
        (entry, ids)
    }

    fn drop_older_values(&mut self, cx: &mut Context, newest: EntryRef) {
        while let Some(older) = self.entries[newest].links.previous
            && !self.entries[older].is_in_flight()
        {
            self.supersede(cx, older);
        }
    }

    /// Removes a message of a `last_value` queue whose group has a newer one.
    pub(super) fn supersede(&mut self, cx: &mut Context, entry: EntryRef) {
        cx.stats.superseded += 1;
        self.trace(cx, entry, Step::Dropped, None, Some(&"its group has a newer value"));
        self.remove(cx, entry);
    }

    pub(super) fn queue_of(&self, entry: EntryRef) -> &Queue {
        &self.queues[self.lanes[self.entries[entry].lane].queue]
    }
}
