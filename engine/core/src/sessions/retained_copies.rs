//! A bridge's new subscription begins with a stored copy of each retained message that it matches.
//!
//! Unlike an MQTT session's replay, the copies have lanes and survive a restart, as all of a bridge's messages do.

use std::sync::Arc;

use super::SessionManager;
use crate::context::{JOB_STEPS, Job, Pressure, QueueRef};
use crate::model::{Envelope, Fact, Name, QueueId, RetainedScan};
use crate::queues::Target;
use crate::retained::Found;

/// A copy starts from the beginning after a restart, so its record needs no position.
fn record_of(queue: QueueId, filter: Name) -> Fact {
    Fact::RetainedScan(queue, RetainedScan { filter, ..RetainedScan::default() })
}

impl SessionManager<'_> {
    pub fn begin_retained_copy(&mut self, queue: QueueRef, filter: Name) {
        let id = self.queues[queue].id();
        self.sessions.retained_copies.insert(queue, (id, self.retained.search(&filter)));
        self.cx.journal.put(record_of(id, filter));
        self.cx.jobs.schedule(Job::CopyRetained(queue));
    }

    /// Takes the next steps of the job. It waits for memory and disk, but passes the queue's own limits.
    pub fn continue_retained_copy(&mut self, queue: QueueRef) {
        let Some((id, mut search)) = self.sessions.retained_copies.remove(&queue) else { return };
        if !self.queues.get(queue).is_some_and(|queue| queue.id() == id && !queue.is_deleted()) {
            return;
        }
        if self.cx.is_disk_low() || self.cx.memory.pressure() == Pressure::Full {
            self.sessions.retained_copies.insert(queue, (id, search));
            return self.cx.jobs.schedule_after_freed_space(Job::CopyRetained(queue));
        }
        let binding = self.router.bindings_of(queue).next();
        let rights = binding.and_then(|(filter, options)| self.route_filter(queue, filter, options, None).rights);
        for _ in 0..JOB_STEPS {
            self.cx.slice.spend(1);
            match self.retained.step(&mut search) {
                Found::Match(envelope) if rights.as_ref().is_none_or(|rights| rights.may_see_on_topic(&envelope)) => {
                    let mut copy = Envelope::clone(&envelope);
                    copy.durable = true;
                    self.router.place(self.cx, self.clients, self.queues, Target::new(queue), &Arc::new(copy));
                    self.cx.journal.count_copy(envelope.size());
                    if !self.cx.journal.has_space() {
                        break;
                    }
                }
                Found::Match(_) | Found::NotYet => {}
                Found::End => return self.cx.journal.delete(record_of(id, Name::default())),
            }
        }
        self.sessions.retained_copies.insert(queue, (id, search));
        self.cx.jobs.schedule(Job::CopyRetained(queue));
    }
}
