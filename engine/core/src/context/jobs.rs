//! Work that grows with what is stored. Jobs take turns, a few steps each, between the traffic.

use std::collections::VecDeque;

use super::QueueRef;
use crate::model::{ConsumerRef, ExchangeId};

/// The steps that one job takes before the next has its turn.
pub(crate) const JOB_STEPS: usize = 256;

/// A job keeps its progress with the thing that it works on, so it does nothing once that has gone.
/// A job that has more to do schedules itself again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Job {
    DeleteQueue(QueueRef),
    RefillFromBacklog(QueueRef),
    PageOut(QueueRef),
    CopyRetained(QueueRef),
    FanOut,
    /// Removes the bindings of an exchange that has been deleted.
    DeleteExchange(ExchangeId),
    ForwardDeadLetters,
    /// Frees the lanes of a consumer that has left.
    ReleaseLanes(ConsumerRef),
}

impl Job {
    fn writes_records(self) -> bool {
        !matches!(self, Self::ReleaseLanes(_))
    }
}

#[derive(Default)]
pub(crate) struct Jobs {
    ready: VecDeque<Job>,
    /// These go on while the open batch is full, so that another queue's records do not hold them up.
    ready_without_records: VecDeque<Job>,
    awaiting_space: Vec<Job>,
}

impl Jobs {
    pub fn schedule(&mut self, job: Job) {
        if job.writes_records() { self.ready.push_back(job) } else { self.ready_without_records.push_back(job) }
    }

    /// The job runs again once memory or disk space has been freed.
    pub fn schedule_after_freed_space(&mut self, job: Job) {
        self.awaiting_space.push(job);
    }

    pub fn wake_for_freed_space(&mut self) {
        self.ready.extend(self.awaiting_space.drain(..));
    }

    pub fn has_ready(&self, may_write: bool) -> bool {
        !self.ready_without_records.is_empty() || (may_write && !self.ready.is_empty())
    }

    /// `may_write` says whether the open batch has space.
    pub fn pop(&mut self, may_write: bool) -> Option<Job> {
        match self.ready_without_records.pop_front() {
            None if may_write => self.ready.pop_front(),
            job => job,
        }
    }

    pub fn is_scheduled(&self, job: Job) -> bool {
        self.ready.iter().chain(&self.ready_without_records).chain(&self.awaiting_space).any(|other| *other == job)
    }
}
