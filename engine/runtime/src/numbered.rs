//! Deliveries that await their outcome, by a number that rises with each.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// Most leave in the order in which they came, which costs less here than in a map. Any other order costs a search.
pub struct Numbered<T> {
    /// One that leaves from the middle leaves a gap. There are never many more gaps than items.
    slots: VecDeque<(u64, Option<T>)>,
    count: usize,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), count: 0 }
    }
}

impl<T> Numbered<T> {
    /// The number must be higher than all before it.
    pub fn push(&mut self, number: u64, item: T) {
        self.slots.push_back((number, Some(item)));
        self.count += 1;
    }

    /// Returns the place of the first slot with at least this number.
    #[inline]
    fn place_of(&self, number: u64) -> usize {
        let Some((first, _)) = self.slots.front() else { return 0 };
        let guess = number.saturating_sub(*first) as usize;
        match self.slots.get(guess) {
            Some((found, _)) if guess == 0 || *found == number => guess,
            _ => self.slots.partition_point(|(each, _)| *each < number),
        }
    }

    #[inline]
    fn slot(&mut self, number: u64) -> Option<&mut Option<T>> {
        let place = self.place_of(number);
        self.slots.get_mut(place).filter(|(found, _)| *found == number).map(|(_, item)| item)
    }

    pub fn get(&self, number: u64) -> Option<&T> {
        self.slots.get(self.place_of(number)).filter(|(found, _)| *found == number)?.1.as_ref()
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        self.slot(number)?.as_mut()
    }

    pub fn range(&self, numbers: RangeInclusive<u64>) -> impl DoubleEndedIterator<Item = (u64, &T)> {
        let start = self.place_of(*numbers.start());
        let end = numbers.end().checked_add(1).map_or(self.slots.len(), |next| self.place_of(next));
        self.slots.range(start..end.max(start)).filter_map(|(number, item)| Some((*number, item.as_ref()?)))
    }

    /// Returns the lowest number in the range that has an item.
    #[inline]
    pub fn first_in(&self, numbers: RangeInclusive<u64>) -> Option<u64> {
        let slots = self.slots.range(self.place_of(*numbers.start())..);
        slots
            .take_while(|(number, _)| number <= numbers.end())
            .find(|(_, item)| item.is_some())
            .map(|(number, _)| *number)
    }

    #[inline]
    pub fn remove(&mut self, number: u64) -> Option<T> {
        let item = self.slot(number)?.take()?;
        self.count -= 1;
        while self.slots.pop_front_if(|(_, item)| item.is_none()).is_some() {}
        if self.slots.len() > 2 * self.count + 64 {
            self.slots.retain(|(_, item)| item.is_some());
        }
        if self.slots.capacity() > 4 * self.slots.len() + 2048 {
            self.slots.shrink_to(2 * self.slots.len());
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_holds_what_a_map_would_in_bounded_space() {
        let mut random = SmallRng::seed_from_u64(1);
        let (mut numbered, mut map, mut last) = (Numbered::default(), BTreeMap::new(), 0_u64);
        for _ in 0..50_000 {
            let recent = last.saturating_sub(random.random_range(0..40));
            if random.random_ratio(1, 4) {
                last += random.random_range(1..3);
                numbered.push(last, last);
                map.insert(last, last);
            } else {
                assert_eq!(numbered.remove(recent), map.remove(&recent));
            }
            let range = recent.saturating_sub(9)..=recent;
            assert!(numbered.range(range.clone()).eq(map.range(range.clone()).map(|(number, item)| (*number, item))));
            assert_eq!(numbered.first_in(range.clone()), map.range(range).next().map(|(number, _)| *number));
            assert!(numbered.slots.len() <= 2 * map.len() + 64);
        }
    }
}
