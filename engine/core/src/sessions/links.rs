//! A client attaches a link to a source, or makes a temporary queue or topic, and detaches it again.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::SessionManager;
use crate::access::AccessFilter;
use crate::clients::Login;
use crate::context::QueueRef;
use crate::model::{
    Accounts, Address, AddressError, Attach, ClientId, ConsumerRef, Ending, Event, LinkId, MAX_COMPOSITE_PARTS,
    MAX_TEMPORARY_NAME_BYTES, Name, Origin, QueueKind, Refusal, Selector, Source, SubscriptionOptions,
    TEMPORARY_PREFIX,
};
use crate::routing::check_space_for_binding;

impl SessionManager<'_> {
    pub fn attach(&mut self, client: ClientId, link: LinkId, mut attach: Attach) -> Result<(), Refusal> {
        self.end_consumers(client, link, Ending::Seen);
        if attach.other_sources.is_empty() {
            return self.attach_part(client, link, None, &attach);
        }
        if attach.browse || matches!(attach.origin, Origin::Subscription { .. }) {
            return Err(Refusal::Unsupported("browsers or named subscriptions on a composite destination"));
        }
        if attach.other_sources.len() >= MAX_COMPOSITE_PARTS {
            return Err(AddressError::TooManyParts.into());
        }
        let others = std::mem::take(&mut attach.other_sources).into_iter().map(Origin::Source);
        for (part, origin) in (0..).zip(std::iter::once(attach.origin.clone()).chain(others)) {
            attach.origin = origin;
            if let Err(refusal) = self.attach_part(client, link, Some(part), &attach) {
                self.end_consumers(client, link, Ending::Unseen);
                return Err(refusal);
            }
        }
        Ok(())
    }

    fn attach_part(
        &mut self,
        client: ClientId,
        link: LinkId,
        part: Option<u8>,
        attach: &Attach,
    ) -> Result<(), Refusal> {
        let source = match &attach.origin {
            Origin::Source(source) => source.clone(),
            Origin::Subscription { filter, .. } => Source::Topic(filter.clone()),
        };
        match attach.origin {
            Origin::Subscription { shared: true, .. } => self.check_receive(client, &source)?,
            _ => self.check_receive_alone(client, &source)?,
        }
        self.queues.check_memory_for_consumer(self.cx, self.clients, client)?;
        if let Source::Topic(filter) | Source::Share { filter, .. } = &source {
            self.cx.check_topic_depth(filter)?;
        }
        let mut selector = self.sessions.compile(attach.selector.as_ref())?;
        let queue = self.open_origin(client, attach, &mut selector)?;
        self.queues.check_is_shareable(queue, attach)?;
        let permissions = self.clients[client].permissions();
        if !self.queues[queue].policy().has_one_subscriber() {
            selector = AccessFilter::for_hidden(permissions, selector);
        } else if self.queues[queue].messages() > 0 {
            selector = AccessFilter::for_backlog(permissions, selector);
        }
        self.queues.add_consumer(self.cx, self.clients, (client, link, part), queue, attach, selector);
        Ok(())
    }

    /// Finds or creates the queue to consume from. On a topic, the selector decides what enters the subscription, so
    /// this takes it. Elsewhere it decides which consumer gets what, and is left to the consumer.
    fn open_origin(
        &mut self,
        client: ClientId,
        attach: &Attach,
        selector: &mut Option<Arc<dyn Selector>>,
    ) -> Result<QueueRef, Refusal> {
        let (selector_text, no_local) = (attach.selector.clone(), attach.no_local.clone());
        let maker = &self.clients[client];
        let principal = (*maker.login() != Login::Internal).then(|| Box::new(maker.principal()));
        let mut options = SubscriptionOptions { selector: selector_text, no_local, principal, ..Default::default() };
        match attach.origin.clone() {
            Origin::Source(Source::Queue(name)) if attach.needs_queue && self.queues.find_named(&name).is_none() => {
                Err(Refusal::NotFound(name))
            }
            Origin::Source(Source::Queue(name)) => self.open_queue(client, &name),
            Origin::Source(Source::Share { name, filter }) => self.find_or_create_share(name, filter),
            Origin::Source(Source::Topic(filter)) => {
                self.router.check_topic_exists(&filter)?;
                check_space_for_binding(self.cx, &filter, &options)?;
                let queue = self.queues.create(self.cx, QueueKind::Private)?;
                self.bind_and_record(queue, filter, options, selector.take());
                Ok(queue)
            }
            Origin::Subscription { name, filter, shared } => {
                options.shared = shared;
                let wants_retained = attach.wants_retained && name.durable && selector.is_none();
                let last_id_before = self.cx.journal.last_seq().0;
                let queue = self.open_subscription(client, name, filter.clone(), options, selector.take())?;
                let is_new = self.queues[queue].id().0 > last_id_before;
                if wants_retained && is_new {
                    self.begin_retained_copy(queue, filter);
                }
                Ok(queue)
            }
        }
    }

    /// Ends all that the client has under this link: waiting publishes, a consumer, and a temporary queue or topic.
    pub fn detach(&mut self, client: ClientId, link: LinkId, ending: Ending) {
        self.publish.waiting.abandon(self.cx, client, link);
        self.publish.failed_channels.forget(client, link);
        self.publisher().tell_if_blocked(client);
        self.end_consumers(client, link, ending);
        self.clients.remove_pool(client, link);
        if let Some(address) = self.clients.take_temporary(client, link) {
            self.delete_temporary(address);
        }
    }

    pub fn end_consumers(&mut self, client: ClientId, link: LinkId, ending: Ending) {
        while let Some(consumer) = { self.clients[client].consumers_of(link).next() } {
            let was_subscriber = self.queues.is_subscriber(consumer);
            let queue = self.queues.end_consumer(self.cx, self.clients, consumer, ending);
            self.delete_if_unused(queue);
            if was_subscriber {
                self.subscriber_left(queue);
            }
        }
    }

    /// Detaches the consumer if it has stalled for too long.
    pub fn check_progress(&mut self, consumer: ConsumerRef) {
        let Some((ending, refusal)) = self.queues.check_progress(self.cx, consumer) else { return };
        let (client, link) = self.queues.link_of(consumer);
        let start = self.cx.journal.position();
        self.end_consumers(client, link, ending);
        let after = self.cx.journal.commit_point_since(start);
        self.clients.reply(self.cx, client, after, Event::Detached(link, refusal));
    }

    /// Checks that the client may send to the address. A queue is created on first use.
    pub fn check_target(&mut self, client: ClientId, address: &Address) -> Result<(), Refusal> {
        let resolved = self.queues.resolve_qualified(address);
        let address = resolved.as_ref().unwrap_or(address);
        self.clients.check_send_to(client, address)?;
        match address {
            Address::Queue(name) => self.router.find_or_create_queue(self.cx, self.queues, name).map(|_| ()),
            Address::Topic(topic) => self.router.check_topic_exists(topic),
            Address::Exchange(route) => self.router.exchanges.check_takes_messages(route.exchange()),
        }
    }

    pub fn create_temporary(
        &mut self,
        client: ClientId,
        link: LinkId,
        is_topic: bool,
        name: Option<Name>,
    ) -> Result<Address, Refusal> {
        let name = match name {
            Some(name) if name.len() > MAX_TEMPORARY_NAME_BYTES || name.bytes().all(|byte| byte.is_ascii_digit()) => {
                return Err(AddressError::TemporaryName.into());
            }
            Some(name) => format_smolstr!("{TEMPORARY_PREFIX}{name}"),
            None => format_smolstr!("{TEMPORARY_PREFIX}{}", self.cx.journal.next_seq().0),
        };
        self.add_temporary(client, link, if is_topic { Address::topic(&name)? } else { Address::queue(&name)? })
    }

    pub(super) fn add_temporary(
        &mut self,
        client: ClientId,
        link: LinkId,
        address: Address,
    ) -> Result<Address, Refusal> {
        let (name, is_topic) = (address.name().clone(), matches!(address, Address::Topic(_)));
        self.clients[client].permissions().check_create_temporary(&address)?;
        if self.router.check_topic_exists(&name).is_ok()
            || self.queues.find(&QueueKind::Temporary(name.clone())).is_some()
        {
            return Err(Refusal::InUse(name));
        }
        if is_topic {
            self.router.add_temporary_topic(name.clone());
        } else {
            self.queues.create(self.cx, QueueKind::Temporary(name.clone()))?;
        }
        self.await_answers(client, &name);
        if let Some(replaced) = self.clients.set_temporary(client, link, address.clone()) {
            self.delete_temporary(replaced);
        }
        Ok(address)
    }

    /// From now on, whoever receives a request of the client's that names this queue or topic may send to it.
    pub(super) fn await_answers(&mut self, client: ClientId, temporary: &Name) {
        if !self.users.is_open() {
            let maker = self.clients[client].user().cloned();
            self.clients.answerers.open(self.cx, temporary, maker.as_ref());
        }
    }

    fn delete_temporary(&mut self, address: Address) {
        self.clients.answerers.close(self.cx, address.name());
        match address {
            Address::Topic(name) => self.router.remove_temporary_topic(&name),
            Address::Exchange(_) => {}
            Address::Queue(name) => {
                if let Some(queue) = self.queues.find(&QueueKind::Temporary(name)) {
                    self.delete_queue(queue);
                }
            }
        }
    }
}
