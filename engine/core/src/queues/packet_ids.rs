//! Which messages of a session its client may have seen.
//!
//! A client that may have seen a packet id must get the same message under it again. A session is delivered in
//! order, so one number tells which messages those are.

use super::state::{Entry, EntryFlags, EntryState};
use super::{Queue, Queues};
use crate::context::{EntryRef, QueueRef};
use crate::model::{Placement, QoS, Seq};

impl Queue {
    /// Call it for each message that goes to the backlog.
    pub(super) fn note_if_in_doubt(&mut self, placement: &Placement) {
        if placement.qos != QoS::ExactlyOnce || placement.seq > self.seen_up_to {
            return;
        }
        let (range, number) = (&self.backlog_in_doubt, placement.number);
        self.backlog_in_doubt =
            if range.is_empty() { number..number + 1 } else { range.start.min(number)..range.end.max(number + 1) };
    }
}

impl Queues {
    /// Call it for each message that comes out of the backlog.
    pub(super) fn resend_if_seen(&mut self, queue: QueueRef, entry_ref: EntryRef) {
        let (queue, entry) = (&mut self.queues[queue], &mut self.entries[entry_ref]);
        if entry.seq > queue.seen_up_to {
            return;
        }
        queue.backlog_in_doubt.start = queue.backlog_in_doubt.start.max(entry.number() + 1);
        if entry.state == EntryState::Waiting {
            entry.flags.insert(EntryFlags::ATTEMPTED);
            self.remove_from_next(entry_ref);
            self.add_to_returned(entry_ref);
        }
    }

    /// The client has resumed and says itself what it holds, so only the record of earlier connections counts.
    pub fn forget_guessed_deliveries(&mut self, queue: QueueRef, recorded: Seq) {
        let queue = &mut self.queues[queue];
        queue.seen_up_to = recorded;
        if queue.newest >= recorded {
            queue.backlog_in_doubt = 0..0;
        }
        for (&(_, seq), &entry) in &queue.returned {
            if seq > recorded && self.attempts.get(seq).is_none() {
                self.entries[entry].flags.remove(EntryFlags::ATTEMPTED);
            }
        }
    }

    /// The numbers of the QoS 2 messages that the client may have, and that will be sent again.
    pub fn numbers_in_doubt(&self, queue: QueueRef) -> Vec<u64> {
        let queue = &self.queues[queue];
        let returned = queue.returned.values().map(|&entry| &self.entries[entry]);
        let in_head = returned.filter(|entry| entry.qos() == QoS::ExactlyOnce && entry.has(EntryFlags::ATTEMPTED));
        in_head.map(Entry::number).chain(queue.backlog_in_doubt.clone().take(u16::MAX.into())).collect()
    }
}
