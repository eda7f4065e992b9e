//! Large values by their typed keys. A value at rest is kept packed, and any lookup unpacks it again.
//!
//! Most of a fleet is idle most of the time. No caller can tell whether a value was packed.

use std::cell::{Cell, OnceCell};
use std::collections::VecDeque;
use std::marker::PhantomData;

use super::Chunked;
use crate::model::{Key, prefetch};

/// A new value is packed once so many newer ones have come, so that a fleet which connects at once never takes its
/// full size.
const MAX_FRESH: usize = 128;

pub(crate) trait Pack {
    type Packed;

    /// Returns `None`, having changed nothing, unless the value is at rest. Otherwise the value is dropped next.
    fn pack(&mut self) -> Option<Self::Packed>;

    fn unpack(packed: Self::Packed) -> Self;
}

pub(crate) struct Slots<K, T: Pack> {
    /// A slot has a value in at most one of these two.
    whole: Vec<OnceCell<Box<T>>>,
    packed: Chunked<Cell<Option<T::Packed>>>,
    len: usize,
    fresh: VecDeque<usize>,
    key: PhantomData<K>,
}

impl<K, T: Pack> Default for Slots<K, T> {
    fn default() -> Self {
        Self { whole: Vec::new(), packed: Chunked::default(), len: 0, fresh: VecDeque::new(), key: PhantomData }
    }
}

impl<K: Key, T: Pack> Slots<K, T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The slot must be vacant.
    pub fn insert(&mut self, key: K, value: T) {
        if self.fresh.len() == MAX_FRESH
            && let Some(oldest) = self.fresh.pop_front()
        {
            self.pack(oldest);
        }
        let (index, slots) = (key.index(), self.whole.len().max(key.index() + 1));
        self.whole.resize_with(slots, OnceCell::new);
        self.whole[index] = OnceCell::from(Box::new(value));
        self.fresh.push_back(index);
        self.len += 1;
    }

    pub fn remove(&mut self, key: K) -> Option<T> {
        self.get(key)?;
        self.len -= 1;
        self.whole[key.index()].take().map(|value| *value)
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&T> {
        match self.whole.get(key.index())?.get() {
            Some(value) => Some(value),
            None => self.unpack(key.index()),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        if self.whole.get(key.index())?.get().is_none() {
            return self.unpack_mut(key.index());
        }
        self.whole.get_mut(key.index())?.get_mut().map(Box::as_mut)
    }

    /// Returns `None` for a value that is packed, and so is known to be at rest.
    pub fn get_unless_packed(&self, key: K) -> Option<&T> {
        self.whole.get(key.index())?.get().map(Box::as_ref)
    }

    #[inline(always)]
    pub fn prefetch(&self, key: K) {
        self.get_unless_packed(key).into_iter().for_each(prefetch);
    }

    #[cold]
    #[inline(never)]
    fn unpack(&self, index: usize) -> Option<&T> {
        let packed = self.packed.get(index)?.take()?;
        Some(self.whole[index].get_or_init(|| Box::new(T::unpack(packed))))
    }

    #[cold]
    #[inline(never)]
    fn unpack_mut(&mut self, index: usize) -> Option<&mut T> {
        self.unpack(index)?;
        self.whole[index].get_mut().map(Box::as_mut)
    }

    fn pack(&mut self, index: usize) {
        if let Some(packed) = self.whole[index].get_mut().and_then(|value| value.pack()) {
            self.whole[index].take();
            self.packed.get_or_grow(index).set(Some(packed));
        }
    }

    /// Packs what is at rest among `count` slots from `from`. Returns true if there are more slots.
    pub fn pack_from(&mut self, from: usize, count: usize) -> bool {
        let end = (from + count).min(self.whole.len());
        (from..end).for_each(|index| self.pack(index));
        end < self.whole.len()
    }

    fn is_packed(&self, index: usize) -> bool {
        let Some(slot) = self.packed.get(index) else { return false };
        let packed = slot.take();
        let is_packed = packed.is_some();
        slot.set(packed);
        is_packed
    }

    pub fn packed_count(&self) -> usize {
        self.len - self.whole.iter().filter(|slot| slot.get().is_some()).count()
    }

    /// The keys in use among `count` slots from `from`, and the next slot if there is one.
    pub fn keys_from(&self, from: usize, count: usize) -> (impl Iterator<Item = K>, Option<usize>) {
        let end = from.saturating_add(count).min(self.whole.len());
        let in_use = (from..end).filter(|&index| self.whole[index].get().is_some() || self.is_packed(index));
        (in_use.map(K::from_index), Some(end).filter(|&end| end < self.whole.len()))
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.keys_from(0, usize::MAX).0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::model::ClientId;

    /// Only an even number is at rest.
    impl Pack for u64 {
        type Packed = u64;

        fn pack(&mut self) -> Option<u64> {
            self.is_multiple_of(2).then_some(*self / 2)
        }

        fn unpack(half: u64) -> Self {
            2 * half
        }
    }

    #[test]
    fn it_agrees_with_a_plain_map_whatever_is_packed() {
        let mut random = SmallRng::seed_from_u64(1);
        let (mut slots, mut plain) = (Slots::<ClientId, u64>::default(), BTreeMap::new());
        for step in 0..20_000 {
            let key = ClientId::from_index(random.random_range(0..50));
            match random.random_range(0..6) {
                0 if plain.insert(key, step).is_none() => slots.insert(key, step),
                0 => *slots.get_mut(key).unwrap() = step,
                1 => assert_eq!(slots.remove(key), plain.remove(&key)),
                2 => assert_eq!(slots.get(key), plain.get(&key)),
                3 => assert_eq!(slots.get_mut(key), plain.get_mut(&key)),
                _ => _ = slots.pack_from(key.index(), 20),
            }
            assert!(slots.keys().eq(plain.keys().copied()) && slots.len() == plain.len());
        }
    }

    #[test]
    fn only_the_newest_values_at_rest_stay_whole() {
        let mut slots = Slots::<ClientId, u64>::default();
        (0..1000).for_each(|index| slots.insert(ClientId::from_index(index), 0));
        assert_eq!(slots.packed_count(), 1000 - MAX_FRESH);
    }
}
