//! Deleting a queue together with its bindings.

use super::SessionManager;
use crate::context::{JOB_STEPS, Job, QueueRef};
use crate::model::QueueKind;

/// A filter takes a step for each of its levels.
const MAX_UNBINDING_STEPS: u64 = 8 * JOB_STEPS as u64;

impl SessionManager<'_> {
    /// Deletes a queue that lives only for its consumers or members, if it has none.
    pub fn delete_if_unused(&mut self, queue_ref: QueueRef) {
        let queue = &self.queues[queue_ref];
        let is_kept = match queue.kind() {
            QueueKind::Share { .. } => self.sessions.share_members.contains_key(&queue_ref),
            QueueKind::Subscription(name) => name.durable,
            QueueKind::Private => false,
            QueueKind::Named(_) | QueueKind::Temporary(_) | QueueKind::Session(_) => true,
        };
        if !is_kept && queue.consumers().is_empty() && !queue.is_deleted() {
            self.delete_queue(queue_ref);
        }
    }

    /// The job's first steps are taken at once, so a small queue needs no more.
    pub fn delete_queue(&mut self, queue: QueueRef) {
        self.forget_lifetime(queue);
        self.queues.begin_deleting(self.cx, self.clients, queue);
        self.continue_deleting(queue);
    }

    /// Takes the next steps of the job. The bindings go first, because they refer to the queue.
    pub fn continue_deleting(&mut self, queue: QueueRef) {
        if !self.queues.get(queue).is_some_and(|queue| queue.is_deleted()) {
            return;
        }
        let mut filters: Vec<_> =
            self.router.bindings_of(queue).take(JOB_STEPS).map(|(filter, _)| filter.clone()).collect();
        // The same input has to give the same records.
        filters.sort_unstable();
        let until = self.cx.slice.steps() + MAX_UNBINDING_STEPS;
        for filter in filters {
            self.unbind(queue, &filter);
            if self.cx.slice.steps() >= until {
                break;
            }
        }
        if !self.router.exchanges.remove_some_bindings_to(self.cx, queue) || self.router.binding_count(queue) > 0 {
            self.cx.jobs.schedule(Job::DeleteQueue(queue));
        } else {
            self.queues.continue_deleting(self.cx, queue);
        }
    }
}
