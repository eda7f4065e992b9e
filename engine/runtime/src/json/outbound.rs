//! Writes the JSON that a receiver gets.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use lanemq_core::{Address, Content, Delivery, Envelope, Name, Protocol, Time};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{FORMAT, write_property};
use crate::Context;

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
            properties: content.properties.iter().map(write_property).collect(),
            reply_to: content.reply_to.as_ref().map(Address::to_string),
            correlation_id: correlation_id.and_then(Result::ok),
            correlation_id_base64: correlation_id.and_then(Result::err).map(|id| BASE64_STANDARD.encode(id)),
            content_type: content.content_type.as_deref(),
            dead_reason: envelope.death().map(|death| death.reason.as_str()),
            dead_source: envelope.death().map(|death| death.source.as_str()),
            dead_condition: remark.and_then(|remark| remark.condition.as_deref()),
            dead_description: remark.and_then(|remark| remark.description.as_deref()),
            dead_details: remark.iter().flat_map(|remark| &remark.details).map(write_property).collect(),
            user: envelope.sender.user.as_deref(),
            mqtt_client_id: (envelope.sender.protocol == Protocol::OF_SESSIONS).then_some(&*envelope.sender.client),
        }
    }
}
