//! One connection, as the core sees it. Other parts can read it, and change it only through `Clients`.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use smol_str::ToSmolStr;

use super::Credit;
use super::progress::ClientProgress;
use crate::access::Permissions;
use crate::context::{CommitPoint, QueueRef};
use crate::model::{
    Address, BYTE_CREDIT, ConsumerRef, Departure, Event, Identity, LinkId, Name, Quotas, Refusal, Source, Time,
};

pub(crate) struct Client {
    /// The events that are ready to be polled.
    pub(super) events: Vec<Event>,
    /// The next batch of events is likely as long, and growing it step by step would copy it.
    pub(super) last_event_count: u16,
    /// The answers that wait for a commit, in order.
    pub(super) replies: VecDeque<(CommitPoint, Event)>,

    /// While this is above zero, an answer is pending that deliveries must not overtake.
    pub(super) delivery_holds: u32,
    /// The bytes of deliveries that may still be put on their way to the socket.
    pub(super) byte_credit: i64,
    /// How many more deliveries above QoS 0 it takes.
    pub(super) window: i64,
    /// Its consumers that have credit of their own, and wait for the client's.
    pub(super) blocked_consumers: VecDeque<ConsumerRef>,

    /// A link has one consumer for each part of its source.
    pub(super) consumers: BTreeMap<(LinkId, u8), ConsumerRef>,
    pub(super) credit_pools: BTreeMap<LinkId, CreditPool>,
    pub(super) temporaries: BTreeMap<LinkId, Address>,
    pub(super) session: Option<QueueRef>,
    pub(super) container: Option<Name>,

    pub(super) login: Login,
    pub(super) login_ends_at: Time,
    /// This is the MQTT client id or the container id that it has given itself.
    pub(super) own_id: Option<Name>,
    pub(super) permissions: Permissions,
    pub(super) quotas: Quotas,
    /// The latest comes first. They are kept only for a client whose rights are limited.
    pub(super) sent_to: Vec<Address>,
    pub(super) connection: Option<ConnectionInfo>,
    pub(super) name: Option<Name>,

    pub(super) read_ahead: u64,
    pub(super) always_blocks: bool,
    /// This is whether it was last told that its publishes wait, if it wants to know.
    pub(super) reported_blocked: Option<bool>,
    pub(super) ends_on_refusal: bool,
    pub(super) ignores_publishes: bool,
    pub(super) is_evicted: bool,
    pub(super) has_finished: bool,
    pub(super) departure: Option<Departure>,
    /// It has one if it goes on with the next leader.
    pub(super) progress: Option<Box<ClientProgress>>,
}

/// Several consumers of the client share this credit.
pub(super) struct CreditPool {
    pub delivered: u64,
    pub limit: u64,
}

impl Default for CreditPool {
    fn default() -> Self {
        Self { delivered: 0, limit: u64::MAX }
    }
}

/// What is known about a client that is a connection from outside.
pub(crate) struct ConnectionInfo {
    pub id: u64,
    pub protocol: &'static str,
    pub address: SocketAddr,
    pub since: Time,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Login {
    NotYet,
    /// The client is part of the broker's own process.
    Internal,
    User(Identity),
}

impl Login {
    pub fn user(&self) -> Option<&Name> {
        if let Self::User(identity) = self { identity.user.as_ref() } else { None }
    }
}

impl Client {
    pub(super) fn new(permissions: Permissions, read_ahead: u64) -> Self {
        Self {
            events: Vec::new(),
            last_event_count: 0,
            replies: VecDeque::new(),
            delivery_holds: 0,
            byte_credit: BYTE_CREDIT,
            window: i64::from(u32::MAX),
            blocked_consumers: VecDeque::new(),
            consumers: BTreeMap::new(),
            credit_pools: BTreeMap::new(),
            temporaries: BTreeMap::new(),
            session: None,
            container: None,
            login: Login::NotYet,
            login_ends_at: Time::NEVER,
            own_id: None,
            permissions,
            quotas: Quotas::default(),
            sent_to: Vec::new(),
            connection: None,
            name: None,
            read_ahead,
            always_blocks: false,
            reported_blocked: None,
            ends_on_refusal: false,
            ignores_publishes: false,
            is_evicted: false,
            has_finished: false,
            departure: None,
            progress: None,
        }
    }

