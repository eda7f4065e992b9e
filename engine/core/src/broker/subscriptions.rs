//! The filters that feed MQTT sessions and AMQP subscriptions.

use std::sync::Arc;

use super::Core;
use crate::cost;
use crate::memory::Category;
use crate::state::{ClientId, QueueRef};
use crate::{Fact, Name, QueueKind, Refusal, Selector, Source, SubscriptionName, SubscriptionOptions};

/// A session that ends with its connection may have a few small filters even when the memory is full, so that a
/// consumer can always come.
const FEW_FILTERS: usize = 4;
const SMALL_FILTER_BYTES: u64 = 2 << 10;

impl Core {
    pub(super) fn check_memory_for_filter(&self, filter: &str, options: &SubscriptionOptions) -> Result<(), Refusal> {
        self.check_memory(Category::Filters, cost::filter(filter, options))?;
        self.check_memory(Category::TopicTrees, filter.split('/').map(cost::tree_node).sum())
    }

    fn check_memory_in_session(
        &self,
        at: QueueRef,
        filter: &str,
        options: &SubscriptionOptions,
    ) -> Result<(), Refusal> {
        let queue = &self.queues[at];
        let scans = queue.backlog.as_ref().map_or(0, |backlog| backlog.scan_count());
        if scans >= FEW_FILTERS {
            self.check_memory(Category::Indexes, 0)?;
        }
        let bytes = cost::filter(filter, options) + filter.split('/').map(cost::tree_node).sum::<u64>();
        let is_small = !queue.durable && queue.subscriptions.len() < FEW_FILTERS && bytes <= SMALL_FILTER_BYTES;
        if is_small || queue.subscriptions.contains_key(filter) {
            return Ok(());
        }
        self.check_memory_for_filter(filter, options)
    }

    pub(super) fn put_filter(&mut self, at: QueueRef, filter: Name, options: SubscriptionOptions) {
        self.take_filter(at, &filter);
        self.memory.add(Category::Filters, cost::filter(&filter, &options));
        self.queues[at].subscriptions.insert(filter, Box::new(options));
    }

    pub(super) fn take_filter(&mut self, at: QueueRef, filter: &str) -> Option<Box<SubscriptionOptions>> {
        self.slice.spend(4);
        let options = self.queues[at].subscriptions.remove(filter)?;
        self.memory.remove(Category::Filters, cost::filter(filter, &options));
        self.may_have_room = true;
        Some(options)
    }

    /// A session's filters are as the client wrote them, so some name a queue or a share.
    fn source_of(&self, queue: QueueRef, filter: &Name) -> Source {
        let written = self.queues[queue].is_session().then(|| Source::parse_mqtt(filter).ok());
        written.flatten().unwrap_or_else(|| Source::Topic(filter.clone()))
    }

