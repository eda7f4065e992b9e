//! Storage with four-byte typed keys. It grows by chunks, so a long backlog is never copied and
//! its memory is given back as it drains.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use super::STALE;
use crate::model::{Key, prefetch_bytes};

const CHUNK: usize = 1024;
const WORD: usize = u64::BITS as usize;
/// The slot that will be filled so much later is asked for.
const PREFETCH_DISTANCE: usize = 4;

pub(crate) struct Arena<K, T> {
    /// A chunk is no `Slab`, because that shows no slot's address without a read, and so cannot be prefetched.
    chunks: Vec<Vec<Option<T>>>,
    /// There is one for each chunk. They lie apart, because lookups do not need them.
    vacancies: Vec<Vacancies>,
    /// New values go into this chunk. It is kept when empty, so that a steady flow allocates nothing.
    current: usize,
    others_with_space: BTreeSet<usize>,
    key: PhantomData<K>,
}

/// The lowest slot is filled first. So values that come together lie together, in whatever order others have gone.
struct Vacancies {
    slots: [u64; CHUNK / WORD],
    /// This has a bit for each word of `slots` that is not zero.
    words: u16,
    count: u16,
}

impl Vacancies {
    const ALL: Self = Self { slots: [u64::MAX; CHUNK / WORD], words: u16::MAX, count: CHUNK as u16 };

    #[inline(always)]
    fn take_lowest(&mut self) -> usize {
        let word = self.words.trailing_zeros() as usize;
        let slots = &mut self.slots[word];
        let bit = slots.trailing_zeros() as usize;
        *slots &= *slots - 1;
        self.words ^= u16::from(*slots == 0) << word;
        self.count -= 1;
        word * WORD + bit
    }

    #[inline(always)]
    fn add(&mut self, slot: usize) {
        self.slots[slot / WORD] |= 1 << (slot % WORD);
        self.words |= 1 << (slot / WORD);
        self.count += 1;
    }
}

impl<K, T> Default for Arena<K, T> {
    fn default() -> Self {
        let (chunks, vacancies) = (vec![Vec::new()], vec![Vacancies::ALL]);
        Self { chunks, vacancies, current: 0, others_with_space: BTreeSet::new(), key: PhantomData }
    }
}

impl<K: Key, T> Arena<K, T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> K {
        if self.vacancies[self.current].count == 0 {
            self.take_next_chunk();
        }
        let (chunk, index) = (&mut self.chunks[self.current], self.vacancies[self.current].take_lowest());
        prefetch_slot(chunk, index + PREFETCH_DISTANCE);
        match chunk.get_mut(index) {
            Some(slot) => *slot = Some(value),
            None => chunk.push(Some(value)),
        }
        K::from_index(self.current * CHUNK + index)
    }

    #[cold]
    fn take_next_chunk(&mut self) {
        self.current = self.others_with_space.pop_first().unwrap_or(self.chunks.len());
        if self.current == self.chunks.len() {
            self.chunks.push(Vec::new());
            self.vacancies.push(Vacancies::ALL);
        }
        let chunk = &mut self.chunks[self.current];
        chunk.reserve_exact(CHUNK - chunk.len());
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> T {
        let (number, index) = (key.index() / CHUNK, key.index() % CHUNK);
        let value = self.chunks[number][index].take().expect(STALE);
        let vacancies = &mut self.vacancies[number];
        vacancies.add(index);
        if matches!(usize::from(vacancies.count), 1 | CHUNK) && number != self.current {
            self.note_space_in(number);
        }
        value
    }

    #[cold]
    fn note_space_in(&mut self, number: usize) {
        self.others_with_space.insert(number);
        if usize::from(self.vacancies[number].count) == CHUNK {
            self.chunks[number] = Vec::new();
        }
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&T> {
        self.chunks.get(key.index() / CHUNK)?.get(key.index() % CHUNK)?.as_ref()
    }

    #[inline(always)]
    fn get_mut(&mut self, key: K) -> Option<&mut T> {
        self.chunks.get_mut(key.index() / CHUNK)?.get_mut(key.index() % CHUNK)?.as_mut()
    }

    /// Asks the CPU for a value without waiting for it.
    #[inline(always)]
    pub fn prefetch(&self, key: K) {
        if let Some(chunk) = self.chunks.get(key.index() / CHUNK) {
            prefetch_slot(chunk, key.index() % CHUNK);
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
        chunks.flat_map(|(number, chunk)| self.keys_from(number * CHUNK, chunk.len()).0)
    }
}

#[inline(always)]
fn prefetch_slot<T>(chunk: &[T], index: usize) {
    prefetch_bytes(chunk.as_ptr().wrapping_add(index).addr(), size_of::<T>());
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
