//! The bytes in use, by the kind of state that takes them.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    /// This counts the bodies of messages that are not stored.
    Bodies,
    Indexes,
    Lanes,
    DedupIds,
    Retained,
    Filters,
    TopicTrees,
    Sessions,
    Queues,
    Consumers,
    /// This counts their bindings too.
    Exchanges,
    /// This counts the branches of distributed transactions.
    Transactions,
    /// This counts the stored users and roles, and who may answer to which temporary queue.
    Users,
    // These give way to the ones above, so they take nothing from what is free.
    Cache,
    IdleLanes,
    WaitingPublishes,
}

const NAMES: [&str; 16] = [
    "bodies",
    "indexes",
    "lanes",
    "dedup_ids",
    "retained",
    "filters",
    "topic_trees",
    "sessions",
    "queues",
    "consumers",
    "exchanges",
    "transactions",
    "users",
    "cache",
    "idle_lanes",
    "waiting_publishes",
];

impl Category {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    pub fn gives_way(self) -> bool {
        matches!(self, Self::Cache | Self::IdleLanes | Self::WaitingPublishes)
    }
}

/// Bytes by category.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse([u64; NAMES.len()]);

impl MemoryUse {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn by_name(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.into_iter().zip(self.0)
    }
}

impl Index<Category> for MemoryUse {
    type Output = u64;

    fn index(&self, category: Category) -> &u64 {
        &self.0[category as usize]
    }
}

impl IndexMut<Category> for MemoryUse {
    fn index_mut(&mut self, category: Category) -> &mut u64 {
        &mut self.0[category as usize]
    }
}
