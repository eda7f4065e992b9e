//! The broker's time. It goes by the monotonic clock, so a step of the wall clock fires no timeout.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, UNIX_EPOCH};

use lanemq_core::{Span, Time, WallOffset};

/// A smaller difference may only be the time between reading one clock and the other.
const MIN_STEP: Span = Span(20);

#[derive(Clone)]
pub struct Clock(Arc<Shared>);

struct Shared {
    started: Instant,
    started_at: Duration,
    /// It has been put forward by so many milliseconds.
    ahead: AtomicU64,
    /// A follower goes by the leader's wall clock.
    has_own_wall_clock: bool,
    wall_offset: AtomicI64,
}

fn since_epoch() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// This is for times that are only shown, and for programs that are no broker.
pub fn wall_clock() -> Time {
    Time::ZERO + since_epoch().into()
}

impl Clock {
    /// It starts behind the wall clock by the steps that the wall clock has taken before.
    pub fn start(offset: WallOffset) -> Self {
        let wall = since_epoch();
        let started = Instant::now();
        let steps = Duration::from_millis(offset.0.unsigned_abs());
        let started_at = if offset.0 > 0 { wall.saturating_sub(steps) } else { wall.saturating_add(steps) };
        let (ahead, wall_offset) = (AtomicU64::new(0), AtomicI64::new(offset.0));
        Self(Arc::new(Shared { started, started_at, ahead, has_own_wall_clock: true, wall_offset }))
    }

    /// Starts a clock that knows the time only from [`Self::catch_up_with`].
    pub(crate) fn following() -> Self {
        let (started_at, ahead, wall_offset) = Default::default();
        Self(Arc::new(Shared { started: Instant::now(), started_at, ahead, has_own_wall_clock: false, wall_offset }))
    }

    /// It stays behind by the shortest time that the leader's word has taken to arrive.
    pub(crate) fn catch_up_with(&self, leaders: Time, offset: WallOffset) {
        self.0.ahead.fetch_add((leaders - self.read()).0, Relaxed);
        self.0.wall_offset.store(offset.0, Relaxed);
    }

    /// It also brings [`Self::wall_offset`] up to date.
    pub fn now(&self) -> Time {
        let now = self.read();
        if !self.0.has_own_wall_clock {
            return now;
        }
        let offset = wall_clock().0.wrapping_sub(now.0).cast_signed();
        // A thread that was put to sleep between the two readings has seen no step.
        if offset.abs_diff(self.wall_offset().0) > MIN_STEP.0 && self.read() - now <= Span(1) {
            self.0.wall_offset.store(offset, Relaxed);
        }
        now
    }

    pub fn wall_offset(&self) -> WallOffset {
        WallOffset(self.0.wall_offset.load(Relaxed))
    }

    fn read(&self) -> Time {
        Time::ZERO
            + self.0.started_at.saturating_add(self.0.started.elapsed()).into()
            + Span(self.0.ahead.load(Relaxed))
    }
}
