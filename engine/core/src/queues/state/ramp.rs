//! The growing share of a queue's unowned lanes that one consumer may take.

use crate::model::{Span, Time};

/// The ramp has this many steps of equal length. In each, a consumer may take one lane in so many.
const ONE_IN: [u32; 7] = [32, 32, 32, 16, 8, 4, 2];
/// While a pool is still starting, each new worker sets the ramp back, but only for this long.
const MAX_RESTARTS_FOR: Span = Span::seconds(10);
/// Once no lane has been handed out for this long, the next ones begin a new ramp.
const OVER_AFTER: Span = Span::seconds(30);

pub(crate) struct Ramp {
    length: Span,
    began_at: Time,
    steps_from: Time,
    last_handout_at: Time,
    pub timer: Option<Time>,
}

impl Ramp {
    pub fn new(length: Span, now: Time) -> Self {
        Self { length, began_at: now, steps_from: now, last_handout_at: now, timer: None }
    }

    pub fn is_over(&self, now: Time) -> bool {
        now - self.last_handout_at >= OVER_AFTER
    }

    pub fn count_handout(&mut self, now: Time) {
        self.last_handout_at = now;
    }

    pub fn count_new_consumer(&mut self, now: Time) {
        if now - self.steps_from < self.length && now - self.began_at < MAX_RESTARTS_FOR {
            self.steps_from = now;
        }
    }

    /// When to ask again, unless a consumer that has `taken` lanes may have one of those that are `waiting`.
    pub fn holds_back_until(&self, taken: u32, waiting: u32, now: Time) -> Option<Time> {
        let step_length = self.length.0.div_ceil(ONE_IN.len() as u64);
        let step = (now - self.steps_from).0.checked_div(step_length)?;
        let one_in = *ONE_IN.get(step as usize)?;
        let has_its_share = taken > 0 && taken.saturating_mul(one_in - 1) >= waiting;
        has_its_share.then(|| self.steps_from + Span((step + 1) * step_length))
    }
}
