//! Publishes that follow each other to one address are taken together, so that rights and routes are looked up once.
//!
//! A run ends before the first message that needs more than a place in its queues. That one is published singly, so
//! every refusal and every wait has one way.

use std::sync::Arc;
use std::vec::IntoIter;

use super::Publisher;
use crate::context::cost;
use crate::model::{Address, ClientId, Command, Envelope, LinkId, Publish, QoS, Time};
use crate::queues::{MAX_RUN_BYTES, RunLimit, RunTarget, Target};

/// A run ends after about so many steps, so that other clients get their turn.
const MAX_STEPS: usize = 2048;
/// Handing a message to so many queues counts as one step. An entry is counted where it is made.
const TARGETS_PER_STEP: usize = 8;
/// A short run must not keep a long list alive, because no budget counts it.
const FIRST_CAPACITY: usize = 32;
const PREFETCH_DISTANCE: usize = 8;

/// What the publishes of a run have in common.
#[derive(PartialEq)]
struct RunTerms {
    link: LinkId,
    confirm: bool,
    qos: Option<QoS>,
    durable: bool,
    needs_queue: bool,
    has_group: bool,
    expires: bool,
}

impl RunTerms {
    /// Returns `None` for a command that is part of no run.
    #[inline(always)]
    fn of(command: &Command) -> Option<(Self, &Arc<Envelope>)> {
        let Command::Publish(link, Publish { envelope, confirm, receipt: None, .. }) = command else { return None };
        let Envelope { qos, durable, needs_queue, extras: None, retain: false, .. } = **envelope else { return None };
        let (has_group, expires) = (envelope.group.is_some(), envelope.expires_at != Time::NEVER);
        Some((Self { link: *link, confirm: *confirm, qos, durable, needs_queue, has_group, expires }, envelope))
    }
}

/// Tells whether the first two commands are publishes that could begin a run.
#[inline]
pub(crate) fn begins_run(commands: &[Command]) -> bool {
    let [first, second, ..] = commands else { return false };
    let (Some(first), Some(second)) = (RunTerms::of(first), RunTerms::of(second)) else { return false };
    let size = u64::from(first.1.size()) + u64::from(second.1.size());
    first.0 == second.0 && first.1.address == second.1.address && size <= MAX_RUN_BYTES / 2
}

/// The queues of a run. This is empty between runs, and saves each one its allocations.
#[derive(Default)]
pub(super) struct RunTargets {
    /// These admit and place each message by itself.
    one_by_one: Vec<Target>,
    /// These are given the whole run at its end.
    whole: Vec<RunTarget>,
}

impl Publisher<'_> {
    /// Takes publishes from the front of `commands`, and returns how many. That may be none.
    pub fn publish_run(&mut self, client: ClientId, commands: &mut IntoIter<Command>) -> usize {
        let mut targets = std::mem::take(&mut self.state.run_targets);
        let taken = self.try_publish_run(client, commands, &mut targets).unwrap_or(0);
        targets.one_by_one.clear();
        targets.whole.clear();
        self.state.run_targets = targets;
        taken
    }

    fn try_publish_run(
        &mut self,
        client: ClientId,
        commands: &mut IntoIter<Command>,
        targets: &mut RunTargets,
    ) -> Option<usize> {
        let (terms, first) = RunTerms::of(commands.as_slice().first()?)?;
        let address = first.address.clone();
        if !self.may_publish_run(client, terms.link, &address) {
            return None;
        }
        let start = self.cx.journal.position();
        let left = commands.len();
        let mut envelope = self.next_of_run(client, commands, (&terms, &address))?;
        self.cx.check_envelope(envelope).ok()?;
        let RunTargets { one_by_one, whole } = targets;
        self.router.route_by_address(self.cx, self.queues, envelope, one_by_one)?;
        self.queues.prefetch_subscribers(self.clients, one_by_one, self.cx.now);
        let (target_count, mut limit) = (one_by_one.len(), RunLimit::NONE);
        one_by_one.retain(|target| {
            let Some((target, own)) = self.queues.plan_run(self.cx, self.clients, target, envelope) else {
                return true;
            };
            whole.push(target);
            limit.add(own);
            false
        });

        let steps_each = 1 + limit.entries_each + one_by_one.len() + whole.len() / TARGETS_PER_STEP;
        let credit = limit.credit.at_most(MAX_STEPS.div_ceil(steps_each) as u64);
        let mut run = Vec::with_capacity(if whole.is_empty() { 0 } else { left.min(FIRST_CAPACITY) });
        let (mut count, mut bytes, mut memory) = (0, 0, 0);
        loop {
            memory += cost::envelope(envelope);
            if memory > MAX_RUN_BYTES || !self.place_one_by_one(envelope, one_by_one) {
                break;
            }
            (count, bytes) = (count + 1, bytes + u64::from(envelope.size()));
            let taken = commands.next();
            if let Some(Command::Publish(_, publish)) = taken
                && !whole.is_empty()
            {
                run.push(publish.envelope);
            }
            if !credit.lasts_after(count as u64, bytes) {
                break;
            }
            let Some(next) = self.next_of_run(client, commands, (&terms, &address)) else { break };
            envelope = next;
        }
        self.cx.slice.spend((count + count.max(1) * target_count / TARGETS_PER_STEP) as u64);
        if count > 0 {
            self.queues.place_run(self.cx, self.clients, whole, run, bytes);
            if terms.confirm {
                let after = self.cx.journal.commit_point_since(start);
                self.clients.confirm(self.cx, client, terms.link, count as u32, after);
            }
        }
        Some(count)
    }

    fn may_publish_run(&mut self, client: ClientId, link: LinkId, address: &Address) -> bool {
        let sender = &self.clients[client];
        !sender.ignores_publishes()
            && !self.state.failed_channels.has(client, || Some(link))
            && self.state.waiting.reason_of(client, link).is_none()
            && !self.clients.answerers.has_any_for(sender.user())
            && self.queues.resolve_qualified(address).is_none()
            && self.clients.check_send_to(client, address).is_ok()
    }

    /// Returns the next command's envelope, with the topic's rule applied, if it belongs to the run and may be sent.
    #[inline(always)]
    fn next_of_run<'c>(
        &self,
        client: ClientId,
        commands: &'c mut IntoIter<Command>,
        (terms, address): (&RunTerms, &Address),
    ) -> Option<&'c Arc<Envelope>> {
        if let Some(Command::Publish(_, later)) = commands.as_slice().get(PREFETCH_DISTANCE) {
            later.envelope.prefetch();
        }
        let command = commands.as_mut_slice().first_mut()?;
        RunTerms::of(command).filter(|(own, envelope)| own == terms && envelope.address == *address)?;
        let Command::Publish(_, Publish { envelope, .. }) = command else { return None };
        self.router.apply_rules(envelope);
        let is_allowed = self.clients[client].permissions().may_send_in(envelope.group.as_ref())
            && envelope.group.as_ref().is_none_or(|group| self.cx.check_group_name(group).is_ok());
        is_allowed.then_some(envelope)
    }

    /// Returns false, having done nothing, if one of the queues does not admit the message.
    #[inline(always)]
    fn place_one_by_one(&mut self, envelope: &Arc<Envelope>, targets: &[Target]) -> bool {
        if targets.iter().any(|target| self.queues.admit(self.cx, target, envelope).is_err()) {
            return false;
        }
        self.cx.stats.published += 1;
        self.cx.note_arrival(envelope);
        for target in targets {
            self.queues.place(self.cx, self.clients, target.clone(), envelope);
        }
        true
    }
}
