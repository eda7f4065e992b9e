//! Whether there is room for a message, and where it is kept.

use super::Core;
use super::routing::Target;
use crate::memory::{Category, Pressure};
use crate::state::{Line, Queue, QueueRef};
use crate::{Address, AutoGroup, Envelope, QoS, Refusal, WhenFull, cost};

/// So much may pass to a consumer that keeps up, or wait for one at QoS 0, whatever others have taken.
const SMALL_BYTES: u64 = 4 << 10;
const BURST_BYTES: u64 = 64 << 10;

/// Why a message is not taken now.
pub(super) enum Obstacle {
    Final(Refusal),
    /// Room may appear.
    Passing(Line, Refusal),
    /// The same, but the queue's `when_full` says not to wait for it.
    Rejected(QueueRef, Refusal),
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        Self::Final(refusal)
    }
}

impl Obstacle {
    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Final(refusal) | Self::Passing(_, refusal) | Self::Rejected(_, refusal) => refusal,
        }
    }
}

/// The QoS at which a message waits. Only a session delivers anything that is not settled.
pub(super) fn qos_in(queue: &Queue, target: &Target, envelope: &Envelope) -> QoS {
    let most = if queue.is_session() { target.qos } else { QoS::AtLeastOnce };
    most.min(envelope.qos.unwrap_or(QoS::AtLeastOnce))
}

impl Core {
    /// A subscription also stores what is not durable once memory is short, because it may not drop it.
    #[inline]
    pub(super) fn is_stored_in(&self, queue: &Queue, qos: QoS, envelope: &Envelope) -> bool {
        if queue.durable && envelope.durable && (qos > QoS::AtMostOnce || !queue.is_session()) {
            return true;
        }
        if !queue.is_ordinary || qos == QoS::AtMostOnce {
            return false;
        }
        let kept_in_memory = match self.memory.pressure() {
            Pressure::None | Pressure::Low => return false,
            Pressure::Medium => BURST_BYTES,
            Pressure::High => SMALL_BYTES,
            Pressure::Full => 0,
        };
        queue.volatile_bytes + cost::envelope(envelope) > kept_in_memory
    }

    /// Below `limits.disk_free`, messages that would be stored wait.
    pub fn set_disk_low(&mut self, is_low: bool) {
        self.may_have_room |= self.disk_is_low && !is_low;
        self.disk_is_low = is_low;
    }

    pub(super) fn check_memory(&self, category: Category, bytes: u64) -> Result<(), Refusal> {
        if self.memory.has_room_for(category, bytes) { Ok(()) } else { Err(Refusal::MemoryFor(category.name())) }
    }

    pub(super) fn check_limits(&self, envelope: &Envelope) -> Result<(), Refusal> {
        envelope.check_fields()?;
        envelope.group.as_deref().map_or(Ok(()), |group| self.check_group(group))?;
        match &envelope.address {
            Address::Topic(topic) => self.check_depth(topic),
            Address::Queue(_) => Ok(()),
        }
    }

    fn check_group(&self, group: &str) -> Result<(), Refusal> {
        let limit = self.settings.limits.group_length;
        if group.len() > limit { Err(Refusal::limit("group_length", limit)) } else { Ok(()) }
    }

    pub(super) fn check_depth(&self, topic: &str) -> Result<(), Refusal> {
        let limit = self.settings.limits.topic_depth;
        if topic.len() >= limit && topic.split('/').count() > limit {
            return Err(Refusal::limit("topic_depth", limit));
        }
        Ok(())
    }

