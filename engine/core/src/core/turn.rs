//! The work of a turn that no command asks for: timers, jobs and dispatch. Each kind gets one slice.

use super::Core;
use crate::context::{Job, Timer};
use crate::model::Time;

impl Core {
    /// Does a slice of each kind of work that is due. If more is left, [`Self::next_deadline`] is now.
    pub fn advance(&mut self, now: Time) {
        self.cx.now = now;
        self.cx.reserve_serials();
        self.cx.slice.begin();
        if !self.is_serving() {
            self.failover().advance();
            self.cx.slice.begin();
        }
        if !self.is_serving() {
            return self.run_jobs();
        }
        self.queues.enqueue_due_messages(&mut self.cx);
        self.cx.slice.begin();
        self.queues.expire_due_messages(&mut self.cx);
        self.cx.slice.begin();
        self.fire_timers();
        self.cx.slice.begin();
        self.queues.forget_lapsed_dedup_ids(&mut self.cx);
        self.cx.slice.begin();
        self.run_jobs();
    }

    /// Delivers all that can be delivered, and does a slice of the work that this makes possible.
    pub fn dispatch(&mut self) {
        self.cx.slice.begin();
        loop {
            if self.cx.take_freed_space() {
                self.cx.jobs.wake_for_freed_space();
                self.publisher().retry_waiting();
            }
            if !self.cx.awaits_clients() {
                self.queues.expire_due_messages(&mut self.cx);
            }
            self.queues.dispatch(&mut self.cx, &mut self.clients);
            self.run_jobs();
            let can_retry = self.cx.has_freed_space() && !self.cx.slice.is_spent();
            if !self.queues.needs_dispatch() && !can_retry {
                break;
            }
        }
        self.cx.slice.begin();
        self.queues.resume_paused_searches(&mut self.cx, &mut self.clients);
        self.queues.trim_cache(&mut self.cx);
        self.cx.slice.begin();
        self.queues.trim_idle_lanes(&mut self.cx);
        self.pack_if_due();
    }

    /// When the core next has something to do without any input.
    pub fn next_deadline(&self) -> Option<Time> {
        let Self { cx, queues, .. } = self;
        let has_work_now = cx.jobs.has_ready(cx.journal.has_space())
            || (queues.can_start_backlog_read() && cx.journal.has_space())
            || (cx.has_freed_space() && !self.publish.waiting.is_empty())
            || queues.has_paused_searches()
            || queues.has_too_many_idle_lanes(cx)
            || self.packing.is_under_way();
        if has_work_now {
            return Some(cx.now);
        }
        if !self.is_serving() {
            return self.nodes.next_deadline(cx, queues.is_loading_held());
        }
        // These write records. While the open batch is full they wait for the next one, and not for the clock.
        let writing = [cx.timers.next_deadline(), queues.next_message_deadline()].into_iter().flatten();
        writing.filter(|time| *time > cx.now || cx.journal.has_space()).chain(queues.next_dedup_sweep()).min()
    }

    /// How much the core has done since it began. A step takes about as long as placing a message.
    pub fn steps(&self) -> u64 {
        self.cx.slice.steps()
    }

    /// Whether clients whose commands take many steps may go on before the next batch is taken.
    pub fn can_serve_busy_clients(&self) -> bool {
        self.cx.journal.has_space_for_busy_clients()
            && !self.router.is_fanning_out()
            && !self.publish.waiting.is_fan_out_awaited()
    }

    fn fire_timers(&mut self) {
        while self.cx.may_continue()
            && let Some(timer) = self.cx.timers.pop_due(self.cx.now)
        {
            let Self { cx, queues, .. } = self;
            cx.slice.spend(2);
            match timer {
                Timer::Progress(consumer) => self.session_manager().check_progress(consumer),
                Timer::RampStep(queue) => queues.step_ramp(queue),
                Timer::LaneRetry(lane) => queues.retry_lane(cx, lane),
                Timer::MessageRetry(message) => queues.retry_message(cx, message),
                Timer::IdleLanes(keep_for) => queues.forget_old_idle_lanes(cx, keep_for),
                Timer::Session(queue) => self.session_manager().check_deadlines(queue),
                Timer::UnusedQueue(queue) => self.session_manager().delete_if_expired(queue),
                Timer::RetainedExpiry(topic) => self.retained.clear(cx, &topic),
                Timer::Branch(id) => self.publisher().time_out_branch(&id),
                Timer::TokenExpiry(client) => self.session_manager().end_expired_login(client),
                Timer::TraceUnread(id) => cx.tracer.end_if_unread(id, cx.now, &mut cx.timers),
            }
        }
    }

    fn run_jobs(&mut self) {
        while !self.cx.slice.is_spent()
            && let Some(job) = self.cx.jobs.pop(self.cx.journal.has_space())
        {
            let Self { cx, clients, queues, .. } = self;
            cx.slice.spend(1);
            match job {
                Job::DeleteQueue(queue) => self.session_manager().continue_deleting(queue),
                Job::RefillFromBacklog(queue) => self.session_manager().refill_from_backlog(queue),
                Job::PageOut(queue) => queues.page_out(cx, queue),
                Job::CopyRetained(queue) => self.session_manager().continue_retained_copy(queue),
                Job::FanOut => self.router.continue_fan_out(cx, clients, queues),
                Job::DeleteExchange(exchange) => self.router.exchanges.continue_deleting(cx, exchange),
                Job::ForwardDeadLetters => self.publisher().forward_dead_letters(),
                Job::ReleaseLanes(consumer) => queues.release_lanes(cx, consumer),
            }
        }
        self.queues.start_backlog_reads(&self.cx);
    }
}
