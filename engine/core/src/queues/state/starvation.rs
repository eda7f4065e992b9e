//! Choosing the priority level to serve.
//!
//! It is the highest, except that levels which have been passed over for `max_wait` share one delivery in ten.

use crate::model::{Priority, Span, Time};

const ONE_IN: u8 = 10;

#[derive(Clone, Default)]
pub(crate) struct Starvation {
    passed_over: u16,
    since: [Time; Priority::LEVELS],
    /// This counts the deliveries since a starved level last had one.
    streak: u8,
    last_served: u16,
}

impl Starvation {
    /// `available` holds the levels that could be served now. `waiting` tells whether a level
    /// still has messages: a lane that is briefly in flight must not lose the time it has waited.
    pub fn choose(
        &mut self,
        available: u16,
        waiting: impl Fn(usize) -> bool,
        max_wait: Span,
        now: Time,
    ) -> Option<Priority> {
        let top = Priority::highest(available)?;
        let below = top.bit() - 1;
        self.passed_over &= below;
        if (self.passed_over | available) & below == 0 {
            return Some(top);
        }
        let mut starved = 0;
        for level in 0..top.index() {
            let bit = 1 << level;
            if !waiting(level) {
                self.passed_over &= !bit;
            } else if available & !self.passed_over & bit != 0 {
                self.passed_over |= bit;
                self.since[level] = now;
            } else if available & bit != 0 && now - self.since[level] >= max_wait {
                starved |= bit;
            }
        }
        self.streak = self.streak.saturating_add(1);
        if starved == 0 || self.streak < ONE_IN {
            return Some(top);
        }
        let served = Priority::highest(starved & self.last_served.saturating_sub(1)).or(Priority::highest(starved))?;
        (self.streak, self.last_served) = (0, served.bit());
        Some(served)
    }

    /// The last choice was not delivered, and will be made again.
    pub fn undo_choice(&mut self) {
        self.streak = self.streak.checked_sub(1).unwrap_or(ONE_IN - 1);
    }
}
