//! Storage with four-byte typed keys. It grows by chunks, so a long backlog is never copied and
//! its memory is given back as it drains.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use prefetch_index::prefetch_index;

use super::STALE;
use crate::model::Key;

const CHUNK: usize = 1024;

pub(crate) struct Arena<K, T> {
    chunks: Vec<Chunk<T>>,
    /// New values go into this chunk. It is kept when empty, so that a steady flow allocates nothing.
    current: usize,
    others_with_space: BTreeSet<usize>,
    key: PhantomData<K>,
}

/// It is no `Slab`, because that shows no slot's address without a read, and so cannot be prefetched.
struct Chunk<T> {
    slots: Vec<Slot<T>>,
    len: u32,
    /// Without a vacant slot, this is the length of `slots`.
    next_vacant: u32,
}

enum Slot<T> {
    Vacant { next: u32 },
    Occupied(T),
}

impl<T> Chunk<T> {
    const EMPTY: Self = Self { slots: Vec::new(), len: 0, next_vacant: 0 };

    #[inline(always)]
    fn insert(&mut self, value: T) -> usize {
        let index = self.next_vacant as usize;
        if let Some(slot @ &mut Slot::Vacant { next }) = self.slots.get_mut(index) {
            *slot = Slot::Occupied(value);
            self.next_vacant = next;
            prefetch_index(&self.slots, next as usize);
        } else {
            self.slots.push(Slot::Occupied(value));
            self.next_vacant += 1;
        }
        self.len += 1;
        index
    }

    #[inline(always)]
    fn remove(&mut self, index: usize) -> T {
        let vacant = Slot::Vacant { next: std::mem::replace(&mut self.next_vacant, index as u32) };
        let Slot::Occupied(value) = std::mem::replace(&mut self.slots[index], vacant) else { unreachable!("{STALE}") };
        self.len -= 1;
        value
    }
}

impl<K, T> Default for Arena<K, T> {
    fn default() -> Self {
        Self { chunks: vec![Chunk::EMPTY], current: 0, others_with_space: BTreeSet::new(), key: PhantomData }
    }
}

impl<K: Key, T> Arena<K, T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> K {
        if self.chunks[self.current].len as usize == CHUNK {
            self.take_next_chunk();
        }
        K::from_index(self.current * CHUNK + self.chunks[self.current].insert(value))
    }

    #[cold]
    fn take_next_chunk(&mut self) {
        self.current = self.others_with_space.pop_first().unwrap_or(self.chunks.len());
        if self.current == self.chunks.len() {
            self.chunks.push(Chunk::EMPTY);
        }
        let slots = &mut self.chunks[self.current].slots;
        slots.reserve_exact(CHUNK - slots.len());
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> T {
        let number = key.index() / CHUNK;
        let chunk = &mut self.chunks[number];
        let value = chunk.remove(key.index() % CHUNK);
        if (chunk.len as usize == CHUNK - 1 || chunk.len == 0) && number != self.current {
            self.note_space_in(number);
        }
        value
    }

    #[cold]
    fn note_space_in(&mut self, number: usize) {
        self.others_with_space.insert(number);
        if self.chunks[number].len == 0 {
            self.chunks[number] = Chunk::EMPTY;
        }
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&T> {
        match self.chunks.get(key.index() / CHUNK)?.slots.get(key.index() % CHUNK)? {
            Slot::Occupied(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    #[inline(always)]
    fn get_mut(&mut self, key: K) -> Option<&mut T> {
        match self.chunks.get_mut(key.index() / CHUNK)?.slots.get_mut(key.index() % CHUNK)? {
            Slot::Occupied(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    /// Asks the CPU for a value without waiting for it.
    #[inline(always)]
    pub fn prefetch(&self, key: K) {
        if let Some(chunk) = self.chunks.get(key.index() / CHUNK) {
            prefetch_index(&chunk.slots, key.index() % CHUNK);
            // A value may reach into the cache line where the next one begins.
            prefetch_index(&chunk.slots, key.index() % CHUNK + 1);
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
        chunks.flat_map(|(number, chunk)| self.keys_from(number * CHUNK, chunk.slots.len()).0)
    }
}

impl<K: Key, T> Index<K> for Arena<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: K) -> &T {
        self.get(key).expect(STALE)
    }
}

impl<K: Key, T> IndexMut<K> for Arena<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, key: K) -> &mut T {
        self.get_mut(key).expect(STALE)
    }
}
