//! The queues that clients declare, and how long each lasts: with its connection, its consumers, or its last use.

use std::collections::BTreeSet;

use anyhow::ensure;
use hashbrown::HashMap;
use smol_str::format_smolstr;

use super::SessionManager;
use crate::clients::Clients;
use crate::context::{Context, QueueRef, Timer};
use crate::model::view::DeclaredBy;
use crate::model::{
    Address, AddressError, ClientId, Key, Name, QueueArguments, QueueTerms, Refusal, TEMPORARY_PREFIX, Time,
    names_subscription,
};
use crate::queues::Queues;

#[derive(Default)]
pub(super) struct Lifetimes {
    owners: HashMap<QueueRef, ClientId>,
    by_owner: BTreeSet<(ClientId, QueueRef)>,
    /// Each is deleted at its time, unless it has a consumer then.
    unused_at: HashMap<QueueRef, Time>,
}

impl Lifetimes {
    pub fn forget(&mut self, cx: &mut Context, queue: QueueRef) {
        if let Some(owner) = self.owners.remove(&queue) {
            self.by_owner.remove(&(owner, queue));
        }
        self.cancel_timer(cx, queue);
    }

    fn cancel_timer(&mut self, cx: &mut Context, queue: QueueRef) {
        if let Some(time) = self.unused_at.remove(&queue) {
            cx.timers.cancel(time, Timer::UnusedQueue(queue));
        }
    }

    pub fn check_invariants(&self, cx: &Context, clients: &Clients, queues: &Queues) -> anyhow::Result<()> {
        let is_live = |queue: QueueRef| queues.get(queue).is_some_and(|queue| !queue.is_deleted());
        ensure!(self.owners.iter().all(|(&queue, &owner)| is_live(queue) && clients.contains(owner)));
        ensure!(self.owners.len() == self.by_owner.len());
        ensure!(
            self.unused_at
                .iter()
                .all(|(&queue, &time)| is_live(queue) && cx.timers.is_set(time, Timer::UnusedQueue(queue)))
        );
        Ok(())
    }
}

fn inequivalent(argument: &str, queue: &str, remedy: &str) -> Refusal {
    Refusal::Precondition(format_smolstr!("inequivalent arg '{argument}' for queue '{queue}'{remedy}"))
}

