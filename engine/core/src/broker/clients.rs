//! Clients come and go, and say how much more they can take.

use std::net::SocketAddr;

use super::Core;
use crate::state::{Client, ClientId, Login, Visit};
use crate::{Ending, Event, LinkId, Name, Refusal};

/// The connections that use one AMQP container id.
#[derive(Default)]
pub(super) struct Claims {
    count: u32,
    is_sole: bool,
}

impl Core {
    /// `read_ahead` is the bytes of its publishes that may be held while they wait for room.
    pub fn connect(&mut self, read_ahead: u64) -> ClientId {
        let id = self.clients.insert(Client::new(read_ahead));
        self.log_in(id, Login::NotYet);
        id
    }

    /// Makes the client one of the connections that an operator sees.
    pub fn set_connection_info(&mut self, client: ClientId, protocol: &'static str, address: SocketAddr) {
        let id = self.count();
        self.clients[client].visit = Some(Visit { id, protocol, address, since: self.now });
        self.connections.insert(id, client);
        *self.stats.connections.entry(protocol).or_default() += 1;
    }

    pub fn label(&mut self, client: ClientId, label: Name) {
        self.clients[client].label = Some(label);
    }

    /// After this the id may be given to another client.
    pub fn disconnect(&mut self, id: ClientId, ending: Ending) {
        self.dismiss(id, ending);
        if let Some(visit) = self.clients.remove(id).visit {
            self.connections.remove(&visit.id);
            *self.stats.connections.entry(visit.protocol).or_default() -= 1;
        }
    }

    /// Publishes that wait for room are dropped unanswered, so that none is taken after the last answer.
    pub(super) fn finish(&mut self, id: ClientId) {
        self.clients[id].has_finished = true;
        for link in self.clients[id].held.keys().copied().collect::<Vec<_>>() {
            self.abandon_held(id, link);
        }
        self.journal.await_all();
    }

    pub(super) fn evict(&mut self, id: ClientId, refusal: Refusal) {
        self.dismiss(id, Ending::Lost);
        let client = &mut self.clients[id];
        client.is_evicted = true;
        client.replies.clear();
        self.emit(id, Event::Evicted(refusal));
    }

    pub(super) fn dismiss(&mut self, id: ClientId, ending: Ending) {
        let client = &self.clients[id];
        let links = client.consumers.keys().chain(client.held.keys()).chain(client.temporaries.keys());
        for link in links.copied().collect::<Vec<_>>() {
            self.detach(id, link, ending);
        }
        if let Some(session) = self.clients[id].session.take() {
            self.go_offline(session);
        }
        if let Some(container) = self.clients[id].container.take()
            && let Some(claims) = self.containers.get_mut(&container)
        {
            claims.count -= 1;
            if claims.count == 0 {
                self.containers.remove(&container);
            }
        }
    }

    pub(super) fn detach(&mut self, id: ClientId, link: LinkId, ending: Ending) {
        self.abandon_held(id, link);
        if let Some(&consumer) = self.clients[id].consumers.get(&link) {
            self.end_consumer(consumer, ending);
        }
        if let Some(address) = self.clients[id].temporaries.remove(&link) {
            self.delete_temporary(address);
        }
    }

    pub(super) fn claim(&mut self, id: ClientId, container: Name, sole: bool) -> Result<(), Refusal> {
        let claims = self.containers.entry(container.clone()).or_default();
        if claims.is_sole || (sole && claims.count > 0) {
            return Err(Refusal::InUse(container));
        }
        *claims = Claims { count: claims.count + 1, is_sole: sole };
        self.clients[id].container = Some(container);
        Ok(())
    }

    pub(super) fn grant(&mut self, id: ClientId, byte_credit: u32, window: u32) {
        let client = &mut self.clients[id];
        client.byte_credit += i64::from(byte_credit);
        client.window += i64::from(window);
        self.wake_for_room(id);
    }

    pub(super) fn wake_for_room(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        if client.awaiting_room.is_empty() || !client.has_room() {
            return;
        }
        // The consumer that used up the room was the first to wait for more: it goes last.
        client.awaiting_room.rotate_left(1);
        while let Some(consumer) = self.clients[id].awaiting_room.pop_front() {
            self.consumers[consumer].awaits_room = false;
            self.wake(consumer);
        }
    }
}
