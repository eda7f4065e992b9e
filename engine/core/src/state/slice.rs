//! The core has no clock for its own work, so it counts steps: a message placed or removed, a timer, a topic looked at.

/// About a millisecond.
const SLICE_STEPS: u64 = 2048;

#[derive(Default)]
pub(crate) struct Slice {
    steps: u64,
    ends_at: u64,
}

impl Slice {
    pub fn begin(&mut self) {
        self.ends_at = self.steps + SLICE_STEPS;
    }

    #[inline]
    pub fn spend(&mut self, steps: u64) {
        self.steps += steps;
    }

    pub fn is_spent(&self) -> bool {
        self.steps >= self.ends_at
    }

    /// Since the core began.
    pub fn steps(&self) -> u64 {
        self.steps
    }
}
