//! Whether a queue has room for a message, and what happens when it has none.

use super::routing::Target;
use super::{Core, DropCause};
use crate::state::{Entry, EntryRef, EntryState, Lane, Mark, Queue, QueueRef};
use crate::view::Step;
use crate::{Address, AutoGroup, Envelope, Priority, QoS, Refusal, Time, WhenFull};

/// The memory of an envelope apart from its payload.
pub(super) const ENVELOPE_BYTES: u64 = size_of::<Envelope>() as u64 + 32;
const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;
/// With its slot in its queue's table.
const LANE_BYTES: u64 = size_of::<Lane>() as u64 + 48;

/// Why a message is not taken now.
pub(super) enum Obstacle {
    Final(Refusal),
    /// Room may appear in this queue, or with `None` among the retained messages.
    Passing(Option<QueueRef>, Refusal),
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        Self::Final(refusal)
    }
}

impl Obstacle {
    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Final(refusal) | Self::Passing(_, refusal) => refusal,
        }
    }
}

pub(super) fn footprint(size: u32) -> u64 {
    u64::from(size) + ENVELOPE_BYTES
}

/// The QoS at which a message waits. Only a session delivers anything that is not settled.
pub(super) fn qos_in(queue: &Queue, target: &Target, envelope: &Envelope) -> QoS {
    let most = if queue.is_session() { target.qos } else { QoS::AtLeastOnce };
    most.min(envelope.qos.unwrap_or(QoS::AtLeastOnce))
}

pub(super) fn is_stored_in(queue: &Queue, qos: QoS, envelope: &Envelope) -> bool {
    queue.durable && envelope.durable && (qos > QoS::AtMostOnce || !queue.is_session())
}

impl Core {
    /// Below `limits.disk_free`, messages that would be stored wait.
    pub fn set_disk_low(&mut self, is_low: bool) {
        self.may_have_room |= self.disk_is_low && !is_low;
        self.disk_is_low = is_low;
    }

    /// What counts against `limits.memory`. Idle lanes and cached envelopes have bounds of their own.
    pub(super) fn memory_used(&self) -> u64 {
        self.entries.len() as u64 * ENTRY_BYTES
            + (self.lanes.len() - self.idle.count) as u64 * LANE_BYTES
            + (self.expiries.len() * size_of::<(Time, Mark)>()) as u64
            + self.loose_bytes
    }

    pub(super) fn memory_free(&self) -> u64 {
        self.settings.limits.memory.saturating_sub(self.memory_used())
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
        let is_stored = is_stored_in(queue, qos, envelope);
        if self.is_duplicate(queue, envelope, is_stored) {
            return Ok(());
        }
        let wait = |refusal| Err(Obstacle::Passing(Some(target.queue), refusal));
        if is_stored && self.disk_is_low {
            return wait(Refusal::Disk);
        }
        if self.is_full(queue, envelope.size(), is_stored) && !self.replaces_a_value(queue, envelope) {
            return match settings.when_full {
                WhenFull::Block => wait(Refusal::Full(queue.name())),
                WhenFull::Reject => Err(Refusal::Full(queue.name()).into()),
                WhenFull::DropOldest => Ok(()),
            };
        }
        // A queue whose consumers keep up goes on, one message at a time, whoever took the memory.
        if (queue.messages > 0 || queue.consumers.is_empty()) && self.memory_free() == 0 {
            return wait(Refusal::Memory);
        }
        Ok(())
    }

    /// A queue may take as much memory as it leaves free: alone, that is half of the limit.
    pub(super) fn is_full(&self, queue: &Queue, size: u32, is_stored: bool) -> bool {
        let index = if queue.is_unshared() { queue.messages * ENTRY_BYTES } else { 0 };
        let memory = index + if is_stored { 0 } else { queue.volatile_bytes };
        queue.messages >= queue.settings.max_messages
            || (queue.messages > 0 && queue.bytes + u64::from(size) > queue.settings.max_bytes)
            || (memory > 0 && memory >= self.memory_free())
    }

    fn replaces_a_value(&self, queue: &Queue, envelope: &Envelope) -> bool {
        let lane =
            envelope.group.as_ref().filter(|_| queue.settings.last_value).and_then(|group| queue.lanes.get(group));
        lane.is_some_and(|&lane| self.lanes[lane].cursor.is_some())
    }

    /// Drops waiting messages until one of `size` fits. False if all that is left is in use.
    pub(super) fn make_room(&mut self, queue: QueueRef, size: u32, is_stored: bool) -> bool {
        while self.is_full(&self.queues[queue], size, is_stored) {
            self.count_drop(queue, DropCause::Full, "it is full");
            let Some(oldest) = self.oldest_waiting(queue) else { return false };
            self.trace(oldest, Step::Dropped, None, Some(&"the queue is full"));
            self.remove(oldest);
        }
        true
    }

    fn oldest_waiting(&mut self, at: QueueRef) -> Option<EntryRef> {
        let queue = &mut self.queues[at];
        if queue.is_ordinary {
            return self.lanes[queue.ungrouped[Priority::LOWEST.index()]?].cursor;
        }
        while let Some(mark) = queue.arrivals.pop_front() {
            if mark.find(&self.entries).is_some_and(|entry| entry.state != EntryState::InFlight) {
                return Some(mark.entry);
            }
        }
        None
    }

    /// Lists a message for `drop-oldest`: last on arrival, first when it is given back.
    pub(super) fn note_arrival(&mut self, at: QueueRef, mark: Mark, is_back: bool) {
        let queue = &mut self.queues[at];
        if queue.is_ordinary || queue.settings.when_full != WhenFull::DropOldest {
            return;
        }
        if queue.arrivals.len() as u64 > 2 * queue.messages + 64 {
            queue.arrivals.retain(|mark| mark.find(&self.entries).is_some());
        }
        if !is_back {
            queue.arrivals.push_back(mark);
        } else if let Err(place) = queue.arrivals.binary_search(&mark) {
            queue.arrivals.insert(place, mark);
        }
    }
}