impl SessionManager<'_> {
    /// The queue no longer ends with its client or its last use.
    pub fn forget_lifetime(&mut self, queue: QueueRef) {
        if self.sessions.lifetimes.owners.contains_key(&queue) {
            self.clients.answerers.close(self.cx, &self.queues[queue].name());
        }
        self.sessions.lifetimes.forget(self.cx, queue);
    }

    pub(super) fn check_is_not_locked(&self, client: ClientId, queue: QueueRef) -> Result<(), Refusal> {
        match self.sessions.lifetimes.owners.get(&queue) {
            Some(&owner) if owner != client => Err(Refusal::Locked(self.queues[queue].name())),
            _ => Ok(()),
        }
    }

    /// Whether a declaration with these terms would change nothing, whatever its answer.
    pub(super) fn is_settled(&self, name: &Name, terms: &QueueTerms) -> bool {
        let is_open_to_terms = |queue| self.queues[queue].declared_by() == DeclaredBy::Use;
        self.queues
            .find_named(name)
            .is_some_and(|queue| terms.arguments == QueueArguments::default() || !is_open_to_terms(queue))
    }

    pub(super) fn declare_queue(
        &mut self,
        client: ClientId,
        name: Name,
        terms: QueueTerms,
    ) -> Result<QueueRef, Refusal> {
        if terms.arguments.dead_letter_routing_key.is_some() && terms.arguments.dead_letter_exchange.is_none() {
            return Err(Refusal::Precondition("x-dead-letter-routing-key needs x-dead-letter-exchange".into()));
        }
        if let Some(queue) = self.queues.find_named(&name) {
            self.check_is_not_locked(client, queue)?;
            self.declare_again(queue, &name, terms)?;
            return Ok(queue);
        }
        Address::queue(&name)?;
        if name.starts_with(TEMPORARY_PREFIX) || names_subscription(&name) {
            return Err(AddressError::Reserved.into());
        }
        let queue = self.queues.create_named(self.cx, name, terms.durable && !terms.exclusive)?;
        if self.cx.is_leader && !self.queues[queue].is_durable() {
            self.queues.record_as_transient(self.cx, queue, self.clients[client].key().filter(|_| terms.exclusive));
        }
        if terms.exclusive {
            self.make_exclusive(client, queue);
        }
        self.router.set_topics(self.cx, self.clients, self.queues, queue, Vec::new());
        self.set_terms(queue, terms)?;
        Ok(queue)
    }

    pub fn make_exclusive(&mut self, client: ClientId, queue: QueueRef) {
        self.sessions.lifetimes.owners.insert(queue, client);
        self.sessions.lifetimes.by_owner.insert((client, queue));
        self.await_answers(client, &self.queues[queue].name());
    }

    pub(super) fn is_owned(&self, queue: QueueRef) -> bool {
        self.sessions.lifetimes.owners.contains_key(&queue)
    }

    fn set_terms(&mut self, queue: QueueRef, terms: QueueTerms) -> Result<(), Refusal> {
        self.queues.set_terms(self.cx, queue, terms).map_err(|error| Refusal::Precondition(error.to_string().into()))
    }

    /// A queue from elsewhere is durable, which also serves a client that has not asked for that.
    fn declare_again(&mut self, queue_ref: QueueRef, name: &Name, terms: QueueTerms) -> Result<(), Refusal> {
        let queue = &self.queues[queue_ref];
        let own = queue.terms();
        if terms.exclusive != own.is_some_and(|own| own.exclusive) {
            return Err(Refusal::Locked(name.clone()));
        }
        if own.is_some_and(|own| own.durable != terms.durable) {
            return Err(inequivalent("durable", name, ""));
        }
        if terms.auto_delete != own.is_some_and(|own| own.auto_delete) {
            return Err(inequivalent("auto_delete", name, ""));
        }
        let (difference, remedy) = match own {
            Some(own) => (own.arguments.first_difference(&terms.arguments), ""),
            None if self.is_settled(name, &terms) || name.starts_with(TEMPORARY_PREFIX) => {
                (terms.arguments.first_unmet_by(queue.settings()), ", whose settings an operator has declared")
            }
            None => return self.set_terms(queue_ref, terms),
        };
        difference.map_or(Ok(()), |argument| Err(inequivalent(argument, name, remedy)))
    }

    /// Starts the time of a queue with `x-expires` afresh.
    pub fn note_use(&mut self, queue: QueueRef) {
        let Some(expires) = self.queues[queue].terms().and_then(|terms| terms.arguments.expires) else { return };
        let (lifetimes, time) = (&mut self.sessions.lifetimes, self.cx.now + expires);
        lifetimes.cancel_timer(self.cx, queue);
        if time != Time::NEVER && !self.queues[queue].is_deleted() {
            lifetimes.unused_at.insert(queue, time);
            self.cx.timers.set(time, Timer::UnusedQueue(queue));
        }
    }

    pub fn delete_if_expired(&mut self, queue: QueueRef) {
        self.sessions.lifetimes.unused_at.remove(&queue);
        if self.queues[queue].subscribers() == 0 {
            self.delete_queue(queue);
        }
    }

    /// A consumer that has counted is gone or cancelled.
    pub(super) fn subscriber_left(&mut self, queue_ref: QueueRef) {
        let Some(queue) = self.queues.get(queue_ref).filter(|queue| queue.subscribers() == 0 && !queue.is_deleted())
        else {
            return;
        };
        if queue.terms().is_some_and(|terms| terms.auto_delete) {
            self.delete_queue(queue_ref)
        } else {
            self.note_use(queue_ref)
        }
    }

    pub(super) fn delete_exclusive_queues(&mut self, client: ClientId) {
        while let Some(&(owner, queue)) =
            self.sessions.lifetimes.by_owner.range((client, QueueRef::from_index(0))..).next()
            && owner == client
        {
            self.delete_queue(queue);
        }
    }
}