    pub(super) fn admit(&self, target: &Target, envelope: &Envelope) -> Result<(), Obstacle> {
        let queue = &self.queues[target.queue];
        let settings = &*queue.settings;
        let qos = qos_in(queue, target, envelope);
        if queue.is_session() && qos == QoS::AtMostOnce && (queue.messages == 0 || queue.consumers.is_empty()) {
            return Ok(());
        }
        match settings.auto_group {
            _ if envelope.group.is_some() => {}
            AutoGroup::None if settings.require_group => return Err(Refusal::GroupRequired(queue.name()).into()),
            AutoGroup::Producer => self.check_group(&envelope.sender.client)?,
            AutoGroup::None | AutoGroup::Queue => {}
        }
        let is_stored = self.is_stored_in(queue, qos, envelope);
        if self.is_duplicate(queue, envelope, is_stored) {
            return Ok(());
        }
        let wait = |refusal| Obstacle::Passing(Line::Queue(target.queue), refusal);
        if is_stored && self.disk_is_low {
            return Err(wait(Refusal::Disk));
        }
        self.check_room_for_dedup_id(queue, envelope).map_err(|refusal| Obstacle::Passing(Line::DedupIds, refusal))?;
        let is_over_share = self.is_over_share(queue, qos, envelope, is_stored);
        if (is_over_share || queue.is_at_limit(envelope.size())) && !self.replaces_a_value(queue, envelope) {
            match settings.when_full {
                WhenFull::Block => return Err(wait(Refusal::Full(queue.name()))),
                WhenFull::Reject => return Err(Obstacle::Rejected(target.queue, Refusal::Full(queue.name()))),
                WhenFull::DropOldest if is_over_share => return Ok(()),
                WhenFull::DropOldest => {}
            }
        }
        if !is_stored && let Some(full) = self.full_dead_letter_queue(queue) {
            let refusal = Refusal::Full(full.name());
            let rejects = settings.when_full == WhenFull::Reject;
            return Err(if rejects { Obstacle::Rejected(target.queue, refusal) } else { wait(refusal) });
        }
        if self.memory.pressure() == Pressure::Full && !self.passes_full_memory(queue, envelope, is_stored) {
            return Err(wait(Refusal::Memory));
        }
        Ok(())
    }

    fn passes_full_memory(&self, queue: &Queue, envelope: &Envelope, is_stored: bool) -> bool {
        let has_reserve = self.memory.free() > 0;
        if queue.messages == 0 && !queue.consumers.is_empty() {
            // A queue whose consumers keep up goes on, one message at a time, whoever took the memory.
            return has_reserve || is_stored || cost::envelope(envelope) <= SMALL_BYTES;
        }
        // All but the first few of these take no memory.
        let is_for_backlog = queue.is_ordinary && envelope.due_at() <= self.now;
        is_for_backlog && (has_reserve || (is_stored && queue.has_backlog()))
    }

    /// Whether the queue is full for the memory that its own messages take. It may take as much as it leaves
    /// free: alone, that is half of the limit.
    #[inline]
    pub(super) fn is_over_share(&self, queue: &Queue, qos: QoS, envelope: &Envelope, is_stored: bool) -> bool {
        if queue.is_ordinary {
            return qos == QoS::AtMostOnce && self.is_short_for_unpromised(queue, cost::envelope(envelope));
        }
        let index = if queue.is_unshared() { queue.messages * cost::ENTRY } else { 0 };
        let own = index + if is_stored { 0 } else { queue.volatile_bytes };
        // A queue drops for memory only if it is the one that has taken it.
        own > 0
            && own >= self.memory.free()
            && (queue.settings.when_full != WhenFull::DropOldest || self.memory.is_most(own))
    }

    /// Slow readers at QoS 0 leave a quarter of the memory to others.
    #[inline]
    pub(super) fn is_short_for_unpromised(&self, queue: &Queue, more: u64) -> bool {
        let burst = match self.memory.pressure() {
            Pressure::Full if self.memory.free() == 0 => 0,
            Pressure::Full => SMALL_BYTES,
            _ => BURST_BYTES,
        };
        let share = self.memory.free().saturating_sub(self.memory.limit() / 4).max(burst);
        queue.volatile_bytes > 0 && queue.volatile_bytes + more > share
    }

    /// A dead letter is never refused, so the messages that could become one wait instead.
    #[inline]
    fn full_dead_letter_queue(&self, source: &Queue) -> Option<&Queue> {
        let (at, id) = source.dead_letters?;
        let queue = self.queues.get(at).filter(|queue| queue.id == id && !queue.is_deleted())?;
        (queue.volatile_bytes > 0 && queue.volatile_bytes >= self.memory.free()).then_some(queue)
    }

    fn replaces_a_value(&self, queue: &Queue, envelope: &Envelope) -> bool {
        let lane =
            envelope.group.as_ref().filter(|_| queue.settings.last_value).and_then(|group| queue.lanes.get(group));
        lane.is_some_and(|&lane| self.lanes[lane].cursor.is_some())
    }
}
