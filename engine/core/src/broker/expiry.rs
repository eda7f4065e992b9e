//! Removing the messages whose time is up. A queue delivers nothing while one of its deadlines is due.

use super::Core;
use super::jobs::PORTION;
use crate::memory::Category;
use crate::state::{EntryRef, EntryState, Expiries, Flag, Mark, QueueRef};
use crate::view::Step;
use crate::{DeadReason, Time, cost};

impl Core {
    pub(super) fn add_expiry(&mut self, at: QueueRef, deadline: Time, mark: Mark) {
        let expiries = self.queues[at].expiries.get_or_insert_with(|| Box::new(Expiries::new()));
        expiries.add(deadline, mark);
        self.memory.add(Category::Indexes, cost::EXPIRY);
        if deadline < expiries.timer {
            self.set_expiry_timer(at, deadline);
        }
    }

    fn set_expiry_timer(&mut self, at: QueueRef, time: Time) {
        if let Some(expiries) = &mut self.queues[at].expiries {
            self.expiring.remove(&(std::mem::replace(&mut expiries.timer, time), at));
            self.expiring.insert((time, at));
        }
    }

    /// A message has left the queue.
    #[inline]
    pub(super) fn trim_expiries(&mut self, at: QueueRef) {
        let queue = &mut self.queues[at];
        let Some(expiries) = &mut queue.expiries else { return };
        let before = expiries.bytes();
        expiries.trim(&self.entries, queue.messages);
        self.memory.remove(Category::Indexes, before - expiries.bytes());
        if queue.messages == 0 {
            self.forget_expiries(at);
        }
    }

    pub(super) fn forget_expiries(&mut self, at: QueueRef) {
        if let Some(expiries) = self.queues[at].expiries.take() {
            self.expiring.remove(&(expiries.timer, at));
            self.memory.remove(Category::Indexes, expiries.bytes());
            self.mark_dirty(at);
        }
    }

    #[inline]
    pub(super) fn has_due_expiry(&self, at: QueueRef) -> bool {
        self.queues[at].expiries.as_ref().is_some_and(|expiries| expiries.timer <= self.now)
    }

    /// Queues take turns, so that a long backlog in one does not keep the others waiting.
    pub(super) fn expire_due_messages(&mut self) {
        while let Some(&(time, at)) = self.expiring.first()
            && time <= self.now
            && self.may_go_on()
        {
            self.expire_portion(at);
        }
    }

    fn expire_portion(&mut self, at: QueueRef) {
        for _ in 0..PORTION {
            let expiries = self.queues[at].expiries.as_mut().filter(|expiries| expiries.first() <= self.now);
            let Some(mark) = expiries.filter(|_| self.journal.has_room()).and_then(|expiries| expiries.pop()) else {
                break;
            };
            self.slice.spend(1);
            self.memory.remove(Category::Indexes, cost::EXPIRY);
            let Some(entry) = mark.find(&self.entries) else { continue };
            // An MQTT client that may have seen a packet id must see its exchange through.
            let is_promised = entry.is(Flag::Attempted) && self.queues[at].is_session();
            if entry.state == EntryState::InFlight {
                self.entries[mark.entry].set(Flag::Overdue);
            } else if !is_promised {
                self.expire(mark.entry);
            }
        }
        match self.queues[at].expiries.as_ref().map_or(Time::NEVER, |expiries| expiries.first()) {
            Time::NEVER => self.forget_expiries(at),
            next => self.set_expiry_timer(at, next.max(self.now)),
        }
        self.slice.spend(1);
        self.mark_dirty(at);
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
}
