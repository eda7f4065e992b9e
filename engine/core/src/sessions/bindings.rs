//! Binding a subscription to its filters, under the rights of the user who owns it.

use std::sync::Arc;

use super::SessionManager;
use crate::context::QueueRef;
use crate::model::{ClientId, Fact, Name, Principal, QueueKind, Refusal, Selector, Source, SubscriptionOptions};
use crate::queues::QueuePolicy;
use crate::routing::{LocalClient, RouteFilter, check_space_for_binding, meanings_of};

impl SessionManager<'_> {
    /// Returns whose session or subscription the queue is.
    pub fn principal_of(&self, queue: QueueRef) -> Principal {
        match (self.sessions.get(queue), self.queues.get(queue).map(|queue| queue.kind())) {
            (Some(session), Some(QueueKind::Session(client_id))) => session.principal(client_id),
            _ => self.router.bindings_of(queue).next().map(|(_, options)| options.maker()).unwrap_or_default(),
        }
    }

    pub(super) fn check_take_over(&self, client: ClientId, queue: QueueRef) -> Result<(), Refusal> {
        self.users.check_take_over(self.clients[client].user(), &self.principal_of(queue), &self.queues[queue].name())
    }

    /// Such a subscription has one filter, whose options say who has made it.
    fn is_subscription_outside_sessions(&self, queue: QueueRef) -> bool {
        matches!(self.queues[queue].kind(), QueueKind::Subscription(_) | QueueKind::Private)
    }

    /// A session's filters are as its client wrote them, so some name a queue or a share.
    fn source_of(&self, queue: QueueRef, filter: &Name) -> Source {
        match self.queues[queue].policy() {
            QueuePolicy::Session => Source::parse_mqtt(filter).unwrap_or_else(|_| Source::Topic(filter.clone())),
            _ => Source::Topic(filter.clone()),
        }
    }

    pub(super) fn bind_and_record(
        &mut self,
        queue: QueueRef,
        filter: Name,
        options: SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) {
        if self.queues[queue].is_durable() {
            self.cx.journal.put(Fact::Subscription(self.queues[queue].id(), filter.clone(), options.clone()));
        }
        self.bind(queue, filter, options, selector);
    }

    /// Binds what was bound before, in this run or in an earlier one.
    pub fn bind_again(&mut self, queue: QueueRef, filter: Name, options: SubscriptionOptions) {
        // The selector has compiled before. If it fails now, too many messages are better than a loss.
        let selector = self.sessions.compile(options.selector.as_ref()).unwrap_or(None);
        self.bind(queue, filter, options, selector);
    }

    fn bind(
        &mut self,
        queue: QueueRef,
        filter: Name,
        options: SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) {
        match self.source_of(queue, &filter) {
            Source::Topic(_) => {
                self.router.catch_up_with_fan_out(self.cx, self.clients, self.queues, queue);
                for topics in meanings_of(self.queues[queue].kind(), &filter) {
                    let route_filter = self.route_filter(queue, &topics, &options, selector.clone());
                    self.router.add_route(self.cx, queue, &topics, &options, route_filter);
                }
            }
            Source::Share { name, filter: topics } if self.router.binding(queue, &filter).is_none() => {
                self.join_share(queue, &QueueKind::Share { name, filter: topics });
            }
            Source::Share { .. } | Source::Queue(_) => {}
        }
        if self.is_subscription_outside_sessions(queue) {
            self.sessions.by_user.remove(self.principal_of(queue).user.as_ref(), queue);
            self.sessions.by_user.insert(options.maker().user.as_ref(), queue);
        }
        self.router.add_binding(self.cx, queue, filter, options);
    }

    /// The tests that each message must pass on its way into a subscription. A queue with several consumers has no
    /// rights of its own, because there each consumer is filtered by its user's.
    pub(super) fn route_filter(
        &self,
        queue: QueueRef,
        filter: &str,
        options: &SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) -> RouteFilter {
        let policy = self.queues[queue].policy();
        let permissions = match policy {
            QueuePolicy::Session => Some(self.users.permissions_of(&self.principal_of(queue))),
            QueuePolicy::ByArrival => Some(self.users.permissions_of(&options.maker())),
            // The broker's own clients leave no principal.
            QueuePolicy::Fifo => options.principal.as_ref().map(|principal| self.users.permissions_of(principal)),
            QueuePolicy::Shared => None,
        };
        let rights = permissions.and_then(|permissions| permissions.rights().cloned());
        RouteFilter {
            no_local: options
                .no_local
                .clone()
                .map(|id| LocalClient { id, has_session: policy == QueuePolicy::Session }),
            // Rights that cover the whole filter need not be asked about each message.
            rights: rights.filter(|rights| rights.hides_some() || !rights.may_receive_filter(filter)),
            selector,
        }
    }

    /// Brings the routes of a session or a subscription up to date with its user's rights.
    pub fn rebind(&mut self, queue: QueueRef) {
        let is_subscription = self.sessions.get(queue).is_some() || self.is_subscription_outside_sessions(queue);
        if !is_subscription || self.queues[queue].is_deleted() {
            return;
        }
        let bindings = self.router.bindings_of(queue).map(|(filter, options)| (filter.clone(), options.clone()));
        for (filter, options) in bindings.collect::<Vec<_>>() {
            self.cx.slice.spend(2);
            self.bind_again(queue, filter, options);
        }
    }

    /// Returns false if there was no such binding.
    pub(super) fn unbind(&mut self, queue: QueueRef, filter: &Name) -> bool {
        let Some(options) = self.router.remove_binding(self.cx, queue, filter) else { return false };
        if self.is_subscription_outside_sessions(queue) {
            self.sessions.by_user.remove(options.maker().user.as_ref(), queue);
        }
        if self.queues[queue].is_durable() {
            self.cx.journal.delete(Fact::Subscription(self.queues[queue].id(), filter.clone(), options));
        }
        match self.source_of(queue, filter) {
            Source::Topic(_) => self.router.remove_routes(self.cx, self.queues, queue, filter),
            Source::Share { name, filter } => self.leave_share(&QueueKind::Share { name, filter }),
            Source::Queue(_) => {}
        }
        true
    }

    pub fn unbind_all(&mut self, queue: QueueRef) {
        let mut filters: Vec<_> = self.router.bindings_of(queue).map(|(filter, _)| filter.clone()).collect();
        // The same input has to give the same records.
        filters.sort_unstable();
        for filter in filters {
            self.unbind(queue, &filter);
        }
    }

    pub(super) fn find_or_create_share(&mut self, name: Name, filter: Name) -> Result<QueueRef, Refusal> {
        let kind = QueueKind::Share { name, filter: filter.clone() };
        if let Some(share) = self.queues.find(&kind) {
            return Ok(share);
        }
        check_space_for_binding(self.cx, &filter, &SubscriptionOptions::default())?;
        let share = self.queues.create(self.cx, kind)?;
        self.router.set_topics(self.cx, self.clients, self.queues, share, vec![filter]);
        Ok(share)
    }

    /// A share lasts as long as any of its members, so a durable session makes it durable.
    fn join_share(&mut self, session: QueueRef, share: &QueueKind) {
        let Some(share) = self.queues.find(share) else { return };
        *self.sessions.share_members.entry(share).or_default() += 1;
        if self.queues[session].is_durable() {
            self.queues.make_durable(self.cx, share);
        }
    }

    fn leave_share(&mut self, share: &QueueKind) {
        let Some(share) = self.queues.find(share) else { return };
        match self.sessions.share_members.get_mut(&share) {
            Some(members) if *members > 1 => *members -= 1,
            _ => {
                self.sessions.share_members.remove(&share);
                self.delete_if_unused(share);
            }
        }
    }
}
