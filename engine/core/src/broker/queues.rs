//! Finding and creating queues of every kind.

use smol_str::format_smolstr;

use super::Core;
use crate::cost;
use crate::state::{ClientId, Queue, QueueRef};
use crate::{
    Address, AddressError, Fact, LinkId, Name, QueueId, QueueKind, Refusal, SubscriptionOptions, TEMPORARY_PREFIX,
    names_subscription,
};

impl Core {
    /// The queue that an address names, created on first use; `None` for a topic.
    pub(super) fn resolve(&mut self, address: &Address) -> Result<Option<QueueRef>, Refusal> {
        match address {
            Address::Queue(name) => self.queue_named(name).map(Some),
            Address::Topic(topic) => self.check_topic_exists(topic).map(|()| None),
        }
    }

    pub(super) fn check_topic_exists(&self, topic: &Name) -> Result<(), Refusal> {
        if topic.starts_with(TEMPORARY_PREFIX) && !self.temporary_topics.contains(topic) {
            return Err(Refusal::NotFound(topic.clone()));
        }
        Ok(())
    }

    pub(super) fn queue_named(&mut self, name: &Name) -> Result<QueueRef, Refusal> {
        if name.starts_with(TEMPORARY_PREFIX) {
            let found = self.named.get(&QueueKind::Temporary(name.clone()));
            return found.copied().ok_or_else(|| Refusal::NotFound(name.clone()));
        }
        let kind = QueueKind::Named(name.clone());
        if names_subscription(name) && !self.named.contains_key(&kind) {
            return Err(AddressError::Reserved.into());
        }
        self.find_or_create(kind)
    }

    pub(super) fn find_or_create(&mut self, kind: QueueKind) -> Result<QueueRef, Refusal> {
        if let Some(&queue) = self.named.get(&kind) {
            return Ok(queue);
        }
        self.check_memory(kind.category(), cost::queue(&kind))?;
        self.create_within_limits(kind)
    }

    /// Whatever the memory budget says.
    pub(super) fn create_within_limits(&mut self, kind: QueueKind) -> Result<QueueRef, Refusal> {
        let limits = &self.settings.limits;
        let (key, limit, count) = match kind {
            QueueKind::Session(_) => ("sessions", limits.sessions, self.stats.sessions),
            _ => ("queues", limits.queues, self.queues.len() - self.stats.sessions - self.deleted_queues),
        };
        if count >= limit {
            return Err(Refusal::limit(key, limit));
        }
        Ok(self.create_queue(kind))
    }

    /// Whatever the limits say.
    pub(super) fn create_queue(&mut self, kind: QueueKind) -> QueueRef {
        let id = QueueId(self.journal.next_seq().0);
        let is_durable = match &kind {
            QueueKind::Named(_) => true,
            QueueKind::Subscription(name) => name.durable,
            _ => false,
        };
        let queue = self.add_queue(id, kind);
        if is_durable {
            self.make_durable(queue);
        }
        queue
    }

    pub(super) fn make_durable(&mut self, queue: QueueRef) {
        let queue = &mut self.queues[queue];
        if !std::mem::replace(&mut queue.durable, true) {
            self.journal.put(Fact::Queue(queue.id, queue.kind.clone()));
            if queue.is_paused {
                self.journal.put(Fact::Paused(queue.id));
            }
        }
    }

    pub(super) fn add_queue(&mut self, id: QueueId, kind: QueueKind) -> QueueRef {
        let is_ordinary = matches!(kind, QueueKind::Session(_) | QueueKind::Private);
        let at = self.queues.insert(Queue::new(id, kind.clone(), self.profiles.ordinary.clone(), is_ordinary));
        self.memory.add(kind.category(), cost::queue(&kind));
        let mut filters = Vec::new();
        match &kind {
            QueueKind::Private => return at,
            QueueKind::Session(_) => {
                self.queues[at].session = Some(Box::default());
                self.stats.sessions += 1;
            }
            QueueKind::Named(name) => {
                filters.extend(self.entry_in_file(name).iter().flat_map(|entry| entry.topics.clone()))
            }
            QueueKind::Share { filter, .. } => filters.push(filter.clone()),
            QueueKind::Subscription(_) => self.queues[at].by_arrival = Some(Default::default()),
            QueueKind::Temporary(_) => {}
        }
        if !is_ordinary {
            self.listed.insert((kind.name(), at));
            self.configure(at);
        }
        self.named.insert(kind, at);
        self.feed(at, filters);
        at
    }

    /// Sets the topics that feed a queue or a share.
    pub(super) fn feed(&mut self, queue: QueueRef, filters: Vec<Name>) {
        for filter in self.queues[queue].subscriptions.keys().cloned().collect::<Vec<_>>() {
            self.take_filter(queue, &filter);
            self.remove_route(queue, &filter);
        }
        for filter in filters {
            self.add_route(queue, &filter, &SubscriptionOptions::default(), None);
            self.put_filter(queue, filter, SubscriptionOptions::default());
        }
    }

    /// Deletes a queue that lives only for its consumers or members, if it has none.
    pub(super) fn delete_if_unused(&mut self, queue: QueueRef) {
        let Queue { kind, consumers, members, .. } = &self.queues[queue];
        let is_kept = match kind {
            QueueKind::Share { .. } => *members > 0,
            QueueKind::Subscription(name) => name.durable,
            QueueKind::Private => false,
            _ => true,
        };
        if !is_kept && consumers.is_empty() && !self.queues[queue].is_deleted() {
            self.delete_queue(queue);
        }
    }

    pub(super) fn create_temporary(&mut self, client: ClientId, link: LinkId, topic: bool) -> Result<Address, Refusal> {
        let name = format_smolstr!("{TEMPORARY_PREFIX}{}", self.journal.next_seq().0);
        let address = if topic { Address::Topic(name.clone()) } else { Address::Queue(name.clone()) };
        self.may_create(client, &address)?;
        if topic {
            self.temporary_topics.insert(name);
        } else {
            self.find_or_create(QueueKind::Temporary(name))?;
        }
        if let Some(replaced) = self.clients[client].temporaries.insert(link, address.clone()) {
            self.delete_temporary(replaced);
        }
        Ok(address)
    }

    pub(super) fn delete_temporary(&mut self, address: Address) {
        match address {
            Address::Topic(name) => drop(self.temporary_topics.remove(&name)),
            Address::Queue(name) => {
                if let Some(&queue) = self.named.get(&QueueKind::Temporary(name)) {
                    self.delete_queue(queue);
                }
            }
        }
    }
}
