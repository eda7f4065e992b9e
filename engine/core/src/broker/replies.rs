//! The way out to clients. Answers keep their order and wait for the commits they depend on.

use super::Core;
use crate::state::{Client, ClientId};
use crate::{Event, LinkId};

/// A client must hear these before the deliveries that follow from them.
fn gates_deliveries(event: &Event) -> bool {
    matches!(event, Event::SessionOpened(_) | Event::Subscribed(_))
}

impl Core {
    /// A client that has events, and those events.
    pub fn poll_events(&mut self) -> Option<(ClientId, Vec<Event>)> {
        loop {
            let id = self.notified.pop_front()?;
            if self.clients.get(id).is_some_and(|client| !client.events.is_empty()) {
                let client = &mut self.clients[id];
                client.last_event_count = client.events.len().min(4096) as u16;
                return Some((id, std::mem::take(&mut client.events)));
            }
        }
    }

    pub(super) fn emit(&mut self, id: ClientId, event: Event) {
        if let Some(refusal @ crate::Refusal::Forbidden(_)) = event.refusal() {
            self.notice_forbidden(id, refusal);
        }
        let Client { events, last_event_count, .. } = &mut self.clients[id];
        if events.is_empty() {
            events.reserve((*last_event_count).into());
            self.notified.push_back(id);
        }
        events.push(event);
    }

    pub(super) fn reply(&mut self, id: ClientId, event: Event) {
        let client = &mut self.clients[id];
        if client.replies.is_empty() {
            if self.journal.awaited <= self.journal.committed {
                return self.emit(id, event);
            }
            self.clients_awaiting_commit.push(id);
        }
        client.gates += u32::from(gates_deliveries(&event));
        client.replies.push_back((self.journal.awaited, event));
    }

    pub(super) fn confirm(&mut self, id: ClientId, link: LinkId) {
        let client = &mut self.clients[id];
        let awaited = self.journal.awaited;
        let last = match client.replies.back_mut() {
            Some((batch, event)) => (awaited <= *batch).then_some(event),
            None => client.events.last_mut().filter(|_| awaited <= self.journal.committed),
        };
        match last {
            Some(Event::Confirmed { link: last_link, count }) if *last_link == link => *count += 1,
            _ => self.reply(id, Event::Confirmed { link, count: 1 }),
        }
    }

    pub(super) fn release_replies(&mut self) {
        let committed = self.journal.committed;
        for id in std::mem::take(&mut self.clients_awaiting_commit) {
            if self.clients.get(id).is_none() {
                continue;
            }
            while let Some((_, event)) = self.clients[id].replies.pop_front_if(|(batch, _)| *batch <= committed) {
                self.clients[id].gates -= u32::from(gates_deliveries(&event));
                self.emit(id, event);
            }
            if !self.clients[id].replies.is_empty() {
                self.clients_awaiting_commit.push(id);
            }
            self.wake_for_room(id);
        }
    }
}
