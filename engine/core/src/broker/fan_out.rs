//! A message for very many subscribers is taken at once, and given to them by a job.
//!
//! Its first record has the whole message, so a restart finishes the job: all get it, once. A later message for
//! a subscriber that is still owed this one waits, so each subscriber's order is that of acceptance.

use std::sync::Arc;

use super::Core;
use super::jobs::{Job, PORTION};
use super::routing::Target;
use crate::{Envelope, Fact, QueueId, Record};

pub(super) struct FanOut {
    envelope: Arc<Envelope>,
    /// By falling id, so that one id tells which are left.
    targets: Vec<(QueueId, Target)>,
}

impl Core {
    /// Of `targets`, those below the id `from` have had it.
    pub(super) fn begin_fan_out(&mut self, envelope: &Arc<Envelope>, targets: Vec<Target>, from: QueueId) {
        let mut owed = Vec::with_capacity(targets.len());
        for target in targets.into_iter().rev() {
            let queue = &mut self.queues[target.queue];
            if queue.id >= from {
                queue.is_owed = true;
                owed.push((queue.id, target));
            }
        }
        owed.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(*id));
        if envelope.durable {
            self.journal.put(Fact::FanOut(envelope.clone()));
        }
        self.fan_out = Some(FanOut { envelope: envelope.clone(), targets: owed });
        self.jobs.push_back(Job::FanOut);
    }

    /// True if there is more.
    pub(super) fn continue_fan_out(&mut self) -> bool {
        let Some(FanOut { envelope, mut targets }) = self.fan_out.take() else { return false };
        for (id, target) in targets.drain(targets.len().saturating_sub(PORTION)..).rev() {
            self.slice.spend(1);
            if self.queues.get(target.queue).is_some_and(|queue| queue.id == id && !queue.is_deleted()) {
                self.queues[target.queue].is_owed = false;
                self.place(target, &envelope);
            }
        }
        let next = targets.last().map(|(id, _)| *id);
        match next {
            _ if !envelope.durable => {}
            Some(next) => self.journal.write_lazily(Record::Put(Box::new(Fact::FannedOutBelow(next)))),
            None => {
                let mut key = Envelope::clone(&envelope);
                key.payload = Default::default();
                self.journal.delete(Fact::FanOut(key.into()));
                self.journal.delete(Fact::FannedOutBelow(QueueId::default()));
            }
        }
        self.fan_out = next.map(|_| FanOut { envelope, targets });
        self.may_have_room |= next.is_none();
        next.is_some()
    }

    /// For a message that cannot wait its turn.
    pub(super) fn finish_fan_out(&mut self) {
        while self.continue_fan_out() {}
    }

    pub(super) fn resume_fan_out(&mut self, envelope: &Arc<Envelope>, from: QueueId) {
        let mut targets = Vec::new();
        // Only a temporary topic can be refused, and that has ended with its subscribers.
        let _ = self.route(envelope, &mut targets);
        self.begin_fan_out(envelope, targets, from);
    }
}