    pub(super) fn subscribe(
        &mut self,
        client: ClientId,
        filter: Name,
        options: SubscriptionOptions,
        retained_if_new: bool,
        retained_if_known: bool,
    ) -> Result<(), Refusal> {
        let session = self.clients[client].session.ok_or(Refusal::TakenOver)?;
        let (subscriptions, limit) = (&self.queues[session].subscriptions, self.settings.limits.subscriptions);
        let is_known = subscriptions.contains_key(&filter);
        if !is_known && subscriptions.len() >= limit {
            return Err(Refusal::limit("subscriptions", limit));
        }
        let source = Source::parse_mqtt(&filter)?;
        self.may_receive(client, &source)?;
        self.check_depth(&filter)?;
        self.check_memory_in_session(session, &filter, &options)?;
        match &source {
            Source::Queue(name) => drop(self.queue_named(name)?),
            Source::Share { name, filter } => {
                self.find_or_create_share(name.clone(), filter.clone())?;
            }
            Source::Topic(_) => {}
        }
        self.put_subscription(session, filter.clone(), options.clone(), None);
        if matches!(source, Source::Topic(_)) && if is_known { retained_if_known } else { retained_if_new } {
            // Retained messages follow the answer, which has yet to be given.
            self.clients[client].gates += 1;
            self.send_retained(session, &filter, &options);
            self.clients[client].gates -= 1;
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, client: ClientId, filter: &Name) -> bool {
        self.clients[client].session.is_some_and(|session| self.remove_subscription(session, filter))
    }

    pub(super) fn put_subscription(
        &mut self,
        at: QueueRef,
        filter: Name,
        options: SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) {
        if self.queues[at].durable {
            self.journal.put(Fact::Subscription(self.queues[at].id, filter.clone(), options.clone()));
        }
        self.bind(at, filter, options, selector);
    }

    pub(super) fn bind(
        &mut self,
        at: QueueRef,
        filter: Name,
        options: SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) {
        // A subscription learns that it is shared from its one filter, before it has any message.
        if options.shared && self.queues[at].by_arrival.take().is_some() {
            self.configure(at);
        }
        match self.source_of(at, &filter) {
            Source::Topic(_) => self.add_route(at, &filter, &options, selector),
            Source::Share { name, filter: shared } if !self.queues[at].subscriptions.contains_key(&filter) => {
                if let Some(&share) = self.named.get(&QueueKind::Share { name, filter: shared }) {
                    self.queues[share].members += 1;
                    if self.queues[at].durable {
                        self.make_durable(share);
                    }
                }
            }
            _ => {}
        }
        self.put_filter(at, filter, options);
    }

    pub(super) fn remove_subscription(&mut self, at: QueueRef, filter: &Name) -> bool {
        let Some(options) = self.take_filter(at, filter) else { return false };
        let queue = &self.queues[at];
        if queue.durable {
            self.journal.delete(Fact::Subscription(queue.id, filter.clone(), *options));
        }
        match self.source_of(at, filter) {
            Source::Topic(_) => self.remove_route(at, filter),
            Source::Share { name, filter } => {
                if let Some(&share) = self.named.get(&QueueKind::Share { name, filter }) {
                    self.queues[share].members -= 1;
                    self.delete_if_unused(share);
                }
            }
            Source::Queue(_) => {}
        }
        true
    }

    /// The queue of an AMQP subscription. One with other terms is replaced, unless it is in use.
    pub(super) fn open_subscription(
        &mut self,
        client: ClientId,
        name: SubscriptionName,
        filter: Name,
        mut options: SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) -> Result<QueueRef, Refusal> {
        let kind = QueueKind::Subscription(name.clone());
        options.user = self.clients[client].login.user().cloned();
        let mut kept = None;
        if let Some(&at) = self.named.get(&kind) {
            let queue = &self.queues[at];
            let old = queue.subscriptions.get(&filter).map(Box::as_ref);
            let is_same =
                old.is_some_and(|old| *old == SubscriptionOptions { user: old.user.clone(), ..options.clone() });
            let may_join = is_same && options.shared;
            // A global shared subscription is open to all who may receive its topic, like a share.
            if !may_join || name.scope.is_some() {
                self.may_take_over(client, at)?;
            }
            if may_join || (queue.consumers.is_empty() && old == Some(&options)) {
                return Ok(at);
            }
            if !queue.consumers.is_empty() {
                return Err(Refusal::InUse(name.name));
            }
            if queue.subscriptions.values().any(|old| old.shared != options.shared) {
                return Err(Refusal::OtherKind(name.name));
            }
            kept = Some(at).filter(|_| is_same);
            if !is_same {
                self.delete_queue(at);
            }
        }
        if kept.is_none() {
            self.check_memory_for_filter(&filter, &options)?;
        }
        let queue = kept.map_or_else(|| self.find_or_create(kind), Ok)?;
        self.put_subscription(queue, filter, options, selector);
        Ok(queue)
    }

    pub(super) fn find_subscription(
        &self,
        client: ClientId,
        name: SubscriptionName,
    ) -> Option<Box<(Name, SubscriptionOptions)>> {
        let at = *self.named.get(&QueueKind::Subscription(name))?;
        let (filter, options) = self.queues[at].subscriptions.iter().next()?;
        self.may_take_over(client, at).is_ok().then(|| Box::new((filter.clone(), *options.clone())))
    }

    pub(super) fn delete_subscription(&mut self, client: ClientId, name: SubscriptionName) -> Result<(), Refusal> {
        let queue =
            *self.named.get(&QueueKind::Subscription(name.clone())).ok_or(Refusal::NotFound(name.name.clone()))?;
        self.may_take_over(client, queue)?;
        if !self.queues[queue].consumers.is_empty() {
            return Err(Refusal::InUse(name.name));
        }
        self.delete_queue(queue);
        Ok(())
    }
}
