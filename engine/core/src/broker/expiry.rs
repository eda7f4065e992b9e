//! A message's own times: when it may join its lane, and when it has to leave.

use std::sync::Arc;

use super::Core;
use crate::state::{EntryRef, EntryState, Flag, QueueRef};
use crate::view::Step;
use crate::{Change, DeadReason, Enqueued, Envelope, Placement, Record, Time};

/// A message that waits outside its lane.
pub(super) struct Delayed {
    queue: QueueRef,
    placement: Placement,
    /// `None` if it is stored.
    envelope: Option<Arc<Envelope>>,
}

/// With its share of a half-empty tree node.
const DELAYED_BYTES: u64 = 2 * size_of::<Delayed>() as u64;

impl Core {
    pub(super) fn delay(&mut self, queue: QueueRef, placement: Placement, envelope: Option<Arc<Envelope>>) {
        self.count_in(queue, placement.size, envelope.as_deref());
        self.queues[queue].delayed += 1;
        self.loose_bytes += DELAYED_BYTES;
        let key = (placement.due_at.min(placement.expires_at), placement.seq);
        self.delayed.insert(key, Delayed { queue, placement, envelope });
    }

    fn end_delay(&mut self, delayed: &Delayed) {
        self.count_out(delayed.queue, delayed.placement.size, delayed.envelope.as_deref());
        self.queues[delayed.queue].delayed -= 1;
        self.loose_bytes -= DELAYED_BYTES;
        if delayed.envelope.is_none() {
            self.journal.write_lazily(Record::Remove(delayed.placement.seq));
        }
    }

    /// A message that expires before it is due joins its lane too, only to expire there at once.
    pub(super) fn admit_due_messages(&mut self) {
        while self.journal.has_room_for_copies()
            && let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= self.now)
        {
            let delayed = first.remove();
            let message = delayed
                .envelope
                .clone()
                .map_or(Enqueued::Copy(delayed.placement.seq, Change::None), Enqueued::Envelope);
            let placement = Placement { due_at: Time::ZERO, ..delayed.placement.clone() };
            self.enqueue(delayed.queue, placement, message, delayed.envelope.is_none());
            self.end_delay(&delayed);
        }
    }

    pub(super) fn discard_delayed(&mut self, queue: QueueRef) {
        if self.queues[queue].delayed > 0 {
            let discarded: Vec<_> = self.delayed.extract_if(.., |_, delayed| delayed.queue == queue).collect();
            discarded.iter().for_each(|(_, delayed)| self.end_delay(delayed));
        }
    }

    pub(super) fn expire_due_messages(&mut self) {
        while let Some(&std::cmp::Reverse((deadline, mark))) = self.expiries.peek()
            && deadline <= self.now
        {
            self.expiries.pop();
            let Some(entry) = mark.find(&self.entries) else { continue };
            let at = self.lanes[entry.lane].queue;
            let queue = &mut self.queues[at];
            // An MQTT client that may have seen a packet id must see its exchange through.
            let is_promised = entry.is(Flag::Attempted) && queue.is_session();
            let needs_copy = queue.settings.dead_letter_expired && entry.envelope.is_none();
            if entry.state == EntryState::InFlight {
                self.entries[mark.entry].set(Flag::Overdue);
            } else if is_promised {
                continue;
            } else if !queue.overdue.is_empty() {
                queue.overdue.push_back(mark);
            } else if needs_copy && !self.journal.has_room_for_copies() {
                queue.overdue.push_back(mark);
                self.overdue.push_back(at);
            } else {
                self.expire(mark.entry);
            }
        }
    }

    /// Queues take turns, so that a long backlog in one does not keep the others waiting.
    pub(super) fn expire_overdue_messages(&mut self) {
        while self.journal.has_room_for_copies()
            && let Some(at) = self.overdue.pop_front()
        {
            let Some(&mark) = self.queues.get(at).and_then(|queue| queue.overdue.front()) else { continue };
            self.queues[at].overdue.pop_front();
            if self.queues[at].overdue.is_empty() {
                self.queues[at].overdue.shrink_to_fit();
                self.mark_dirty(at);
            } else {
                self.overdue.push_back(at);
            }
            if mark.find(&self.entries).is_some() {
                self.expire(mark.entry);
            }
        }
    }

    pub(super) fn expire(&mut self, entry: EntryRef) {
        self.stats.expired += 1;
        let queue = &mut self.queues[self.lanes[self.entries[entry].lane].queue];
        queue.counts.expired += 1;
        if queue.settings.dead_letter_expired {
            self.dead_letter(entry, DeadReason::Expired);
        } else {
            self.trace(entry, Step::Expired, None, None);
            self.remove(entry);
        }
    }

    /// Deadlines of messages that have gone are left in the heap until they surface or pile up.
    pub(super) fn trim_expiries(&mut self) {
        if self.expiries.len() > 2 * self.entries.len() + 1024 {
            self.expiries.retain(|expiry| expiry.0.1.find(&self.entries).is_some());
            self.expiries.shrink_to(2 * self.expiries.len());
        }
        while self.expiries.peek().is_some_and(|first| first.0.1.find(&self.entries).is_none()) {
            self.expiries.pop();
        }
    }
}
