//! The messages that a consumer has not acknowledged, by their position and by the broker's number.

use std::ops::RangeInclusive;

use hashbrown::HashMap;
use lanemq_core::{Name, Tag, Time};
use lanemq_runtime::Numbered;

/// A delivery's place among those of its consumer, counted as the core counts credit.
pub(super) type Position = u64;

pub(super) struct Unacked {
    pub sequence: i64,
    /// A browser's message has none.
    pub tag: Option<Tag>,
    pub dedup_id: Option<Name>,
    pub expires_at: Time,
    pub is_in_transaction: bool,
    pub is_prefetched: bool,
}

#[derive(Default)]
pub(super) struct UnackedMessages {
    by_position: Numbered<Unacked>,
    /// Most acknowledgements cover the oldest messages. So this is filled only when one does not, up to `indexed_below`.
    by_sequence: HashMap<i64, Position>,
    indexed_below: Position,
}

impl UnackedMessages {
    #[inline]
    pub fn push(&mut self, position: Position, unacked: Unacked) {
        self.by_position.push(position, unacked);
    }

    pub fn get(&self, position: Position) -> Option<&Unacked> {
        self.by_position.get(position)
    }

    pub fn get_mut(&mut self, position: Position) -> Option<&mut Unacked> {
        self.by_position.get_mut(position)
    }

    pub fn range(&self, positions: RangeInclusive<Position>) -> impl DoubleEndedIterator<Item = (Position, &Unacked)> {
        self.by_position.range(positions)
    }

    /// `likely_rank` is how many older messages there probably are.
    pub fn position_of(&mut self, sequence: i64, likely_rank: u64) -> Option<Position> {
        let guess = self.by_position.first_in(0..=Position::MAX)? + likely_rank;
        if self.get(guess).is_some_and(|unacked| unacked.sequence == sequence) {
            return Some(guess);
        }
        for (position, unacked) in self.by_position.range(self.indexed_below..=Position::MAX) {
            self.by_sequence.insert(unacked.sequence, position);
            self.indexed_below = position + 1;
        }
        self.by_sequence.get(&sequence).copied()
    }

    #[inline]
    pub fn remove(&mut self, position: Position) -> Option<Unacked> {
        let unacked = self.by_position.remove(position)?;
        if position < self.indexed_below {
            self.by_sequence.remove(&unacked.sequence);
        }
        Some(unacked)
    }
}
