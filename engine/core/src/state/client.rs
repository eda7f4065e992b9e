//! One connection, as the core sees it.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use super::{ConsumerRef, QueueRef};
use crate::{Address, BYTE_CREDIT, Event, LinkId, Name, Publish, Rights, Time};

pub(crate) struct Client {
    pub events: Vec<Event>,
    /// The next batch is likely as long, and growing it step by step would copy it.
    pub last_event_count: u16,
    /// Answers in order, each with the commit that it waits for.
    pub replies: VecDeque<(u64, Event)>,
    /// The replies that deliveries must not overtake.
    pub gates: u32,
    pub byte_credit: i64,
    pub window: i64,
    pub consumers: BTreeMap<LinkId, ConsumerRef>,
    pub awaiting_room: VecDeque<ConsumerRef>,
    pub held: BTreeMap<LinkId, Held>,
    pub held_bytes: u64,
    pub read_ahead: u64,
    pub session: Option<QueueRef>,
    pub container: Option<Name>,
    pub temporaries: BTreeMap<LinkId, Address>,
    pub login: Login,
    /// `None` is the right to everything.
    pub rights: Option<Arc<Rights>>,
    pub always_waits: bool,
    pub ends_on_refusal: bool,
    pub was_refused: bool,
    pub is_evicted: bool,
    /// The broker is stopping, and takes no more messages from it.
    pub has_finished: bool,
    pub visit: Option<Visit>,
    /// What an operator sees of a client that is no connection.
    pub label: Option<Name>,
}

/// What a client has that is a connection from outside.
pub(crate) struct Visit {
    pub id: u64,
    pub protocol: &'static str,
    pub address: SocketAddr,
    pub since: Time,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Login {
    NotYet,
    /// It is part of the broker's process.
    Own,
    User(Option<Name>),
}

impl Login {
    pub fn user(&self) -> Option<&Name> {
        if let Self::User(user) = self { user.as_ref() } else { None }
    }
}

/// Publishes that wait for room, in order.
pub(crate) struct Held {
    pub publishes: VecDeque<Publish>,
    pub ticket: Ticket,
}

/// What publishes wait for. Each has its own line, so that none waits behind one that needs something else.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Line {
    FanOut,
    Retained,
    DedupIds,
    NewQueue,
    Queue(QueueRef),
}

/// A place in a line.
pub(crate) type Ticket = (Line, u64);

impl Client {
    pub fn new(read_ahead: u64) -> Self {
        Self {
            events: Vec::new(),
            last_event_count: 0,
            replies: VecDeque::new(),
            gates: 0,
            byte_credit: BYTE_CREDIT,
            window: i64::from(u32::MAX),
            consumers: BTreeMap::new(),
            awaiting_room: VecDeque::new(),
            held: BTreeMap::new(),
            held_bytes: 0,
            read_ahead,
            session: None,
            container: None,
            temporaries: BTreeMap::new(),
            login: Login::NotYet,
            rights: None,
            always_waits: false,
            ends_on_refusal: false,
            was_refused: false,
            is_evicted: false,
            has_finished: false,
            visit: None,
            label: None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.byte_credit > 0 && self.window > 0 && self.gates == 0 && !self.has_finished
    }
}
