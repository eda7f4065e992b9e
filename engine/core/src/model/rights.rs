//! What one client may send and receive: all that its user and its roles are granted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pattern::Placeholders;
use super::{Address, Envelope, Glob, Name, Pattern};

/// The rights that one user or one role has in its own entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub send: Vec<Pattern>,
    pub receive: Vec<Pattern>,
    /// It may create and delete these queues and exchanges in AMQP 0-9-1.
    pub declare: Vec<Pattern>,
    pub deny: Vec<Pattern>,
    /// Unless some grant has these, every group is within reach, and ungrouped messages too.
    pub groups: Option<Vec<Glob>>,
    /// Unless some grant has this, any MQTT client id may be used.
    pub client_id: Option<Glob>,
    /// It may send messages that name another user as their sender.
    pub speaks_for_others: bool,
    pub monitor: bool,
    pub admin: bool,
    pub quotas: Quotas,
}

impl Grant {
    /// This much of a user's own grant follows it into the namespaces of its roles.
    pub(super) fn only_restrictions(&self) -> Self {
        let (deny, groups, client_id) = (self.deny.clone(), self.groups.clone(), self.client_id.clone());
        Self { deny, groups, client_id, quotas: self.quotas, ..Self::default() }
    }
}

/// Each bounds all clients of one user together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quotas {
    pub connections: Option<u32>,
    pub retained: Option<u32>,
    pub rates: Rates,
}

/// Both are for each second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rates {
    pub messages: Option<u32>,
    pub bytes: Option<u32>,
}

impl Quotas {
    pub(super) fn combine(self, other: Self, pick: fn(Option<u32>, Option<u32>) -> Option<u32>) -> Self {
        Self {
            connections: pick(self.connections, other.connections),
            retained: pick(self.retained, other.retained),
            rates: Rates {
                messages: pick(self.rates.messages, other.rates.messages),
                bytes: pick(self.rates.bytes, other.rates.bytes),
            },
        }
    }
}

/// A whole fleet shares the grant of its role, so a client's rights take no memory for their patterns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    grants: Vec<Arc<Grant>>,
    names: Placeholders,
    quotas: Quotas,
}

type List = fn(&Grant) -> &[Pattern];

const SEND: List = |grant| &grant.send;
const RECEIVE: List = |grant| &grant.receive;
const DECLARE: List = |grant| &grant.declare;
const DENY: List = |grant| &grant.deny;

impl Rights {
    pub(super) fn new(own: Option<Arc<Grant>>, roles: Vec<Arc<Grant>>, user: Name, client: Option<&Name>) -> Self {
        let of_roles = roles.iter().fold(Quotas::default(), |all, role| all.combine(role.quotas, Option::max));
        let quotas = own.as_ref().map_or(of_roles, |own| own.quotas.combine(of_roles, Option::or));
        let grants = own.into_iter().chain(roles).collect();
        let mut rights = Self { grants, names: Placeholders { user, client: None }, quotas };
        // Other protocols than MQTT take any id, so they must not be a way around `client_id`.
        rights.names.client = client.filter(|id| !id.is_empty() && rights.is_bound_to(id) != Some(false)).cloned();
        rights
    }

    /// Returns rights that say only this much.
    pub fn to_manage(admin: bool, monitor: bool) -> Self {
        Self { grants: vec![Arc::new(Grant { admin, monitor, ..Grant::default() })], ..Self::default() }
    }

    pub fn is_admin(&self) -> bool {
        self.grants.iter().any(|grant| grant.admin)
    }

    pub fn is_monitor(&self) -> bool {
        self.grants.iter().any(|grant| grant.monitor)
    }

    pub fn quotas(&self) -> Quotas {
        self.quotas
    }

    pub(crate) fn speaks_for_others(&self) -> bool {
        self.grants.iter().any(|grant| grant.speaks_for_others)
    }

    /// Whether the id is one of those that the user is bound to. `None` if the user is bound to none.
    pub(crate) fn is_bound_to(&self, client_id: &str) -> Option<bool> {
        let globs = self.grants.iter().filter_map(|grant| grant.client_id.as_ref());
        globs.map(|glob| glob.matches_for(client_id, &self.names)).reduce(|a, b| a || b)
    }

    #[inline]
    fn patterns(&self, list: List) -> impl Iterator<Item = &Pattern> {
        self.grants.iter().flat_map(move |grant| list(grant))
    }

