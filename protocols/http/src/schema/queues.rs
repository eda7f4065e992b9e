//! Queues and their consumers in JSON.

use lanemq_core::view;
use serde::Serialize;
use utoipa::ToSchema;

/// Messages since the broker started.
#[derive(Serialize, ToSchema)]
pub struct Counts {
    enqueued: u64,
    delivered: u64,
    accepted: u64,
    expired: u64,
    dead_lettered: u64,
    dropped: u64,
}

impl From<view::Counts> for Counts {
    fn from(counts: view::Counts) -> Self {
        Self {
            enqueued: counts.enqueued,
            delivered: counts.delivered,
            accepted: counts.accepted,
            expired: counts.expired,
            dead_lettered: counts.dead_lettered,
            dropped: counts.dropped,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Queue,
    Share,
    Subscription,
    Temporary,
}

impl From<view::Kind> for Kind {
    fn from(value: view::Kind) -> Self {
        match value {
            view::Kind::Queue => Self::Queue,
            view::Kind::Share => Self::Share,
            view::Kind::Subscription => Self::Subscription,
            view::Kind::Temporary => Self::Temporary,
        }
    }
}

/// Where a queue's settings come from.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeclaredBy {
    File,
    Api,
    Client,
    Use,
}

impl From<view::DeclaredBy> for DeclaredBy {
    fn from(value: view::DeclaredBy) -> Self {
        match value {
            view::DeclaredBy::File => Self::File,
            view::DeclaredBy::Api => Self::Api,
            view::DeclaredBy::Client => Self::Client,
            view::DeclaredBy::Use => Self::Use,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Queue {
    name: String,
    kind: Kind,
    declared_by: DeclaredBy,
    paused: bool,
    takes_dead_letters: bool,
    /// Messages that wait in their lanes.
    ready: u64,
    in_flight: u64,
    delayed: u64,
    bytes: u64,
    /// Messages that wait or are in flight, for the priorities 0 to 9.
    by_priority: Vec<u32>,
    consumers: usize,
    /// Lanes, the empty ones that are still remembered too.
    groups: usize,
    /// Lanes with a message that no consumer holds yet, unless they are parked or wait for a retry.
    ready_groups: usize,
    parked_groups: usize,
    oldest_age_ms: Option<u64>,
    counts: Counts,
}

impl From<view::Queue> for Queue {
    fn from(queue: view::Queue) -> Self {
        Self {
            name: queue.name.into(),
            kind: queue.kind.into(),
            declared_by: queue.declared_by.into(),
            paused: queue.paused,
            takes_dead_letters: queue.takes_dead_letters,
            ready: queue.ready,
            in_flight: queue.in_flight,
            delayed: queue.delayed,
            bytes: queue.bytes,
            by_priority: queue.by_priority,
            consumers: queue.consumers,
            groups: queue.groups,
            ready_groups: queue.ready_groups,
            parked_groups: queue.parked_groups,
            oldest_age_ms: queue.oldest_age_ms,
            counts: queue.counts.into(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Consumer {
    name: String,
    /// The `id` of its connection; null for an HTTP lease.
    connection: Option<u64>,
    /// How many more messages it could take now.
    credit: u32,
    in_flight: usize,
    /// The lanes that it owns.
    groups: u32,
    /// A selector, or its user's rights, keep some messages from it.
    selective: bool,
    browsing: bool,
    /// A consumer gets new work only while none with a higher priority can take it.
    priority: i32,
    /// An exclusive consumer gets all messages instead.
    standby: bool,
    /// How many messages it has accepted.
    accepted: u64,
    /// Over the last five to ten seconds.
    acks_per_second: f64,
    oldest_unsettled: Option<Unsettled>,
}

/// A message that its consumer has yet to settle.
#[derive(Serialize, ToSchema)]
pub struct Unsettled {
    id: String,
    group: Option<String>,
    /// How long ago it was delivered.
    held_ms: u64,
}

impl From<view::Consumer> for Consumer {
    fn from(consumer: view::Consumer) -> Self {
        Self {
            name: consumer.name,
            connection: consumer.connection,
            credit: consumer.credit,
            in_flight: consumer.in_flight,
            groups: consumer.groups,
            selective: consumer.selective,
            browsing: consumer.browsing,
            priority: consumer.priority,
            standby: consumer.standby,
            accepted: consumer.accepted,
            acks_per_second: (consumer.acks_per_second * 10.0).round() / 10.0,
            oldest_unsettled: consumer.oldest_unsettled.map(|oldest| Unsettled {
                id: oldest.id,
                group: oldest.group.map(Into::into),
                held_ms: oldest.held_ms,
            }),
        }
    }
}

/// What waits in one queue, subscription or session.
#[derive(Serialize, ToSchema)]
pub struct Backlog {
    /// For an MQTT session, `session` and its client id.
    name: String,
    messages: u64,
    bytes: u64,
}

impl From<view::Backlog> for Backlog {
    fn from(backlog: view::Backlog) -> Self {
        Self { name: backlog.name.into(), messages: backlog.messages, bytes: backlog.bytes }
    }
}
