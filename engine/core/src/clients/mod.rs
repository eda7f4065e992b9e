//! The connected clients: who each one is, what it has attached, and the way out to it.

mod client;
mod credit;
mod flow_control;
mod logins;
mod packed_client;
mod progress;
mod replies;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::ops::Index;

use anyhow::ensure;
use hashbrown::HashMap;

pub(crate) use client::{Client, ConnectionInfo, Login};
pub(crate) use credit::Credit;

use crate::access::{Answerers, Users};
use crate::collections::{ByUser, Table};
use crate::context::{CommitPoint, Context, QueueRef};
use crate::model::{
    Address, Checkpoint, ClientId, ClientKey, ConsumerRef, Departure, LinkId, Name, NamedConnection, Principal,
    Refusal, prefetch,
};

#[derive(Default)]
pub(crate) struct Clients {
    /// It keeps its own rules.
    pub answerers: Answerers,
    clients: Table<ClientId, Client>,
    /// These have the clients that are logged in, and those of them that are connections.
    by_user: ByUser<ClientId>,
    connections_by_user: ByUser<ClientId>,
    /// The clients that are connections from outside, by the ids that an operator sees.
    connections: BTreeMap<u64, ClientId>,
    containers: HashMap<Name, ContainerClaims>,
    /// The clients that have events to be polled.
    with_events: VecDeque<ClientId>,
    /// The clients that have replies which wait for a commit.
    awaiting_commit: Vec<ClientId>,
    with_progress_record: Vec<ClientId>,
    /// Each is sent at its commit, whatever replies wait.
    checkpoints: VecDeque<(CommitPoint, ClientId, ClientKey, Box<Checkpoint>)>,
    last_end: CommitPoint,
}

/// The connections that use one AMQP container id.
#[derive(Default)]
struct ContainerClaims {
    count: u32,
    is_sole: bool,
    /// This is the one client that has the id, if it has a name for its connection.
    holder: Option<(ClientId, Name)>,
}

impl Index<ClientId> for Clients {
    type Output = Client;

    fn index(&self, id: ClientId) -> &Client {
        &self.clients[id]
    }
}

impl Clients {
    pub fn add(&mut self, users: &Users, read_ahead: u64) -> ClientId {
        self.clients.insert(Client::new(users.permissions_of(&Principal::default()), read_ahead))
    }

    /// Whatever the client holds in other parts must have ended before this.
    pub fn remove(&mut self, cx: &mut Context, id: ClientId) {
        self.log_out(cx, id);
        self.forget_progress(cx, id);
        if let Some(connection) = self.clients.remove(id).connection {
            self.connections.remove(&connection.id);
            *cx.stats.connections.entry(connection.protocol).or_default() -= 1;
        }
    }

    pub fn contains(&self, id: ClientId) -> bool {
        self.clients.get(id).is_some()
    }

    #[inline(always)]
    pub fn prefetch(&self, id: ClientId) {
        self.clients.prefetch(id);
    }

    /// This follows [`Self::prefetch`] at some distance.
    #[inline(always)]
    pub fn prefetch_progress(&self, id: ClientId) {
        self.clients.get_unless_packed(id).and_then(|client| client.progress.as_deref()).into_iter().for_each(prefetch);
    }

    pub fn pack_from(&mut self, from: usize, count: usize) -> bool {
        self.clients.pack_from(from, count)
    }

    pub fn packed_count(&self) -> usize {
        self.clients.packed_count()
    }

    pub fn ids(&self) -> impl Iterator<Item = ClientId> {
        self.clients.keys()
    }

    pub fn connections(&self) -> &BTreeMap<u64, ClientId> {
        &self.connections
    }

    pub fn set_connection_info(&mut self, cx: &mut Context, id: ClientId, protocol: &'static str, address: SocketAddr) {
        // No later run has this id, so an operator's old page cannot end another client with it.
        let connection = ConnectionInfo { id: cx.journal.next_seq().0, protocol, address, since: cx.now };
        self.connections.insert(connection.id, id);
        self.clients[id].connection = Some(connection);
        *cx.stats.connections.entry(protocol).or_default() += 1;
    }

    pub fn set_name(&mut self, id: ClientId, name: Name) {
        self.clients[id].name = Some(name);
    }

    pub fn note_departure(&mut self, id: ClientId, departure: Departure) {
        self.clients[id].departure.get_or_insert(departure);
    }

