//! How much long work may be done in one turn.
//!
//! The core has no clock for its own work, so it counts steps. A step is about as much as placing one message.

/// These take about a millisecond.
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

    /// The steps since the core began.
    pub fn steps(&self) -> u64 {
        self.steps
    }
}
