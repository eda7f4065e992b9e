//! Creating queues and deleting them.
//!
//! A deleted queue is gone for clients at once. What it held is removed by a job.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::{Queue, QueuePolicy, Queues};
use crate::clients::Clients;
use crate::context::{Context, JOB_STEPS, Job, QueueRef};
use crate::model::view::DeclaredBy;
use crate::model::{
    AddressError, ClientKey, Ending, Event, Fact, Key, Name, QueueId, QueueKind, Refusal, TEMPORARY_PREFIX,
};

/// Finds and counts the queues that have not been deleted.
#[derive(Default)]
pub(super) struct Directory {
    by_kind: HashMap<QueueKind, QueueRef>,
    /// There may be very many sessions, and this key is less than half the size.
    sessions: HashMap<Name, QueueRef>,
    /// Most messages go to the same named queue as the one before.
    last_named: Option<(Name, QueueRef)>,
    /// The queues that an operator sees as such, which leaves out sessions and private subscriptions.
    listed: BTreeSet<(Name, QueueRef)>,
    /// This counts the queues that are no sessions.
    others: usize,
}

impl Directory {
    pub fn find(&self, kind: &QueueKind) -> Option<QueueRef> {
        if let QueueKind::Session(client) = kind { self.sessions.get(client) } else { self.by_kind.get(kind) }.copied()
    }

    /// The listed queues in the order of their names, from `name` on.
    pub fn listed_from(&self, name: &str) -> impl Iterator<Item = &(Name, QueueRef)> + use<'_> {
        self.listed.range((Name::new(name), QueueRef::from_index(0))..)
    }

    pub fn len(&self) -> usize {
        self.sessions.len() + self.others
    }

    fn insert(&mut self, queue_ref: QueueRef, queue: &Queue) {
        if let QueueKind::Session(client) = &queue.kind {
            self.sessions.insert(client.clone(), queue_ref);
            return;
        }
        self.others += 1;
        if queue.kind != QueueKind::Private {
            self.by_kind.insert(queue.kind.clone(), queue_ref);
        }
        if !queue.policy.ignores_groups() {
            self.listed.insert((queue.name(), queue_ref));
        }
    }

    fn remove(&mut self, queue_ref: QueueRef, queue: &Queue) {
        if let QueueKind::Session(client) = &queue.kind {
            self.sessions.remove(client);
            return;
        }
        self.others -= 1;
        self.by_kind.remove(&queue.kind);
        self.last_named = None;
        if !queue.policy.ignores_groups() {
            self.listed.remove(&(queue.name(), queue_ref));
        }
    }
}

impl Queues {
    pub fn listed_count(&self) -> usize {
        self.directory.listed.len()
    }

    /// The queue that an address names. It is created on first use, unless it is a temporary one.
    #[inline]
    pub fn find_or_create_named(&mut self, cx: &mut Context, name: &Name) -> Result<QueueRef, Refusal> {
        if let Some((last, queue)) = &self.directory.last_named
            && last == name
        {
            return Ok(*queue);
        }
        let queue = self.look_up_or_create_named(cx, name)?;
        self.directory.last_named = Some((name.clone(), queue));
        Ok(queue)
    }

    fn look_up_or_create_named(&mut self, cx: &mut Context, name: &Name) -> Result<QueueRef, Refusal> {
        let kind = QueueKind::Named(name.clone());
        match self.find_named(name) {
            Some(queue) => Ok(queue),
            None if name.starts_with(TEMPORARY_PREFIX) => Err(Refusal::NotFound(name.clone())),
            None if kind.has_reserved_name() => Err(AddressError::Reserved.into()),
            None => self.create(cx, kind),
        }
    }

    /// Creates a queue of a kind that does not exist yet.
    pub fn create(&mut self, cx: &mut Context, kind: QueueKind) -> Result<QueueRef, Refusal> {
        self.check_memory_for(cx, &kind)?;
        self.check_count_for(cx, &kind)?;
        Ok(self.create_unchecked(cx, kind, false))
    }

