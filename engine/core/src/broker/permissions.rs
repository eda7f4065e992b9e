//! The one place where the rights to send and to receive are decided, whatever the protocol.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::{Core, Notice};
use crate::rights::ANONYMOUS;
use crate::state::{ClientId, Login, QueueRef};
use crate::{
    Address, Envelope, Name, Origin, QueueKind, Refusal, Rights, Selector, Source, SubscriptionOptions,
    TEMPORARY_PREFIX, TopicRule,
};

/// `None` is the right to everything.
pub(super) type Granted = Option<Arc<Rights>>;

/// Keeps from a consumer what its user may not see, before its own selector is asked.
struct Screen {
    rights: Arc<Rights>,
    is_on_topic: bool,
    selector: Option<Arc<dyn Selector>>,
}

impl Selector for Screen {
    fn selects(&self, envelope: &Envelope) -> bool {
        (if self.is_on_topic { self.rights.may_see_on_topic(envelope) } else { !self.rights.hides(envelope) })
            && self.selector.as_ref().is_none_or(|selector| selector.selects(envelope))
    }
}

fn forbidden(action: std::fmt::Arguments) -> Result<(), Refusal> {
    Err(Refusal::Forbidden(format_smolstr!("{action}")))
}

/// A Mosquitto that bridges here keeps a 1 or a 0 under its own client id, and does not connect without that.
fn is_own_bridge_state(envelope: &Envelope) -> bool {
    let Address::Topic(topic) = &envelope.address else { return false };
    let client = topic.strip_prefix(super::retained::BRIDGE_STATES).and_then(|rest| rest.strip_suffix("/state"));
    client == Some(&envelope.sender.client)
        && envelope.sender.protocol == crate::Protocol::OF_SESSIONS
        && envelope.size() <= 512
        && envelope.payload.len() <= 1
}

fn check_send(rights: &Granted, envelope: &Envelope) -> Result<(), Refusal> {
    if is_own_bridge_state(envelope) {
        return Ok(());
    }
    check_address(rights, &envelope.address)?;
    let claimed_user = envelope.extras.as_ref().and_then(|extras| extras.claimed_user.as_ref());
    if let Some(user) = claimed_user.filter(|_| rights.as_ref().is_some_and(|rights| !rights.speaks_for_others)) {
        return forbidden(format_args!("sending with the user-id {user:?}, which takes speaks_for_others"));
    }
    match (rights, &envelope.group) {
        (Some(rights), None) if !rights.reaches_group(None) => forbidden(format_args!("sending without a group")),
        (Some(rights), Some(group)) if !rights.reaches_group(Some(group)) => {
            forbidden(format_args!("sending in group {group:?}"))
        }
        _ => Ok(()),
    }
}

fn check_address(rights: &Granted, address: &Address) -> Result<(), Refusal> {
    let is_ours =
        matches!(address, Address::Topic(topic) if topic.starts_with("$SYS/") || topic.starts_with("$share/"));
    if is_ours || rights.as_ref().is_some_and(|rights| !rights.may_send_to(address)) {
        return forbidden(format_args!("sending to {:?}", address.to_string()));
    }
    Ok(())
}

impl Core {
    pub(super) fn rights_of(&self, user: Option<&Name>) -> Granted {
        let access = &self.settings.access;
        let listed = || access.get(user.map_or(ANONYMOUS, Name::as_str)).cloned().unwrap_or_default();
        (!access.is_empty()).then(listed).filter(|rights| !rights.admin)
    }

    pub(super) fn log_in(&mut self, client: ClientId, login: Login) {
        self.clients[client].rights = self.rights_of(login.user()).filter(|_| login != Login::Own);
        self.clients[client].login = login;
    }

    /// Gives every right to a bridge, or to the program that embeds the broker.
    pub fn trust(&mut self, client: ClientId, label: Name) {
        self.log_in(client, Login::Own);
        self.label(client, label);
    }

    pub(super) fn may_send(&self, client: ClientId, envelope: &Envelope) -> Result<(), Refusal> {
        check_send(&self.clients[client].rights, envelope)
    }

    pub(super) fn may_send_to(&self, client: ClientId, address: &Address) -> Result<(), Refusal> {
        check_address(&self.clients[client].rights, address)
    }

    #[cold]
    pub(super) fn notice_forbidden(&mut self, id: ClientId, refusal: &Refusal) {
        let (client, reason) = (self.client_name(id), format_smolstr!("{refusal}"));
        let (login, visit) = (&self.clients[id].login, &self.clients[id].visit);
        let (user, address) = (login.user().cloned(), visit.as_ref().map(|visit| visit.address));
        self.notices.push(Notice::Forbidden { user, client, address, reason });
    }

    /// By its sender's rights as they are now. A user that is gone had the right when it connected.
    pub(super) fn may_send_will(&self, will: &Arc<Envelope>) -> Result<(), Refusal> {
        let mut will = will.clone();
        will.check_fields()?;
        TopicRule::apply_first(&self.settings.rules, &mut will);
        let user = will.sender.user.as_ref();
        let is_gone = user.is_some_and(|user| !self.settings.access.contains_key(user));
        check_send(&self.rights_of(user).filter(|_| !is_gone), &will)
    }

