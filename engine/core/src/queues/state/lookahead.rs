//! How many messages of a queue are recorded as dispatchable ahead of their deliveries.
//!
//! More means fewer flushes, but also more messages that a crash flags as repeats though nobody has seen them.

use crate::model::{Span, Time};

const WINDOW: Span = Span(50);
const MIN_MESSAGES: u32 = 16;

#[derive(Default)]
pub(crate) struct Lookahead {
    window_start: Time,
    paused_at: Time,
    /// These count the deliveries in this window of time, and in the one before.
    current: u32,
    previous: u32,
    /// So many were recorded in each lane, when one last ran out.
    pub lane_depth: u32,
}

impl Lookahead {
    pub const MAX_MESSAGES: u32 = 8192;

    pub fn count_delivery(&mut self, now: Time) {
        self.move_window(now);
        self.current = self.current.saturating_add(1);
    }

    /// Returns about as many messages as the consumers take in two windows.
    pub fn messages(&mut self, now: Time) -> u32 {
        self.move_window(now);
        self.current.max(self.previous).saturating_mul(2).clamp(MIN_MESSAGES, Self::MAX_MESSAGES)
    }

    /// The time spent on a flush says nothing about the consumers' pace.
    pub fn pause(&mut self, now: Time) {
        self.paused_at = now;
    }

    pub fn resume(&mut self, now: Time) {
        self.window_start = now.min(self.window_start + (now - self.paused_at));
    }

    fn move_window(&mut self, now: Time) {
        let age = now - self.window_start;
        if age >= WINDOW {
            self.previous = if age.0 < 2 * WINDOW.0 { self.current } else { 0 };
            (self.window_start, self.current) = (now, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flushes_count_neither_for_the_pace_nor_against_it() {
        for flush in [0, 1, 30].map(Span) {
            let (mut lookahead, mut now) = (Lookahead::default(), Time::ZERO);
            for _ in 0..1000 {
                now = now + Span(1);
                lookahead.count_delivery(now);
                lookahead.pause(now);
                now = now + flush;
                lookahead.resume(now);
            }
            assert_eq!(lookahead.messages(now), 100, "{flush:?}");
        }
    }
}