    pub fn create_subscription(
        &mut self,
        cx: &mut Context,
        kind: QueueKind,
        is_shared: bool,
    ) -> Result<QueueRef, Refusal> {
        self.check_memory_for(cx, &kind)?;
        self.check_count_for(cx, &kind)?;
        Ok(self.create_unchecked(cx, kind, is_shared))
    }

    /// A client may ask for a named queue that does not outlast the broker.
    pub fn create_named(&mut self, cx: &mut Context, name: Name, is_durable: bool) -> Result<QueueRef, Refusal> {
        let kind = QueueKind::Named(name);
        self.check_memory_for(cx, &kind)?;
        self.check_count_for(cx, &kind)?;
        let id = QueueId(cx.journal.next_seq().0);
        let queue = self.add_queue(cx, id, kind, false);
        if is_durable {
            self.make_durable(cx, queue);
        }
        Ok(queue)
    }

    /// The memory budget is not asked, because a session that ends with its connection may always be opened.
    pub fn create_for_session(&mut self, cx: &mut Context, kind: QueueKind) -> Result<QueueRef, Refusal> {
        self.check_count_for(cx, &kind)?;
        Ok(self.create_unchecked(cx, kind, false))
    }

    fn check_memory_for(&self, cx: &Context, kind: &QueueKind) -> Result<(), Refusal> {
        let (category, bytes) = Queue::memory_cost(kind);
        cx.memory.check_space(category, bytes)
    }

    fn check_count_for(&self, cx: &Context, kind: &QueueKind) -> Result<(), Refusal> {
        let (key, limit, count) = match kind {
            QueueKind::Session(_) => ("sessions", cx.limits().sessions, self.directory.sessions.len()),
            _ => ("queues", cx.limits().queues, self.directory.others),
        };
        if count >= limit { Err(Refusal::limit(key, limit)) } else { Ok(()) }
    }

    /// Creates a named queue whatever the limits say, for dead letters or for the configuration file.
    pub fn create_required(&mut self, cx: &mut Context, name: Name) -> QueueRef {
        self.create_unchecked(cx, QueueKind::Named(name), false)
    }

    fn create_unchecked(&mut self, cx: &mut Context, kind: QueueKind, is_shared: bool) -> QueueRef {
        let id = QueueId(cx.journal.next_seq().0);
        let is_durable = match &kind {
            QueueKind::Named(_) => true,
            QueueKind::Subscription(name) => name.durable,
            _ => false,
        };
        let queue = self.add_queue(cx, id, kind, is_shared);
        if is_durable {
            self.make_durable(cx, queue);
        }
        queue
    }

    pub(super) fn add_queue(&mut self, cx: &mut Context, id: QueueId, kind: QueueKind, is_shared: bool) -> QueueRef {
        let (category, bytes) = Queue::memory_cost(&kind);
        cx.memory.add(category, bytes);
        let policy = QueuePolicy::of(&kind, is_shared);
        let (settings, declared_by) = self.config.settings_for(&kind, policy);
        let mut queue = Queue::new(id, kind, policy, settings);
        queue.declared_by = declared_by;
        let queue_ref = self.queues.insert(queue);
        self.directory.insert(queue_ref, &self.queues[queue_ref]);
        queue_ref
    }

    pub fn make_durable(&mut self, cx: &mut Context, queue: QueueRef) {
        let queue = &mut self.queues[queue];
        if queue.is_durable {
            return;
        }
        queue.is_durable = true;
        if std::mem::take(&mut queue.is_transient) {
            cx.journal.delete(Fact::Transient(queue.id, None));
        }
        cx.journal.put(Fact::Queue(queue.id, queue.kind.clone()));
        if queue.is_paused {
            cx.journal.put(Fact::Paused(queue.id));
        }
    }

    pub fn record_as_transient(&mut self, cx: &mut Context, queue: QueueRef, owner: Option<ClientKey>) {
        let queue = &mut self.queues[queue];
        queue.is_transient = true;
        cx.journal.put(Fact::Queue(queue.id, queue.kind.clone()));
        cx.journal.put(Fact::Transient(queue.id, owner));
    }

