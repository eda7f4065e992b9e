//! Whether a queue has space for a message, and whether it stores the message.

use super::state::Entry;
use super::{Queue, Queues, Target};
use crate::context::{AdmitError, Context, Pressure, WaitReason, cost};
use crate::model::{AutoGroup, Envelope, QoS, Refusal, WhenFull};

/// So much may pass to a consumer that keeps up, or wait for one at QoS 0, whatever others have taken.
const SMALL_BYTES: u64 = 4 << 10;
const BURST_BYTES: u64 = 64 << 10;

impl Queue {
    /// The QoS at which a message waits here.
    pub(super) fn qos_for(&self, target: &Target, envelope: &Envelope) -> QoS {
        let max = if self.policy.has_qos_levels() { target.qos } else { QoS::AtLeastOnce };
        max.min(envelope.qos.unwrap_or(QoS::AtLeastOnce))
    }

    /// Whether a message at this QoS goes out once, and is never settled.
    pub(super) fn is_at_most_once(&self, qos: QoS) -> bool {
        qos == QoS::AtMostOnce && self.policy.has_qos_levels()
    }

    /// Once memory is short, a FIFO subscription also stores what is not durable, because it may not drop it.
    #[inline]
    pub(super) fn stores(&self, cx: &Context, qos: QoS, envelope: &Envelope) -> bool {
        if self.is_durable && (envelope.durable || self.settings.durable) && !self.is_at_most_once(qos) {
            return true;
        }
        if !self.policy.ignores_groups() || qos == QoS::AtMostOnce {
            return false;
        }
        let kept_in_memory = match cx.memory.pressure() {
            Pressure::None | Pressure::Low => return false,
            Pressure::Medium => BURST_BYTES,
            Pressure::High => SMALL_BYTES,
            Pressure::Full => 0,
        };
        self.unstored_bytes + cost::envelope(envelope) > kept_in_memory
    }

    /// Whether the queue is full for the memory that its own messages take. It may take as much as it leaves
    /// free, which is half of the limit if it is alone.
    #[inline]
    pub(super) fn is_over_share(&self, cx: &Context, qos: QoS, envelope: &Envelope, is_stored: bool) -> bool {
        if self.policy.ignores_groups() {
            return qos == QoS::AtMostOnce && self.is_over_qos0_share(cx, cost::envelope(envelope));
        }
        let index = if self.policy.has_one_subscriber() { self.messages * Entry::BYTES } else { 0 };
        let own = index + if is_stored { 0 } else { self.unstored_bytes };
        // A queue drops messages for memory only if it is the one that has taken the memory.
        own > 0
            && own >= cx.memory.free()
            && (self.settings.when_full != WhenFull::DropOldest || cx.memory.is_majority(own))
    }

    /// Slow readers at QoS 0 leave a quarter of the memory to others.
    #[inline]
    pub fn is_over_qos0_share(&self, cx: &Context, more_bytes: u64) -> bool {
        let burst = match cx.memory.pressure() {
            Pressure::Full if cx.memory.free() == 0 => 0,
            Pressure::Full => SMALL_BYTES,
            _ => BURST_BYTES,
        };
        let share = cx.memory.free().saturating_sub(cx.memory.limit() / 4).max(burst);
        self.unstored_bytes > 0 && self.unstored_bytes + more_bytes > share
    }

    fn admits_at_full_memory(&self, cx: &Context, envelope: &Envelope, is_stored: bool) -> bool {
        let has_reserve = cx.memory.free() > 0;
        if self.messages == 0 && !self.consumers.is_empty() {
            // A queue whose consumers keep up goes on, one message at a time, whoever has taken the memory.
            return has_reserve || is_stored || cost::envelope(envelope) <= SMALL_BYTES;
        }
        // In a backlog, all but the first few messages take no memory.
        let is_for_backlog = self.policy.ignores_groups() && envelope.due_at() <= cx.now;
        is_for_backlog && (has_reserve || (is_stored && self.has_backlog()))
    }

