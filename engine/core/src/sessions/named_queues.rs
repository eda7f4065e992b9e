//! A consumer names a queue. Some names also ask for a topic to feed it.

use super::SessionManager;
use crate::context::QueueRef;
use crate::model::view::DeclaredBy;
use crate::model::{ClientId, Name, QueueKind, Refusal, Source, SubscriptionOptions, virtual_topic_of};
use crate::routing::check_space_for_binding;

impl SessionManager<'_> {
    pub(super) fn check_receive(&self, client: ClientId, source: &Source) -> Result<(), Refusal> {
        let client = &self.clients[client];
        let Source::Queue(name) = source else { return client.check_receive(source) };
        let name = self.queues.qualified_name(name).map_or_else(|| name.clone(), |qualified| qualified.queue);
        client.check_receive(&Source::Queue(name.clone()))?;
        // Otherwise the right to any queue would open these topics too.
        match virtual_topic_of(&name) {
            Some(topic) if !self.is_declared(&name) => client.check_receive(&Source::Topic(topic)),
            _ => Ok(()),
        }
    }

    /// This is for a source that the client has to itself, so that what it may not see holds nobody up.
    pub(super) fn check_receive_alone(&self, client: ClientId, source: &Source) -> Result<(), Refusal> {
        match source {
            Source::Topic(filter) if self.clients[client].permissions().may_narrow(filter) => Ok(()),
            _ => self.check_receive(client, source),
        }
    }

    fn is_declared(&self, name: &Name) -> bool {
        let queue = self.queues.find(&QueueKind::Named(name.clone()));
        queue.is_some_and(|queue| matches!(self.queues[queue].declared_by(), DeclaredBy::File | DeclaredBy::Api))
    }

    /// The queue is created on first use. The first consumer of `address::queue` binds it to that topic for good.
    pub(super) fn open_queue(&mut self, client: ClientId, name: &Name) -> Result<QueueRef, Refusal> {
        let (name, topic) = match self.queues.qualified_name(name) {
            Some(qualified) => (qualified.queue, qualified.topic),
            None => (name.clone(), None),
        };
        let existing = self.queues.find(&QueueKind::Named(name.clone()));
        if let Some(queue) = existing {
            self.check_is_not_locked(client, queue)?;
        }
        let is_fed_by = |topic: &Name| {
            virtual_topic_of(&name).as_ref() == Some(topic)
                || existing.is_some_and(|queue| self.router.binding_that_means(queue, topic).is_some())
        };
        let Some(topic) = topic.filter(|topic| !is_fed_by(topic)) else {
            return self.router.find_or_create_queue(self.cx, self.queues, &name);
        };
        if self.is_declared(&name)
            || existing
                .is_some_and(|queue| self.router.binding_count(queue) > 0 || self.queues[queue].terms().is_some())
            || virtual_topic_of(&name).is_some()
            || self.queues.config().is_dead_letter_queue(&name)
        {
            return Err(Refusal::OtherTopics(name));
        }
        self.clients[client].check_receive(&Source::Topic(topic.clone()))?;
        self.cx.check_topic_depth(&topic)?;
        check_space_for_binding(self.cx, &topic, &SubscriptionOptions::default())?;
        let queue = self.queues.find_or_create_named(self.cx, &name)?;
        self.bind_and_record(queue, topic, SubscriptionOptions::default(), None);
        Ok(queue)
    }
}
