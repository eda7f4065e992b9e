//! What an operator is shown.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BindingId, Decision, Delivery, Envelope, ExchangeTerms, Name, Seq};

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// This is the `cursor` for the next page, or `None` on the last.
    pub next: Option<String>,
}

/// Asks for part of a list. The core looks at a bounded number of things each time, so a page may be short, or empty,
/// and still have a next.
#[derive(Clone, Debug, Default)]
pub struct PageRequest {
    pub cursor: Option<String>,
    pub limit: usize,
    /// It is in lower case.
    pub search: String,
}

impl PageRequest {
    pub(crate) fn finds(&self, text: &str) -> bool {
        self.search.is_empty() || text.to_lowercase().contains(&self.search)
    }
}

/// Stands for a message's envelope, or else the number by which the store finds it.
#[derive(Clone, Debug)]
pub struct EnvelopeRef {
    pub seq: Seq,
    pub envelope: Option<Arc<Envelope>>,
}

/// Messages since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub enqueued: u64,
    pub delivered: u64,
    pub accepted: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Queue,
    Share,
    Subscription,
    Temporary,
}

/// Says where a queue's settings come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclaredBy {
    File,
    Api,
    Client,
    Use,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub name: Name,
    pub kind: Kind,
    pub declared_by: DeclaredBy,
    pub paused: bool,
    pub takes_dead_letters: bool,
    /// Messages that wait in their lanes.
    pub ready: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub bytes: u64,
    /// Messages that wait or are in flight, for the priorities 0 to 9.
    pub by_priority: Vec<u32>,
    pub consumers: usize,
    /// Lanes, the empty ones that are still remembered too.
    pub groups: usize,
    /// Lanes with a message that no consumer holds yet, unless they are parked or wait for a retry.
    pub ready_groups: usize,
    pub parked_groups: usize,
    pub oldest_age_ms: Option<u64>,
    pub counts: Counts,
    pub oldest: Option<EnvelopeRef>,
    /// This is the place from which its lanes have yet to be counted.
    pub uncounted_from: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitingFor {
    Consumer,
    Credit,
    Ack,
    Batch,
    Handout,
    Retry,
    Selector,
    Handover,
    Transaction,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupOrder {
    Age,
    Depth,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub group: Name,
    /// This is the name of a consumer.
    pub owner: Option<String>,
    pub ready: u64,
    pub in_flight: u32,
    /// The lane competes at the highest priority that waits in it.
    pub priority: Option<u8>,
    pub oldest_age_ms: Option<u64>,
    pub waiting_for: Option<WaitingFor>,
    /// This is what may help, where that is a setting.
    pub advice: Option<&'static str>,
    pub parked: bool,
    /// This is how many dead letters parked it, and would be replayed to their own places.
    pub dead_letters: usize,
    pub retry_in_ms: Option<u64>,
    /// This is the failed attempts of its first message.
    pub failures: u32,
    pub oldest: Option<EnvelopeRef>,
    /// Lower comes first, in the order that was asked for.
    pub rank: u64,
}

/// A message in a queue, before its envelope is read.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: String,
    pub is_in_flight: bool,
    pub delivery: Delivery,
    pub handle: EnvelopeRef,
    pub lane_slot: u32,
    /// A lane is in the order of these. It differs from its own for a message that has returned to an earlier place.
    pub first_seq: super::Seq,
    pub size: u32,
}

/// A delivery that its consumer has yet to settle.
#[derive(Clone, Debug)]
pub struct Unsettled {
    pub id: String,
    pub group: Option<Name>,
    pub held_ms: u64,
}

/// What is in force for a queue, and what the API has said about it.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub topics: Vec<Name>,
    pub settings: Arc<super::QueueSettings>,
    /// This is a JSON object, or empty.
    pub own: Name,
}

#[derive(Clone, Debug)]
pub struct Consumer {
    pub name: String,
    /// This is the `id` of its connection; `None` for an HTTP lease.
    pub connection: Option<u64>,
    /// This is how many more messages it could take now.
    pub credit: u32,
    pub in_flight: usize,
    /// This is the lanes that it owns.
    pub groups: u32,
    /// A selector, or its user's rights, keep some messages from it.
    pub selective: bool,
    pub browsing: bool,
    pub priority: i32,
    /// An exclusive consumer gets all messages instead.
    pub standby: bool,
    pub accepted: u64,
    pub acks_per_second: f64,
    pub oldest_unsettled: Option<Unsettled>,
}

