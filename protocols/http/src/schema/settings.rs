//! A queue's settings in JSON, in the words of the configuration file.

use lanemq_core::{Affinity, DeadLetter, GroupInFlight, Name, OnDeadLetter, QueueSettings, Span, WhenFull};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

/// The keys of a `[[queues]]` entry, but for `name`. Times are text, such as `30s` or `never`. A key
/// that is absent or null follows `[queue_defaults]`.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    topics: Option<Vec<String>>,
    /// `sticky` or `balanced`.
    affinity: Option<&'static str>,
    /// `none`, `producer`, `routing-key` or `queue`.
    auto_group: Option<&'static str>,
    require_group: Option<bool>,
    /// `auto`, `credit` or a number.
    group_in_flight: Option<Value>,
    group_idle: Option<String>,
    stamp_groups: Option<bool>,
    max_wait: Option<String>,
    ack_timeout: Option<String>,
    /// A number, or `unlimited`.
    max_deliveries: Option<Value>,
    retry_delay: Option<String>,
    retry_max_delay: Option<String>,
    dead_letter: Option<String>,
    /// `continue` or `park`.
    on_dead_letter: Option<&'static str>,
    dead_letter_expired: Option<bool>,
    ttl: Option<String>,
    dedup_window: Option<String>,
    last_value: Option<bool>,
    durable: Option<bool>,
    max_messages: Option<u64>,
    /// A number of bytes, or text such as `1GiB`.
    max_bytes: Option<Value>,
    /// `block`, `reject` or `drop-oldest`.
    when_full: Option<&'static str>,
    max_length: Option<u64>,
    /// A number of bytes, or text such as `1GiB`.
    max_length_bytes: Option<Value>,
    max_priority: Option<u8>,
    single_active_consumer: Option<bool>,
    dead_letter_exchange: Option<String>,
    dead_letter_routing_key: Option<String>,
}

fn time(span: Span) -> Option<String> {
    Some(if span == Span::FOREVER { "never".into() } else { humantime::format_duration(span.into()).to_string() })
}

impl Settings {
    pub fn new(topics: &[Name], queue: &QueueSettings) -> Self {
        Self {
            topics: Some(topics.iter().map(Name::to_string).collect()),
            affinity: Some(if queue.affinity == Affinity::Sticky { "sticky" } else { "balanced" }),
            auto_group: Some(queue.auto_group.as_str()),
            require_group: Some(queue.require_group),
            group_in_flight: Some(match queue.group_in_flight {
                GroupInFlight::Auto => "auto".into(),
                GroupInFlight::Credit => "credit".into(),
                GroupInFlight::AtMost(max) => max.into(),
            }),
            group_idle: time(queue.group_idle),
            stamp_groups: Some(queue.stamp_groups),
            max_wait: time(queue.max_wait),
            ack_timeout: time(queue.ack_timeout),
            max_deliveries: match queue.max_deliveries {
                u32::MAX if queue.dead_letter == DeadLetter::Never => None,
                u32::MAX => Some("unlimited".into()),
                max => Some(max.into()),
            },
            retry_delay: time(queue.retry_delay),
            retry_max_delay: time(queue.retry_max_delay),
            dead_letter: if let DeadLetter::Queue(name) = &queue.dead_letter { Some(name.to_string()) } else { None },
            on_dead_letter: Some(if queue.on_dead_letter == OnDeadLetter::Park { "park" } else { "continue" }),
            dead_letter_expired: Some(queue.dead_letter_expired),
            ttl: time(queue.ttl),
            dedup_window: time(queue.dedup_window),
            last_value: Some(queue.last_value),
            durable: Some(queue.durable),
            max_messages: (queue.max_messages < u64::MAX).then_some(queue.max_messages),
            max_bytes: (queue.max_bytes < u64::MAX).then(|| queue.max_bytes.into()),
            when_full: Some(match queue.when_full {
                WhenFull::Block => "block",
                WhenFull::Reject => "reject",
                WhenFull::DropOldest => "drop-oldest",
            }),
            max_length: (queue.max_length < u64::MAX).then_some(queue.max_length),
            max_length_bytes: (queue.max_length_bytes < u64::MAX).then(|| queue.max_length_bytes.into()),
            max_priority: queue.max_priority,
            single_active_consumer: Some(queue.single_active_consumer),
            dead_letter_exchange: queue.dead_letter_exchange.as_ref().map(Name::to_string),
            dead_letter_routing_key: queue.dead_letter_routing_key.as_ref().map(Name::to_string),
        }
    }
}
