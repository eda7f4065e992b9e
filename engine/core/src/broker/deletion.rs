//! A deleted queue is gone for clients at once. What it held is removed by a job.

use super::Core;
use super::jobs::{Job, PORTION};
use crate::state::QueueRef;
use crate::view::DeclaredBy;
use crate::{Ending, Event, Fact, Name, QueueKind, Refusal, cost};

impl Core {
    pub(super) fn delete_queue(&mut self, at: QueueRef) {
        while let Some(&consumer) = self.queues[at].consumers.last() {
            let (client, link) = (self.consumers[consumer].client, self.consumers[consumer].link);
            self.remove_consumer(consumer, Ending::Unseen);
            self.reply(client, Event::Detached(link, Refusal::Deleted));
        }
        let queue = &self.queues[at];
        self.named.remove(&queue.kind);
        if !queue.is_session() {
            self.listed.remove(&(queue.name(), at));
        }
        if queue.declared_by == DeclaredBy::Api && matches!(queue.kind, QueueKind::Named(_)) {
            self.journal.delete(Fact::Declared(queue.id, Name::default()));
        }
        if queue.is_paused && queue.durable {
            self.journal.delete(Fact::Paused(queue.id));
        }
        // A restart removes whatever is left of a queue that it does not know.
        if queue.durable {
            self.journal.delete(Fact::Queue(queue.id, queue.kind.clone()));
        }
        self.stats.sessions -= usize::from(queue.is_session());
        self.mark_deleted(at);
        self.run_job(Job::Delete(at));
    }

    pub(super) fn mark_deleted(&mut self, at: QueueRef) {
        self.queues[at].deletion = Some(Box::default());
        self.deleted_queues += 1;
        self.forget_expiries(at);
        self.may_have_room = true;
    }

    /// True if there is more to do now.
    pub(super) fn continue_deleting(&mut self, at: QueueRef) -> bool {
        let Some(deletion) = self.queues.get(at).and_then(|queue| queue.deletion.as_ref()) else { return false };
        let mut next_delayed = deletion.next_delayed;
        if !self.remove_some_filters(at) {
            return true;
        }
        let has_no_delayed = self.discard_some_delayed(at, &mut next_delayed);
        self.queues[at].deletion.get_or_insert_default().next_delayed = next_delayed;
        if !has_no_delayed || !self.discard_some_lanes(at) {
            return true;
        }
        let has_more = self.discard_some_backlog(at);
        if self.queues[at].backlog.is_none() {
            self.forget_expiries(at);
            let queue = self.queues.remove(at);
            self.memory.remove(queue.kind.category(), cost::queue(&queue.kind));
            self.deleted_queues -= 1;
            self.may_have_room = true;
        }
        has_more
    }

    /// True once none is left.
    fn remove_some_filters(&mut self, at: QueueRef) -> bool {
        let mut filters: Vec<_> = self.queues[at].subscriptions.keys().take(PORTION).cloned().collect();
        filters.sort_unstable();
        for filter in filters {
            self.remove_subscription(at, &filter);
        }
        self.queues[at].subscriptions.is_empty()
    }

    /// True once none is left.
    fn discard_some_lanes(&mut self, at: QueueRef) -> bool {
        for _ in 0..PORTION {
            let queue = &mut self.queues[at];
            if queue.roster.is_empty() {
                return true;
            }
            let place = &mut queue.deletion.get_or_insert_default().next_lane;
            let Some(&lane) = queue.roster.get(*place) else {
                *place += 1;
                continue;
            };
            match self.lanes[lane].entries.head {
                Some(entry) => self.remove(entry),
                None => self.discard_lane(lane),
            }
        }
        false
    }
}