    #[inline]
    fn allows(&self, list: List, covers: impl Fn(&Pattern) -> bool) -> bool {
        self.patterns(list).any(&covers) && !self.patterns(DENY).any(&covers)
    }

    pub(crate) fn denies(&self, address: &Address) -> bool {
        self.patterns(DENY).any(|pattern| pattern.covers(address, &self.names))
    }

    pub(crate) fn may_send_to(&self, address: &Address) -> bool {
        self.allows(SEND, |pattern| pattern.covers(address, &self.names))
    }

    pub(crate) fn may_receive_queue(&self, name: &str) -> bool {
        self.allows(RECEIVE, |pattern| pattern.covers_queue(name, &self.names))
    }

    pub(crate) fn may_bind_to(&self, exchange: &str) -> bool {
        self.allows(RECEIVE, |pattern| pattern.covers_exchange(exchange, &self.names))
    }

    pub(crate) fn may_declare(&self, address: &Address) -> bool {
        self.allows(DECLARE, |pattern| pattern.covers(address, &self.names))
    }

    pub(crate) fn has_any_right_to(&self, address: &Address) -> bool {
        [SEND, RECEIVE, DECLARE]
            .into_iter()
            .any(|list| self.allows(list, |pattern| pattern.covers(address, &self.names)))
    }

    /// A filter that only overlaps with `deny` is allowed; each message is then tested.
    pub fn may_receive_filter(&self, filter: &str) -> bool {
        self.allows(RECEIVE, |pattern| pattern.covers_filter(filter, &self.names))
    }

    fn overlaps(&self, list: List, filter: &str) -> impl Iterator<Item = String> {
        self.patterns(list).filter_map(move |pattern| pattern.overlap_with(filter, &self.names))
    }

    pub(crate) fn may_receive_part_of(&self, filter: &str) -> bool {
        self.may_receive_filter(filter) || self.overlaps(RECEIVE, filter).any(|part| self.may_receive_filter(&part))
    }

    fn groups(&self) -> Option<impl Iterator<Item = &Glob>> {
        let mut lists = self.grants.iter().filter_map(|grant| grant.groups.as_ref()).peekable();
        lists.peek()?;
        Some(lists.flatten())
    }

    pub(crate) fn reaches_group(&self, group: Option<&Name>) -> bool {
        self.groups()
            .is_none_or(|mut globs| group.is_some_and(|group| globs.any(|glob| glob.matches_for(group, &self.names))))
    }

    pub(crate) fn denies_some_queues(&self) -> bool {
        self.patterns(DENY).any(|pattern| matches!(pattern, Pattern::Queue(_)))
    }

    /// Whether [`Self::hides`] can ever be true.
    pub(crate) fn hides_some(&self) -> bool {
        self.groups().is_some() || self.patterns(DENY).any(|pattern| matches!(pattern, Pattern::Topic(_)))
    }

    /// Whether a message is out of reach though its queue or subscription is not.
    pub(crate) fn hides(&self, envelope: &Envelope) -> bool {
        // A dead-letter exchange gives a message another address.
        let mut addresses =
            std::iter::once(&envelope.address).chain(envelope.death_counts().iter().map(|death| &death.address));
        let is_denied = |address| matches!(address, &Address::Topic(_)) && self.denies(address);
        !self.reaches_group(envelope.group.as_ref()) || addresses.any(is_denied)
    }

    pub fn may_see_on_topic(&self, envelope: &Envelope) -> bool {
        self.may_receive_filter(envelope.address.name()) && self.reaches_group(envelope.group.as_ref())
    }

    pub(crate) fn lacks_groups_of(&self, old: &Self) -> bool {
        let Some(own) = self.groups().map(Vec::from_iter) else { return false };
        old.groups().is_none_or(|mut old| old.any(|glob| !own.contains(&glob)))
    }

    /// Whether `deny` keeps some topics of the filter from this user, and did not under `old`.
    pub(crate) fn denies_more_of(&self, filter: &str, old: &Self) -> bool {
        let was_denied = |part: &str| old.patterns(DENY).any(|pattern| pattern.covers_filter(part, &old.names));
        self.overlaps(DENY, filter).any(|part| !was_denied(&part))
    }

    /// Whether a subscription to the filter gets less than it did under `old`.
    pub(crate) fn receives_less_of(&self, filter: &str, old: &Self) -> bool {
        let mut received = old.overlaps(RECEIVE, filter).filter(|part| old.may_receive_filter(part));
        received.any(|part| !self.may_receive_filter(&part) || self.denies_more_of(&part, old))
    }
}
