//! Now and then all clients, sessions, queues and consumers that are at rest are packed, a slice in each turn.

use super::Core;
use crate::model::{Span, Time};

const SLOTS_PER_TURN: usize = 512;

pub(super) struct Packing {
    interval: Span,
    /// No timer is set for this, because the next turn is soon enough.
    due_at: Time,
    next_slot: usize,
}

impl Packing {
    pub fn new(interval: Span, now: Time) -> Self {
        Self { interval, due_at: now + interval, next_slot: 0 }
    }

    pub fn is_under_way(&self) -> bool {
        self.next_slot > 0
    }
}

impl Core {
    pub(super) fn pack_if_due(&mut self) {
        let Self { cx, packing, clients, queues, sessions, .. } = self;
        if cx.now < packing.due_at {
            return;
        }
        let (from, count) = (packing.next_slot, SLOTS_PER_TURN);
        if clients.pack_from(from, count) | queues.pack_from(from, count) | sessions.pack_from(from, count) {
            packing.next_slot += count;
        } else {
            *packing = Packing::new(packing.interval, cx.now);
        }
    }

    /// How many clients, sessions, queues and consumers are packed. It goes through everything, so it is for tests.
    pub fn packed_count(&self) -> usize {
        self.clients.packed_count() + self.queues.packed_count() + self.sessions.packed_count()
    }
}
