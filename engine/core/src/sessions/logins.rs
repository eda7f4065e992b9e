//! Letting a client in, and deciding whether it may stay when its user has changed.

use smol_str::format_smolstr;

use super::SessionManager;
use crate::access::{AccessFilter, Permissions};
use crate::clients::Login;
use crate::context::{Notice, QueueRef};
use crate::model::{ClientId, Departure, Event, LogIn, LoginError, Name, Protocol, QueueKind, Refusal, Rights, Source};

pub(super) fn not_allowed(error: LoginError) -> Refusal {
    Refusal::Forbidden(format_smolstr!("{error}"))
}

impl SessionManager<'_> {
    /// The login was checked against what is committed, and the core may know of a later change.
    pub fn log_in(&mut self, client: ClientId, login: LogIn) {
        self.clients.log_in(self.cx, self.users, client, login.identity.clone());
        let replaced = usize::from(login.client.is_some_and(|id| self.has_own_connection_as(client, id)));
        let result = self.users.admit_new(&login.identity).and_then(|()| self.check_connection_quota(client, replaced));
        let result = result.and_then(|()| self.check_connection_limit(client, replaced));
        match (self.clients[client].connection().map(|connection| connection.protocol), result) {
            (None, Ok(())) => {}
            (None, Err(error)) => self.evict(client, not_allowed(error)),
            (Some(protocol), Ok(())) => {
                *self.cx.stats.connects.entry(protocol).or_default() += 1;
                self.clients.push_event(client, Event::LoggedIn(Ok(self.clients[client].quotas().rates)));
            }
            (Some(_), Err(error)) => {
                self.clients.refuse_login(self.cx, client);
                self.clients.push_event(client, Event::LoggedIn(Err(error)));
            }
        }
    }

    fn has_own_connection_as(&self, client: ClientId, (protocol, id): (Protocol, Name)) -> bool {
        let holder = if protocol == Protocol::OF_SESSIONS {
            self.queues.find(&QueueKind::Session(id)).and_then(|queue| self.sessions.get(queue)?.client)
        } else {
            self.clients.holder_of_container(&id)
        };
        holder.is_some_and(|holder| self.clients[holder].user() == self.clients[client].user())
    }

    fn check_connection_quota(&self, client: ClientId, replaced: usize) -> Result<(), LoginError> {
        let client = &self.clients[client];
        match client.quotas().connections.filter(|_| client.connection().is_some()) {
            Some(max) if self.clients.connections_of(client.user()) > max as usize + replaced => {
                Err(LoginError::TooManyConnections(max))
            }
            _ => Ok(()),
        }
    }

    fn check_connection_limit(&self, client: ClientId, replaced: usize) -> Result<(), LoginError> {
        match self.queues.config().file().max_connections.filter(|_| self.clients[client].connection().is_some()) {
            Some(max) if self.clients.logged_in_connections() > max as usize + replaced => {
                Err(LoginError::NamespaceFull(max))
            }
            _ => Ok(()),
        }
    }

    pub fn end_expired_login(&mut self, client: ClientId) {
        self.evict_as(client, not_allowed(LoginError::Token("it has expired")), Departure::TokenExpired);
    }

    /// Gives the client the rights that its user has now. Returns false if it was using one that is gone, and so was ended.
    pub fn review_client(&mut self, id: ClientId) -> bool {
        let client = &self.clients[id];
        let Login::User(identity) = client.login() else { return true };
        if client.is_evicted() {
            return true;
        }
        let (admitted, old, old_rates) =
            (self.users.admit(identity), client.permissions().clone(), client.quotas().rates);
        self.clients.renew_rights(self.users, id);
        let admitted = admitted.and_then(|()| self.check_connection_quota(id, 0)).map_err(|error| match error {
            LoginError::WrongPassword | LoginError::UnknownCertificate => {
                Refusal::Forbidden(Name::new_static("the user has been removed, or how it logs in has changed"))
            }
            error => not_allowed(error),
        });
        if let Err(refusal) = admitted.and_then(|()| self.check_rights_in_use(id, &old)) {
            let client = &self.clients[id];
            self.cx.notices.push(Notice::Evicted {
                user: client.user().cloned(),
                client: client.name(),
                reason: refusal.clone(),
            });
            self.evict(id, refusal);
            return false;
        }
        let client = &self.clients[id];
        let (rates, has_new_rights) = (client.quotas().rates, *client.permissions() != old);
        if rates != old_rates && client.connection().is_some() {
            self.clients.push_event(id, Event::LoggedIn(Ok(rates)));
        }
        if has_new_rights {
            self.renew_filters(id);
        }
        true
    }

    fn check_rights_in_use(&mut self, id: ClientId, old: &Permissions) -> Result<(), Refusal> {
        let client = &self.clients[id];
        if let Some(QueueKind::Session(client_id)) = client.session().map(|session| self.queues[session].kind()) {
            self.users.check_client_id(&client.principal(), client_id)?;
        }
        let Some(new) = client.permissions().rights().cloned() else { return Ok(()) };
        let lost = Err(Refusal::Forbidden(Name::new_static("the user has lost a right that this client was using")));
        // Nothing is noted about a client that may do everything.
        let Some(old) = old.rights() else { return lost };
        if new == *old {
            return Ok(());
        }
        let will = client.session().and_then(|session| self.sessions.get(session)?.facts.will.as_ref());
        let mut targets = client.sent_to().iter().chain(will.map(|will| &will.envelope.address));
        let mut sources = client.consumers().map(|(_, consumer)| self.queues.queue_of_consumer(consumer));
        let moves_messages = client.consumers().any(|(_, consumer)| {
            let queue = self.queues.queue_of_consumer(consumer);
            client.session() != Some(queue) || self.router.binding_count(queue) > 0
        }) || !client.sent_to().is_empty();
        let has_lost = targets.any(|address| old.may_send_to(address) && !new.may_send_to(address))
            || client.temporaries().values().any(|own| client.permissions().check_create_temporary(own).is_err())
            || (moves_messages && new.lacks_groups_of(old))
            || sources.any(|queue| self.gets_less_from(id, queue, &new, old));
        if has_lost { lost } else { Ok(()) }
    }

    fn gets_less_from(&self, client: ClientId, queue: QueueRef, new: &Rights, old: &Rights) -> bool {
        let mut filters = self.router.bindings_of(queue).map(|(filter, _)| filter);
        match self.queues[queue].kind() {
            QueueKind::Temporary(_) => false,
            QueueKind::Named(name) => {
                self.check_receive(client, &Source::Queue(name.clone())).is_err()
                    || filters.any(|filter| new.denies_more_of(filter, old))
            }
            _ => filters.any(|filter| new.receives_less_of(filter, old)),
        }
    }

    fn renew_filters(&mut self, id: ClientId) {
        let client = &self.clients[id];
        for (_, consumer) in client.consumers() {
            let queue = &self.queues[self.queues.queue_of_consumer(consumer)];
            let (has_one_subscriber, has_backlog) = (queue.policy().has_one_subscriber(), queue.messages() > 0);
            self.queues.change_selector(consumer, |selector| {
                let has_filter = selector.is_some();
                let own = selector.and_then(|selector| selector.without_rights().unwrap_or(Some(selector)));
                match has_one_subscriber {
                    true if has_filter || has_backlog => AccessFilter::for_backlog(client.permissions(), own),
                    true => None,
                    false => AccessFilter::for_hidden(client.permissions(), own),
                }
            });
        }
    }
}
