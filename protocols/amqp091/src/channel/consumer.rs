//! One link of a channel to a queue, and the credit that follows from its prefetch.

use lanemq_core::Name;

pub(super) struct Consumer {
    /// This is the consumer tag, or for [`Role::Polling`] the queue.
    pub name: Name,
    pub role: Role,
    pub no_ack: bool,
    pub window: Window,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Subscribed,
    /// The client has cancelled it. It stays for as long as it has messages to settle.
    Cancelled,
    /// It serves `basic.get`, and also stays for its messages.
    Polling,
}

/// Counts deliveries as the core does for credit.
#[derive(Clone, Copy, Default)]
pub(super) struct Window {
    /// Zero is no limit.
    pub prefetch: u16,
    pub delivered: u64,
    pub settled: u64,
    granted: u64,
}

impl Window {
    pub fn new(prefetch: u16) -> Self {
        Self { prefetch, ..Self::default() }
    }

    pub fn is_all_settled(&self) -> bool {
        self.delivered == self.settled
    }

    /// Returns the limit to give the core, unless it has that one.
    pub fn renew(&mut self) -> Option<u64> {
        let limit = if self.prefetch == 0 { u64::MAX } else { self.settled + u64::from(self.prefetch) };
        (std::mem::replace(&mut self.granted, limit) != limit).then_some(limit)
    }
}
