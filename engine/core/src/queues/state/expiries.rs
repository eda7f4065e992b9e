//! The deadlines of one queue's messages.
//!
//! The deadline of a message that has gone stays until it is the earliest, or until such deadlines pile up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Entries;
use crate::context::EntryHandle;
use crate::model::Time;

pub(crate) struct Expiries {
    deadlines: BinaryHeap<Reverse<(Time, EntryHandle)>>,
    /// The deadlines are next looked at then.
    pub check_at: Time,
}

impl Expiries {
    pub const BYTES_EACH: u64 = 40;

    pub fn new() -> Self {
        Self { deadlines: BinaryHeap::new(), check_at: Time::NEVER }
    }

    pub fn bytes(&self) -> u64 {
        self.deadlines.len() as u64 * Self::BYTES_EACH
    }

    pub fn add(&mut self, deadline: Time, handle: EntryHandle) {
        self.deadlines.push(Reverse((deadline, handle)));
    }

    pub fn earliest(&self) -> Time {
        self.deadlines.peek().map_or(Time::NEVER, |Reverse((deadline, _))| *deadline)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Time, EntryHandle)> {
        self.deadlines.iter().map(|Reverse(deadline)| *deadline)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<EntryHandle> {
        if self.earliest() > now {
            return None;
        }
        self.deadlines.pop().map(|Reverse((_, handle))| handle)
    }

    /// Call it for each message that leaves, with the number of `messages` that are left in the queue.
    pub fn trim(&mut self, entries: &Entries, messages: u64) {
        for _ in 0..2 {
            if self.deadlines.peek().is_some_and(|Reverse((_, handle))| entries.find(*handle).is_none()) {
                self.deadlines.pop();
            }
        }
        if self.deadlines.len() as u64 > 2 * messages + 1024 {
            self.deadlines.retain(|Reverse((_, handle))| entries.find(*handle).is_some());
        }
        if self.deadlines.capacity() > 4 * self.deadlines.len() + 1024 {
            self.deadlines.shrink_to(2 * self.deadlines.len());
        }
    }
}
