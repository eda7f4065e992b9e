//! When a connection has been quiet for long enough to give up its task.

use lanemq_core::{Span, Time};

/// After a login or a rare ping a device is idle almost at once, so that a fleet never has all its tasks together.
const MIN_QUIET: Span = Span(5);
/// One that sends or receives more often than this soon keeps its task, and pays nothing for getting a new one.
const MAX_QUIET: Span = Span::seconds(10);

/// Connections become idle at multiples of so many milliseconds, so that many share one wake of the thread.
const STEP: u64 = 25;

#[derive(Clone, Copy)]
pub(super) struct Activity {
    busy_since: Time,
    last_at: Time,
}

impl Activity {
    pub fn new(now: Time) -> Self {
        Self { busy_since: now, last_at: now }
    }

    #[inline]
    pub fn note(&mut self, now: Time) {
        self.last_at = now;
    }

    pub fn resume(&mut self, now: Time) {
        if now - self.last_at >= MAX_QUIET {
            self.busy_since = now;
        }
        self.note(now);
    }

    /// The longer it has been busy, the longer it has to be quiet.
    pub fn time_until_idle(self, now: Time) -> Span {
        let needed = Span((self.last_at - self.busy_since).0.saturating_mul(4)).clamp(MIN_QUIET, MAX_QUIET);
        Time((self.last_at + needed).0.next_multiple_of(STEP)) - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts how often a device that sends at this interval has to get a new task, in a hundred messages.
    fn resumptions(interval: u64) -> usize {
        let mut activity = Activity::new(Time::ZERO);
        let is_resumed = |now: &Time| {
            let was_idle = activity.time_until_idle(*now) == Span::ZERO;
            if was_idle {
                activity.resume(*now)
            } else {
                activity.note(*now)
            }
            was_idle
        };
        (1..=100).map(|number| Time(number * interval)).filter(is_resumed).count()
    }

    #[test]
    fn a_device_that_sends_often_keeps_its_task() {
        assert_eq!([4, 100, 1000, 9000, 60_000].map(resumptions), [0, 1, 1, 1, 100]);
    }

    #[test]
    fn one_ping_after_a_long_silence_keeps_it_only_for_a_moment() {
        let mut activity = Activity::new(Time::ZERO);
        activity.note(Time(100_000));
        assert_eq!(activity.time_until_idle(Time(100_000)), MAX_QUIET);
        activity.resume(Time(160_000));
        assert_eq!(activity.time_until_idle(Time(160_000)), Span(STEP));
    }
}
