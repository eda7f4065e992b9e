//! Finds a queue's lane by the name of its group, or by the key that the store has for that name.
//!
//! The names are in the lanes alone. That keeps the table small enough to stay in the CPU's cache.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Lane;
use crate::collections::Arena;
use crate::context::LaneRef;
use crate::model::{Name, lane_key};

#[derive(Default)]
pub(crate) struct LanesByGroup {
    /// Each has its hash, so that the table can grow without a look at the lanes.
    table: HashTable<(u32, LaneRef)>,
    hasher: DefaultHashBuilder,
}

/// The table uses both the highest and the lowest bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl LanesByGroup {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    #[inline(always)]
    fn hash(&self, key: &str) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    #[inline(always)]
    pub fn get(&self, lanes: &Arena<LaneRef, Lane>, group: &Name) -> Option<LaneRef> {
        let key = lane_key(group);
        let hash = self.hash(&key);
        let is_same = |own: &Name| own == group || lane_key(own) == key;
        let mut candidates = self.table.iter_hash(widen(hash)).filter(|(own, _)| *own == hash).map(|&(_, lane)| lane);
        candidates.find(|&lane| {
            lanes.prefetch(lane);
            lanes[lane].group.as_ref().is_some_and(is_same)
        })
    }

    /// The group must have no lane yet.
    pub fn insert(&mut self, group: &Name, lane: LaneRef) {
        let hash = self.hash(&lane_key(group));
        self.table.insert_unique(widen(hash), (hash, lane), |&(hash, _)| widen(hash));
    }

    pub fn remove(&mut self, group: &Name, lane: LaneRef) {
        let hash = self.hash(&lane_key(group));
        if let Ok(found) = self.table.find_entry(widen(hash), |&(_, own)| own == lane) {
            found.remove();
        }
    }
}
