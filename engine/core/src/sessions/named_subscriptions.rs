//! The subscriptions that a client names, as in JMS. They are durable or shared, or both.

use std::sync::Arc;

use super::SessionManager;
use crate::context::QueueRef;
use crate::model::{ClientId, Name, QueueKind, Refusal, Selector, SubscriptionName, SubscriptionOptions};
use crate::routing::check_space_for_binding;

impl SessionManager<'_> {
    /// Returns the subscription's queue. One with other terms is replaced, unless it is in use.
    pub(super) fn open_subscription(
        &mut self,
        client: ClientId,
        name: SubscriptionName,
        filter: Name,
        options: SubscriptionOptions,
        selector: Option<Arc<dyn Selector>>,
    ) -> Result<QueueRef, Refusal> {
        let kind = QueueKind::Subscription(name.clone());
        if let Some(queue) = self.queues.find(&kind) {
            let filter = self.router.binding_that_means(queue, &filter).unwrap_or(&filter).clone();
            let old = self.router.binding(queue, &filter);
            let has_same_terms = old
                .is_some_and(|old| *old == SubscriptionOptions { principal: old.principal.clone(), ..options.clone() });
            let joins = has_same_terms && options.shared;
            // A global shared subscription is open to all who may receive its topic, like a share.
            if !joins || name.scope.is_some() {
                self.check_take_over(client, queue)?;
            }
            if joins {
                return Ok(queue);
            }
            if !self.queues[queue].consumers().is_empty() {
                return Err(Refusal::InUse(name.name));
            }
            if self.router.bindings_of(queue).any(|(_, old)| old.shared != options.shared) {
                return Err(Refusal::OtherKind(name.name));
            }
            if has_same_terms {
                // At most its user is new.
                if old != Some(&options) {
                    self.bind_and_record(queue, filter, options, selector);
                }
                return Ok(queue);
            }
            self.delete_queue(queue);
        }
        check_space_for_binding(self.cx, &filter, &options)?;
        let queue = self.queues.create_subscription(self.cx, kind, options.shared)?;
        self.bind_and_record(queue, filter, options, selector);
        Ok(queue)
    }

    /// Returns the subscription's filter and options, unless it belongs to another user.
    pub fn find_subscription(
        &self,
        client: ClientId,
        name: SubscriptionName,
    ) -> Option<Box<(Name, SubscriptionOptions)>> {
        let queue = self.queues.find(&QueueKind::Subscription(name))?;
        self.check_take_over(client, queue).ok()?;
        let (filter, options) = self.router.bindings_of(queue).next()?;
        Some(Box::new((filter.clone(), options.clone())))
    }

    pub fn delete_subscription(&mut self, client: ClientId, name: SubscriptionName) -> Result<(), Refusal> {
        let Some(queue) = self.queues.find(&QueueKind::Subscription(name.clone())) else {
            return Err(Refusal::NotFound(name.name));
        };
        self.check_take_over(client, queue)?;
        if !self.queues[queue].consumers().is_empty() {
            return Err(Refusal::InUse(name.name));
        }
        self.delete_queue(queue);
        Ok(())
    }
}
