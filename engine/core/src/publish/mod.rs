//! Taking a message in: into all the queues that want it, or into none.

mod branches;
mod bridges;
mod dead_letters;
mod failed_channels;
mod plan;
mod receipts;
mod runs;
mod senders;
mod transactions;
mod waiting;

use std::sync::Arc;

use branches::Branches;
use bridges::Bridges;
use failed_channels::FailedChannels;
use plan::{OnFull, Spread};
use receipts::Receipts;
use runs::RunTargets;
pub(crate) use runs::begins_run;
use waiting::WaitingPublishes;

use crate::clients::Clients;
use crate::context::{AdmitError, CommitPoint, Context, WaitReason};
use crate::model::view::Step;
use crate::model::{ClientId, Direction, DropCause, Envelope, Event, LinkId, MemoryUse, Publish, Refusal};
use crate::queues::{Queues, Target};
use crate::retained::Retained;
use crate::routing::Router;

/// What this part owns. The public fields are types that keep their own rules.
#[derive(Default)]
pub(crate) struct PublishState {
    pub waiting: WaitingPublishes,
    pub receipts: Receipts,
    pub bridges: Bridges,
    pub branches: Branches,
    pub failed_channels: FailedChannels,
    /// This is empty between publishes, and saves each one an allocation.
    targets: Vec<Target>,
    run_targets: RunTargets,
}

impl PublishState {
    /// Also adds this part's memory, counted afresh, to `recount`.
    pub fn check_invariants(
        &self,
        cx: &Context,
        clients: &Clients,
        queues: &Queues,
        recount: &mut MemoryUse,
    ) -> anyhow::Result<()> {
        self.branches.check_invariants(cx, clients, recount)?;
        self.waiting.check_invariants(clients, recount)?;
        self.receipts.check_invariants(queues, recount)
    }
}

/// This part's state, and the other parts that a publish goes through. It is borrowed for one command.
pub(crate) struct Publisher<'a> {
    pub state: &'a mut PublishState,
    pub cx: &'a mut Context,
    pub clients: &'a mut Clients,
    pub retained: &'a mut Retained,
    pub queues: &'a mut Queues,
    pub router: &'a mut Router,
    /// The command comes again after a failover, so queues that store nothing may have had its messages.
    pub is_replay: bool,
}

