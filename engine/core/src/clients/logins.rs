//! Who each client is, and what that lets it send.

use super::{Client, Clients, Login};
use crate::access::{Permissions, Users};
use crate::context::{Context, Timer};
use crate::model::{Address, ClientId, Envelope, Identity, Name, Principal, Proof, Refusal, Time};

/// A client counts as using the right to this many of the addresses that it has last sent to.
const ADDRESSES_KEPT: usize = 8;

impl Client {
    pub fn principal(&self) -> Principal {
        match &self.login {
            Login::User(identity) => identity.principal(self.own_id.clone()),
            Login::NotYet | Login::Internal => Principal::default(),
        }
    }

    pub fn sent_to(&self) -> &[Address] {
        &self.sent_to
    }

    fn note_sent_to(&mut self, address: &Address) {
        if !self.sent_to.contains(address) {
            self.sent_to.truncate(ADDRESSES_KEPT - 1);
            self.sent_to.insert(0, address.clone());
        }
    }
}

impl Clients {
    pub fn log_in(&mut self, cx: &mut Context, users: &Users, id: ClientId, identity: Identity) {
        self.log_out(cx, id);
        let client = &mut self.clients[id];
        if let Proof::Token { expires_at_ms, .. } = identity.proof {
            client.login_ends_at = cx.wall_offset().time_at(expires_at_ms);
            cx.timers.set(client.login_ends_at, Timer::TokenExpiry(id));
        }
        self.by_user.insert(identity.user.as_ref(), id);
        if client.connection.is_some() {
            self.connections_by_user.insert(identity.user.as_ref(), id);
        }
        client.login = Login::User(identity);
        self.renew_rights(users, id);
    }

    /// The client no longer counts as its user's.
    pub fn log_out(&mut self, cx: &mut Context, id: ClientId) {
        let client = &mut self.clients[id];
        cx.timers.cancel(std::mem::replace(&mut client.login_ends_at, Time::NEVER), Timer::TokenExpiry(id));
        self.by_user.remove(client.user(), id);
        self.connections_by_user.remove(client.user(), id);
    }

    /// It may try again, and until then may do nothing.
    pub fn refuse_login(&mut self, cx: &mut Context, id: ClientId) {
        self.log_out(cx, id);
        self.clients[id].login = Login::NotYet;
        self.clients[id].permissions = Permissions::Limited(Default::default());
    }

    pub fn trust(&mut self, cx: &mut Context, id: ClientId) {
        self.log_out(cx, id);
        self.clients[id].login = Login::Internal;
        self.clients[id].permissions = Permissions::All;
    }

    /// The client has named itself, so `{client}` stands for this from now on.
    pub fn set_own_id(&mut self, users: &Users, id: ClientId, own_id: Name) {
        self.clients[id].own_id = Some(own_id);
        self.renew_rights(users, id);
    }

    pub fn renew_rights(&mut self, users: &Users, id: ClientId) {
        let client = &mut self.clients[id];
        if let Login::User(_) = client.login {
            (client.permissions, client.quotas) = users.permissions_and_quotas_of(&client.principal());
        }
    }

    pub fn logged_in_connections(&self) -> usize {
        self.connections_by_user.total()
    }

    pub fn connections_of(&self, user: Option<&Name>) -> usize {
        self.connections_by_user.count(user)
    }

    /// Returns the first client from this slot on. With a user, it is one of that user's.
    pub fn first_from(&self, user: Option<&Name>, slot: usize) -> Option<ClientId> {
        match user {
            Some(_) => self.by_user.first_from(user, slot),
            None => self.clients.keys_from(slot, usize::MAX).0.next(),
        }
    }

    #[inline]
    pub fn check_send(&mut self, id: ClientId, envelope: &Envelope) -> Result<(), Refusal> {
        let client = &mut self.clients[id];
        client.permissions.check_send(envelope, || self.answerers.may_answer(&envelope.address, client.user()))?;
        if client.permissions.rights().is_some() {
            client.note_sent_to(&envelope.address);
        }
        Ok(())
    }

    pub fn check_send_to(&mut self, id: ClientId, address: &Address) -> Result<(), Refusal> {
        let client = &mut self.clients[id];
        let is_answer = || self.answerers.may_answer(address, client.user());
        client.permissions.check_send_or_answer_to(address, is_answer)?;
        if client.permissions.rights().is_some() {
            client.note_sent_to(address);
        }
        Ok(())
    }

    /// The client is given a request that names this temporary queue or topic.
    pub fn allow_answer(&mut self, cx: &mut Context, id: ClientId, temporary: &str) {
        self.answerers.allow(cx, temporary, self.clients[id].user());
    }
}
