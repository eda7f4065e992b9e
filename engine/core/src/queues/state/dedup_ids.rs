//! The dedup ids of all queues.
//!
//! An id takes 16 bytes: 80 bits of a hash, what became of the first message, and when the id lapses. Among a
//! hundred million ids, a new one is taken for a repeat less than once in 10^16. The ids are spread over many sorted
//! lists, so that growing never moves more than a few.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::context::{EntryHandle, Slice};
use crate::model::short_form::short_dedup_id;
use crate::model::{Name, QueueId, Span, Time};

const TIME_BITS: u32 = 46;
const MAX_TIME: u64 = (1 << TIME_BITS) - 1;
const FINGERPRINT: u128 = u128::MAX << (TIME_BITS + 2);
const MEMORY_PER_LIST: u64 = 64 << 10;
const HANDLE_BYTES: usize = 64;
/// Lookups go by each id's own time, so a sweep only gives memory back.
const SWEEP_DELAY: Span = Span::seconds(1);

/// What has become of the first message with a dedup id.
#[derive(Clone, Copy)]
pub(crate) enum Original {
    Stored,
    /// It is in its queue still.
    InMemory(EntryHandle),
    /// It was in memory, and has left its queue.
    Gone,
    /// It is not stored, and was delayed when it came.
    Delayed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DedupKey(u128);

impl DedupKey {
    pub fn new(queue: QueueId, id: &Name) -> Self {
        Self(xxh3_128_with_seed(short_dedup_id(id).as_bytes(), queue.0))
    }

    fn find_in(self, list: &[u128]) -> Result<usize, usize> {
        list.binary_search_by_key(&(self.0 & FINGERPRINT), |slot| slot & FINGERPRINT)
    }
}

fn until(slot: u128) -> Time {
    match slot as u64 & MAX_TIME {
        MAX_TIME => Time::NEVER,
        time => Time(time),
    }
}

pub(crate) struct DedupIds {
    /// This is empty while there are no ids.
    lists: Vec<Vec<u128>>,
    list_count: usize,
    slots: usize,
    in_memory: BTreeMap<DedupKey, EntryHandle>,
    sweep_at: Time,
    /// A sweep goes on with this list.
    next_to_sweep: usize,
    /// The earliest time in the lists that the sweep has passed.
    earliest_swept: Time,
}

impl DedupIds {
    pub fn new(memory_limit: u64) -> Self {
        let list_count = (memory_limit / MEMORY_PER_LIST).clamp(16, 1 << 20) as usize;
        let (lists, in_memory) = Default::default();
        Self {
            lists,
            list_count,
            slots: 0,
            in_memory,
            sweep_at: Time::NEVER,
            next_to_sweep: 0,
            earliest_swept: Time::NEVER,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_with(self.slots)
    }

    pub fn recount(&self) -> u64 {
        self.bytes_with(self.lists.iter().map(Vec::capacity).sum())
    }

    fn bytes_with(&self, slots: usize) -> u64 {
        (slots * size_of::<u128>() + size_of_val(&self.lists[..]) + self.in_memory.len() * HANDLE_BYTES) as u64
    }

    fn list_of(&self, key: DedupKey) -> usize {
        key.0 as u32 as usize % self.list_count
    }

    /// Returns when the id lapses, which may be in the past.
    pub fn get(&self, key: DedupKey) -> Option<(Time, Original)> {
        let list = self.lists.get(self.list_of(key))?;
        let slot = list[key.find_in(list).ok()?];
        let original = match slot >> TIME_BITS & 3 {
            0 => Original::Stored,
            1 => self.in_memory.get(&key).map_or(Original::Gone, |&handle| Original::InMemory(handle)),
            _ => Original::Delayed,
        };
        Some((until(slot), original))
    }

    pub fn insert(&mut self, key: DedupKey, until: Time, original: Original) {
        let kind: u128 = match original {
            Original::Stored => 0,
            Original::InMemory(_) | Original::Gone => 1,
            Original::Delayed => 2,
        };
        if let Original::InMemory(handle) = original {
            self.in_memory.insert(key, handle);
        } else {
            self.in_memory.remove(&key);
        }
        let slot = key.0 & FINGERPRINT | kind << TIME_BITS | u128::from(until.0.min(MAX_TIME));
        self.lists.resize_with(self.list_count, Vec::new);
        let index = self.list_of(key);
        let list = &mut self.lists[index];
        match key.find_in(list) {
            Ok(place) => list[place] = slot,
            Err(place) => {
                if list.len() == list.capacity() {
                    list.reserve_exact(list.len() / 8 + 2);
                    self.slots += list.capacity() - list.len();
                }
                list.insert(place, slot);
            }
        }
        self.sweep_at = self.sweep_at.min(until + SWEEP_DELAY);
        self.earliest_swept = self.earliest_swept.min(until);
    }

    pub fn remove(&mut self, key: DedupKey) -> Option<(Time, Original)> {
        let (found, index) = (self.get(key)?, self.list_of(key));
        let list = &mut self.lists[index];
        list.remove(key.find_in(list).ok()?);
        self.in_memory.remove(&key);
        Some(found)
    }

    /// A message in memory has left its queue.
    pub fn forget_entry(&mut self, key: DedupKey, handle: EntryHandle) {
        if self.in_memory.get(&key) == Some(&handle) {
            self.in_memory.remove(&key);
        }
    }

    pub fn sweep_at(&self) -> Time {
        self.sweep_at
    }

    /// Forgets the ids that have lapsed, for as long as the slice lasts.
    pub fn sweep(&mut self, now: Time, slice: &mut Slice) {
        if self.next_to_sweep == 0 {
            self.earliest_swept = Time::NEVER;
        }
        while let Some(list) = self.lists.get_mut(self.next_to_sweep) {
            if slice.is_spent() {
                return;
            }
            slice.spend(1 + list.len() as u64 / 128);
            list.retain(|&slot| until(slot) > now);
            self.slots -= list.capacity();
            list.shrink_to(list.len() + list.len() / 8);
            self.slots += list.capacity();
            self.earliest_swept = list.iter().map(|&slot| until(slot)).fold(self.earliest_swept, Time::min);
            self.next_to_sweep += 1;
        }
        // It rests a second for each million ids, so that sweeping takes a small share of the time.
        self.sweep_at = (self.earliest_swept + SWEEP_DELAY).max(now + Span(self.slots as u64 / 1000));
        self.next_to_sweep = 0;
        if self.slots == 0 {
            self.lists = Vec::new();
        }
    }
}
