//! Reads `[limits]`.

use std::time::Duration;

use lanemq_core::{Settings, Span};

use super::section::{ConfigError, Section};
use super::values::{number, size, timeout};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const MAX_COUNT: usize = 1_000_000_000;
/// This is far enough off to be never, and near enough to add to a clock.
const MAX_TIMEOUT: Span = Span::seconds(365 * 24 * 3600);

const KEYS: [&str; 24] = [
    "message_size",
    "memory",
    "disk_free",
    "idle_groups",
    "queues",
    "exchanges",
    "bindings",
    "sessions",
    "subscriptions",
    "group_length",
    "topic_depth",
    "pre_login_size",
    "transaction_size",
    "transaction_timeout",
    "connections",
    "connections_per_address",
    "handshake_timeout",
    "keep_alive",
    "amqp_idle_timeout",
    "amqp_sessions",
    "channels",
    "links",
    "properties",
    "failed_logins",
];

/// These apply before a client's namespace is known, or to what all namespaces share.
const OF_THE_NODE: [&str; 8] = [
    "disk_free",
    "pre_login_size",
    "connections_per_address",
    "handshake_timeout",
    "amqp_idle_timeout",
    "amqp_sessions",
    "channels",
    "failed_logins",
];

/// `settings` and `runtime` come with the broker's limits.
pub fn read_of_namespace(
    entry: &Section,
    settings: &mut Settings,
    runtime: &mut lanemq_runtime::Limits,
) -> Result<(), ConfigError> {
    let (section, of_broker) = (entry.table("limits", &KEYS)?, *runtime);
    if let Some(key) = OF_THE_NODE.into_iter().find(|key| section.has(key)) {
        return Err(section.error(key, "is the same for all namespaces: set it under [limits]"));
    }
    read(entry, &mut settings.limits, runtime)?;
    if runtime.message_size > of_broker.message_size {
        return Err(section.error("message_size", "is more than the broker takes: raise it under [limits] too"));
    }
    settings.max_connections = section.get("connections", number(1..=MAX_COUNT as u32))?;
    Ok(())
}

pub fn read(
    top: &Section,
    core: &mut lanemq_core::Limits,
    runtime: &mut lanemq_runtime::Limits,
) -> Result<(), ConfigError> {
    let section = top.table("limits", &KEYS)?;
    // The core counts messages in 32 bits, which this much memory does not exhaust.
    section.set("memory", &mut core.memory, size(MIB..=128 * 1024 * MIB))?;
    section.set("idle_groups", &mut core.idle_groups, number(0..=MAX_COUNT))?;
    section.set("queues", &mut core.queues, number(1..=MAX_COUNT))?;
    section.set("exchanges", &mut core.exchanges, number(0..=MAX_COUNT))?;
    section.set("bindings", &mut core.bindings, number(0..=MAX_COUNT))?;
    section.set("sessions", &mut core.sessions, number(1..=MAX_COUNT))?;
    section.set("subscriptions", &mut core.subscriptions, number(1..=MAX_COUNT))?;
    section.set("group_length", &mut core.group_length, number(1..=32_768))?;
    section.set("topic_depth", &mut core.topic_depth, number(4..=256))?;

    // MQTT cannot carry more than 256 MiB.
    section.set("message_size", &mut runtime.message_size, size(1..=255 * MIB))?;
    section.set("pre_login_size", &mut runtime.pre_login_size, size(KIB..=MIB))?;
    section.set("transaction_size", &mut runtime.transaction_size, size(KIB..=1024 * MIB))?;
    section.set("disk_free", &mut runtime.disk_free, size(0..=1 << 60))?;
    section.set("connections", &mut runtime.connections, number(1..=MAX_COUNT))?;
    section.set("connections_per_address", &mut runtime.connections_per_address, number(1..=MAX_COUNT))?;
    section.set("amqp_sessions", &mut runtime.amqp_sessions, number(1..=65_536))?;
    section.set("channels", &mut runtime.channels, number(1..=u16::MAX))?;
    section.set("links", &mut runtime.links, number(1..=MAX_COUNT))?;
    section.set("properties", &mut runtime.properties, number(0..=MAX_COUNT))?;
    section.set("failed_logins", &mut runtime.failed_logins, number(1..=u32::MAX))?;
    let optional = |value: &_| timeout(value).map(|span| (span < MAX_TIMEOUT).then(|| Duration::from(span)));
    section.set("handshake_timeout", &mut runtime.handshake_timeout, |value| {
        Ok(timeout(value)?.min(MAX_TIMEOUT).into())
    })?;
    section.set("transaction_timeout", &mut runtime.transaction_timeout, optional)?;
    section.set("keep_alive", &mut runtime.keep_alive, optional)?;
    section.set("amqp_idle_timeout", &mut runtime.amqp_idle_timeout, optional)
}
