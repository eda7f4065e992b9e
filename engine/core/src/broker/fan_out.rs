//! A message for very many subscribers is taken at once, and given to them by a job.
//!
//! Its first record has the whole message, so a restart finishes the job: all get it, once. A subscriber that
//! is sent a later message gets this one first, so each subscriber's order is that of acceptance.

use std::sync::Arc;

use super::Core;
use super::jobs::{Job, PORTION};
use super::routing::Target;
use crate::state::QueueRef;
use crate::{Envelope, Fact, QueueId, Record};

pub(super) struct FanOut {
    envelope: Arc<Envelope>,
    /// By falling id, so that one id tells which are left.
    targets: Vec<(QueueId, Target)>,
    /// Those that have had it out of turn, or have subscribed too late for it.
    exceptions: Vec<QueueId>,
}

/// What a restart knows of a fan-out.
pub(super) struct Interrupted {
    pub envelope: Arc<Envelope>,
    pub next: QueueId,
    pub exceptions: Vec<QueueId>,
}

impl Core {
    pub(super) fn begin_fan_out(&mut self, envelope: &Arc<Envelope>, targets: Vec<Target>) {
        let mut owed = Vec::with_capacity(targets.len());
        for target in targets.into_iter().rev() {
            let queue = &mut self.queues[target.queue];
            queue.is_owed = true;
            owed.push((queue.id, target));
        }
        self.slice.spend(owed.len() as u64);
        owed.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(*id));
        if envelope.durable {
            self.journal.put(Fact::FanOut(envelope.clone()));
        }
        self.fan_out = Some(FanOut { envelope: envelope.clone(), targets: owed, exceptions: Vec::new() });
        self.jobs.push_back(Job::FanOut);
    }

    /// Call it before a queue gets anything later than the fan-out: a message, or a filter.
    pub(super) fn catch_up_with_fan_out(&mut self, at: QueueRef) {
        let (Some(fan_out), queue) = (&mut self.fan_out, &mut self.queues[at]) else { return };
        if fan_out.envelope.durable && fan_out.exceptions.last() != Some(&queue.id) {
            fan_out.exceptions.push(queue.id);
            self.journal.write_lazily(Record::Put(Box::new(Fact::FannedOutTo(queue.id))));
        }
        if std::mem::take(&mut queue.is_owed)
            && let Ok(place) = fan_out.targets.binary_search_by(|(id, _)| queue.id.cmp(id))
        {
            let (target, envelope) = (fan_out.targets[place].1.clone(), fan_out.envelope.clone());
            self.place(target, &envelope);
        }
    }

    /// True if there is more.
    pub(super) fn continue_fan_out(&mut self) -> bool {
        let Some(FanOut { envelope, mut targets, exceptions }) = self.fan_out.take() else { return false };
        for (id, target) in targets.drain(targets.len().saturating_sub(PORTION)..).rev() {
            if self.queues.get(target.queue).is_some_and(|queue| queue.id == id && queue.is_owed && !queue.is_deleted())
            {
                self.queues[target.queue].is_owed = false;
                self.place(target, &envelope);
            }
        }
        self.slice.spend(PORTION as u64 / 8);
        let next = targets.last().map(|(id, _)| *id);
        match next {
            _ if !envelope.durable => {}
            Some(next) => self.journal.write_lazily(Record::Put(Box::new(Fact::FannedOutBelow(next)))),
            None => {
                let mut key = Envelope::clone(&envelope);
                key.payload = Default::default();
                self.journal.delete(Fact::FanOut(key.into()));
                self.journal.delete(Fact::FannedOutBelow(QueueId::default()));
                exceptions.iter().for_each(|&id| self.journal.delete(Fact::FannedOutTo(id)));
            }
        }
        self.fan_out = next.map(|_| FanOut { envelope, targets, exceptions });
        self.may_have_room |= next.is_none();
        next.is_some()
    }

    /// For another wide message that cannot wait its turn.
    pub(super) fn finish_fan_out(&mut self) {
        while self.continue_fan_out() {}
    }

    pub(super) fn resume_fan_out(&mut self, Interrupted { envelope, next, mut exceptions }: Interrupted) {
        let mut targets = Vec::new();
        // Only a temporary topic can be refused, and that has ended with its subscribers.
        let _ = self.route(&envelope, &mut targets);
        exceptions.sort_unstable();
        let is_owed = |id: QueueId| id >= next && exceptions.binary_search(&id).is_err();
        targets.retain(|target| is_owed(self.queues[target.queue].id));
        self.begin_fan_out(&envelope, targets);
        if let Some(fan_out) = &mut self.fan_out {
            fan_out.exceptions = exceptions;
        }
    }
}