    pub fn always_block_when_full(&mut self, id: ClientId) {
        self.clients[id].always_blocks = true;
    }

    /// The broker is stopping, so the client gets no more deliveries and may send no more messages.
    pub fn finish(&mut self, id: ClientId) {
        self.clients[id].has_finished = true;
    }

    pub fn claim_container(&mut self, id: ClientId, container: Name, sole: bool) -> Result<(), Refusal> {
        let claims = self.containers.entry(container.clone()).or_default();
        if claims.is_sole || (sole && claims.count > 0) {
            return Err(Refusal::InUse(container));
        }
        *claims = ContainerClaims { count: claims.count + 1, is_sole: sole, holder: None };
        self.set_name(id, container.clone());
        self.clients[id].container = Some(container);
        Ok(())
    }

    pub fn claim_for_connection(&mut self, id: ClientId, names: NamedConnection) -> Result<(), Refusal> {
        self.claim_container(id, names.container.clone(), true)?;
        self.containers.entry(names.container).or_default().holder = Some((id, names.connection));
        Ok(())
    }

    pub fn holder_of_container(&self, container: &str) -> Option<ClientId> {
        Some(self.containers.get(container)?.holder.as_ref()?.0)
    }

    pub fn holder_of(&self, names: &NamedConnection) -> Option<ClientId> {
        let (holder, connection) = self.containers.get(&names.container)?.holder.as_ref()?;
        (*connection == names.connection).then_some(*holder)
    }

    pub fn release_container(&mut self, id: ClientId) {
        let Some(container) = self.clients[id].container.take() else { return };
        if let Some(claims) = self.containers.get_mut(&container) {
            claims.count -= 1;
            if claims.count == 0 {
                self.containers.remove(&container);
            }
        }
    }

    pub fn join_session(&mut self, id: ClientId, session: QueueRef, window: i64, ends_on_refusal: bool) {
        let client = &mut self.clients[id];
        client.session = Some(session);
        client.window = window;
        client.ends_on_refusal = ends_on_refusal;
    }

    pub fn leave_session(&mut self, id: ClientId) -> Option<QueueRef> {
        self.clients[id].session.take()
    }

    pub fn add_consumer(&mut self, id: ClientId, link: LinkId, part: u8, consumer: ConsumerRef) {
        self.clients[id].consumers.insert((link, part), consumer);
    }

    pub fn remove_consumer(&mut self, id: ClientId, link: LinkId, part: u8) {
        let client = &mut self.clients[id];
        let removed = client.consumers.remove(&(link, part));
        client.blocked_consumers.retain(|&consumer| Some(consumer) != removed);
    }

    /// Returns the temporary queue or topic that the link had before.
    pub fn set_temporary(&mut self, id: ClientId, link: LinkId, address: Address) -> Option<Address> {
        self.clients[id].temporaries.insert(link, address)
    }

    pub fn take_temporary(&mut self, id: ClientId, link: LinkId) -> Option<Address> {
        self.clients[id].temporaries.remove(&link)
    }

    pub fn check_invariants(&self) -> anyhow::Result<()> {
        for id in self.ids() {
            let client = &self.clients[id];
            ensure!(client.events.is_empty() || self.with_events.contains(&id), "{id:?} has events that nobody polls");
            ensure!(client.replies.is_empty() || self.awaiting_commit.contains(&id), "{id:?} has forgotten replies");
            ensure!(client.is_evicted || client.delivery_holds == client.count_holding_replies(), "{id:?} is held");
            let is_attached = |blocked| client.consumers.values().any(|consumer| consumer == blocked);
            ensure!(client.blocked_consumers.iter().all(is_attached), "{id:?} blocks a consumer that has gone");
            if let Some(connection) = &client.connection {
                ensure!(self.connections.get(&connection.id) == Some(&id), "{id:?} is not listed as a connection");
            }
        }
        let is_logged_in = |id: &ClientId| matches!(self[*id].login, Login::User(_)) && !self[*id].is_evicted;
        ensure!(self.ids().filter(is_logged_in).all(|id| self.by_user.contains(self[id].user(), id)));
        ensure!(self.ids().filter(is_logged_in).count() == self.by_user.total(), "a client that has gone has a user");
        let claimed = self.ids().filter(|&id| self.clients[id].container.is_some()).count();
        ensure!(self.containers.values().map(|claims| claims.count as usize).sum::<usize>() == claimed);
        Ok(())
    }
}
