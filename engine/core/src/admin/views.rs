//! The views that draw on several parts. Queues describe their own lanes and messages.

use std::sync::Arc;

use super::Admin;
use crate::context::paging::{MAX_SCANNED, bad_cursor, cursor_number, fill_page, page};
use crate::context::{Pressure, QueueRef};
use crate::model::view::{self, Page, PageRequest};
use crate::model::{AdminError, ClientId, Envelope, Key, Name, QueueKind, Stats};
use crate::queues::QueuePolicy;

impl Admin<'_> {
    pub(super) fn stats(&self) -> Stats {
        Stats {
            sessions: self.sessions.len(),
            retained: self.retained.len(),
            prepared_transactions: self.publish.branches.prepared_count(),
            queues: self.queues.listed_count(),
            memory: self.cx.memory.used(),
            is_memory_full: self.cx.memory.pressure() == Pressure::Full,
            memory_limit: self.cx.memory.limit(),
            is_disk_low: self.cx.is_disk_low(),
            ..self.cx.stats.clone()
        }
    }

    /// The oldest connection comes first.
    pub(super) fn view_connections(&self, request: &PageRequest) -> Result<Page<view::Connection>, AdminError> {
        let rest = self.clients.connections().range(cursor_number(request)? as u64..);
        let scan_end = rest.clone().nth(MAX_SCANNED).map(|(id, _)| *id);
        let views = rest.take(MAX_SCANNED).filter_map(|(_, client)| self.view_connection(*client));
        let found = views.filter(|view| {
            let texts = [view.client.as_str(), &view.address, view.user.as_deref().unwrap_or_default()];
            texts.iter().any(|text| request.finds(text))
        });
        Ok(fill_page(request, found.map(|view| (view.id, view)), scan_end, |view| view))
    }

    fn view_connection(&self, id: ClientId) -> Option<view::Connection> {
        let client = &self.clients[id];
        let connection = client.connection()?;
        Some(view::Connection {
            id: connection.id,
            protocol: connection.protocol,
            address: connection.address.to_string(),
            client: client.name(),
            user: client.user().cloned(),
            connected_ms: (self.cx.now - connection.since).0,
            consumers: client.consumers().len(),
            in_flight: client.consumers().map(|(_, consumer)| self.queues.unsettled_count(consumer)).sum(),
            held: self.publish.waiting.links_of(id).map(|(_, publishes)| publishes).sum(),
        })
    }

    pub(super) fn view_sessions(&self, request: &PageRequest) -> Result<Page<view::Session>, AdminError> {
        let (queues, scan_end) = self.queues.keys_from(cursor_number(request)?, MAX_SCANNED);
        let found = queues.filter_map(|queue| Some((queue.index(), self.view_session(queue, request)?)));
        Ok(fill_page(request, found, scan_end, |view| view))
    }

    /// Returns `None` unless the queue is that of a session whose client id the request finds.
    pub(super) fn view_session(&self, queue_ref: QueueRef, request: &PageRequest) -> Option<view::Session> {
        let queue = &self.queues[queue_ref];
        let QueueKind::Session(client) = queue.kind() else { return None };
        let session = self.sessions.get(queue_ref).filter(|_| request.finds(client))?;
        Some(view::Session {
            client: client.clone(),
            user: session.user().cloned(),
            connected: session.is_connected(),
            last_connection: session.last_connection(),
            last_seen_ms: session.last_connection().map(|connection| (self.cx.now - connection.seen_at).0),
            expires_in_ms: session.expires_at().and_then(|time| time.left_at(self.cx.now)).map(|left| left.0),
            subscriptions: self.router.binding_count(queue_ref),
            ready: queue.messages() - queue.in_flight(),
            in_flight: queue.in_flight(),
            bytes: queue.bytes(),
            dropped: queue.counts().dropped,
        })
    }

    /// The cursor is a queue's slot, and an index among its filters.
    pub(super) fn view_subscriptions(&self, request: &PageRequest) -> Result<Page<view::Subscription>, AdminError> {
        let cursor = request.cursor.as_deref().unwrap_or("0");
        let (first_slot, first_index) = cursor.split_once('.').unwrap_or((cursor, "0"));
        let (Ok(first_slot), Ok(first_index)) = (first_slot.parse(), first_index.parse()) else {
            return Err(bad_cursor());
        };
        let (queues, scan_end) = self.queues.keys_from(first_slot, MAX_SCANNED);
        let (mut items, mut scanned) = (Vec::new(), 0);
        for queue_ref in queues.filter(|&queue| !self.queues[queue].is_deleted()) {
            let (queue, subscriber) = (&self.queues[queue_ref], self.subscriber_name(queue_ref));
            let skipped = if queue_ref.index() == first_slot { first_index } else { 0 };
            for (index, (filter, options)) in self.router.bindings_of(queue_ref).enumerate().skip(skipped) {
                scanned += 1;
                if scanned > MAX_SCANNED || items.len() >= request.limit {
                    return Ok(page(items, Some(format!("{}.{index}", queue_ref.index()))));
                }
                if request.finds(filter) || request.finds(&subscriber) {
                    items.push(view::Subscription {
                        filter: filter.clone(),
                        subscriber: subscriber.clone(),
                        qos: (queue.policy() == QueuePolicy::Session).then_some(options.qos as u8),
                        selector: options.selector.clone(),
                        durable: queue.is_durable(),
                    });
                }
            }
        }
        Ok(page(items, scan_end))
    }

    /// A private subscription has no name of its own, so it goes by its client's.
    fn subscriber_name(&self, queue: QueueRef) -> Name {
        let queue = &self.queues[queue];
        match (queue.kind(), queue.consumers().first()) {
            (QueueKind::Private, Some(&consumer)) => self.clients[self.queues.link_of(consumer).0].name(),
            _ => queue.name(),
        }
    }

    /// The messages go by topic. As with a wildcard, the broker's own topics come only when they are asked for.
    pub(super) fn view_retained(&self, request: &PageRequest) -> Page<Arc<Envelope>> {
        let mut items = Vec::new();
        for (scanned, envelope) in self.retained.starting_at(request.cursor.as_deref().unwrap_or_default()).enumerate()
        {
            let topic = envelope.address.name();
            if scanned >= MAX_SCANNED || items.len() >= request.limit {
                return page(items, Some(topic));
            }
            if request.finds(topic) && (!topic.starts_with("$SYS/") || request.search.starts_with('$')) {
                items.push(envelope.clone());
            }
        }
        Page { items, next: None }
    }
}
