//! Making room in a queue by dropping its own oldest messages.

use super::{Core, DropCause};
use crate::state::{EntryRef, EntryState, Mark, QueueRef};
use crate::view::Step;
use crate::{Priority, QoS, WhenFull, cost};

impl Core {
    /// Keeps a `drop-oldest` queue within `max_messages` and `max_bytes`. False if the new message has to go.
    pub(super) fn make_room(&mut self, at: QueueRef, size: u32) -> bool {
        while self.queues[at].is_at_limit(size) {
            match self.oldest_waiting(at) {
                Some(oldest) => self.drop_for_room(at, oldest),
                // The oldest are dropped as they come out of the backlog.
                None if self.queues[at].backlog.as_ref().is_some_and(|backlog| backlog.has_messages()) => break,
                None => return self.drop_new_message(at),
            }
        }
        true
    }

    /// Drops as many bytes as a new message brings, and no more: what others have taken is not this queue's to
    /// give back. An ordinary subscription drops only QoS 0. False if the new message has to go.
    pub(super) fn free_memory(&mut self, at: QueueRef, bytes: u64) -> bool {
        let mut freed = 0;
        while freed < bytes {
            let is_ordinary = self.queues[at].is_ordinary;
            let oldest = self.oldest_waiting(at);
            if let Some(oldest) = oldest.filter(|&oldest| !is_ordinary || self.entries[oldest].qos() == QoS::AtMostOnce)
            {
                let entry = &self.entries[oldest];
                freed += entry.envelope.as_deref().map_or(u64::from(entry.size) + cost::ENTRY, cost::envelope);
                self.drop_for_room(at, oldest);
            } else if let Some(bytes) = self.drop_unpromised_from_backlog(at) {
                freed += bytes;
                self.count_drop(at, DropCause::Full, "it is full");
            } else {
                return freed > 0 || self.drop_new_message(at);
            }
        }
        true
    }

    fn drop_new_message(&mut self, at: QueueRef) -> bool {
        self.count_drop(at, DropCause::Full, "it is full");
        false
    }

    fn drop_for_room(&mut self, at: QueueRef, entry: EntryRef) {
        self.count_drop(at, DropCause::Full, "it is full");
        self.trace(entry, Step::Dropped, None, Some(&"the queue is full"));
        self.remove(entry);
    }

    fn oldest_waiting(&mut self, at: QueueRef) -> Option<EntryRef> {
        let queue = &mut self.queues[at];
        if queue.is_ordinary {
            return self.lanes[queue.ungrouped[Priority::LOWEST.index()]?].cursor;
        }
        while let Some(mark) = queue.arrivals.pop_front() {
            if mark.find(&self.entries).is_some_and(|entry| entry.state != EntryState::InFlight) {
                return Some(mark.entry);
            }
        }
        None
    }

    /// Lists a message for `drop-oldest`: last on arrival, first when it is given back.
    pub(super) fn note_arrival(&mut self, at: QueueRef, mark: Mark, is_back: bool) {
        let queue = &mut self.queues[at];
        if queue.is_ordinary || queue.settings.when_full != WhenFull::DropOldest {
            return;
        }
        if queue.arrivals.len() as u64 > 2 * queue.messages + 64 {
            queue.arrivals.retain(|mark| mark.find(&self.entries).is_some());
        }
        if !is_back {
            queue.arrivals.push_back(mark);
        } else if let Err(place) = queue.arrivals.binary_search(&mark) {
            queue.arrivals.insert(place, mark);
        }
    }
}
