//! Everything that happens by the clock. Nothing ticks: a core with nothing in flight has no deadline of its own.

use super::Core;
use crate::state::{ConsumerRef, LaneRef, Mark, QueueRef};
use crate::{Fact, Name, Span, Time, WallOffset};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Ack(ConsumerRef),
    Ramp(QueueRef),
    Retry(LaneRef),
    Rest(Mark),
    Idle(Span),
    Session(QueueRef),
    Retained(Name),
    Trace(u64),
}

impl Core {
    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Time> {
        let timer = self.timers.first().map(|(time, _)| *time);
        let expiry = self.expiring.first().map(|(time, _)| *time);
        let delayed = self.delayed.first_key_value().map(|((time, _), _)| *time);
        let jobs = (!self.jobs.is_empty() || self.backlog_requests.can_read()).then_some(self.now);
        // Without room these wait for the next batch, not for the clock.
        let writing = [timer, expiry, delayed, jobs].into_iter().flatten();
        let writing = writing.filter(|time| *time > self.now || self.journal.has_room());
        let has_work = (self.may_have_room && !self.waiters.is_empty()) || self.has_too_many_idle_lanes();
        let sweep = Some(self.dedup_ids.sweep_at()).filter(|time| *time != Time::NEVER);
        writing.chain(sweep).chain(has_work.then_some(self.now)).min()
    }

    /// Does a slice of each kind of work that is due. If more is left, [`Self::next_deadline`] is now.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        self.journal.awaited = 0;
        let kinds = [
            Self::admit_due_messages,
            Self::expire_due_messages,
            Self::fire_timers,
            Self::forget_lapsed_dedup_ids,
            Self::run_jobs,
        ];
        for work in kinds {
            self.slice.begin();
            work(self);
        }
    }

    fn fire_timers(&mut self) {
        while self.timers.first().is_some_and(|(time, _)| *time <= self.now)
            && self.may_go_on()
            && let Some((_, timer)) = self.timers.pop_first()
        {
            self.slice.spend(2);
            match timer {
                Timer::Ack(consumer) => self.check_progress(consumer),
                Timer::Ramp(queue) => self.climb_ramp(queue),
                Timer::Retry(lane) => {
                    self.end_retry_wait(lane);
                    self.refresh(lane);
                }
                Timer::Rest(mark) => {
                    self.line_up_again(mark.entry);
                    self.refresh(self.entries[mark.entry].lane);
                }
                Timer::Idle(keep_for) => self.forget_old_lanes(keep_for),
                Timer::Session(queue) => self.age_session(queue),
                Timer::Trace(id) => self.end_trace_if_unread(id),
                Timer::Retained(topic) => self.clear_retained(&topic),
            }
        }
    }

    pub fn wall_offset(&self) -> WallOffset {
        self.wall_offset
    }

    /// The wall clock has been stepped.
    pub fn set_wall_offset(&mut self, offset: WallOffset) {
        if std::mem::replace(&mut self.wall_offset, offset) != offset {
            self.journal.put(Fact::WallOffset(offset));
        }
    }

    pub(super) fn set_timer(&mut self, at: Time, timer: Timer) {
        if at != Time::NEVER {
            self.timers.insert((at, timer));
        }
    }

    pub(super) fn cancel(&mut self, at: Option<Time>, timer: Timer) {
        if let Some(at) = at {
            self.timers.remove(&(at, timer));
        }
    }
}
