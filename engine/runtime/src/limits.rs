//! The limits that are kept outside the core.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub message_size: usize,
    pub pre_login_size: usize,
    pub transaction_size: usize,
    /// The time counts from a transaction's first send or outcome.
    pub transaction_timeout: Option<Duration>,
    pub disk_free: u64,
    pub connections: usize,
    pub connections_per_address: usize,
    pub handshake_timeout: Duration,
    /// The longest keep-alive that an MQTT 5 client gets.
    pub keep_alive: Option<Duration>,
    /// This is how long an AMQP connection may be silent.
    pub amqp_idle_timeout: Option<Duration>,
    /// This limit is for each AMQP connection.
    pub amqp_sessions: usize,
    /// This limit is for each AMQP 0-9-1 connection.
    pub channels: u16,
    /// One connection may have this many AMQP links, or TCP subscriptions.
    pub links: usize,
    /// This limit is for each message.
    pub properties: usize,
    /// One user may fail this often in a minute from one address. An address as a whole gets ten times as many.
    pub failed_logins: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 16 << 20,
            pre_login_size: 256 << 10,
            transaction_size: 64 << 20,
            transaction_timeout: Some(Duration::from_secs(30 * 60)),
            disk_free: 256 << 20,
            connections: 1_000_000,
            connections_per_address: 100_000,
            handshake_timeout: Duration::from_secs(10),
            keep_alive: None,
            amqp_idle_timeout: Some(Duration::from_secs(120)),
            amqp_sessions: 4096,
            channels: 2047,
            links: 16_384,
            properties: 4096,
            failed_logins: 20,
        }
    }
}