    pub(super) fn may_receive(&self, client: ClientId, source: &Source) -> Result<(), Refusal> {
        let client = &self.clients[client];
        let Some(rights) = &client.rights else { return Ok(()) };
        let (name, is_listed) = match source {
            Source::Queue(name) => (name, rights.may_receive_queue(name)),
            Source::Topic(filter) | Source::Share { filter, .. } => (filter, rights.may_receive_filter(filter)),
        };
        let is_allowed = match name.starts_with(TEMPORARY_PREFIX) {
            true => client.temporaries.values().any(|own| own.name() == name),
            false => is_listed,
        };
        if is_allowed { Ok(()) } else { forbidden(format_args!("receiving from {name:?}")) }
    }

    pub(super) fn may_attach(&self, client: ClientId, origin: &Origin) -> Result<(), Refusal> {
        match origin {
            Origin::Source(source) => self.may_receive(client, source),
            Origin::Subscription { filter, .. } => self.may_receive(client, &Source::Topic(filter.clone())),
        }
    }

    pub(super) fn may_create(&self, client: ClientId, temporary: &Address) -> Result<(), Refusal> {
        let is_allowed = self.clients[client].rights.as_ref().is_none_or(|rights| match temporary {
            Address::Queue(name) => rights.may_receive_queue(name),
            Address::Topic(topic) => rights.may_receive_filter(topic),
        });
        if is_allowed {
            Ok(())
        } else {
            forbidden(format_args!("making a temporary node needs queue://$temp/* or topic://$temp/+ in receive"))
        }
    }

    /// Whether the id is one of those that the user is bound to. `None` if it is bound to none.
    fn is_bound_to(&self, user: Option<&Name>, id: &str) -> Option<bool> {
        let rights = self.settings.access.get(user.map_or(ANONYMOUS, Name::as_str))?;
        Some(rights.client_id.as_ref()?.matches(id))
    }

    pub(super) fn may_use_client_id(&self, client: ClientId, id: &str) -> Result<(), Refusal> {
        match self.is_bound_to(self.clients[client].login.user(), id) {
            Some(false) => forbidden(format_args!("the client id {id:?}, which is outside the user's client_id")),
            _ => Ok(()),
        }
    }

    /// The id is this client's by the configuration, and the session's user has only come first.
    pub(super) fn has_better_claim(&self, client: ClientId, id: &str, session: QueueRef) -> bool {
        let holder = self.queues[session].session.as_ref().and_then(|session| session.facts.user.as_ref());
        self.is_bound_to(self.clients[client].login.user(), id) == Some(true)
            && self.is_bound_to(holder, id) != Some(true)
    }

    /// A session or subscription is its user's own, for as long as that user exists.
    pub(super) fn may_take_over(&self, client: ClientId, queue: QueueRef) -> Result<(), Refusal> {
        let (queue, login) = (&self.queues[queue], &self.clients[client].login);
        let user = queue.user();
        let name_of = |user: Option<&Name>| user.cloned().unwrap_or(Name::new_static(ANONYMOUS));
        if name_of(user) != name_of(login.user()) && self.settings.access.contains_key(&name_of(user)) {
            return forbidden(format_args!("{:?} belongs to another user", queue.name()));
        }
        Ok(())
    }

    /// The rights that each message must pass on its way into a subscription. A queue with several
    /// consumers has none: there each consumer is screened.
    pub(super) fn rights_on_route(&self, queue: QueueRef, filter: &str, options: &SubscriptionOptions) -> Granted {
        let queue = &self.queues[queue];
        let user = match (&queue.kind, &queue.session) {
            (_, Some(session)) => session.facts.user.as_ref(),
            (QueueKind::Subscription(_), _) if !options.shared => options.user.as_ref(),
            _ => return None,
        };
        self.rights_of(user).filter(|rights| rights.hides_some() || !rights.may_receive_filter(filter))
    }

    /// What a new consumer has to test messages with.
    pub(super) fn screen(
        &self,
        client: ClientId,
        queue: QueueRef,
        selector: Option<Arc<dyn Selector>>,
    ) -> Option<Arc<dyn Selector>> {
        let queue = &self.queues[queue];
        // What waits in a subscription may have come in under wider rights.
        let is_needed =
            |rights: &Arc<Rights>| if queue.is_unshared() { queue.messages > 0 } else { rights.hides_some() };
        match self.clients[client].rights.clone().filter(is_needed) {
            Some(rights) => Some(Arc::new(Screen { rights, is_on_topic: queue.is_unshared(), selector })),
            None => selector,
        }
    }

    /// The selector of a topic subscription that ends with its consumer.
    pub(super) fn screen_private(
        &self,
        client: ClientId,
        selector: Option<Arc<dyn Selector>>,
    ) -> Option<Arc<dyn Selector>> {
        match self.clients[client].rights.clone().filter(|rights| rights.hides_some()) {
            Some(rights) => Some(Arc::new(Screen { rights, is_on_topic: false, selector })),
            None => selector,
        }
    }
}
