//! Storage with four-byte typed keys, for large values that each message looks up many times. A lookup takes fewer
//! loads than in an [`Arena`](super::Arena), and growing it copies only pointers.

use std::ops::{Index, IndexMut};

use super::STALE;
use crate::model::Key;

pub(crate) struct Table<K, T> {
    slots: Vec<Option<Box<T>>>,
    vacant: Vec<K>,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }
}

impl<K: Key, T> Table<K, T> {
    pub fn insert(&mut self, value: T) -> K {
        let key = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            K::from_index(self.slots.len() - 1)
        });
        self.slots[key.index()] = Some(Box::new(value));
        key
    }

    pub fn remove(&mut self, key: K) -> T {
        let value = self.slots[key.index()].take().expect(STALE);
        self.vacant.push(key);
        *value
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&T> {
        self.slots.get(key.index())?.as_deref()
    }

    /// The keys in use among `count` slots from `from`, and the next slot if there is one.
    pub fn keys_from(&self, from: usize, count: usize) -> (impl Iterator<Item = K>, Option<usize>) {
        let end = from.saturating_add(count).min(self.slots.len());
        let keys = (from..end).filter(|&index| self.slots[index].is_some()).map(K::from_index);
        (keys, Some(end).filter(|&end| end < self.slots.len()))
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.keys_from(0, usize::MAX).0
    }
}

impl<K: Key, T> Index<K> for Table<K, T> {
    type Output = T;

    #[inline]
    fn index(&self, key: K) -> &T {
        self.get(key).expect(STALE)
    }
}

impl<K: Key, T> IndexMut<K> for Table<K, T> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut T {
        self.slots.get_mut(key.index()).and_then(Option::as_deref_mut).expect(STALE)
    }
}
