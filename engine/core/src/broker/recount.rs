//! Counting the memory afresh from the state itself, so that tests can hold the budget against it.

use std::sync::Arc;

use hashbrown::HashSet;

use super::Core;
use crate::cost;
use crate::memory::{Category, MemoryUse};
use crate::state::{Flag, Spot};

impl Core {
    /// It goes through everything.
    pub fn recount_memory(&self) -> MemoryUse {
        let mut used = MemoryUse::default();
        let mut unstored = Vec::new();
        for entry in self.entries.keys().map(|entry| &self.entries[entry]) {
            used[Category::Indexes] += cost::ENTRY;
            match &entry.envelope {
                Some(envelope) if entry.is(Flag::Stored) => used[Category::Cache] += cost::envelope(envelope),
                envelope => unstored.extend(envelope),
            }
        }
        for delayed in self.delayed.values() {
            used[Category::Indexes] += cost::placement(&delayed.placement);
            unstored.extend(&delayed.envelope);
        }
        for queue in self.queues.keys().map(|queue| &self.queues[queue]) {
            used[queue.kind.category()] += cost::queue(&queue.kind);
            used[Category::Sessions] += queue.session.as_deref().map_or(0, cost::session);
            used[Category::Filters] +=
                queue.subscriptions.iter().map(|(filter, options)| cost::filter(filter, options)).sum::<u64>();
            used[Category::Indexes] += queue.expiries.as_ref().map_or(0, |expiries| expiries.bytes());
            if let Some(backlog) = &queue.backlog {
                used[Category::Indexes] += backlog.recount();
                unstored.extend(backlog.envelopes());
            }
        }
        let mut counted = HashSet::new();
        unstored.retain(|envelope| counted.insert(Arc::as_ptr(envelope)));
        used[Category::Bodies] = unstored.into_iter().map(|envelope| cost::envelope(envelope)).sum();
        for lane in self.lanes.keys().map(|lane| &self.lanes[lane]) {
            used[if lane.spot == Spot::Idle { Category::IdleLanes } else { Category::Lanes }] += cost::lane(lane);
        }
        let ids = self.subscription_ids.values().flatten().map(|ids| cost::subscription_ids(ids));
        used[Category::Indexes] += self.attempts.values().map(cost::attempts).chain(ids).sum::<u64>();
        let flights = self.consumers.keys().map(|consumer| self.consumers[consumer].flights.len() as u64);
        used[Category::Indexes] += flights.sum::<u64>() * cost::FLIGHT;
        used[Category::DedupIds] = self.dedup_ids.recount();
        used[Category::Retained] = self.retained.starting_at("").map(|envelope| cost::retained(envelope)).sum();
        used[Category::TopicTrees] = self.routes.recount();
        used[Category::Consumers] = self.consumers.len() as u64 * cost::CONSUMER;
        let held = self.clients.keys().flat_map(|client| self.clients[client].held.values());
        let publishes = held.flat_map(|held| &held.publishes);
        used[Category::WaitingPublishes] = publishes.map(|publish| cost::envelope(&publish.envelope)).sum();
        used
    }
}
