//! Describing queues and their consumers.

use std::cmp::Reverse;

use crate::clients::Clients;
use crate::context::paging::{MAX_SCANNED, cursor_number, page};
use crate::context::{Context, QueueRef};
use crate::model::view::{self, Kind, Page, PageRequest};
use crate::model::{AdminError, ConsumerRef, QueueKind};
use crate::queues::Queues;

impl Queues {
    /// The queues come in the order of their names.
    pub fn view_queues(&self, request: &PageRequest, only_dead_letters: bool) -> Page<view::Queue> {
        let (mut items, mut scanned) = (Vec::new(), 0);
        for (name, queue) in self.directory.listed_from(request.cursor.as_deref().unwrap_or_default()) {
            if scanned >= MAX_SCANNED || items.len() >= request.limit {
                return page(items, Some(name));
            }
            scanned += 1;
            if request.finds(name) && (!only_dead_letters || self.queues[*queue].takes_dead_letters()) {
                scanned += self.queues[*queue].lane_slots.len();
                items.push(self.view_queue(*queue));
            }
        }
        Page { items, next: None }
    }

    /// Returns the `count` largest backlogs among some queues and sessions, and the slot at which to go on.
    pub fn largest_backlogs(&self, from: usize, count: usize) -> (Vec<view::Backlog>, Option<usize>) {
        let (queues, next) = self.queues.keys_from(from, MAX_SCANNED);
        let queues = queues.filter_map(|queue| self.queues.get_unless_packed(queue));
        let mut queues: Vec<_> = queues.filter(|queue| queue.messages > 0 && !queue.is_deleted()).collect();
        queues.sort_by_key(|queue| Reverse(queue.bytes));
        let largest = queues.into_iter().take(count);
        let views =
            largest.map(|queue| view::Backlog { name: queue.name(), messages: queue.messages, bytes: queue.bytes });
        (views.collect(), next)
    }

    pub fn view_queue(&self, queue: QueueRef) -> view::Queue {
        let queue = &self.queues[queue];
        let kind = match queue.kind {
            QueueKind::Named(_) => Kind::Queue,
            QueueKind::Share { .. } => Kind::Share,
            QueueKind::Temporary(_) => Kind::Temporary,
            _ => Kind::Subscription,
        };
        let mut view = view::Queue {
            name: queue.name(),
            kind,
            declared_by: queue.declared_by,
            paused: queue.is_paused,
            takes_dead_letters: queue.takes_dead_letters(),
            ready: queue.waiting(),
            in_flight: queue.in_flight,
            delayed: queue.delayed,
            bytes: queue.bytes,
            by_priority: queue.by_priority.into(),
            consumers: queue.consumers.len(),
            groups: queue.lanes.len(),
            ready_groups: 0,
            parked_groups: 0,
            oldest_age_ms: None,
            counts: queue.counts,
            oldest: None,
            uncounted_from: Some(0),
        };
        self.count_lanes(&mut view);
        view
    }

    /// Adds some more of a queue's lanes to its view.
    pub fn count_lanes(&self, view: &mut view::Queue) {
        let Some(from) = view.uncounted_from.take() else { return };
        let Ok(queue) = self.find_listed(&view.name) else { return };
        let (lanes, next) = self.queues[queue].lanes_from(from, MAX_SCANNED);
        view.uncounted_from = next;
        for lane in lanes.map(|lane| &self.lanes[lane]) {
            view.parked_groups += usize::from(lane.is_parked);
            let is_stopped = lane.is_parked || lane.awaits_retry();
            view.ready_groups += usize::from(lane.is_grouped() && !is_stopped && lane.priority().is_some());
            if let Some(head) = lane.entries.head
                && view.oldest.as_ref().is_none_or(|oldest| self.entries[head].seq < oldest.seq)
            {
                view.oldest = Some(self.envelope_ref(head));
            }
        }
    }

    pub fn view_consumers(
        &self,
        cx: &Context,
        clients: &Clients,
        queue: QueueRef,
        request: &PageRequest,
    ) -> Result<Page<view::Consumer>, AdminError> {
        let rest = self.queues[queue].consumers.iter().copied().enumerate().skip(cursor_number(request)?);
        let (mut items, mut scanned) = (Vec::new(), 0);
        for (index, consumer) in rest {
            if scanned >= MAX_SCANNED || items.len() >= request.limit {
                return Ok(page(items, Some(index)));
            }
            scanned += 1;
            if request.finds(&self.consumers[consumer].name()) {
                // Looking for the oldest is a cheap walk along one array.
                scanned += self.consumers[consumer].unsettled.len() / 32;
                items.push(self.view_consumer(cx, clients, consumer));
            }
        }
        Ok(Page { items, next: None })
    }

    fn view_consumer(&self, cx: &Context, clients: &Clients, consumer: ConsumerRef) -> view::Consumer {
        let consumer = &self.consumers[consumer];
        let oldest = consumer.unsettled.values().min_by_key(|each| each.serial);
        let client = &clients[consumer.client];
        view::Consumer {
            name: consumer.name(),
            connection: client.connection().map(|connection| connection.id),
            credit: if consumer.is_throttled { 0 } else { consumer.credit().min(client.window()) as u32 },
            in_flight: consumer.unsettled.len(),
            groups: consumer.owned_count,
            selective: consumer.selector().is_some(),
            browsing: consumer.browser.is_some(),
            priority: consumer.rank.priority,
            standby: consumer.is_standby,
            accepted: consumer.acks.total(),
            acks_per_second: consumer.acks.per_second(cx.now),
            oldest_unsettled: oldest.map(|oldest| view::Unsettled {
                id: self.entries.handle(oldest.entry).id(),
                group: self.lanes[self.entries[oldest.entry].lane].group.clone(),
                held_ms: (cx.now - oldest.since).0,
            }),
        }
    }
}
