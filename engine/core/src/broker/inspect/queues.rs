//! Queues and their consumers.

use super::{SLICE, fill, number_in, page};
use crate::arena::Key;
use crate::broker::{AdminError, Core};
use crate::state::{ConsumerRef, QueueRef};
use crate::view::{self, Kind, Page, PageRequest};
use crate::{Name, QueueKind};

impl Core {
    /// By name.
    pub fn queues(&self, window: &PageRequest) -> Page<view::Queue> {
        let from = (Name::new(window.cursor.as_deref().unwrap_or_default()), QueueRef::from_index(0));
        let (mut items, mut work) = (Vec::new(), 0);
        for (name, at) in self.listed.range(from..) {
            if work >= SLICE || items.len() >= window.limit {
                return page(items, Some(name));
            }
            work += 1;
            if name.contains(&window.search) {
                work += self.queues[*at].roster.len();
                items.push(self.view_queue(*at));
            }
        }
        Page { items, next: None }
    }

    pub fn queue(&self, name: &str) -> Result<view::Queue, AdminError> {
        self.find_queue(name).map(|at| self.view_queue(at))
    }

    /// The `count` largest backlogs among a slice of all queues and sessions, and where the next slice begins.
    pub fn largest_backlogs(&self, from: usize, count: usize) -> (Vec<view::Backlog>, Option<usize>) {
        let (queues, next) = self.queues.slice(from, SLICE);
        let queues = queues.map(|at| &self.queues[at]);
        let mut queues: Vec<_> = queues.filter(|queue| queue.messages > 0 && !queue.is_deleted()).collect();
        queues.sort_by_key(|queue| std::cmp::Reverse(queue.bytes));
        let largest = queues.into_iter().take(count);
        let views =
            largest.map(|queue| view::Backlog { name: queue.name(), messages: queue.messages, bytes: queue.bytes });
        (views.collect(), next)
    }

    fn view_queue(&self, at: QueueRef) -> view::Queue {
        let queue = &self.queues[at];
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
            ready: queue.messages - queue.in_flight - queue.delayed,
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

    /// Adds the next slice of a queue's lanes to its view.
    pub fn count_lanes(&self, view: &mut view::Queue) {
        let Some((from, at)) = view.uncounted_from.take().zip(self.find_queue(&view.name).ok()) else { return };
        let lanes;
        (lanes, view.uncounted_from) = self.queues[at].slice(from, SLICE);
        for lane in lanes.map(|lane| &self.lanes[lane]) {
            view.parked_groups += usize::from(lane.parked);
            let is_stopped = lane.parked || lane.retry_at != crate::Time::ZERO;
            view.ready_groups += usize::from(lane.group.is_some() && !is_stopped && lane.priority().is_some());
            let is_older = |&head: &_| view.oldest.as_ref().is_none_or(|oldest| self.entries[head].seq < oldest.seq);
            if let Some(head) = lane.entries.head.filter(is_older) {
                view.oldest = Some(self.handle_of(head));
            }
        }
    }

    pub fn consumers(&self, queue: &str, window: &PageRequest) -> Result<Page<view::Consumer>, AdminError> {
        let all = self.queues[self.find_queue(queue)?].consumers.iter().copied();
        let found =
            all.enumerate().skip(number_in(window)?).filter(|&(_, at)| self.consumer_name(at).contains(&window.search));
        Ok(fill(window, found, None, |at| self.view_consumer(at)))
    }

    fn view_consumer(&self, at: ConsumerRef) -> view::Consumer {
        let consumer = &self.consumers[at];
        let client = &self.clients[consumer.client];
        let by_prefetch = u64::from(consumer.prefetch).saturating_sub(consumer.flights.len() as u64);
        let credit =
            consumer.limit.saturating_sub(consumer.delivered).min(by_prefetch).min(client.window.max(0) as u64);
        view::Consumer {
            name: self.consumer_name(at),
            connection: client.visit.as_ref().map(|visit| visit.id),
            credit: credit as u32,
            in_flight: consumer.flights.len(),
            groups: consumer.owned_count,
            selective: consumer.selection.as_ref().is_some_and(|selection| selection.selector.is_some()),
            browsing: consumer.browser.is_some(),
        }
    }

    pub(in crate::broker) fn consumer_name(&self, at: ConsumerRef) -> String {
        format!("{}#{}", self.client_name(self.consumers[at].client), self.consumers[at].serial)
    }
}
