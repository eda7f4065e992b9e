//! Choosing the priority level to serve.
//!
//! It is the highest, except that levels which have been passed over for `max_wait` share one delivery in ten.

use std::iter::successors;

use crate::model::{Priority, Span, Time};

const ONE_IN: u8 = 10;

#[derive(Clone, Default)]
pub(crate) struct Starvation {
    passed_over: u16,
    since: [Time; Priority::LEVELS],
    /// No level in `passed_over` has been so for longer, which mostly saves looking at each.
    earliest: Time,
    /// This counts the deliveries since a starved level last had one.
    streak: u8,
    last_served: u16,
}

fn levels_in(bits: u16) -> impl Iterator<Item = usize> {
    let without_lowest = |bits: &u16| Some(bits & bits.wrapping_sub(1));
    successors(Some(bits), without_lowest).take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize)
}

impl Starvation {
    /// `available` holds the levels that could be served now. `waiting` counts each level's messages, because a lane
    /// that is briefly in flight must not lose the time it has waited.
    #[inline]
    pub fn choose(
        &mut self,
        available: u16,
        waiting: &[u32; Priority::LEVELS],
        max_wait: Span,
        now: Time,
    ) -> Option<Priority> {
        let top = Priority::highest(available)?;
        let below = top.bit() - 1;
        self.passed_over &= below;
        if (self.passed_over | available) & below == 0 {
            return Some(top);
        }
        let with_messages = waiting.iter().enumerate().fold(0, |bits, (level, &n)| bits | u16::from(n > 0) << level);
        self.passed_over &= with_messages;
        let mut starved = 0;
        if now - self.earliest >= max_wait {
            self.earliest = levels_in(self.passed_over).map(|level| self.since[level]).fold(now, Time::min);
            let is_starved = |&level: &usize| now - self.since[level] >= max_wait;
            starved =
                levels_in(self.passed_over & available).filter(is_starved).fold(0, |bits, level| bits | 1 << level);
        }
        let newly = available & below & with_messages & !self.passed_over;
        levels_in(newly).for_each(|level| self.since[level] = now);
        self.passed_over |= newly;
        self.streak = self.streak.saturating_add(1);
        if starved == 0 || self.streak < ONE_IN {
            return Some(top);
        }
        let served = Priority::highest(starved & self.last_served.saturating_sub(1)).or(Priority::highest(starved))?;
        (self.streak, self.last_served) = (0, served.bit());
        Some(served)
    }

    /// While this is false, a choice from a single level changes nothing.
    #[inline]
    pub fn has_passed_over_any(&self) -> bool {
        self.passed_over != 0
    }

    /// The last choice was not delivered, and will be made again.
    pub fn undo_choice(&mut self) {
        self.streak = self.streak.checked_sub(1).unwrap_or(ONE_IN - 1);
    }
}
