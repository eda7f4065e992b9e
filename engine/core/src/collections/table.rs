//! Storage that hands out four-byte typed keys, for large values that each message looks up many times. A lookup takes
//! fewer loads than in an [`Arena`](super::Arena), and growing it copies only pointers.

use std::ops::{Deref, Index, IndexMut};

use super::{Pack, STALE, Slots};
use crate::model::Key;

pub(crate) struct Table<K, T: Pack> {
    slots: Slots<K, T>,
    vacant: Vec<K>,
}

impl<K, T: Pack> Default for Table<K, T> {
    fn default() -> Self {
        Self { slots: Slots::default(), vacant: Vec::new() }
    }
}

impl<K: Key, T: Pack> Table<K, T> {
    pub fn insert(&mut self, value: T) -> K {
        let key = self.vacant.pop().unwrap_or(K::from_index(self.slots.len()));
        self.slots.insert(key, value);
        key
    }

    pub fn remove(&mut self, key: K) -> T {
        self.vacant.push(key);
        self.slots.remove(key).expect(STALE)
    }

    pub fn pack_from(&mut self, from: usize, count: usize) -> bool {
        self.slots.pack_from(from, count)
    }
}

impl<K, T: Pack> Deref for Table<K, T> {
    type Target = Slots<K, T>;

    fn deref(&self) -> &Slots<K, T> {
        &self.slots
    }
}

impl<K: Key, T: Pack> Index<K> for Table<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: K) -> &T {
        self.slots.get(key).expect(STALE)
    }
}

impl<K: Key, T: Pack> IndexMut<K> for Table<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut T {
        self.slots.get_mut(key).expect(STALE)
    }
}
