//! Work that grows with what is stored. It is done a portion at a time, in turns, between the traffic.

use super::Core;
use crate::state::{Line, QueueRef};

/// The steps that one job takes before the next has its turn.
pub(super) const PORTION: usize = 256;

/// A job keeps its progress with what it works on, so one that outlives that does nothing.
#[derive(Clone, Copy)]
pub(super) enum Job {
    Delete(QueueRef),
    Refill(QueueRef),
    PageOut(QueueRef),
    CopyRetained(QueueRef),
    FanOut,
}

impl Core {
    /// Whether work that can wait may take another step in this turn.
    pub(super) fn may_go_on(&self) -> bool {
        !self.slice.is_spent() && self.journal.has_room()
    }

    pub(super) fn run_jobs(&mut self) {
        while self.may_go_on()
            && let Some(job) = self.jobs.pop_front()
        {
            self.slice.spend(1);
            self.run_job(job);
        }
        self.request_backlog_reads();
    }

    /// Does one portion, and puts the job in line if there is more.
    pub(super) fn run_job(&mut self, job: Job) {
        let has_more = match job {
            Job::Delete(queue) => self.continue_deleting(queue),
            Job::FanOut => self.continue_fan_out(),
            Job::PageOut(queue) => return self.page_out(queue),
            Job::Refill(queue) => return self.refill(queue),
            Job::CopyRetained(queue) => self.copy_some_retained(queue),
        };
        if has_more {
            self.jobs.push_back(job);
        }
    }

    /// How much the core has done since it began. A step takes about as long as placing a message.
    pub fn steps(&self) -> u64 {
        self.slice.steps()
    }

    /// Whether clients whose commands take many steps may go on before the next batch is taken.
    pub fn can_serve_busy_clients(&self) -> bool {
        let is_awaited = self.waiters.first_key_value().is_some_and(|((line, _), _)| *line == Line::FanOut);
        self.journal.can_serve_busy_clients() && self.fan_out.is_none() && !is_awaited
    }
}
