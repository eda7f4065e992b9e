//! Finding the queue, lane or message that a client or an operator names.

use super::Queues;
use super::delays::parse_delayed_id;
use crate::context::{EntryHandle, EntryRef, LaneRef, QueueRef};
use crate::model::{Address, AdminError, Name, QualifiedName, QueueKind, Seq, TEMPORARY_PREFIX, Time};

#[derive(Clone, Copy)]
pub(super) enum MessageRef {
    InLane(EntryRef),
    Delayed((Time, Seq)),
}

impl Queues {
    /// Finds the queue that an address names, which may be a temporary one.
    pub fn find_named(&self, name: &Name) -> Option<QueueRef> {
        let kind = if name.starts_with(TEMPORARY_PREFIX) { QueueKind::Temporary } else { QueueKind::Named };
        self.find(&kind(name.clone()))
    }

    /// A queue that has the whole text as its name comes first.
    #[inline]
    pub fn qualified_name(&self, name: &Name) -> Option<QualifiedName> {
        QualifiedName::parse(name).filter(|_| self.find(&QueueKind::Named(name.clone())).is_none())
    }

    /// A message for `address::queue` goes to that one queue.
    #[inline]
    pub fn resolve_qualified(&self, address: &Address) -> Option<Address> {
        let Address::Queue(name) = address else { return None };
        Some(Address::Queue(self.qualified_name(name)?.queue))
    }

    pub fn find_listed(&self, name: &str) -> Result<QueueRef, AdminError> {
        self.listed_as(name).next().ok_or_else(|| AdminError::Missing("queue", name.into()))
    }

    /// There can be two, because a durable and a non-durable subscription may have the same name.
    pub fn listed_as(&self, name: &str) -> impl Iterator<Item = QueueRef> {
        self.directory.listed_from(name).take_while(move |(listed, _)| listed == name).map(|(_, queue)| *queue)
    }

    pub fn find_lane(&self, queue: &str, group: &str) -> Result<LaneRef, AdminError> {
        let lane = self.queues[self.find_listed(queue)?].lanes.get(&self.lanes, &group.into());
        lane.filter(|&lane| !self.lanes[lane].is_nameless).ok_or_else(|| AdminError::Missing("group", group.into()))
    }

    pub(super) fn find_message(&self, queue: QueueRef, id: &str) -> Result<MessageRef, AdminError> {
        if let Some(handle) = EntryHandle::parse(id)
            && self.entries.find(handle).is_some_and(|entry| self.lanes[entry.lane].queue == queue)
        {
            return Ok(MessageRef::InLane(handle.entry));
        }
        if let Some(key) = parse_delayed_id(id)
            && self.delayed.get(&key).is_some_and(|delayed| delayed.queue == queue)
        {
            return Ok(MessageRef::Delayed(key));
        }
        Err(AdminError::Missing("message", id.into()))
    }
}
