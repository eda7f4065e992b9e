//! How fast a consumer accepts messages. It needs no timer, and costs an ack one comparison.

use serde::{Deserialize, Serialize};

use crate::model::{Span, Time};

const PERIOD: Span = Span::seconds(5);

/// Counts the acks of the period that is under way, and of the one before it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct AckRate {
    began_at: Time,
    period_ends_at: Time,
    total: u64,
    current: u32,
    previous: u32,
}

impl AckRate {
    pub fn new(now: Time) -> Self {
        Self { began_at: now, period_ends_at: now + PERIOD, total: 0, current: 0, previous: 0 }
    }

    #[inline]
    pub fn count(&mut self, now: Time, acks: u32) {
        if now >= self.period_ends_at {
            self.roll_on(now);
        }
        self.total += u64::from(acks);
        self.current = self.current.saturating_add(acks);
    }

    #[cold]
    fn roll_on(&mut self, now: Time) {
        let skipped = (now - self.period_ends_at).0 / PERIOD.0;
        self.previous = if skipped == 0 { self.current } else { 0 };
        self.current = 0;
        self.period_ends_at = self.period_ends_at + Span((skipped + 1) * PERIOD.0);
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn per_second(mut self, now: Time) -> f64 {
        if now >= self.period_ends_at {
            self.roll_on(now);
        }
        let counted_ms = (2 * PERIOD.0).saturating_sub((self.period_ends_at - now).0).min((now - self.began_at).0);
        // A consumer's first ack would otherwise count as hundreds a second.
        (f64::from(self.previous) + f64::from(self.current)) * 1000.0 / counted_ms.max(1000) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_last_seconds_and_falls_to_zero() {
        let mut rate = AckRate::new(Time(1000));
        for tick in 1..=1200 {
            rate.count(Time(1000 + tick * 10), 1);
            if tick >= 100 {
                assert!((rate.per_second(Time(1000 + tick * 10)) - 100.0).abs() < 1.0, "{tick}");
            }
        }
        assert!(rate.per_second(Time(18_000)) < 30.0);
        assert_eq!((rate.per_second(Time(23_000)), rate.total()), (0.0, 1200));
    }
}
