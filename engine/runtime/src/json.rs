//! A message as JSON, which plain TCP and HTTP share.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use lanemq_core::{
    Address, Content, Delivery, Envelope, Format, InvalidField, MAX_DELAY, MAX_REMARK_BYTES, Name, Priority, Property,
    Protocol, Refusal, Remark, Sender, Span, Time,
};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{Context, FormatReader, Limits};

/// A message in JSON, as its sender wrote it.
const FORMAT: Format = Format(2);

pub const READER: FormatReader =
    FormatReader { id: FORMAT, read_content: |envelope| read_content(&envelope.payload), select_in_place: None };

/// A message to send.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "some fields are only allowed, not used")]
pub struct Sent {
    /// A queue such as `orders`, or a topic such as `topic://devices/7/temp`.
    #[schema(required = true, value_type = String, min_length = 1)]
    to: Option<String>,
    body: Option<String>,
    body_base64: Option<String>,
    /// Messages of one group go to one consumer at a time, in order.
    group: Option<String>,
    /// From 0 to 9, higher first. Absent is 4.
    #[schema(value_type = Option<u8>, maximum = 9)]
    priority: Option<Value>,
    ttl_ms: Option<u64>,
    /// True unless given.
    durable: Option<bool>,
    dedup_id: Option<String>,
    /// At most ten years.
    #[schema(value_type = Option<u64>, maximum = 315_619_200_000_u64)]
    delay_ms: Option<Value>,
    /// Text, numbers, true, false or null.
    #[schema(value_type = Option<Object>)]
    properties: Option<Map<String, Value>>,
    reply_to: Option<String>,
    correlation_id: Option<String>,
    correlation_id_base64: Option<String>,
    content_type: Option<String>,
    // The frame around it, and what the broker sets, so that a received message can be sent on.
    #[serde(default)]
    #[schema(value_type = Value)]
    op: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    id: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    tag: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    address: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    seq: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    group_seq: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    group_first: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    delivery_count: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    epoch: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    dead_reason: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    dead_source: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    dead_condition: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    dead_description: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    dead_details: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    user: IgnoredAny,
    #[serde(default)]
    #[schema(value_type = Value)]
    mqtt_client_id: IgnoredAny,
}

/// The most that a JSON message takes: a body of `limits.message_size` in base64, and its fields.
pub fn longest_text(limits: &Limits) -> usize {
    limits.message_size.div_ceil(3) * 4 + (64 << 10)
}

/// The envelope for a JSON message with `to`, or what is wrong with it.
pub fn envelope(text: &[u8], sender: Arc<Sender>, limits: &Limits, now: Time) -> Result<Envelope, String> {
    let mut sent: Sent = serde_json::from_slice(text).map_err(|error| error.to_string())?;
    let to = sent.to.as_deref().ok_or("`to` is missing: name a queue or a topic")?;
    let address = Address::parse(to).map_err(|error| format!("`to`: {error}"))?;
    let content = sent.take_content()?;
    if content.body.len() > limits.message_size {
        return Err(Refusal::limit("message_size", limits.message_size).to_string());
    }
    if content.properties.len() > limits.properties {
        return Err(Refusal::limit("properties", limits.properties).to_string());
    }
    let mut envelope = Envelope::new(address, sender, FORMAT, Bytes::copy_from_slice(text), now);
    envelope.group = sent.group.filter(|group| !group.is_empty()).map(Name::from);
    envelope.priority = number_up_to(9, sent.priority, InvalidField::Priority)?.map(Priority::new);
    envelope.durable = sent.durable.unwrap_or(true);
    if let Some(ttl) = sent.ttl_ms.filter(|&ttl| ttl > 0) {
        envelope.expires_at = now + Span(ttl);
    }
    if let Some(id) = sent.dedup_id.filter(|id| !id.is_empty()) {
        envelope.extras_mut().dedup_id = Some(id.into());
    }
    if let Some(delay) = number_up_to(MAX_DELAY.0, sent.delay_ms, InvalidField::Delay)?.filter(|&delay| delay > 0) {
        envelope.extras_mut().due_at = now + Span(delay);
    }
    Ok(envelope)
}

fn number_up_to(most: u64, value: Option<Value>, field: InvalidField) -> Result<Option<u64>, String> {
    value.map(|value| value.as_u64().filter(|&number| number <= most).ok_or_else(|| field.to_string())).transpose()
}

/// What a consumer gives as the `description` of an outcome.
pub fn remark(description: &str) -> Result<Arc<Remark>, String> {
    match description.len() <= MAX_REMARK_BYTES {
        true => Ok(Arc::new(Remark::described(description))),
        false => Err(format!("`description` may have at most {MAX_REMARK_BYTES} bytes")),
    }
}

fn json_property((name, value): &(Name, Property)) -> (String, Value) {
    let value = match value {
        Property::Null => Value::Null,
        Property::Bool(value) => (*value).into(),
        Property::Integer(value) => (*value).into(),
        Property::Float(value) => (*value).into(),
        Property::Text(value) => value.as_str().into(),
    };
    (name.to_string(), value)
}

