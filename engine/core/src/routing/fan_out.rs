//! Giving a message to its targets. If they are very many, it is taken at once and given to them by a job.
//!
//! The job's first record has the whole message, so a restart finishes it and all get the message once. A subscriber
//! that is sent a later message gets this one first, so each subscriber's order is that of acceptance.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Router;
use crate::clients::Clients;
use crate::context::{Context, JOB_STEPS, Job, QueueRef};
use crate::model::{Envelope, Fact, QueueId};
use crate::queues::{Queues, Target};

/// These go by falling id, so that one id tells which are left. One that was served out of turn is `None`.
pub(super) type OwedTargets = Vec<(QueueId, Option<Target>)>;

pub(super) struct FanOut {
    envelope: Arc<Envelope>,
    targets: OwedTargets,
    /// The queues that have had the message out of turn, or have subscribed too late for it.
    exceptions: Vec<QueueId>,
}

/// What a restart knows of a fan-out.
pub(crate) struct InterruptedFanOut {
    pub envelope: Arc<Envelope>,
    pub next: QueueId,
    pub exceptions: Vec<QueueId>,
}

impl FanOut {
    fn take_target(&mut self, queue: QueueId) -> Option<Target> {
        let index = self.targets.binary_search_by(|(id, _)| queue.cmp(id)).ok()?;
        self.targets[index].1.take()
    }

    fn record_exception(&mut self, cx: &mut Context, queue: QueueId) {
        if self.envelope.durable && self.exceptions.last() != Some(&queue) {
            self.exceptions.push(queue);
            cx.journal.put_lazily(Fact::FannedOutTo(queue));
        }
    }

    fn record_end(self, cx: &mut Context) {
        let mut key = Envelope::clone(&self.envelope);
        key.payload = Default::default();
        cx.journal.delete(Fact::FanOut(key.into()));
        cx.journal.delete(Fact::FannedOutBelow(QueueId::default()));
        for queue in self.exceptions {
            cx.journal.delete(Fact::FannedOutTo(queue));
        }
    }
}

impl Router {
    pub fn is_fanning_out(&self) -> bool {
        self.fan_out.is_some()
    }

    pub fn needs_fan_out_job(&self, targets: &[Target]) -> bool {
        targets.len() > self.max_fan_out_per_turn
    }

    /// Gives a message to one queue, after any earlier message that a fan-out job still owes that queue.
    #[inline]
    pub fn place(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        queues: &mut Queues,
        target: Target,
        envelope: &Arc<Envelope>,
    ) {
        if let Some(fan_out) = &mut self.fan_out
            && let Some(owed) = fan_out.take_target(queues[target.queue].id())
        {
            fan_out.record_exception(cx, queues[target.queue].id());
            queues.place(cx, clients, owed, &fan_out.envelope);
        }
        queues.place(cx, clients, target, envelope);
    }

    /// Call it before a queue gets a route. Otherwise a restart would give the queue a message that is older.
    pub fn catch_up_with_fan_out(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        queues: &mut Queues,
        queue: QueueRef,
    ) {
        let Some(fan_out) = &mut self.fan_out else { return };
        fan_out.record_exception(cx, queues[queue].id());
        if let Some(owed) = fan_out.take_target(queues[queue].id()) {
            queues.place(cx, clients, owed, &fan_out.envelope);
        }
    }

    /// Call it before a new queue gets a route.
    pub(super) fn leave_out_of_fan_out(&mut self, cx: &mut Context, queue: QueueId) {
        if let Some(fan_out) = &mut self.fan_out {
            fan_out.record_exception(cx, queue);
        }
    }

    /// Leaves `found` empty.
    pub fn begin_fan_out(
        &mut self,
        cx: &mut Context,
        queues: &Queues,
        envelope: &Arc<Envelope>,
        found: &mut Vec<Target>,
    ) {
        cx.slice.spend(found.len() as u64);
        let mut targets = std::mem::take(&mut self.spare_targets);
        // Routes are mostly in the order of their ids, so reversing them leaves little to sort.
        targets.extend(found.drain(..).rev().map(|target| (queues[target.queue].id(), Some(target))));
        targets.sort_unstable_by_key(|(id, _)| Reverse(*id));
        if envelope.durable {
            cx.journal.put(Fact::FanOut(envelope.clone()));
        }
        self.fan_out = Some(FanOut { envelope: envelope.clone(), targets, exceptions: Vec::new() });
        cx.jobs.schedule(Job::FanOut);
    }

    /// Takes the next steps of the job.
    pub fn continue_fan_out(&mut self, cx: &mut Context, clients: &mut Clients, queues: &mut Queues) {
        self.place_next_targets(cx, clients, queues);
        if self.is_fanning_out() {
            cx.jobs.schedule(Job::FanOut);
        }
    }

    /// Does all the rest at once, for another wide message that cannot wait its turn.
    pub fn finish_fan_out(&mut self, cx: &mut Context, clients: &mut Clients, queues: &mut Queues) {
        while self.is_fanning_out() {
            self.place_next_targets(cx, clients, queues);
        }
    }

    fn place_next_targets(&mut self, cx: &mut Context, clients: &mut Clients, queues: &mut Queues) {
        let Some(mut fan_out) = self.fan_out.take() else { return };
        let first = fan_out.targets.len().saturating_sub(JOB_STEPS);
        for (id, target) in fan_out.targets.drain(first..).rev() {
            if let Some(target) = target
                && queues.get(target.queue).is_some_and(|queue| queue.id() == id && !queue.is_deleted())
            {
                queues.place(cx, clients, target, &fan_out.envelope);
            }
        }
        cx.slice.spend(JOB_STEPS as u64 / 8);
        let is_recorded = fan_out.envelope.durable;
        if let Some(&(next, _)) = fan_out.targets.last() {
            if is_recorded {
                cx.journal.put_lazily(Fact::FannedOutBelow(next));
            }
            self.fan_out = Some(fan_out);
        } else {
            self.spare_targets = std::mem::take(&mut fan_out.targets);
            if is_recorded {
                fan_out.record_end(cx);
            }
            cx.note_freed_space();
        }
    }

    pub fn resume_fan_out(&mut self, cx: &mut Context, queues: &Queues, interrupted: InterruptedFanOut) {
        let InterruptedFanOut { envelope, next, mut exceptions } = interrupted;
        let mut targets = Vec::new();
        // A temporary topic has ended with its subscribers.
        if self.check_exists(&envelope.address).is_ok() {
            self.route_to_many(cx, queues, &envelope, &mut targets);
        }
        exceptions.sort_unstable();
        let is_owed = |id: QueueId| id >= next && exceptions.binary_search(&id).is_err();
        targets.retain(|target| is_owed(queues[target.queue].id()));
        self.begin_fan_out(cx, queues, &envelope, &mut targets);
        if let Some(fan_out) = &mut self.fan_out {
            fan_out.exceptions = exceptions;
        }
    }
}