impl Publisher<'_> {
    /// Takes a client's message, refuses it, or keeps it until there is space.
    pub fn publish(&mut self, client: ClientId, link: LinkId, mut publish: Publish) {
        if !publish.envelope.is_composite() {
            self.prepare(client, &mut publish.envelope);
        }
        // It may not overtake the publishes of its link that wait already.
        let reason = match self.state.waiting.reason_of(client, link) {
            Some(reason) => reason,
            None => match self.try_publish(client, link, &publish, OnFull::Wait) {
                Ok(()) => return,
                Err(reason) => reason,
            },
        };
        self.keep_waiting(client, link, publish, reason);
    }

    fn prepare(&self, client: ClientId, envelope: &mut Arc<Envelope>) {
        self.resolve(envelope);
        bridges::drop_forbidden_topic(self.clients[client].permissions(), envelope);
        self.pass_on_right_to_answer(client, envelope);
    }

    /// Gives the message its true queue, or what a rule says about its topic.
    pub fn resolve(&self, envelope: &mut Arc<Envelope>) {
        if !envelope.needs_queue
            && let Some(address) = self.queues.resolve_qualified(&envelope.address)
        {
            Arc::make_mut(envelope).address = address;
        }
        self.router.apply_rules(envelope);
    }

    /// Takes or refuses the publish and answers it, or else returns what it has to wait for.
    fn try_publish(
        &mut self,
        client: ClientId,
        link: LinkId,
        publish: &Publish,
        on_full: OnFull,
    ) -> Result<(), WaitReason> {
        let sender = &self.clients[client];
        if sender.ignores_publishes() || self.state.failed_channels.has(client, || Some(link)) {
            return Ok(());
        }
        let start = self.cx.journal.position();
        let receipt = sender.session().zip(publish.receipt);
        let result = if receipt.is_some_and(|(session, packet)| self.state.receipts.has_inbound(session, packet)) {
            // It has been taken before, but may not be committed yet.
            self.cx.journal.request_commit();
            Ok(())
        } else if publish.envelope.is_composite() {
            self.take_in_composite(client, &publish.envelope, on_full)
        } else if let Err(refusal) = self.check_sender(client, &publish.envelope) {
            Err(refusal.into())
        } else {
            self.take_in(&publish.envelope, publish.confirm, on_full).map(|is_routed| {
                if !is_routed {
                    self.return_if_mandatory(client, link, &publish.envelope);
                }
            })
        };
        let Err(error) = result else {
            if publish.confirm {
                if let Some((session, packet)) = receipt {
                    self.state.receipts.add(self.cx, self.queues, session, Direction::Inbound, packet);
                }
                self.clients.confirm(self.cx, client, link, 1, self.cx.journal.commit_point_since(start));
            }
            return Ok(());
        };
        if let AdmitError::Rejected(queue, _) = error {
            self.forward_refused(queue, &publish.envelope);
        }
        let refusal = self.wait_or_refuse(client, error, on_full)?;
        self.cx.trace_unqueued(&publish.envelope, Step::Refused, Some(&refusal));
        let after = self.cx.journal.commit_point_since(start);
        if publish.is_on_channel && !refusal.is_transient() {
            self.state.failed_channels.add(client, link);
        }
        match refusal {
            _ if publish.confirm => self.clients.refuse(self.cx, client, after, Event::Refused(link, refusal)),
            Refusal::Forbidden(_) => self.clients.refuse(self.cx, client, after, Event::Denied(refusal)),
            _ => self.cx.count_drop(DropCause::Untaken, &refusal),
        }
        Ok(())
    }

    fn return_if_mandatory(&mut self, client: ClientId, link: LinkId, envelope: &Arc<Envelope>) {
        if envelope.is_mandatory {
            self.clients.reply(self.cx, client, CommitPoint::NONE, Event::Unroutable(link, envelope.clone()));
        }
    }

    /// Returns the refusal to give, or as an error what the publish waits for instead.
    #[cold]
    fn wait_or_refuse(&mut self, client: ClientId, error: AdmitError, on_full: OnFull) -> Result<Refusal, WaitReason> {
        let always_blocks = self.clients[client].always_blocks();
        let (reason, cause) = match error {
            // Such a client bounds what waits, and must be able to tell this from a queue that rejects.
            AdmitError::Blocked(..) if on_full == OnFull::Refuse && self.clients[client].hears_of_blocking() => {
                return Ok(Refusal::Memory);
            }
            _ if on_full == OnFull::Refuse => return Ok(error.into_refusal()),
            AdmitError::Blocked(reason, cause) => (reason, cause),
            AdmitError::Rejected(queue, cause) if always_blocks => (WaitReason::Queue(queue), cause),
            AdmitError::Refused(cause) if always_blocks && cause.is_transient() => (WaitReason::NewQueue, cause),
            AdmitError::Rejected(_, refusal) | AdmitError::Refused(refusal) => return Ok(refusal),
        };
        self.cx.notices.publisher_waits(self.cx.now, &cause, self.cx.memory.used());
        Err(reason)
    }

    /// Publishes one of the broker's own figures, which does not count as traffic.
    pub fn publish_internal(&mut self, envelope: Arc<Envelope>) {
        let published = self.cx.stats.published;
        self.publish_without_sender(envelope);
        self.cx.stats.published = published;
    }

    /// Publishes a message such as a will, whose sender can neither wait nor be refused.
    pub fn publish_without_sender(&mut self, mut envelope: Arc<Envelope>) {
        self.resolve(&mut envelope);
        if envelope.bridge_path().is_some() {
            Arc::make_mut(&mut envelope).extras_mut().bridge_path = None;
        }
        if let Err(error) = self.take_in(&envelope, false, OnFull::Refuse) {
            self.cx.count_drop(DropCause::Untaken, &error.into_refusal());
        }
    }

    #[cold]
    fn take_in_composite(
        &mut self,
        client: ClientId,
        envelope: &Arc<Envelope>,
        on_full: OnFull,
    ) -> Result<(), AdmitError> {
        let parts = self.check_sends(client, vec![envelope.clone()])?;
        let planned = self.plan_all(&parts, on_full)?;
        self.apply_all(planned);
        Ok(())
    }

    /// Unless it is `all_or_nothing`, a queue that cannot take the message is left out. Returns false if none wants it.
    fn take_in(&mut self, envelope: &Arc<Envelope>, all_or_nothing: bool, on_full: OnFull) -> Result<bool, AdmitError> {
        if self.state.bridges.is_echo(self.cx, envelope)? {
            return Ok(true);
        }
        let mut targets = std::mem::take(&mut self.state.targets);
        let result = self.plan(envelope, all_or_nothing, on_full, &mut targets).map(|()| !targets.is_empty());
        if result.is_ok() {
            self.apply(envelope, &mut targets, Spread::OverTurnsIfWide);
        }
        targets.clear();
        self.state.targets = targets;
        result
    }
}
