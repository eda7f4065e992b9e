//! The deadlines of one queue's messages. Those of messages that have gone stay until they surface or pile up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Entry, EntryRef, Mark};
use crate::arena::Arena;
use crate::{Time, cost};

pub(crate) struct Expiries {
    deadlines: BinaryHeap<Reverse<(Time, Mark)>>,
    /// When the core looks at them next.
    pub timer: Time,
}

impl Expiries {
    pub fn new() -> Self {
        Self { deadlines: BinaryHeap::new(), timer: Time::NEVER }
    }

    pub fn bytes(&self) -> u64 {
        self.deadlines.len() as u64 * cost::EXPIRY
    }

    pub fn add(&mut self, deadline: Time, mark: Mark) {
        self.deadlines.push(Reverse((deadline, mark)));
    }

    pub fn first(&self) -> Time {
        self.deadlines.peek().map_or(Time::NEVER, |first| first.0.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Time, Mark)> {
        self.deadlines.iter().map(|deadline| deadline.0)
    }

    pub fn pop(&mut self) -> Option<Mark> {
        self.deadlines.pop().map(|first| first.0.1)
    }

    /// Call it for each message that leaves. `messages` are left in the queue.
    pub fn trim(&mut self, entries: &Arena<EntryRef, Entry>, messages: u64) {
        for _ in 0..2 {
            if self.deadlines.peek().is_some_and(|first| first.0.1.find(entries).is_none()) {
                self.deadlines.pop();
            }
        }
        if self.deadlines.len() as u64 > 2 * messages + 1024 {
            self.deadlines.retain(|deadline| deadline.0.1.find(entries).is_some());
        }
        if self.deadlines.capacity() > 4 * self.deadlines.len() + 1024 {
            self.deadlines.shrink_to(2 * self.deadlines.len());
        }
    }
}
