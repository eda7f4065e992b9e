//! The figures of the whole broker, and notices for the log.

use super::Core;
use crate::memory::Pressure;
use crate::state::QueueRef;
use crate::{DropCause, MemoryUse, Name, Refusal, Span, Stats};

/// A queue that keeps dropping is reported this often.
const NOTICE_EVERY: Span = Span::seconds(10);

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
