//! Making room in a queue by dropping its own oldest messages.

use super::{Core, DropCause};
use crate::state::{EntryRef, EntryState, Mark, QueueRef};
use crate::view::Step;
use crate::{Priority, QoS, WhenFull, cost};

const AT_LIMIT: &str = "it is full, by max_messages or max_bytes";
const AT_SHARE: &str = "it is full, by its share of limits.memory";

impl Core {
    /// Keeps a `drop-oldest` queue within `max_messages` and `max_bytes`. False if the new message has to go.
    pub(super) fn make_room(&mut self, at: QueueRef, size: u32) -> bool {
        while self.queues[at].is_at_limit(size) {
            match self.oldest_waiting(at) {
                Some(oldest) => self.drop_for_room(at, oldest, AT_LIMIT),
                // The oldest are dropped as they come out of the backlog.
                None if self.queues[at].backlog.as_ref().is_some_and(|backlog| backlog.has_messages()) => {
                    // Retained messages that are still to be sent are older yet, and would hold that up.
                    if self.change_backlog(at, |backlog| backlog.first_scan().is_some()) {
                        self.change_backlog(at, crate::state::Backlog::end_first_scan);
                        self.count_drop(at, DropCause::Full, "it has no room for the retained messages");
                    }
                    self.mark_dirty(at);
                    break;
                }
                None => return self.drop_new_message(at, AT_LIMIT),
            }
        }
        true
    }

    pub(super) fn drop_excess(&mut self, at: QueueRef) {
        while self.queues[at].must_drop_oldest()
            && let Some(oldest) = self.oldest_waiting(at)
        {
            self.drop_for_room(at, oldest, AT_LIMIT);
        }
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
                self.drop_for_room(at, oldest, AT_SHARE);
            } else if let Some(bytes) = self.drop_unpromised_from_backlog(at) {
                freed += bytes;
                self.count_drop(at, DropCause::Full, AT_SHARE);
            } else {
                return freed > 0 || self.drop_new_message(at, AT_SHARE);
            }
        }
        true
    }

    /// What a subscriber may no longer receive waits for its rights to come back, until it is in the way.
    pub(super) fn drop_hidden(&mut self, at: QueueRef) {
        let Some(&consumer) = self.queues[at].consumers.first() else { return };
        for _ in 0..super::jobs::PORTION {
            let lane = self.queues[at].ungrouped[Priority::LOWEST.index()].map(|lane| &self.lanes[lane]);
            let oldest = self.queues[at].first_returned(Priority::LOWEST, crate::Seq(0));
            let Some(entry) = oldest.or(lane.and_then(|lane| lane.cursor)) else { return };
            if self.may_take(consumer, entry) != Some(false) {
                return;
            }
            let cause = "its user may no longer receive them";
            self.count_drop(at, DropCause::Untaken, cause);
            self.trace(entry, Step::Dropped, None, Some(&cause));
            self.remove(entry);
        }
    }

    fn drop_new_message(&mut self, at: QueueRef, cause: &str) -> bool {
        self.count_drop(at, DropCause::Full, cause);
        false
    }

    fn drop_for_room(&mut self, at: QueueRef, entry: EntryRef, cause: &str) {
        self.count_drop(at, DropCause::Full, cause);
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
