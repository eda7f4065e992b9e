//! Some consumers of a queue come before others: an exclusive one, and those with a higher priority.

use std::cmp::Reverse;

use super::Queues;
use crate::clients::Clients;
use crate::context::{Context, EntryRef, QueueRef};
use crate::model::{ConsumerRef, Priority};

impl Queues {
    /// Call it when a consumer has come to a queue with ranks, or has left one.
    pub(super) fn rank_consumers(&mut self, queue_ref: QueueRef) {
        let queue = &self.queues[queue_ref];
        let takers: Vec<_> =
            queue.consumers.iter().copied().filter(|&each| self.consumers[each].is_subscriber).collect();
        let rank = |consumer: &ConsumerRef| self.consumers[*consumer].rank;
        // Among equals, the one that came first stays.
        let active = takers
            .iter()
            .copied()
            .filter(|each| rank(each).is_exclusive || queue.settings.single_active_consumer)
            .min_by_key(|each| Reverse(rank(each).priority));
        let lowest = takers.iter().map(|each| rank(each).priority).min();
        let has_priorities = takers.iter().any(|each| Some(rank(each).priority) != lowest);
        let queue = &mut self.queues[queue_ref];
        queue.has_priorities = has_priorities;
        queue.has_ranks = active.is_some() || has_priorities || lowest.is_some_and(|lowest| lowest != 0);
        for consumer_ref in takers {
            let consumer = &mut self.consumers[consumer_ref];
            consumer.is_preferred = Some(consumer_ref) == active || Some(consumer.rank.priority) > lowest;
            let is_standby = active.is_some_and(|active| active != consumer_ref);
            if std::mem::replace(&mut consumer.is_standby, is_standby) != is_standby {
                self.wake(consumer_ref);
            }
        }
    }

    /// A consumer on standby gives up each of its lanes as that has something to deliver.
    pub(super) fn release_ready_lanes(&mut self, cx: &mut Context, consumer: ConsumerRef) {
        while let Some(level) = Priority::highest(self.consumers[consumer].ready.levels())
            && let Some(lane) = self.consumers[consumer].ready.first(level)
        {
            if cx.slice.is_spent() {
                return self.pause_search(consumer);
            }
            cx.slice.spend(1);
            self.release_lane(cx, lane);
        }
    }

    /// Of the consumers that could take this ungrouped message, returns one with the highest priority.
    pub(super) fn most_preferred(
        &mut self,
        cx: &mut Context,
        clients: &Clients,
        in_turn: ConsumerRef,
        entry: EntryRef,
    ) -> ConsumerRef {
        let queue = self.consumers[in_turn].queue;
        let mut best = in_turn;
        for index in 0..self.queues[queue].rotation.len() {
            let other = self.queues[queue].rotation[index];
            if self.consumers[other].rank.priority > self.consumers[best].rank.priority
                && self.can_take_more(clients, other)
                && self.may_take(cx, other, entry) == Some(true)
            {
                best = other;
            }
        }
        best
    }
}
