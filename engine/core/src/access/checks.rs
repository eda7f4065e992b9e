//! What one client may do, and the refusal that names what it may not.

use std::fmt::Arguments;
use std::sync::Arc;

use smol_str::format_smolstr;

use crate::model::{Address, Envelope, Name, PRESENCE_PREFIX, Protocol, Refusal, Rights, Source, TEMPORARY_PREFIX};

/// Any MQTT client may keep one small retained state under this topic.
pub(crate) const BRIDGE_STATE_PREFIX: &str = "$SYS/broker/connection/";

#[derive(Clone, PartialEq)]
pub(crate) enum Permissions {
    /// For an admin, for a part of the broker's own process, and for everybody while there are no users.
    All,
    Limited(Arc<Rights>),
}

pub(super) fn forbidden(action: Arguments) -> Result<(), Refusal> {
    Err(Refusal::Forbidden(format_smolstr!("{action}")))
}

/// A Mosquitto that bridges here keeps a 1 or a 0 under its own client id, and does not connect without that.
fn is_own_bridge_state(envelope: &Envelope) -> bool {
    let Address::Topic(topic) = &envelope.address else { return false };
    let client = topic.strip_prefix(BRIDGE_STATE_PREFIX).and_then(|rest| rest.strip_suffix("/state"));
    client == Some(&envelope.sender.client)
        && envelope.sender.protocol == Protocol::OF_SESSIONS
        && envelope.size() <= 512
        && envelope.payload.len() <= 1
}

impl Permissions {
    /// `None` if nothing is restricted.
    pub fn rights(&self) -> Option<&Arc<Rights>> {
        match self {
            Self::All => None,
            Self::Limited(rights) => Some(rights),
        }
    }

    /// `is_answer` tells whether the user has received a request that names this address.
    #[inline]
    pub fn check_send(&self, envelope: &Envelope, is_answer: impl FnOnce() -> bool) -> Result<(), Refusal> {
        if is_own_bridge_state(envelope) {
            return Ok(());
        }
        self.check_send_or_answer_to(&envelope.address, is_answer)?;
        let Some(rights) = self.rights() else { return Ok(()) };
        if let Some(user) = envelope.extras.as_ref().and_then(|extras| extras.claimed_user.as_ref())
            && !rights.speaks_for_others()
        {
            return forbidden(format_args!("sending with the user-id {user:?}, which takes speaks_for_others"));
        }
        match &envelope.group {
            group if rights.reaches_group(group.as_ref()) => Ok(()),
            Some(group) => forbidden(format_args!("sending in group {group:?}")),
            None => forbidden(format_args!("sending without a group")),
        }
    }

    #[inline]
    pub fn may_send_in(&self, group: Option<&Name>) -> bool {
        self.rights().is_none_or(|rights| rights.reaches_group(group))
    }

    pub fn check_send_to(&self, address: &Address) -> Result<(), Refusal> {
        self.check_send_or_answer_to(address, || false)
    }

    #[inline]
    pub fn check_send_or_answer_to(&self, address: &Address, is_answer: impl FnOnce() -> bool) -> Result<(), Refusal> {
        let is_reserved = matches!(address, Address::Topic(topic)
            if ["$SYS/", "$share/", PRESENCE_PREFIX].iter().any(|prefix| topic.starts_with(prefix)));
        let is_allowed = |rights: &Arc<Rights>| rights.may_send_to(address) || (is_answer() && !rights.denies(address));
        if is_reserved || !self.rights().is_none_or(is_allowed) {
            return forbidden(format_args!("sending to {:?}", address.to_string()));
        }
        Ok(())
    }

    /// A temporary queue or topic is only for the client that made it, which `is_own` tells.
    pub fn check_receive(&self, source: &Source, is_own: impl FnOnce(&Name) -> bool) -> Result<(), Refusal> {
        let Some(rights) = self.rights() else { return Ok(()) };
        let (name, is_listed) = match source {
            Source::Queue(name) => (name, rights.may_receive_queue(name)),
            Source::Topic(filter) | Source::Share { filter, .. } => (filter, rights.may_receive_filter(filter)),
        };
        let is_allowed = if name.starts_with(TEMPORARY_PREFIX) { is_own(name) } else { is_listed };
        if is_allowed { Ok(()) } else { forbidden(format_args!("receiving from {name:?}")) }
    }

    /// A subscription with one subscriber may ask for more than its user may receive, and gets the rest.
    pub fn may_narrow(&self, filter: &str) -> bool {
        !filter.starts_with(TEMPORARY_PREFIX) && self.rights().is_some_and(|rights| rights.may_receive_part_of(filter))
    }

    pub fn check_create_temporary(&self, address: &Address) -> Result<(), Refusal> {
        let is_allowed = self.rights().is_none_or(|rights| match address {
            Address::Queue(name) => rights.may_receive_queue(name),
            Address::Topic(topic) => rights.may_receive_filter(topic),
            Address::Exchange(_) => false,
        });
        if is_allowed {
            return Ok(());
        }
        forbidden(format_args!("making a temporary node needs queue://$temp/* or topic://$temp/+ in receive"))
    }
}
