//! From an MQTT message to an envelope.

use std::borrow::Cow;
use std::sync::Arc;

use lanemq_core::{
    Address, Envelope, Format, InvalidField, MAX_REMARK_BYTES, Priority, Property, QoS, Refusal, Remark, Sender, Span,
    Time, WallOffset,
};
use lanemq_runtime::{Limits, ScheduleProperty};

use crate::codec::packet::Message;
use crate::codec::properties::{self, Properties, Value};
use crate::codec::{Checked, ProtocolError, code, require};

/// These user properties pass between brokers, and reach no other receiver.
pub const VIA: &str = "lanemq-via";
pub const FIRST_TOPIC: &str = "lanemq-topic";

/// These user properties mean something to the broker.
pub enum Field<'a> {
    Group(&'a str),
    Priority(Priority),
    DedupId(&'a str),
    Delay(Span),
    Schedule(ScheduleProperty),
}

impl<'a> Field<'a> {
    /// A property whose value cannot be used stays a plain one, because a message over a bridge may have such a value.
    pub fn of(name: &str, value: &'a str) -> Option<Self> {
        match name {
            _ if value.is_empty() => None,
            "group-id" | "JMSXGroupID" | "JMSXGroupId" | "_AMQ_GROUP_ID" => Some(Self::Group(value)),
            "priority" => value.parse().ok().map(|priority| Self::Priority(Priority::new(priority))),
            "dedup-id" => Some(Self::DedupId(value)),
            "delay-ms" => value.parse().ok().map(|delay| Self::Delay(Span(delay))),
            name => ScheduleProperty::named(name.as_bytes()).map(Self::Schedule),
        }
    }
}

#[inline(always)]
pub fn envelope(
    message: &Message,
    address: &Address,
    sender: &Arc<Sender>,
    limits: &Limits,
    now: Time,
    offset: WallOffset,
) -> Checked<Arc<Envelope>> {
    let too_large =
        || ProtocolError::new(code::TOO_LARGE, Refusal::limit("message_size", limits.message_size).to_string());
    require(message.body.len() <= limits.message_size, too_large)?;
    Envelope::build(address, sender, Format::PLAIN, now, |envelope| {
        envelope.qos = Some(message.qos);
        envelope.durable = message.qos > QoS::AtMostOnce;
        envelope.retain = message.retain && matches!(address, Address::Topic(_));
        if !message.properties.0.is_empty() {
            return fill_with_properties(envelope, message, limits, offset);
        }
        envelope.payload.fill(&[], message.body);
        Ok(())
    })
}

#[inline(never)]
fn fill_with_properties(
    envelope: &mut Envelope,
    message: &Message,
    limits: &Limits,
    offset: WallOffset,
) -> Checked<()> {
    let all = message.properties.0;
    // Mostly all properties are kept, and then they need no copy of their own.
    let (mut kept, mut read) = (Cow::Borrowed(&all[..0]), 0);
    let mut user_properties = 0;
    for property in message.properties.iter() {
        read += property.encoded.len();
        match (property.id, property.value) {
            (properties::MESSAGE_EXPIRY, Value::Number(seconds @ 1..)) => {
                envelope.expires_at = envelope.arrived_at + Span::seconds(seconds.into());
            }
            (properties::MESSAGE_EXPIRY | properties::TOPIC_ALIAS | properties::WILL_DELAY, _) => {}
            (_, Value::Pair(VIA, via)) => envelope.bridge_path_mut().via = via.into(),
            (_, Value::Pair(FIRST_TOPIC, topic)) => envelope.bridge_path_mut().topic = Some(topic.into()),
            (_, value) => {
                if kept.len() + property.encoded.len() == read {
                    kept = Cow::Borrowed(&all[..read]);
                } else {
                    kept.to_mut().extend_from_slice(property.encoded);
                }
                if let Value::Pair(name, value) = value {
                    user_properties += 1;
                    apply_user_property(envelope, name, value, offset);
                }
            }
        }
    }
    require(user_properties <= limits.properties, || Refusal::limit("properties", limits.properties).into())?;
    if !kept.is_empty() {
        envelope.format = crate::FORMAT;
        envelope.body_at = kept.len() as u32;
    }
    envelope.payload.fill(&kept, message.body);
    Ok(())
}

fn apply_user_property(envelope: &mut Envelope, name: &str, value: &str, offset: WallOffset) {
    let field = Field::of(name, value);
    match name {
        "priority" if !value.parse::<u8>().is_ok_and(|priority| priority <= 9) => {
            envelope.extras_mut().invalid = Some(InvalidField::Priority);
        }
        "delay-ms" if field.is_none() => envelope.extras_mut().invalid = Some(InvalidField::Delay),
        _ => {}
    }
    match field {
        Some(Field::Group(group)) if envelope.group.is_none() || name == "group-id" => {
            envelope.group = Some(group.into())
        }
        Some(Field::Priority(priority)) => envelope.priority = Some(priority),
        Some(Field::DedupId(id)) => envelope.extras_mut().dedup_id = Some(id.into()),
        Some(Field::Delay(delay)) => envelope.extras_mut().due_at = envelope.arrived_at + delay,
        Some(Field::Schedule(property)) => {
            if let Err(field) = property.apply(value, envelope, offset) {
                envelope.extras_mut().invalid = Some(field);
            }
        }
        Some(Field::Group(_)) | None => {}
    }
}

/// Reads what a PUBACK with an error code says. User properties are kept as far as they fit beside the reason string.
pub fn remark(code: u8, properties: Properties) -> Remark {
    let mut remark = Remark { condition: Some(format!("mqtt:{code:#04x}").into()), ..Remark::default() };
    let mut detail_bytes = 0;
    for property in properties.iter() {
        match property.value {
            Value::Text(reason) => remark.description = Some(reason.into()),
            Value::Pair(name, value) if detail_bytes + property.encoded.len() <= MAX_REMARK_BYTES => {
                detail_bytes += property.encoded.len();
                remark.details.push((name.into(), Property::Text(value.into())));
            }
            _ => {}
        }
    }
    remark
}
