//! The figures of the whole broker, and notices for the log.

use std::collections::BTreeMap;

use super::Core;
use crate::memory::Pressure;
use crate::state::QueueRef;
use crate::{MemoryUse, Name, Refusal, Span, Time};

/// A queue that keeps dropping is reported this often.
const NOTICE_EVERY: Span = Span::seconds(10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub published: u64,
    pub delivered: u64,
    pub accepted: u64,
    pub refused: u64,
    /// Sent to a topic that nobody wants.
    pub unrouted: u64,
    /// In the order of [`DropCause::ALL`].
    pub drops: [u64; DropCause::ALL.len()],
    pub expired: u64,
    pub dead_lettered: u64,
    pub duplicates: u64,
    /// Replaced by a newer message of their group, under `last_value`.
    pub superseded: u64,
    pub sessions: usize,
    pub sessions_online: usize,
    pub subscriptions: usize,
    pub retained: usize,
    pub messages: usize,
    pub queues: usize,
    pub connections: BTreeMap<&'static str, usize>,
    pub memory: MemoryUse,
    pub memory_limit: u64,
    /// Messages wait for memory.
    pub is_memory_full: bool,
    pub is_disk_low: bool,
    drop_noticed_at: Time,
    memory_noticed_at: Time,
}

impl Stats {
    pub fn dropped(&self) -> u64 {
        self.drops.iter().sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    Full,
    /// It could not be taken, and its sender expects no answer.
    Untaken,
    /// Rejected where there is no dead-letter queue.
    Rejected,
    TooLarge,
    Purged,
}

impl DropCause {
    pub const ALL: [&str; 5] = ["full", "untaken", "rejected", "too-large", "purged"];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// `total` counts since the broker started.
    Dropped {
        queue: Option<Name>,
        total: u64,
        reason: String,
    },
    /// Publishers wait for memory.
    MemoryShort {
        cause: Refusal,
        used: MemoryUse,
    },
    Parked {
        queue: Name,
        group: Name,
    },
    Forbidden {
        user: Option<Name>,
        client: Name,
        address: Option<std::net::SocketAddr>,
        reason: Name,
    },
    UserRemoved {
        user: Name,
        sessions: usize,
    },
    AwaitsBatch {
        queue: Name,
        consumer: String,
    },
    /// What the API declared cannot be read, so the queue has the defaults.
    Undeclared {
        queue: Name,
        reason: String,
    },
}

impl Core {
    pub fn poll_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn stats(&self) -> Stats {
        Stats {
            retained: self.retained.len(),
            queues: self.listed.len(),
            memory: self.memory.used(),
            is_memory_full: self.memory.pressure() == Pressure::Full,
            memory_limit: self.settings.limits.memory,
            is_disk_low: self.disk_is_low,
            ..self.stats.clone()
        }
    }

    pub(super) fn notice_waiting(&mut self, cause: &Refusal) {
        let is_for_memory = matches!(cause, Refusal::Memory | Refusal::MemoryFor(_));
        if is_for_memory && self.now - self.stats.memory_noticed_at >= NOTICE_EVERY {
            self.stats.memory_noticed_at = self.now;
            self.notices.push(Notice::MemoryShort { cause: cause.clone(), used: self.memory.used() });
        }
    }

    pub(super) fn count_drop(&mut self, queue: QueueRef, cause: DropCause, reason: &str) {
        let queue = &mut self.queues[queue];
        self.stats.drops[cause as usize] += 1;
        queue.counts.dropped += 1;
        let total = queue.counts.dropped;
        if total == 1 || self.now - queue.drop_noticed_at >= NOTICE_EVERY {
            queue.drop_noticed_at = self.now;
            self.notices.push(Notice::Dropped { queue: Some(queue.name()), total, reason: reason.into() });
        }
    }

    /// A message that expects no answer was dropped outside any queue.
    pub(super) fn count_unrouted_drop(&mut self, cause: DropCause, reason: &dyn std::fmt::Display) {
        self.stats.drops[cause as usize] += 1;
        if self.now - self.stats.drop_noticed_at >= NOTICE_EVERY {
            self.stats.drop_noticed_at = self.now;
            self.notices.push(Notice::Dropped { queue: None, total: self.stats.dropped(), reason: reason.to_string() });
        }
    }
}
