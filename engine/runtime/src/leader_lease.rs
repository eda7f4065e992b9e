//! The time until which no other node can lead. Past it, nothing is read from or written to a client.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

pub(crate) struct LeaderLease {
    start: Instant,
    /// Microseconds from `start`.
    until: AtomicU64,
    was_missed: AtomicBool,
}

impl Default for LeaderLease {
    fn default() -> Self {
        Self { start: Instant::now(), until: AtomicU64::new(0), was_missed: AtomicBool::new(false) }
    }
}

impl LeaderLease {
    pub fn is_fresh(&self) -> bool {
        let is_fresh = self.count(Instant::now()) < self.until.load(Relaxed);
        if !is_fresh {
            self.was_missed.store(true, Relaxed);
        }
        is_fresh
    }

    /// Returns true if a client has been kept waiting, and may go on.
    pub fn renew(&self, until: Instant) -> bool {
        self.until.store(self.count(until), Relaxed);
        Instant::now() < until && self.was_missed.swap(false, Relaxed)
    }

    fn count(&self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.start).as_micros() as u64
    }
}
