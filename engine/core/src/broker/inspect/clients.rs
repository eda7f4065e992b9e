//! Connections, MQTT sessions and subscriptions.

use smol_str::ToSmolStr;

use super::{SLICE, fill, number_in, numbers_in, page};
use crate::arena::Key;
use crate::broker::{AdminError, Core};
use crate::state::{ClientId, Queue};
use crate::view::{self, Page, PageRequest};
use crate::{Name, QueueKind};

fn client_id(queue: &Queue) -> Option<&Name> {
    if let QueueKind::Session(client) = &queue.kind { Some(client) } else { None }
}

impl Core {
    pub(in crate::broker) fn client_name(&self, id: ClientId) -> Name {
        let client = &self.clients[id];
        let own = client.session.and_then(|session| client_id(&self.queues[session])).or(client.container.as_ref());
        let address = || client.visit.as_ref().map(|visit| visit.address.to_smolstr());
        own.or(client.label.as_ref()).cloned().or_else(address).unwrap_or_default()
    }

    /// Oldest first.
    pub fn connections(&self, window: &PageRequest) -> Result<Page<view::Connection>, AdminError> {
        let rest = self.connections.range(number_in(window)? as u64..);
        let next = rest.clone().nth(SLICE).map(|(id, _)| *id);
        let views = rest.take(SLICE).filter_map(|(_, client)| self.view_connection(*client));
        let found = views.filter(|view| {
            let texts = [view.client.as_str(), &view.address, view.user.as_deref().unwrap_or_default()];
            texts.iter().any(|text| text.contains(&window.search))
        });
        Ok(fill(window, found.map(|view| (view.id, view)), next, |view| view))
    }

    fn view_connection(&self, id: ClientId) -> Option<view::Connection> {
        let client = &self.clients[id];
        let visit = client.visit.as_ref()?;
        Some(view::Connection {
            id: visit.id,
            protocol: visit.protocol,
            address: visit.address.to_string(),
            client: self.client_name(id),
            user: client.login.user().cloned(),
            connected_ms: (self.now - visit.since).0,
            consumers: client.consumers.len(),
            in_flight: client.consumers.values().map(|&consumer| self.consumers[consumer].flights.len()).sum(),
            held: client.held.values().map(|held| held.publishes.len()).sum(),
        })
    }

    pub fn sessions(&self, window: &PageRequest) -> Result<Page<view::Session>, AdminError> {
        let (queues, next) = self.queues.slice(number_in(window)?, SLICE);
        let found = queues.filter_map(|at| {
            let queue = &self.queues[at];
            let client = client_id(queue).filter(|client| !queue.is_deleted() && client.contains(&window.search))?;
            Some((at.index(), (queue, client, queue.session.as_ref()?)))
        });
        Ok(fill(window, found, next, |(queue, client, session)| view::Session {
            client: client.clone(),
            user: session.facts.user.clone(),
            connected: session.client.is_some(),
            expires_in_ms: session
                .facts
                .offline_since
                .and_then(|since| (since + session.facts.expiry).left_at(self.now))
                .map(|left| left.0),
            subscriptions: queue.subscriptions.len(),
            ready: queue.messages - queue.in_flight,
            in_flight: queue.in_flight,
            bytes: queue.bytes,
            dropped: queue.counts.dropped,
        }))
    }

    /// The cursor is a queue's place, and a place among its filters.
    pub fn subscriptions(&self, window: &PageRequest) -> Result<Page<view::Subscription>, AdminError> {
        let cursor = numbers_in(window)?;
        let [from, skip] = [0, 1].map(|part| cursor.get(part).copied().unwrap_or(0));
        let ((queues, next), mut items, mut seen) = (self.queues.slice(from, SLICE), Vec::new(), 0);
        for at in queues.filter(|&at| !self.queues[at].is_deleted()) {
            let queue = &self.queues[at];
            let subscriber = match (&queue.kind, queue.consumers.first()) {
                (QueueKind::Private, Some(&consumer)) => self.client_name(self.consumers[consumer].client),
                _ => queue.name(),
            };
            let filters = queue.subscriptions.iter().enumerate().skip(if at.index() == from { skip } else { 0 });
            for (place, (filter, options)) in filters {
                seen += 1;
                if seen > SLICE || items.len() >= window.limit {
                    return Ok(page(items, Some(format!("{}.{place}", at.index()))));
                }
                if filter.contains(&window.search) || subscriber.contains(&window.search) {
                    items.push(view::Subscription {
                        filter: filter.clone(),
                        subscriber: subscriber.clone(),
                        qos: queue.is_session().then_some(options.qos as u8),
                        selector: options.selector.clone(),
                        durable: queue.durable,
                    });
                }
            }
        }
        Ok(page(items, next))
    }
}
