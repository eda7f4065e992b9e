//! What an operator names, and the short things that can be done to it.

use super::Core;
use crate::arena::Key;
use crate::state::{ConsumerRef, EntryRef, Gate, LaneRef, Mark, QueueRef};
use crate::{AdminError, Affinity, Fact, Name, QueueKind, Refusal, Seq};

impl Mark {
    pub(super) fn id(self) -> String {
        format!("{}-{}", self.seq.0, self.entry.index())
    }

    pub(super) fn parse(id: &str) -> Option<Self> {
        let (seq, place) = id.split_once('-')?;
        Some(Self { seq: Seq(seq.parse().ok()?), entry: EntryRef::from_index(place.parse::<u32>().ok()? as usize) })
    }
}

impl Core {
    pub(super) fn find_queue(&self, name: &str) -> Result<QueueRef, AdminError> {
        self.queues_listed_as(name).next().ok_or_else(|| AdminError::Missing("queue", name.into()))
    }

    /// A durable and a non-durable subscription may have the same name.
    pub(super) fn queues_listed_as(&self, name: &str) -> impl Iterator<Item = QueueRef> {
        let from = self.listed.range((Name::new(name), QueueRef::from_index(0))..);
        from.take_while(move |(listed, _)| listed == name).map(|(_, queue)| *queue)
    }

    pub(super) fn find_lane(&self, queue: &str, group: &str) -> Result<LaneRef, AdminError> {
        let lane = self.queues[self.find_queue(queue)?].lanes.get(group).copied();
        lane.ok_or_else(|| AdminError::Missing("group", group.into()))
    }

    pub(super) fn find_message(&self, queue: &str, id: &str) -> Result<EntryRef, AdminError> {
        let queue = self.find_queue(queue)?;
        let is_here = |mark: &Mark| mark.find(&self.entries).is_some_and(|entry| self.lanes[entry.lane].queue == queue);
        Mark::parse(id).filter(is_here).map(|mark| mark.entry).ok_or_else(|| AdminError::Missing("message", id.into()))
    }

    /// A paused queue takes messages, and delivers none.
    pub fn set_paused(&mut self, name: &str, is_paused: bool) -> Result<(), AdminError> {
        let at = self.find_queue(name)?;
        let queue = &mut self.queues[at];
        queue.is_paused = is_paused;
        match (queue.durable, is_paused) {
            (false, _) => {}
            (true, true) => self.journal.put(Fact::Paused(queue.id)),
            (true, false) => self.journal.delete(Fact::Paused(queue.id)),
        }
        queue.consumers.clone().into_iter().for_each(|consumer| self.wake(consumer));
        Ok(())
    }

    pub fn park(&mut self, queue: &str, group: &str) -> Result<(), AdminError> {
        let lane = self.find_lane(queue, group)?;
        self.park_lane(lane, None);
        self.refresh(lane);
        Ok(())
    }

    /// The consumers that could keep a lane.
    pub(super) fn owners(&self, queue: QueueRef) -> Result<impl Iterator<Item = ConsumerRef>, AdminError> {
        if self.queues[queue].settings.affinity == Affinity::Balanced {
            return Err(AdminError::Conflict("a balanced queue moves its groups by itself"));
        }
        let stays = |&consumer: &ConsumerRef| {
            self.consumers[consumer].browser.is_none() && !self.consumers[consumer].borrows_lanes
        };
        Ok(self.queues[queue].consumers.iter().copied().filter(stays))
    }

    /// Gives a lane to the named consumer, or else to the other one with the fewest, once all of it
    /// that is in flight has settled. Tells that consumer's name.
    pub fn move_group(&mut self, queue: &str, group: &str, to: Option<&str>) -> Result<String, AdminError> {
        let lane = self.find_lane(queue, group)?;
        let (owner, mut owners) = (self.lanes[lane].owner, self.owners(self.lanes[lane].queue)?);
        let receiver = match to {
            Some(name) => owners
                .find(|&consumer| self.consumer_name(consumer) == name)
                .ok_or_else(|| AdminError::Missing("consumer", name.into())),
            None => (owners.by_ref().filter(|&consumer| Some(consumer) != owner))
                .min_by_key(|&consumer| self.consumers[consumer].load())
                .ok_or(AdminError::Conflict("the queue has no other consumer")),
        }?;
        drop(owners);
        match owner {
            _ if self.lanes[lane].gate != Gate::Open => {
                return Err(AdminError::Conflict("the group is waiting to settle already: try again once it has"));
            }
            Some(owner) if owner == receiver => {}
            Some(owner) => self.hand_over(lane, owner, receiver),
            None => {
                self.adopt(lane, receiver);
                self.refresh(lane);
            }
        }
        Ok(self.consumer_name(receiver))
    }

    pub fn end_connection(&mut self, id: u64) -> Result<(), AdminError> {
        let client = self.connections.get(&id).ok_or_else(|| AdminError::Missing("connection", id.to_string().into()));
        self.evict(*client?, Refusal::Disconnected);
        Ok(())
    }

    /// Ends an MQTT session with all that waits in it, and disconnects its client.
    pub fn delete_session(&mut self, client: &str) -> Result<(), AdminError> {
        let kind = QueueKind::Session(client.into());
        let at = *self.named.get(&kind).ok_or_else(|| AdminError::Missing("session", client.into()))?;
        if let Some(holder) = self.session(at).client {
            self.evict(holder, Refusal::Disconnected);
        }
        self.named.get(&kind).copied().into_iter().for_each(|at| self.end_session(at));
        Ok(())
    }

    pub fn delete_retained(&mut self, topic: &str) -> Result<(), AdminError> {
        let address = crate::Address::topic(topic).map_err(Refusal::from)?;
        self.retained.get(address.name()).ok_or_else(|| AdminError::Missing("retained message", topic.into()))?;
        self.clear_retained(address.name());
        Ok(())
    }
}
