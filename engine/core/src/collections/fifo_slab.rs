//! Values in numbered slots, where the slot that has been vacant longest is filled first.
//!
//! Values that leave in the order in which they came so go round and round through memory, which the CPU foresees.
//! A slab that fills the newest vacancy first soon has them scattered.

use std::ops::{Index, IndexMut};

use super::STALE;
use crate::model::prefetch_bytes;

pub(crate) struct FifoSlab<T> {
    slots: Vec<Slot<T>>,
    len: u32,
    /// These mean nothing while no slot is vacant.
    first_vacant: u32,
    last_vacant: u32,
}

enum Slot<T> {
    Vacant { next: u32 },
    Occupied(T),
}

impl<T> Default for FifoSlab<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), len: 0, first_vacant: 0, last_vacant: 0 }
    }
}

impl<T> FifoSlab<T> {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u32 {
        self.len += 1;
        if self.len() > self.slots.len() {
            self.slots.push(Slot::Occupied(value));
            return self.len - 1;
        }
        let old = std::mem::replace(&mut self.slots[self.first_vacant as usize], Slot::Occupied(value));
        let Slot::Vacant { next } = old else { unreachable!("a slot in the list is vacant") };
        std::mem::replace(&mut self.first_vacant, next)
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: u32) -> T {
        let old = std::mem::replace(&mut self.slots[slot as usize], Slot::Vacant { next: 0 });
        let Slot::Occupied(value) = old else { unreachable!("{STALE}") };
        if self.len() == self.slots.len() {
            self.first_vacant = slot;
        } else {
            self.slots[self.last_vacant as usize] = Slot::Vacant { next: slot };
        }
        self.last_vacant = slot;
        self.len -= 1;
        if self.is_empty() {
            self.slots.clear();
        }
        value
    }

    #[inline(always)]
    pub fn get(&self, slot: u32) -> Option<&T> {
        self.slots.get(slot as usize)?.value()
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: u32) {
        prefetch_bytes(self.slots.as_ptr().wrapping_add(slot as usize).addr(), size_of::<Slot<T>>());
    }

    /// The next value goes here.
    #[inline(always)]
    pub fn next_slot(&self) -> u32 {
        if self.len() == self.slots.len() { self.len } else { self.first_vacant }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(Slot::value)
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.slots.into_iter().filter_map(|slot| if let Slot::Occupied(value) = slot { Some(value) } else { None })
    }
}

impl<T> Slot<T> {
    #[inline(always)]
    fn value(&self) -> Option<&T> {
        if let Self::Occupied(value) = self { Some(value) } else { None }
    }
}

impl<T> Index<u32> for FifoSlab<T> {
    type Output = T;

    fn index(&self, slot: u32) -> &T {
        self.get(slot).expect(STALE)
    }
}

impl<T> IndexMut<u32> for FifoSlab<T> {
    fn index_mut(&mut self, slot: u32) -> &mut T {
        let Slot::Occupied(value) = &mut self.slots[slot as usize] else { unreachable!("{STALE}") };
        value
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_has_no_more_slots_than_it_has_needed() {
        let mut random = SmallRng::seed_from_u64(1);
        let (mut slab, mut plain, mut most) = (FifoSlab::default(), BTreeMap::new(), 0);
        for step in 0..20_000 {
            if plain.is_empty() || random.random_bool(0.45) {
                assert_eq!(plain.insert(slab.insert(step), step), None);
            } else {
                let slot = *plain.keys().nth(random.random_range(0..plain.len())).unwrap();
                assert_eq!(Some(slab.remove(slot)), plain.remove(&slot));
                assert_eq!(slab.get(slot), None);
            }
            most = most.max(plain.len());
            assert!(slab.values().eq(plain.values()) && slab.len() == plain.len() && slab.slots.len() <= most);
        }
    }

    #[test]
    fn slots_are_filled_in_the_order_in_which_they_were_left() {
        let mut slab = FifoSlab::default();
        (0..4).for_each(|_| _ = slab.insert(()));
        [2, 0, 3].into_iter().for_each(|slot| slab.remove(slot));
        assert_eq!([(); 4].map(|()| slab.insert(())), [2, 0, 3, 4]);
    }
}
