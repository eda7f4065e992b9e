//! Removing the messages whose time is up. A queue delivers nothing while one of its deadlines is due.

use super::state::{EntryFlags, Expiries};
use super::{Queue, Queues};
use crate::context::{Context, EntryHandle, EntryRef, JOB_STEPS, QueueRef};
use crate::model::view::Step;
use crate::model::{Category, DeadReason, Time};

impl Queue {
    #[inline]
    pub(super) fn has_due_expiry(&self, now: Time) -> bool {
        self.expiries.as_ref().is_some_and(|expiries| expiries.check_at <= now)
    }
}

impl Queues {
    pub(super) fn add_expiry(&mut self, cx: &mut Context, queue: QueueRef, deadline: Time, handle: EntryHandle) {
        let expiries = self.queues[queue].expiries.get_or_insert_with(|| Box::new(Expiries::new()));
        expiries.add(deadline, handle);
        cx.memory.add(Category::Indexes, Expiries::BYTES_EACH);
        if deadline < expiries.check_at {
            self.check_expiries_at(queue, deadline);
        }
    }

    fn check_expiries_at(&mut self, queue: QueueRef, time: Time) {
        if let Some(expiries) = &mut self.queues[queue].expiries {
            self.expiring.remove(&(expiries.check_at, queue));
            expiries.check_at = time;
            self.expiring.insert((time, queue));
        }
    }

    /// Call it when a message has left the queue.
    #[inline]
    pub(super) fn trim_expiries(&mut self, cx: &mut Context, queue_ref: QueueRef) {
        let queue = &mut self.queues[queue_ref];
        let Some(expiries) = &mut queue.expiries else { return };
        let before = expiries.bytes();
        expiries.trim(&self.entries, queue.messages);
        cx.memory.remove(Category::Indexes, before - expiries.bytes());
        if queue.messages == 0 {
            self.forget_expiries(cx, queue_ref);
        }
    }

    pub(super) fn forget_expiries(&mut self, cx: &mut Context, queue: QueueRef) {
        if let Some(expiries) = self.queues[queue].expiries.take() {
            self.expiring.remove(&(expiries.check_at, queue));
            cx.memory.remove(Category::Indexes, expiries.bytes());
            self.schedule_dispatch(queue);
        }
    }

    /// Queues take turns, so that a long backlog in one does not keep the others waiting.
    pub fn expire_due_messages(&mut self, cx: &mut Context) {
        while let Some(&(time, queue)) = self.expiring.first()
            && time <= cx.now
            && cx.may_continue()
        {
            self.expire_some(cx, queue);
        }
    }

    fn expire_some(&mut self, cx: &mut Context, queue: QueueRef) {
        for _ in 0..JOB_STEPS {
            if !cx.journal.has_space() {
                break;
            }
            let Some(handle) = self.queues[queue].expiries.as_mut().and_then(|all| all.pop_due(cx.now)) else { break };
            cx.slice.spend(1);
            cx.memory.remove(Category::Indexes, Expiries::BYTES_EACH);
            let Some(entry) = self.entries.find(handle) else { continue };
            let has_used_packet_id = entry.has(EntryFlags::ATTEMPTED) && self.queues[queue].policy.has_packet_ids();
            if entry.is_in_flight() {
                self.entries[handle.entry].flags.insert(EntryFlags::OVERDUE);
            } else if !has_used_packet_id {
                self.expire(cx, handle.entry);
            }
        }
        match self.queues[queue].expiries.as_ref().map_or(Time::NEVER, |expiries| expiries.earliest()) {
            Time::NEVER => self.forget_expiries(cx, queue),
            next => self.check_expiries_at(queue, next.max(cx.now)),
        }
        cx.slice.spend(1);
        self.schedule_dispatch(queue);
    }

    pub(super) fn expire(&mut self, cx: &mut Context, entry: EntryRef) {
        cx.stats.expired += 1;
        let queue = &mut self.queues[self.lanes[self.entries[entry].lane].queue];
        queue.counts.expired += 1;
        if queue.settings.keeps_expired() {
            self.dead_letter(cx, entry, DeadReason::Expired);
        } else {
            self.trace(cx, entry, Step::Expired, None, None);
            self.remove(cx, entry);
        }
    }
}
