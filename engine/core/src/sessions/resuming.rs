//! A client of the last leader gets back what it had set up, and what nobody has come back for ends.

use super::SessionManager;
use super::logins::not_allowed;
use crate::context::QueueRef;
use crate::model::{
    Attach, ClientId, ClientState, ContainerClaim, Event, LinkId, LinkState, NamedConnection, QueueKind, Refusal,
    SessionTerms, Span,
};

impl SessionManager<'_> {
    /// This leaves out the client's links, which may need what other clients have made.
    pub fn resume_client(&mut self, client: ClientId, state: &ClientState) -> Result<(), Refusal> {
        if let Some(identity) = &state.identity {
            self.clients.log_in(self.cx, self.users, client, identity.clone());
            self.users.admit(identity).map_err(not_allowed)?;
            self.clients.push_event(client, Event::LoggedIn(Ok(self.clients[client].quotas().rates)));
        }
        if let Some(claim) = &state.container {
            self.resume_claim(client, ContainerClaim::clone(claim))?;
        }
        for (&link, address) in &state.temporaries {
            self.add_temporary(client, link, address.clone())?;
        }
        if let Some(session) = &state.session {
            self.resume_session(client, session)?;
        }
        for &channel in &state.failed_channels {
            self.publish.failed_channels.add(client, channel);
        }
        self.clients.restore_flow(client, state);
        Ok(())
    }

    fn resume_claim(&mut self, client: ClientId, claim: ContainerClaim) -> Result<(), Refusal> {
        let ContainerClaim { container, is_sole, connection, is_released } = claim;
        self.clients.set_own_id(self.users, client, container.clone());
        self.clients.set_name(client, container.clone());
        match connection {
            _ if is_released => Ok(()),
            Some(connection) => self.clients.claim_for_connection(client, NamedConnection { container, connection }),
            None => self.clients.claim_container(client, container, is_sole),
        }
    }

    fn resume_session(&mut self, client: ClientId, terms: &SessionTerms) -> Result<(), Refusal> {
        let SessionTerms { open, subscriptions } = terms;
        let kind = QueueKind::Session(open.client.clone());
        self.clients.set_own_id(self.users, client, open.client.clone());
        self.users.check_client_id(&self.clients[client].principal(), &open.client)?;
        let queue = match self.queues.find(&kind) {
            Some(queue) => {
                let session = self.sessions.get(queue).filter(|session| session.awaits_its_client());
                self.queues.forget_guessed_deliveries(queue, session.ok_or(Refusal::TakenOver)?.facts.seen_up_to);
                if open.expiry == Span::ZERO && self.router.binding_count(queue) == 0 {
                    self.queues.restore_as_not_durable(queue);
                }
                queue
            }
            None if open.expiry == Span::ZERO => {
                let queue = self.queues.create_for_session(self.cx, kind)?;
                self.set_facts(queue, self.facts_for(client, open));
                queue
            }
            None => return Err(Refusal::TakenOver),
        };
        self.sessions.get_mut(queue).client = Some(client);
        self.update_memory_and_timer(queue);
        self.consume_session(client, queue, open, 0);
        for (filter, options) in subscriptions {
            self.cx.slice.spend(2);
            self.subscribe(client, filter.clone(), options.clone(), false, false)?;
        }
        Ok(())
    }

    /// The consumer has no credit yet. If it cannot be attached, its client is told.
    pub fn resume_link(&mut self, client: ClientId, link: LinkId, state: &LinkState) {
        let Some(attach) = &state.attach else { return };
        // A consumer that has been cancelled is in nobody's way.
        let (is_polling, is_sole) = (attach.is_polling || state.is_cancelled, attach.is_sole && !state.is_cancelled);
        let attach = Attach { is_polling, is_sole, wants_retained: false, ..Attach::clone(attach) };
        if let Err(refusal) = self.attach(client, link, attach) {
            let after = self.cx.journal.next_commit_point();
            self.clients.reply(self.cx, client, after, Event::Detached(link, refusal));
        }
    }

    /// Call it for each queue but a session's, once no more clients will resume.
    pub fn finish_restoring_queue(&mut self, queue_ref: QueueRef, is_failover: bool) {
        let queue = &self.queues[queue_ref];
        let is_exclusive = queue.terms().is_some_and(|terms| terms.exclusive);
        let has_ended = queue.is_transient() && (!is_failover || (is_exclusive && !self.is_owned(queue_ref)));
        if has_ended || (queue.kind().has_reserved_name() && queue.messages() == 0) {
            self.delete_queue(queue_ref);
        } else {
            self.note_use(queue_ref);
            self.delete_if_unused(queue_ref);
        }
    }
}