    /// What an operator sees: the MQTT client id, the AMQP container id, a label, or else the address.
    pub fn name(&self) -> Name {
        match (&self.name, &self.connection) {
            (Some(name), _) => name.clone(),
            (None, Some(connection)) => connection.address.to_smolstr(),
            (None, None) => Name::default(),
        }
    }

    pub fn connection(&self) -> Option<&ConnectionInfo> {
        self.connection.as_ref()
    }

    pub fn login(&self) -> &Login {
        &self.login
    }

    pub fn user(&self) -> Option<&Name> {
        self.login.user()
    }

    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    pub fn quotas(&self) -> Quotas {
        self.quotas
    }

    pub fn check_receive(&self, source: &Source) -> Result<(), Refusal> {
        self.permissions.check_receive(source, |name| self.temporaries.values().any(|own| own.name() == name))
    }

    pub fn session(&self) -> Option<QueueRef> {
        self.session
    }

    pub fn consumers(&self) -> impl ExactSizeIterator<Item = (LinkId, ConsumerRef)> {
        self.consumers.iter().map(|((link, _), consumer)| (*link, *consumer))
    }

    pub fn consumers_of(&self, link: LinkId) -> impl Iterator<Item = ConsumerRef> {
        let from_link = self.consumers.range((link, 0)..);
        from_link.take_while(move |((own, _), _)| *own == link).map(|(_, consumer)| *consumer)
    }

    pub fn temporaries(&self) -> &BTreeMap<LinkId, Address> {
        &self.temporaries
    }

    /// The bytes of its publishes that may be kept while they wait for space.
    pub fn read_ahead(&self) -> u64 {
        self.read_ahead
    }

    /// Whether its publishes wait for space even where others' are refused. It has to bound them itself.
    pub fn always_blocks(&self) -> bool {
        self.always_blocks
    }

    /// After a refusal it will send all again, so a later publish would overtake the refused one.
    pub fn ignores_publishes(&self) -> bool {
        self.ignores_publishes
    }

    pub fn is_evicted(&self) -> bool {
        self.is_evicted
    }

    pub fn has_finished(&self) -> bool {
        self.has_finished
    }

    /// Why its adapter has ended it, if it has.
    pub fn departure(&self) -> Option<Departure> {
        self.departure
    }

    pub fn window(&self) -> u64 {
        self.window.max(0) as u64
    }

    /// What it can take now for a consumer that draws on this pool.
    #[inline]
    pub fn credit(&self, pool: Option<LinkId>) -> Credit {
        let pool = pool.and_then(|pool| self.credit_pools.get(&pool));
        let in_pool = pool.map_or(u64::MAX, |pool| pool.limit.saturating_sub(pool.delivered));
        self.credit_at_qos_0().at_most(in_pool.min(self.window()))
    }

    /// Such messages take nothing of its window.
    #[inline]
    pub fn credit_at_qos_0(&self) -> Credit {
        if self.has_credit() { Credit { bytes: self.byte_credit as u64, ..Credit::UNLIMITED } } else { Credit::NONE }
    }

    pub fn has_credit_in(&self, pool: LinkId) -> bool {
        self.credit_pools.get(&pool).is_none_or(|pool| pool.delivered < pool.limit)
    }

    /// Whether the connection can take another delivery now.
    pub fn has_credit(&self) -> bool {
        self.byte_credit > 0 && self.window > 0 && self.delivery_holds == 0 && !self.has_finished
    }
}
