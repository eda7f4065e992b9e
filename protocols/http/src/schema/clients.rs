//! Connections, sessions and subscriptions in JSON.

use lanemq_core::view;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Connection {
    id: u64,
    protocol: &'static str,
    address: String,
    /// The MQTT client id, the AMQP container id, or else the address.
    client: String,
    user: Option<String>,
    connected_ms: u64,
    consumers: usize,
    in_flight: usize,
    /// Its publishes that wait for room.
    held: usize,
}

impl From<view::Connection> for Connection {
    fn from(connection: view::Connection) -> Self {
        Self {
            id: connection.id,
            protocol: connection.protocol,
            address: connection.address,
            client: connection.client.into(),
            user: connection.user.map(Into::into),
            connected_ms: connection.connected_ms,
            consumers: connection.consumers,
            in_flight: connection.in_flight,
            held: connection.held,
        }
    }
}

/// An MQTT session.
#[derive(Serialize, ToSchema)]
pub struct Session {
    client: String,
    user: Option<String>,
    connected: bool,
    /// How long ago its last packet came, to within a second.
    last_seen_ms: Option<u64>,
    /// This and the next two are of its last connection.
    address: Option<String>,
    /// `3.1`, `3.1.1` or `5`.
    protocol_version: Option<&'static str>,
    /// In seconds; 0 is none.
    keep_alive: Option<u16>,
    /// Null while it is connected, or if it never expires.
    expires_in_ms: Option<u64>,
    subscriptions: usize,
    ready: u64,
    in_flight: u64,
    /// The size of all its messages.
    bytes: u64,
    dropped: u64,
}

impl From<view::Session> for Session {
    fn from(session: view::Session) -> Self {
        Self {
            client: session.client.into(),
            user: session.user.map(Into::into),
            connected: session.connected,
            last_seen_ms: session.last_seen_ms,
            address: session.last_connection.map(|connection| connection.address.to_string()),
            protocol_version: session.last_connection.map(|connection| connection.terms.version()),
            keep_alive: session.last_connection.map(|connection| connection.terms.keep_alive),
            expires_in_ms: session.expires_in_ms,
            subscriptions: session.subscriptions,
            ready: session.ready,
            in_flight: session.in_flight,
            bytes: session.bytes,
            dropped: session.dropped,
        }
    }
}

/// A topic filter, and what it feeds.
#[derive(Serialize, ToSchema)]
pub struct Subscription {
    filter: String,
    subscriber: String,
    /// Of an MQTT subscription.
    qos: Option<u8>,
    selector: Option<String>,
    durable: bool,
}

impl From<view::Subscription> for Subscription {
    fn from(subscription: view::Subscription) -> Self {
        Self {
            filter: subscription.filter.into(),
            subscriber: subscription.subscriber.into(),
            qos: subscription.qos,
            selector: subscription.selector.map(Into::into),
            durable: subscription.durable,
        }
    }
}
