//! The queue settings that one entry of the file, or one request to the API, gives.

use super::{Affinity, AutoGroup, DeadLetter, GroupInFlight, Name, OnDeadLetter, QueueSettings, Span, WhenFull};

/// Each field is that of [`QueueSettings`]. `None` leaves it as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueOverrides {
    /// This is the text that the API was given, so that one key of it can be changed later.
    pub json: Name,
    pub affinity: Option<Affinity>,
    pub auto_group: Option<AutoGroup>,
    pub require_group: Option<bool>,
    pub group_in_flight: Option<GroupInFlight>,
    pub group_idle: Option<Span>,
    pub stamp_groups: Option<bool>,
    pub max_wait: Option<Span>,
    pub ack_timeout: Option<Span>,
    pub max_deliveries: Option<u32>,
    pub retry_delay: Option<Span>,
    pub retry_max_delay: Option<Span>,
    pub dead_letter: Option<DeadLetter>,
    pub on_dead_letter: Option<OnDeadLetter>,
    pub dead_letter_expired: Option<bool>,
    pub ttl: Option<Span>,
    pub dedup_window: Option<Span>,
    pub last_value: Option<bool>,
    pub durable: Option<bool>,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub when_full: Option<WhenFull>,
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    pub max_priority: Option<u8>,
    pub single_active_consumer: Option<bool>,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_routing_key: Option<Name>,
}

impl QueueOverrides {
    pub fn applied_to(&self, base: QueueSettings) -> QueueSettings {
        QueueSettings {
            affinity: self.affinity.unwrap_or(base.affinity),
            auto_group: self.auto_group.unwrap_or(base.auto_group),
            require_group: self.require_group.unwrap_or(base.require_group),
            group_in_flight: self.group_in_flight.unwrap_or(base.group_in_flight),
            group_idle: self.group_idle.unwrap_or(base.group_idle),
            stamp_groups: self.stamp_groups.unwrap_or(base.stamp_groups),
            max_wait: self.max_wait.unwrap_or(base.max_wait),
            ack_timeout: self.ack_timeout.unwrap_or(base.ack_timeout),
            max_deliveries: self.max_deliveries.unwrap_or(base.max_deliveries),
            retry_delay: self.retry_delay.unwrap_or(base.retry_delay),
            retry_max_delay: self.retry_max_delay.unwrap_or(base.retry_max_delay),
            dead_letter: self.dead_letter.clone().unwrap_or(base.dead_letter),
            on_dead_letter: self.on_dead_letter.unwrap_or(base.on_dead_letter),
            dead_letter_expired: self.dead_letter_expired.unwrap_or(base.dead_letter_expired),
            ttl: self.ttl.unwrap_or(base.ttl),
            dedup_window: self.dedup_window.unwrap_or(base.dedup_window),
            last_value: self.last_value.unwrap_or(base.last_value),
            durable: self.durable.unwrap_or(base.durable),
            max_messages: self.max_messages.unwrap_or(base.max_messages),
            max_bytes: self.max_bytes.unwrap_or(base.max_bytes),
            when_full: self.when_full.unwrap_or(base.when_full),
            max_length: self.max_length.unwrap_or(base.max_length),
            max_length_bytes: self.max_length_bytes.unwrap_or(base.max_length_bytes),
            max_priority: self.max_priority.or(base.max_priority),
            single_active_consumer: self.single_active_consumer.unwrap_or(base.single_active_consumer),
            dead_letter_exchange: self.dead_letter_exchange.clone().or(base.dead_letter_exchange),
            dead_letter_routing_key: self.dead_letter_routing_key.clone().or(base.dead_letter_routing_key),
        }
    }
}
