//! What an operator is shown. The API serves these as they are, so their comments describe it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Delivery, Envelope, Name, Seq};

#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` for the next page, or null on the last.
    pub next: Option<String>,
}

/// The part of a list that is wanted. The core looks at a bounded number of things each time, so a
/// page may be short, or empty, and still have a next.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub cursor: Option<String>,
    pub limit: usize,
    pub search: String,
}

/// A message's envelope, or else the number by which the store finds it.
#[derive(Clone, Debug)]
pub struct Handle {
    pub seq: Seq,
    pub envelope: Option<Arc<Envelope>>,
}

/// Messages since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Counts {
    pub enqueued: u64,
    pub delivered: u64,
    pub accepted: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Queue,
    Share,
    Subscription,
    Temporary,
}

/// Where a queue's settings come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeclaredBy {
    File,
    Api,
    Use,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Queue {
    #[schema(value_type = String)]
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
    #[serde(skip)]
    pub oldest: Option<Handle>,
    /// The place from which its lanes have yet to be counted.
    #[serde(skip)]
    pub uncounted_from: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum WaitingFor {
    Consumer,
    Credit,
    Ack,
    Batch,
    Handout,
    Retry,
    Selector,
    Handover,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum GroupOrder {
    Age,
    Depth,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Group {
    #[schema(value_type = String)]
    pub group: Name,
    /// The name of a consumer.
    pub owner: Option<String>,
    pub ready: u64,
    pub in_flight: u32,
    /// The highest that waits, at which the lane competes.
    pub priority: Option<u8>,
    pub oldest_age_ms: Option<u64>,
    pub waiting_for: Option<WaitingFor>,
    /// What may help, where that is a setting.
    pub advice: Option<&'static str>,
    pub parked: bool,
    /// How many dead letters parked it, and would be replayed to their own places.
    pub dead_letters: usize,
    pub retry_in_ms: Option<u64>,
    /// The failed attempts of its first message.
    pub failures: u32,
    #[serde(skip)]
    pub oldest: Option<Handle>,
    /// Lower comes first, in the order that was asked for.
    #[serde(skip)]
    pub rank: u64,
}

/// A message in a lane, before its envelope is read.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: String,
    pub is_in_flight: bool,
    pub delivery: Delivery,
    pub handle: Handle,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Consumer {
    pub name: String,
    /// The `id` of its connection; null for an HTTP lease.
    pub connection: Option<u64>,
    /// How many more messages it could take now.
    pub credit: u32,
    pub in_flight: usize,
    /// The lanes that it owns.
    pub groups: u32,
    /// A selector, or its user's rights, keep some messages from it.
    pub selective: bool,
    pub browsing: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Connection {
    pub id: u64,
    pub protocol: &'static str,
    pub address: String,
    /// The MQTT client id, the AMQP container id, or else the address.
    #[schema(value_type = String)]
    pub client: Name,
    #[schema(value_type = Option<String>)]
    pub user: Option<Name>,
    pub connected_ms: u64,
    pub consumers: usize,
    pub in_flight: usize,
    /// Its publishes that wait for room.
    pub held: usize,
}

/// An MQTT session.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Session {
    #[schema(value_type = String)]
    pub client: Name,
    #[schema(value_type = Option<String>)]
    pub user: Option<Name>,
    pub connected: bool,
    /// Null while it is connected, or if it never expires.
    pub expires_in_ms: Option<u64>,
    pub subscriptions: usize,
    pub ready: u64,
    pub in_flight: u64,
    /// The size of all its messages.
    pub bytes: u64,
    pub dropped: u64,
}

/// What waits in one queue, subscription or session.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Backlog {
    /// For an MQTT session, `session` and its client id.
    #[schema(value_type = String)]
    pub name: Name,
    pub messages: u64,
    pub bytes: u64,
}

/// A topic filter, and what it feeds.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Subscription {
    #[schema(value_type = String)]
    pub filter: Name,
    #[schema(value_type = String)]
    pub subscriber: Name,
    /// Of an MQTT subscription.
    pub qos: Option<u8>,
    #[schema(value_type = Option<String>)]
    pub selector: Option<Name>,
    pub durable: bool,
}

/// Which messages to follow. All that is given must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceFilter {
    pub queue: Option<String>,
    pub group: Option<String>,
    /// A topic filter.
    pub topic: Option<String>,
    /// The sender or the consumer.
    pub client: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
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
    Expired,
    Dropped,
    Duplicate,
    Refused,
    Unrouted,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TraceEvent {
    /// Rises by one with each event, so a gap shows that the reader fell behind.
    pub number: u64,
    /// Since the Unix epoch.
    pub at_ms: u64,
    pub step: Step,
    #[schema(value_type = Option<String>)]
    pub queue: Option<Name>,
    pub seq: Option<u64>,
    #[schema(value_type = Option<String>)]
    pub group: Option<Name>,
    pub address: Option<String>,
    /// Who sent it, or from its delivery on who has it.
    #[schema(value_type = Option<String>)]
    pub client: Option<Name>,
    pub detail: Option<String>,
    pub traceparent: Option<String>,
}
