//! `max_length` and `max_length_bytes`, which count only what waits, as in RabbitMQ.

use super::{Queue, Queues};
use crate::context::{Context, QueueRef};
use crate::model::{DeadReason, Envelope, WhenFull};

/// So many messages at most may wait beyond the limit for consumers that have credit for them.
const MAX_SPARE_CREDIT: u64 = 4096;
/// Of what comes beside a body, so much does not count. The rest must, because a message's size also bounds memory.
const UNCOUNTED_HEADER_BYTES: u32 = 1024;

impl Queue {
    #[inline]
    pub(super) fn has_max_length(&self) -> bool {
        self.settings.max_length != u64::MAX || self.settings.max_length_bytes != u64::MAX
    }

    /// The size that a message counts for in this queue.
    #[inline]
    pub(super) fn size_of(&self, envelope: &Envelope) -> u32 {
        if self.settings.max_length_bytes == u64::MAX {
            return envelope.size();
        }
        let body = envelope.payload.len() as u32 - envelope.body_at;
        body.max(envelope.size().saturating_sub(UNCOUNTED_HEADER_BYTES))
    }
}

impl Queues {
    /// A burst, or a commit, keeps messages from consumers that would take them at once. So many do not count as waiting.
    pub(super) fn spare_credit(&self, queue: &Queue) -> u64 {
        let consumers = queue.consumers.iter().map(|&consumer| &self.consumers[consumer]);
        let ready = consumers.filter(|each| each.is_subscriber && !each.is_held_back() && !each.is_blocked_by_client);
        let spare = ready.map(|each| each.credit().min(MAX_SPARE_CREDIT)).sum::<u64>();
        if queue.is_paused { 0 } else { spare.min(MAX_SPARE_CREDIT) }
    }

    /// `new` is the size of a message that is not in the queue yet.
    pub(super) fn is_too_long(&self, queue: &Queue, new: Option<u32>) -> bool {
        let count = queue.waiting() + u64::from(new.is_some());
        let bytes = queue.bytes - queue.in_flight_bytes + u64::from(new.unwrap_or(0));
        let max = if bytes > queue.settings.max_length_bytes { 0 } else { queue.settings.max_length };
        count > max && count > max.saturating_add(self.spare_credit(queue))
    }

    /// Pushes the oldest messages out of a queue that has grown too long.
    #[inline]
    pub(super) fn keep_length(&mut self, cx: &mut Context, queue: QueueRef) {
        while self.queues[queue].has_max_length()
            && !cx.awaits_clients()
            && self.queues[queue].settings.when_full == WhenFull::DropOldest
            && self.is_too_long(&self.queues[queue], None)
            && let Some(oldest) = self.oldest_waiting(queue)
        {
            if self.queues[queue].settings.dead_letter_exchange.is_some() {
                self.forward(cx, oldest, DeadReason::MaxLength);
            } else {
                self.drop_entry(cx, queue, oldest, "it is full, by max_length or max_length_bytes");
            }
        }
    }
}