/// Reads a payload that [`envelope`] has accepted.
fn read_content(payload: &[u8]) -> Content {
    serde_json::from_slice(payload).ok().and_then(|mut sent: Sent| sent.take_content().ok()).unwrap_or_default()
}

impl Sent {
    fn take_content(&mut self) -> Result<Content, String> {
        let property = |(name, value): (String, Value)| {
            let value = match value {
                Value::Null => Property::Null,
                Value::Bool(value) => Property::Bool(value),
                Value::Number(number) => {
                    number.as_i64().map_or(Property::Float(number.as_f64().unwrap_or(f64::NAN)), Property::Integer)
                }
                Value::String(text) => Property::Text(text.into()),
                _ => return Err(format!("property {name:?} must be text, a number, true, false or null")),
            };
            Ok((name.into(), value))
        };
        let reply_to = self.reply_to.as_deref().map(Address::parse).transpose();
        Ok(Content {
            is_text: self.body_base64.is_none(),
            body: text_or_base64("body", self.body.take(), &self.body_base64)?.unwrap_or_default(),
            correlation_id: text_or_base64("correlation_id", self.correlation_id.take(), &self.correlation_id_base64)?,
            properties: self.properties.take().into_iter().flatten().map(property).collect::<Result<_, _>>()?,
            reply_to: reply_to.map_err(|error| format!("`reply_to`: {error}"))?,
            content_type: self.content_type.take().map(Name::from),
        })
    }
}

fn text_or_base64(field: &str, text: Option<String>, encoded: &Option<String>) -> Result<Option<Bytes>, String> {
    match (text, encoded) {
        (Some(_), Some(_)) => Err(format!("give `{field}` or `{field}_base64`, not both")),
        (None, Some(encoded)) => match BASE64_STANDARD.decode(encoded) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!("`{field}_base64` is not base64: {error}")),
        },
        (text, None) => Ok(text.map(Bytes::from)),
    }
}

/// A delivery, as receivers see it.
#[derive(Serialize, ToSchema)]
pub struct Received<'a> {
    address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_seq: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    group_first: bool,
    priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u64>,
    durable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
    delivery_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dedup_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    properties: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_source: Option<&'a str>,
    /// This and the next two are what its last consumer said.
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_condition: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_description: Option<&'a str>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    dead_details: Map<String, Value>,
    /// The user that sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mqtt_client_id: Option<&'a str>,
}

impl<'a> Received<'a> {
    /// As it is handed to a consumer.
    pub fn delivered(delivery: &Delivery, envelope: &'a Envelope, context: &Context, now: Time) -> Self {
        Self { epoch: context.epoch, ..Self::new(delivery, envelope, context.content(envelope), now) }
    }

    pub fn new(delivery: &Delivery, envelope: &'a Envelope, content: &'a Content, now: Time) -> Self {
        // Devices rarely mark their text, so only a JSON sender's own choice of base64 stands.
        let body = str::from_utf8(&content.body).ok().filter(|_| content.is_text || envelope.format != FORMAT);
        let correlation_id = content.correlation_id.as_deref().map(|id| str::from_utf8(id).map_err(|_| id));
        let remark = envelope.death().and_then(|death| death.remark.as_deref());
        Self {
            address: envelope.address.to_string(),
            body,
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(&content.body)),
            group: envelope.group.as_deref(),
            group_seq: Some(delivery.number).filter(|&number| number > 0),
            group_first: delivery.first_for_owner,
            priority: envelope.priority.unwrap_or_default().get(),
            ttl_ms: envelope.expires_at.left_at(now).map(|left| left.0.max(1)),
            durable: envelope.durable,
            seq: Some(delivery.shown_seq.0).filter(|&seq| seq > 0),
            delivery_count: delivery.delivery_count,
            epoch: None,
            dedup_id: envelope.dedup_id().map(Name::as_str),
            properties: content.properties.iter().map(json_property).collect(),
            reply_to: content.reply_to.as_ref().map(Address::to_string),
            correlation_id: correlation_id.and_then(Result::ok),
            correlation_id_base64: correlation_id.and_then(Result::err).map(|id| BASE64_STANDARD.encode(id)),
            content_type: content.content_type.as_deref(),
            dead_reason: envelope.death().map(|death| death.reason.as_str()),
            dead_source: envelope.death().map(|death| death.source.as_str()),
            dead_condition: remark.and_then(|remark| remark.condition.as_deref()),
            dead_description: remark.and_then(|remark| remark.description.as_deref()),
            dead_details: remark.iter().flat_map(|remark| &remark.details).map(json_property).collect(),
            user: envelope.sender.user.as_deref(),
            mqtt_client_id: (envelope.sender.protocol == Protocol::OF_SESSIONS).then_some(&*envelope.sender.client),
        }
    }
}
