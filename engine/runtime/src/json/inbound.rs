//! Reads the JSON that a sender writes.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use lanemq_core::{
    Address, Content, Envelope, Format, InvalidField, MAX_DELAY, MAX_REMARK_BYTES, Name, Priority, Refusal, Remark,
    Sender, Span, Time,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{FORMAT, read_property};
use crate::Limits;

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
    /// The topic keeps it for MQTT clients that subscribe later. With no body it clears what the topic has kept.
    retain: Option<bool>,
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

/// Returns the most that a JSON message takes: a body of `limits.message_size` in base64, and its fields.
pub fn max_text_bytes(limits: &Limits) -> usize {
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
    let retain = sent.retain.unwrap_or(false);
    if retain && !matches!(address, Address::Topic(_)) {
        return Err("`retain` needs a topic: write `to` as topic://NAME".into());
    }
    let mut envelope = match retain && content.body.is_empty() {
        true => Envelope::new(address, sender, Format::PLAIN, Bytes::new(), now),
        false => Envelope::new(address, sender, FORMAT, Bytes::copy_from_slice(text), now),
    };
    envelope.retain = retain;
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

fn number_up_to(max: u64, value: Option<Value>, field: InvalidField) -> Result<Option<u64>, String> {
    value.map(|value| value.as_u64().filter(|&number| number <= max).ok_or_else(|| field.to_string())).transpose()
}

/// Makes a remark of the `description` that a consumer gives with an outcome.
pub fn remark(description: &str) -> Result<Arc<Remark>, String> {
    if description.len() <= MAX_REMARK_BYTES {
        Ok(Arc::new(Remark::described(description)))
    } else {
        Err(format!("`description` may have at most {MAX_REMARK_BYTES} bytes"))
    }
}

/// Reads a payload that [`envelope`] has accepted.
pub(super) fn read_content(payload: &[u8]) -> Content {
    serde_json::from_slice(payload).ok().and_then(|mut sent: Sent| sent.take_content().ok()).unwrap_or_default()
}

impl Sent {
    fn take_content(&mut self) -> Result<Content, String> {
        let reply_to = self.reply_to.as_deref().map(Address::parse).transpose();
        Ok(Content {
            read_value: None,
            is_text: self.body_base64.is_none(),
            body: text_or_base64("body", self.body.take(), &self.body_base64)?.unwrap_or_default(),
            correlation_id: text_or_base64("correlation_id", self.correlation_id.take(), &self.correlation_id_base64)?,
            properties: self.properties.take().into_iter().flatten().map(read_property).collect::<Result<_, _>>()?,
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
