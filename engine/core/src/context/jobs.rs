//! Work that grows with what is stored. Jobs take turns, a few steps each, between the traffic.

use std::collections::VecDeque;

use super::QueueRef;
use crate::model::ConsumerRef;

/// The steps that one job takes before the next has its turn.
pub(crate) const JOB_STEPS: usize = 256;

/// A job keeps its progress with the thing that it works on, so it does nothing once that has gone.
/// A job that has more to do schedules itself again.
#[derive(Clone, Copy)]
pub(crate) enum Job {
    DeleteQueue(QueueRef),
    RefillFromBacklog(QueueRef),
    PageOut(QueueRef),
    CopyRetained(QueueRef),
    FanOut,
    /// Frees the lanes of a consumer that has left.
    ReleaseLanes(ConsumerRef),
    /// Lets a selector or a browser go on with a long search.
    ResumeSearch(ConsumerRef),
}

#[derive(Default)]
pub(crate) struct Jobs {
    ready: VecDeque<Job>,
    awaiting_space: Vec<Job>,
}

impl Jobs {
    pub fn schedule(&mut self, job: Job) {
        self.ready.push_back(job);
    }

    /// The job runs again once memory or disk space has been freed.
    pub fn schedule_after_freed_space(&mut self, job: Job) {
        self.awaiting_space.push(job);
    }

    pub fn wake_for_freed_space(&mut self) {
        self.ready.extend(self.awaiting_space.drain(..));
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn pop(&mut self) -> Option<Job> {
        self.ready.pop_front()
    }
}