    pub(super) fn check_group(&self, cx: &Context, envelope: &Envelope) -> Result<(), Refusal> {
        match self.settings.auto_group {
            _ if envelope.group.is_some() => Ok(()),
            AutoGroup::None if self.settings.require_group => Err(Refusal::GroupRequired(self.name())),
            AutoGroup::Producer => cx.check_group_name(&envelope.sender.client),
            AutoGroup::RoutingKey => cx.check_group_name(&envelope.address.exchange_and_key().1),
            AutoGroup::None | AutoGroup::Queue => Ok(()),
        }
    }
}

impl Queues {
    /// Checks that [`Self::place`] may be called. It changes nothing, so a message can be taken by all or by none.
    pub fn admit(&self, cx: &Context, target: &Target, envelope: &Envelope) -> Result<(), AdmitError> {
        let queue = &self.queues[target.queue];
        let qos = queue.qos_for(target, envelope);
        if queue.is_at_most_once(qos) && (queue.messages == 0 || queue.consumers.is_empty()) {
            return Ok(());
        }
        queue.check_group(cx, envelope)?;
        let is_stored = queue.stores(cx, qos, envelope);
        if self.is_duplicate(cx, queue, envelope, is_stored) {
            return Ok(());
        }
        let blocked = |refusal| AdmitError::Blocked(WaitReason::Queue(target.queue), refusal);
        let when_full = queue.settings.when_full;
        let full = |name| match when_full {
            WhenFull::Reject => AdmitError::Rejected(target.queue, Refusal::Full(name)),
            WhenFull::Block | WhenFull::DropOldest => blocked(Refusal::Full(name)),
        };
        if is_stored && cx.is_disk_low() {
            return Err(blocked(Refusal::Disk));
        }
        queue.check_space_for_dedup_id(cx, envelope)?;
        let is_over_share = queue.is_over_share(cx, qos, envelope, is_stored);
        let is_too_long = queue.has_max_length() && self.is_too_long(queue, Some(queue.size_of(envelope)));
        if (is_over_share || is_too_long || queue.is_at_limit(envelope.size()))
            && !self.replaces_last_value(queue, envelope)
        {
            if when_full != WhenFull::DropOldest {
                return Err(full(queue.name()));
            }
            if is_over_share {
                return Ok(());
            }
        }
        if !is_stored && let Some(dead_letters) = self.full_dead_letter_queue(cx, queue) {
            return Err(full(dead_letters.name()));
        }
        if cx.memory.pressure() == Pressure::Full && !queue.admits_at_full_memory(cx, envelope, is_stored) {
            return Err(blocked(Refusal::Memory));
        }
        Ok(())
    }

    /// Whether a dead letter has to stay where it is while the memory is full. One that only moves takes no more of it.
    pub fn lacks_memory_for_copies(
        &self,
        cx: &Context,
        targets: &[Target],
        envelope: &Envelope,
        was_stored: bool,
    ) -> bool {
        targets.iter().any(|target| {
            let queue = &self.queues[target.queue];
            let is_stored = queue.stores(cx, queue.qos_for(target, envelope), envelope);
            let takes_more = targets.len() > 1 || (was_stored && !is_stored);
            takes_more && !queue.admits_at_full_memory(cx, envelope, is_stored)
        })
    }

    /// A dead letter is never refused, so the messages that could become one wait instead.
    #[inline]
    fn full_dead_letter_queue(&self, cx: &Context, source: &Queue) -> Option<&Queue> {
        let (queue, id) = source.dead_letter_queue?;
        let queue = self.queues.get(queue).filter(|queue| queue.id == id && !queue.is_deleted())?;
        (queue.unstored_bytes > 0 && queue.unstored_bytes >= cx.memory.free()).then_some(queue)
    }

    pub(super) fn replaces_last_value(&self, queue: &Queue, envelope: &Envelope) -> bool {
        let lane = envelope.group.as_ref().and_then(|group| queue.lanes.get(&self.lanes, group));
        queue.settings.last_value && lane.is_some_and(|lane| self.lanes[lane].cursor.is_some())
    }
}
