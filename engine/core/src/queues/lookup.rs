//! Finding the queue, lane or message that an operator names.

use super::Queues;
use crate::context::{EntryHandle, EntryRef, LaneRef, QueueRef};
use crate::model::AdminError;

impl Queues {
    pub fn find_listed(&self, name: &str) -> Result<QueueRef, AdminError> {
        self.listed_as(name).next().ok_or_else(|| AdminError::Missing("queue", name.into()))
    }

    /// There can be two, because a durable and a non-durable subscription may have the same name.
    pub fn listed_as(&self, name: &str) -> impl Iterator<Item = QueueRef> {
        self.directory.listed_from(name).take_while(move |(listed, _)| listed == name).map(|(_, queue)| *queue)
    }

    pub fn find_lane(&self, queue: &str, group: &str) -> Result<LaneRef, AdminError> {
        let lane = self.queues[self.find_listed(queue)?].lanes.get(group).copied();
        lane.ok_or_else(|| AdminError::Missing("group", group.into()))
    }

    pub(super) fn find_message(&self, queue: &str, id: &str) -> Result<EntryRef, AdminError> {
        let queue = self.find_listed(queue)?;
        if let Some(handle) = EntryHandle::parse(id)
            && self.entries.find(handle).is_some_and(|entry| self.lanes[entry.lane].queue == queue)
        {
            return Ok(handle.entry);
        }
        Err(AdminError::Missing("message", id.into()))
    }
}