    /// Ends the queue's consumers and hides it. The caller removes its filters, and then calls
    /// [`Self::continue_deleting`].
    pub fn begin_deleting(&mut self, cx: &mut Context, clients: &mut Clients, queue_ref: QueueRef) {
        let start = cx.journal.position();
        while let Some(&consumer) = self.queues[queue_ref].consumers.last() {
            let (client, link) = (self.consumers[consumer].client, self.consumers[consumer].link);
            self.remove_consumer(cx, clients, consumer, Ending::Unseen);
            clients.reply(cx, client, cx.journal.commit_point_since(start), Event::Detached(link, Refusal::Deleted));
        }
        let queue = &self.queues[queue_ref];
        if queue.declared_by == DeclaredBy::Api && matches!(queue.kind, QueueKind::Named(_)) {
            cx.journal.delete(Fact::Declared(queue.id, Name::default()));
            self.config.queue_overrides.remove(&queue.id);
        }
        if queue.is_transient {
            cx.journal.delete(Fact::Transient(queue.id, None));
        }
        if queue.terms.is_some() && queue.is_recorded() {
            cx.journal.delete(Fact::Terms(queue.id, Default::default()));
        }
        if queue.is_paused && queue.is_durable {
            cx.journal.delete(Fact::Paused(queue.id));
        }
        // A restart removes whatever is left of a queue that it does not know.
        if queue.is_recorded() {
            cx.journal.delete(Fact::Queue(queue.id, queue.kind.clone()));
        }
        self.mark_deleted(cx, queue_ref);
    }

    pub(super) fn mark_deleted(&mut self, cx: &mut Context, queue: QueueRef) {
        self.directory.remove(queue, &self.queues[queue]);
        self.queues[queue].deletion = Some(Box::default());
        self.forget_expiries(cx, queue);
        cx.note_freed_space();
    }

    /// Takes the next steps of the job that removes what a deleted queue held, and at last the queue.
    pub fn continue_deleting(&mut self, cx: &mut Context, queue_ref: QueueRef) {
        let is_emptied = self.discard_some_delayed_of_deleted(cx, queue_ref)
            && self.discard_some_lanes(cx, queue_ref)
            && self.queues[queue_ref].leaving_consumers == 0;
        if !is_emptied || self.discard_some_backlog(cx, queue_ref) {
            cx.jobs.schedule(Job::DeleteQueue(queue_ref));
        } else if self.queues[queue_ref].backlog.is_none() {
            self.forget_expiries(cx, queue_ref);
            let queue = self.queues.remove(queue_ref);
            let (category, bytes) = Queue::memory_cost(&queue.kind);
            cx.memory.remove(category, bytes + queue.terms_cost());
            cx.note_freed_space();
        }
    }

    /// Returns true once none is left.
    fn discard_some_delayed_of_deleted(&mut self, cx: &mut Context, queue: QueueRef) -> bool {
        let mut next = self.queues[queue].deletion.get_or_insert_default().next_delayed;
        let is_done = self.discard_some_delayed(cx, queue, &mut next);
        self.queues[queue].deletion.get_or_insert_default().next_delayed = next;
        is_done
    }

    /// Returns true once none is left.
    fn discard_some_lanes(&mut self, cx: &mut Context, queue_ref: QueueRef) -> bool {
        for _ in 0..JOB_STEPS {
            let queue = &mut self.queues[queue_ref];
            if queue.lane_slots.is_empty() {
                return true;
            }
            let slot = &mut queue.deletion.get_or_insert_default().next_lane_slot;
            let Some(&lane) = queue.lane_slots.get(*slot) else {
                *slot += 1;
                continue;
            };
            match self.lanes[lane].entries.head {
                Some(entry) => {
                    self.in_doubt.remove(&self.entries[entry].seq);
                    self.remove(cx, entry);
                }
                None => self.discard_lane(cx, lane),
            }
        }
        false
    }
}
