//! A bridge's new subscription begins with a stored copy of each retained message that it matches.

use std::sync::Arc;

use super::Core;
use super::jobs::{Job, PORTION};
use super::routing::Target;
use crate::memory::Pressure;
use crate::state::{Found, QueueRef};
use crate::{Envelope, Fact, Name, RetainedScan};

fn fact(core: &Core, at: QueueRef, filter: Name) -> Fact {
    Fact::RetainedScan(core.queues[at].id, RetainedScan { filter, ..RetainedScan::default() })
}

impl Core {
    pub(super) fn begin_retained_copy(&mut self, at: QueueRef, filter: Name) {
        self.queues[at].retained_copy = Some(Box::new(self.retained.search(&filter)));
        self.journal.put(fact(self, at, filter));
        self.jobs.push_back(Job::CopyRetained(at));
    }

    /// True if there is more. It waits for memory and disk, but passes the queue's own limits.
    pub(super) fn copy_some_retained(&mut self, at: QueueRef) -> bool {
        if self.queues.get(at).is_none_or(|queue| queue.is_deleted()) {
            return false;
        }
        if self.disk_is_low || self.memory.pressure() == Pressure::Full {
            self.jobs_awaiting_room.push(Job::CopyRetained(at));
            return false;
        }
        let Some(mut search) = self.queues[at].retained_copy.take() else { return false };
        let subscription = self.queues[at].subscriptions.iter().next();
        let rights = subscription.and_then(|(filter, options)| self.rights_on_route(at, filter, options));
        for _ in 0..PORTION {
            self.slice.spend(1);
            match self.retained.step(&mut search) {
                Found::Match(envelope) if rights.as_ref().is_none_or(|rights| rights.may_see_on_topic(&envelope)) => {
                    let mut copy = Envelope::clone(&envelope);
                    copy.durable = true;
                    self.place(Target::whole(at), &Arc::new(copy));
                    self.journal.count_copy(envelope.size());
                    if !self.journal.has_room() {
                        break;
                    }
                }
                Found::Match(_) | Found::NotYet => {}
                Found::End => {
                    self.journal.delete(fact(self, at, Name::default()));
                    return false;
                }
            }
        }
        self.queues[at].retained_copy = Some(search);
        true
    }
}
