//! The figures of the whole broker.

use std::collections::BTreeMap;

use super::MemoryUse;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub published: u64,
    pub delivered: u64,
    pub accepted: u64,
    pub refused: u64,
    /// These were sent to a topic that has no subscriber.
    pub unrouted: u64,
    /// The counts are in the order of [`DropCause::ALL`].
    pub drops: [u64; DropCause::ALL.len()],
    pub expired: u64,
    pub dead_lettered: u64,
    pub duplicates: u64,
    /// A newer message of their group has replaced these, under `last_value`.
    pub superseded: u64,
    pub sessions: usize,
    pub sessions_online: usize,
    pub subscriptions: usize,
    pub retained: usize,
    pub messages: usize,
    pub queues: usize,
    /// These branches of distributed transactions await their second phase.
    pub prepared_transactions: usize,
    pub connections: BTreeMap<&'static str, usize>,
    /// This counts the logins of connections, by protocol.
    pub connects: BTreeMap<&'static str, u64>,
    pub memory: MemoryUse,
    pub memory_limit: u64,
    /// Messages wait for memory.
    pub is_memory_full: bool,
    pub is_disk_low: bool,
}

impl Stats {
    pub fn has_unstored_messages(&self) -> bool {
        self.memory[super::Category::Bodies] > 0
    }

    pub fn dropped(&self) -> u64 {
        self.drops.iter().sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    Full,
    /// It could not be taken, and its sender expects no answer.
    Untaken,
    /// It was rejected where there is no dead-letter queue.
    Rejected,
    TooLarge,
    Purged,
}

impl DropCause {
    pub const ALL: [&str; 5] = ["full", "untaken", "rejected", "too-large", "purged"];
}