/// Stands for a branch of a distributed transaction that is past its first phase.
#[derive(Clone, Debug)]
pub struct Branch {
    pub id: Name,
    pub user: Option<Name>,
    pub age_ms: u64,
    pub sent: usize,
    pub received: usize,
    /// These are some of the addresses that it sends to, and of the queues whose messages it holds.
    pub addresses: Vec<String>,
    pub decision: Option<Decision>,
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub id: u64,
    pub protocol: &'static str,
    pub address: String,
    /// This is the MQTT client id, the AMQP container id, or else the address.
    pub client: Name,
    pub user: Option<Name>,
    pub connected_ms: u64,
    pub consumers: usize,
    pub in_flight: usize,
    /// These are its publishes that wait for room.
    pub held: usize,
}

/// Stands for an MQTT session.
#[derive(Clone, Debug)]
pub struct Session {
    pub client: Name,
    pub user: Option<Name>,
    pub connected: bool,
    /// This is `None` for a session that an earlier release has stored, until its client is back.
    pub last_connection: Option<super::LastConnection>,
    pub last_seen_ms: Option<u64>,
    /// This is `None` while it is connected, or if it never expires.
    pub expires_in_ms: Option<u64>,
    pub subscriptions: usize,
    pub ready: u64,
    pub in_flight: u64,
    /// This is the size of all its messages.
    pub bytes: u64,
    pub dropped: u64,
}

/// Holds what waits in one queue, subscription or session.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// An MQTT session is named `session` and its client id.
    pub name: Name,
    pub messages: u64,
    pub bytes: u64,
}

/// Stands for a topic filter, and what it feeds.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub filter: Name,
    pub subscriber: Name,
    /// Only an MQTT subscription has one.
    pub qos: Option<u8>,
    pub selector: Option<Name>,
    pub durable: bool,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub name: Name,
    pub terms: ExchangeTerms,
    /// It is built in, or the configuration file declares it.
    pub is_fixed: bool,
    pub bindings: usize,
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub id: BindingId,
    pub binding: super::Binding,
    pub is_from_file: bool,
}

/// Says which messages to follow. All that is given must match.
#[derive(Clone, Debug, Default)]
pub struct TraceFilter {
    pub queue: Option<String>,
    pub group: Option<String>,
    /// This is a topic filter, and so may have wildcards.
    pub topic: Option<String>,
    /// This is the sender or the consumer.
    pub client: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Enqueued,
    Delayed,
    Delivered,
    Released,
    Failed,
    Rejected,
    /// Its consumer has gone.
    Returned,
    Accepted,
    DeadLettered,
    /// An operator has moved it to another queue.
    Moved,
    Expired,
    Dropped,
    Duplicate,
    Refused,
    Unrouted,
}

#[derive(Clone, Debug)]
pub struct TraceEvent {
    /// Rises by one with each event, so a gap shows that the reader fell behind.
    pub number: u64,
    /// It counts from the Unix epoch.
    pub at_ms: u64,
    pub step: Step,
    pub queue: Option<Name>,
    pub seq: Option<u64>,
    pub group: Option<Name>,
    pub address: Option<String>,
    /// This is the sender, or from its delivery on the consumer.
    pub client: Option<Name>,
    pub detail: Option<String>,
    pub traceparent: Option<String>,
}

#[derive(Debug)]
pub struct Account {
    pub name: Name,
    pub keys: Name,
    pub has_password: bool,
    pub is_disabled: bool,
    pub is_from_file: bool,
    /// A role has none.
    pub connections: usize,
}

/// The first of what waits in a session, as far as the core holds it.
#[derive(Debug)]
pub struct SessionMessages {
    pub messages: Vec<Message>,
    /// The backlog file has more under this id.
    pub in_file: Option<super::QueueId>,
}

impl Message {
    pub fn in_backlog(placement: &super::Placement, envelope: Option<Arc<Envelope>>) -> Self {
        let super::Placement { seq, qos, retain, size, .. } = *placement;
        Self {
            id: seq.0.to_string(),
            is_in_flight: false,
            delivery: Delivery { seq, qos, retain, ..Delivery::default() },
            handle: EnvelopeRef { seq, envelope },
            lane_slot: 0,
            first_seq: seq,
            size,
        }
    }

    /// Returns the cursor of a page that begins with it.
    pub fn cursor(&self) -> String {
        format!("{}.{}", self.lane_slot, self.id)
    }
}
