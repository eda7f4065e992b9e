//! A connection's one timer: for its timeouts, its heartbeats and the moment at which it counts as idle.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use lanemq_core::Span;
use tokio::time::{Instant, Sleep};

use super::Connection;
use crate::{Adapter, Transport};

const MAX_SLEEP: Duration = Duration::from_secs(86_400);

impl<S: Transport, A: Adapter> Connection<S, A> {
    /// The timer is set anew only when it fires or the pace changes, never for a message.
    pub(super) fn poll_timer(&mut self, context: &mut Context, mut sleep: Pin<&mut Sleep>, may_read: bool) {
        let timeouts = self.adapter.timeouts();
        if timeouts == self.timeouts && !sleep.is_elapsed() && self.is_timer_set {
            return;
        }
        let now = Instant::now();
        // Silence is not the peer's fault while it is we who do not read.
        let has_new_timeout = (timeouts.is_established, timeouts.idle_timeout)
            != (self.timeouts.is_established, self.timeouts.idle_timeout);
        if timeouts.is_established && (has_new_timeout || !may_read) {
            self.read_at = self.read_at.max(now);
        }
        self.timeouts = timeouts;
        self.is_timer_set = true;
        let handshake = self.shard.limits().handshake_timeout;
        let idle_timeout = if timeouts.is_established {
            timeouts.idle_timeout
        } else {
            // The time that a password check takes is not the client's.
            (!self.login.is_under_way()).then_some(handshake)
        };
        if let Some(idle_timeout) = idle_timeout.filter(|&idle_timeout| now >= self.read_at + idle_timeout) {
            self.adapter.timed_out(&mut self.turn);
            return self.turn.fail(if timeouts.is_established {
                format!("nothing came for {idle_timeout:?}")
            } else {
                format!("no login within limits.handshake_timeout ({idle_timeout:?})")
            });
        }
        if timeouts.heartbeat.is_some_and(|every| now >= self.written_at + every) {
            self.written_at = now;
            self.adapter.heartbeat(&mut self.turn);
        }
        if timeouts.wake_at.is_some_and(|wake_at| wake_at <= self.turn.now) {
            self.adapter.woken(&mut self.turn);
            self.timeouts.wake_at = self.adapter.timeouts().wake_at;
        }
        let until_idle =
            (S::is_plain_tcp() && timeouts.is_established).then(|| self.activity.time_until_idle(self.turn.now));
        self.is_quiet = until_idle == Some(Span::ZERO);
        let deadlines = [
            until_idle.filter(|_| !self.is_quiet).map(|span| now + span.into()),
            idle_timeout.map(|idle_timeout| self.read_at + idle_timeout),
            timeouts.heartbeat.map(|every| self.written_at + every),
            self.timeouts.wake_at.map(|wake_at| now + (wake_at - self.turn.now).into()),
        ];
        sleep.as_mut().reset(deadlines.into_iter().flatten().fold(now + MAX_SLEEP, Instant::min));
        if sleep.poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
    }

    /// If it is not idle after all, its quiet time begins anew.
    #[cold]
    pub(super) fn confirm_idle(&mut self, context: &Context, may_read: bool) -> bool {
        if may_read && self.is_at_rest() && self.activity.time_until_idle(self.turn.now) == Span::ZERO {
            return true;
        }
        self.activity.note(self.turn.now);
        (self.is_quiet, self.is_timer_set) = (false, false);
        context.waker().wake_by_ref();
        false
    }
}
