//! Storage with four-byte typed keys. It grows by chunks, so a long backlog is never copied and
//! its memory is given back as it drains.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use prefetch_index::prefetch_index;
use slab::Slab;

use crate::model::Key;

const CHUNK: usize = 1024;

pub(crate) struct Arena<K, T> {
    chunks: Vec<Slab<T>>,
    /// New values go into this chunk. It is kept when empty, so that a steady flow allocates nothing.
    current: usize,
    others_with_space: BTreeSet<usize>,
    key: PhantomData<K>,
}

impl<K, T> Default for Arena<K, T> {
    fn default() -> Self {
        Self { chunks: vec![Slab::new()], current: 0, others_with_space: BTreeSet::new(), key: PhantomData }
    }
}

impl<K: Key, T> Arena<K, T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> K {
        if self.chunks[self.current].len() == CHUNK {
            self.take_next_chunk();
        }
        K::from_index(self.current * CHUNK + self.chunks[self.current].insert(value))
    }

    #[cold]
    fn take_next_chunk(&mut self) {
        self.current = self.others_with_space.pop_first().unwrap_or(self.chunks.len());
        if self.current == self.chunks.len() {
            self.chunks.push(Slab::new());
        }
        let chunk = &mut self.chunks[self.current];
        chunk.reserve_exact(CHUNK - chunk.len());
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> T {
        let number = key.index() / CHUNK;
        let chunk = &mut self.chunks[number];
        let value = chunk.remove(key.index() % CHUNK);
        if (chunk.len() == CHUNK - 1 || chunk.is_empty()) && number != self.current {
            self.note_space_in(number);
        }
        value
    }

    #[cold]
    fn note_space_in(&mut self, number: usize) {
        self.others_with_space.insert(number);
        if self.chunks[number].is_empty() {
            self.chunks[number] = Slab::new();
        }
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&T> {
        self.chunks.get(key.index() / CHUNK)?.get(key.index() % CHUNK)
    }

    /// Asks the CPU for a value without waiting for it. A slab shows no address without a read, so this counts from the
    /// value in the chunk's first slot, if there is one. It is right for a type whose slots are no larger than it is.
    #[inline]
    pub fn prefetch(&self, key: K) {
        if let Some(first) = self.chunks.get(key.index() / CHUNK).and_then(|chunk| chunk.get(0)) {
            prefetch_index(std::slice::from_ref(first), key.index() % CHUNK);
            // A value may reach into the cache line where the next one begins.
            prefetch_index(std::slice::from_ref(first), key.index() % CHUNK + 1);
        }
    }

    /// The keys in use among `count` slots from `from`, and the next slot if there is one.
    pub fn keys_from(&self, from: usize, count: usize) -> (impl Iterator<Item = K>, Option<usize>) {
        let end = from.saturating_add(count).min(self.chunks.len() * CHUNK);
        let keys = (from..end).map(K::from_index).filter(|&key| self.get(key).is_some());
        (keys, Some(end).filter(|&end| end < self.chunks.len() * CHUNK))
    }

    pub fn keys(&self) -> impl Iterator<Item = K> {
        let chunks = self.chunks.iter().enumerate();
        chunks.flat_map(|(number, chunk)| chunk.iter().map(move |(slot, _)| K::from_index(number * CHUNK + slot)))
    }
}

impl<K: Key, T> Index<K> for Arena<K, T> {
    type Output = T;

    fn index(&self, key: K) -> &T {
        &self.chunks[key.index() / CHUNK][key.index() % CHUNK]
    }
}

impl<K: Key, T> IndexMut<K> for Arena<K, T> {
    fn index_mut(&mut self, key: K) -> &mut T {
        &mut self.chunks[key.index() / CHUNK][key.index() % CHUNK]
    }
}
