//! What the core has to say in the log. The runtime words it.

use std::fmt::Display;
use std::net::SocketAddr;

use crate::model::{MemoryUse, Name, Refusal, Span, Time};

/// A trouble that goes on is reported this often.
pub(crate) const NOTICE_INTERVAL: Span = Span::seconds(10);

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
        address: Option<SocketAddr>,
        reason: Name,
    },
    /// A change of users or roles has ended this client.
    Evicted {
        user: Option<Name>,
        client: Name,
        reason: Refusal,
    },
    UsersRemoved {
        /// This is the first of them.
        user: Name,
        sessions: usize,
    },
    AwaitsBatch {
        queue: Name,
        consumer: String,
    },
    /// A binding of the configuration file could not be made.
    Unbound {
        exchange: Name,
        reason: Refusal,
    },
    /// What the API declared cannot be read, so the queue has the defaults.
    Undeclared {
        queue: Name,
        reason: String,
    },
}

#[derive(Default)]
pub(crate) struct Notices {
    unread: Vec<Notice>,
    last_drop_at: Time,
    last_memory_short_at: Time,
}

impl Notices {
    pub fn push(&mut self, notice: Notice) {
        self.unread.push(notice);
    }

    pub fn take(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.unread)
    }

    pub fn dropped_outside_queues(&mut self, now: Time, total: u64, reason: &dyn Display) {
        if now - self.last_drop_at >= NOTICE_INTERVAL {
            self.last_drop_at = now;
            self.push(Notice::Dropped { queue: None, total, reason: reason.to_string() });
        }
    }

    /// Only a wait for memory is reported, because a full queue is ordinary flow control.
    pub fn publisher_waits(&mut self, now: Time, cause: &Refusal, used: MemoryUse) {
        let is_for_memory = matches!(cause, Refusal::Memory | Refusal::MemoryFor(_));
        if is_for_memory && now - self.last_memory_short_at >= NOTICE_INTERVAL {
            self.last_memory_short_at = now;
            self.push(Notice::MemoryShort { cause: cause.clone(), used });
        }
    }
}
