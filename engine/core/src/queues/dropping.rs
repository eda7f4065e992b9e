//! Making space in a `drop-oldest` queue by dropping its own oldest messages.

use super::Queues;
use super::state::{Backlog, Entry};
use crate::context::{Context, EntryHandle, EntryRef, QueueRef, cost};
use crate::model::view::Step;
use crate::model::{DropCause, QoS, WhenFull};

const AT_LIMIT: &str = "it is full, by max_messages or max_bytes";
const AT_SHARE: &str = "it is full, by its share of limits.memory";

impl Queues {
    /// Keeps a queue within `max_messages` and `max_bytes`. Returns false if the new message has to go instead.
    pub(super) fn drop_for_limits(&mut self, cx: &mut Context, queue: QueueRef, size: u32) -> bool {
        while self.queues[queue].is_at_limit(size) {
            if let Some(oldest) = self.oldest_waiting(queue) {
                self.drop_entry(cx, queue, oldest, AT_LIMIT);
                continue;
            }
            let Some(backlog) = self.queues[queue].backlog.as_ref().filter(|backlog| backlog.has_messages()) else {
                self.queues[queue].count_drop(cx, DropCause::Full, AT_LIMIT);
                return false;
            };
            // The oldest messages are dropped as they come out of the backlog. Retained messages that are still to
            // be sent are older yet, and would hold that up.
            if backlog.first_scan().is_some() {
                self.queues[queue].change_backlog(cx, Backlog::end_first_scan);
                self.queues[queue].count_drop(cx, DropCause::Full, "it has no room for the retained messages");
            }
            self.schedule_dispatch(queue);
            break;
        }
        true
    }

    pub(super) fn drop_excess(&mut self, cx: &mut Context, queue: QueueRef) {
        while self.queues[queue].must_drop_oldest()
            && let Some(oldest) = self.oldest_waiting(queue)
        {
            self.drop_entry(cx, queue, oldest, AT_LIMIT);
        }
    }

    /// Drops as many bytes as a new message brings and no more, because what others have taken is not this queue's
    /// to give back. A FIFO subscription drops only QoS 0. Returns false if the new message has to go instead.
    pub(super) fn drop_for_memory(&mut self, cx: &mut Context, queue: QueueRef, bytes: u64) -> bool {
        let ignores_groups = self.queues[queue].policy.ignores_groups();
        let mut freed = 0;
        while freed < bytes {
            let oldest = self.oldest_waiting(queue);
            if let Some(oldest) =
                oldest.filter(|&oldest| !ignores_groups || self.entries[oldest].qos() == QoS::AtMostOnce)
            {
                let entry = &self.entries[oldest];
                freed += entry.envelope.as_deref().map_or(u64::from(entry.size) + Entry::BYTES, cost::envelope);
                self.drop_entry(cx, queue, oldest, AT_SHARE);
            } else if let Some(bytes) = self.drop_qos0_from_backlog(cx, queue) {
                freed += bytes;
                self.queues[queue].count_drop(cx, DropCause::Full, AT_SHARE);
            } else if freed > 0 {
                break;
            } else {
                self.queues[queue].count_drop(cx, DropCause::Full, AT_SHARE);
                return false;
            }
        }
        true
    }

    pub(super) fn drop_entry(&mut self, cx: &mut Context, queue: QueueRef, entry: EntryRef, reason: &str) {
        self.queues[queue].count_drop(cx, DropCause::Full, reason);
        self.trace(cx, entry, Step::Dropped, None, Some(&"the queue is full"));
        self.remove(cx, entry);
    }

    pub(super) fn oldest_waiting(&mut self, queue: QueueRef) -> Option<EntryRef> {
        let queue = &mut self.queues[queue];
        if queue.policy.ignores_groups() {
            return self.lanes[queue.fifo_lane()?].cursor;
        }
        while let Some(handle) = queue.by_age.pop_front() {
            if self.entries.find(handle).is_some_and(|entry| !entry.is_in_flight()) {
                return Some(handle.entry);
            }
        }
        None
    }

    /// Lists a waiting message for `drop-oldest`. One that was given back returns to its place by age.
    pub(super) fn list_by_age(&mut self, queue: QueueRef, handle: EntryHandle, was_given_back: bool) {
        let queue = &mut self.queues[queue];
        if queue.policy.ignores_groups() || queue.settings.when_full != WhenFull::DropOldest {
            return;
        }
        if queue.by_age.len() as u64 > 2 * queue.messages + 64 {
            queue.by_age.retain(|&handle| self.entries.find(handle).is_some());
        }
        if !was_given_back {
            queue.by_age.push_back(handle);
        } else if let Err(index) = queue.by_age.binary_search(&handle) {
            queue.by_age.insert(index, handle);
        }
    }
}
