//! The `JMS_lanemq_` properties, which the broker sets and no sender can.

use lanemq_core::Envelope;

/// JMS keeps names of this form for the provider.
const PREFIX: &str = "JMS_lanemq_";

pub const OF_DEAD_LETTERS: [&str; 4] =
    ["JMS_lanemq_dead_reason", "JMS_lanemq_dead_source", "JMS_lanemq_dead_condition", "JMS_lanemq_dead_description"];

pub fn is_reserved(key: &[u8]) -> bool {
    key.starts_with(PREFIX.as_bytes())
}

/// Returns the value of one of the properties that only dead letters have.
pub fn of_dead_letter<'a>(envelope: &'a Envelope, key: &str) -> Option<&'a str> {
    let death = envelope.death()?;
    match key.strip_prefix(PREFIX)? {
        "dead_reason" => Some(death.reason.as_str()),
        "dead_source" => Some(&death.source),
        "dead_condition" => death.remark.as_ref()?.condition.as_deref(),
        "dead_description" => death.remark.as_ref()?.description.as_deref(),
        _ => None,
    }
}
