//! Qpid JMS shows an application no annotations, so it gets what the broker says as properties too.

use lanemq_core::{Delivery, Envelope};
use lanemq_runtime::Context;

use crate::codec::Writer;

/// JMS keeps names of this form for the provider.
const PREFIX: &str = "JMS_lanemq_";

pub fn is_broker_property(key: &[u8]) -> bool {
    key.starts_with(PREFIX.as_bytes())
}

/// The value of one of the properties that only dead letters have.
pub fn dead_letter_property<'a>(envelope: &'a Envelope, key: &str) -> Option<&'a str> {
    let death = envelope.death()?;
    match key.strip_prefix(PREFIX)? {
        "dead_reason" => Some(death.reason.as_str()),
        "dead_source" => Some(&death.source),
        "dead_condition" => death.remark.as_ref()?.condition.as_deref(),
        "dead_description" => death.remark.as_ref()?.description.as_deref(),
        _ => None,
    }
}

pub(super) fn write_properties(map: &mut Writer, delivery: &Delivery, envelope: &Envelope, context: &Context) {
    map.string("JMS_lanemq_seq").long(delivery.shown_seq.0 as i64);
    if let Some(epoch) = context.epoch {
        map.string("JMS_lanemq_epoch").long(epoch as i64);
    }
    for key in
        ["JMS_lanemq_dead_reason", "JMS_lanemq_dead_source", "JMS_lanemq_dead_condition", "JMS_lanemq_dead_description"]
    {
        if let Some(value) = dead_letter_property(envelope, key) {
            map.string(key).string(value);
        }
    }
}
