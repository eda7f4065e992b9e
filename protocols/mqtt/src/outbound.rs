//! From an envelope to a PUBLISH.

use hashbrown::HashMap;
use lanemq_core::{Address, Content, Delivery, Envelope, Format, Name, QoS, Time};
use lanemq_runtime::{Context, Turn};

use crate::codec::control::PeerCapabilities;
use crate::codec::packet::{DUP, PUBLISH};
use crate::codec::properties::{self, Properties, Value, put_binary, put_number, put_text, put_user};
use crate::codec::wire::{Put, sanitized, varint_length};
use crate::inbound::{FIRST_TOPIC, Field, VIA};

/// A sender cannot set these for a consumer of a queue or a share.
const SET_BY_BROKER: [&str; 5] = ["group-seq", "dead-reason", "dead-condition", "dead-description", "source"];
/// Each alias costs us a copy of its topic.
const MAX_ALIASES: u16 = 64;
const ALIAS_BYTES: usize = 3;

/// Says how a delivery reaches the client.
#[derive(Clone, Copy)]
pub enum DeliveryPath<'a> {
    Session,
    Share,
    /// The client gets the message under this topic.
    Queue(&'a Name),
}

pub struct OutgoingPublish<'a> {
    pub delivery: &'a Delivery,
    pub envelope: &'a Envelope,
    pub path: DeliveryPath<'a>,
    pub retain: bool,
    pub packet_id: u16,
    pub subscription_ids: &'a [u32],
}

#[derive(Default)]
pub struct Encoder {
    max_aliases: u16,
    scratch: Option<Box<Scratch>>,
}

/// Holds what only an MQTT 5 connection needs, and only once it is sent a message.
#[derive(Default)]
struct Scratch {
    aliases: HashMap<Name, u16>,
    properties: Vec<u8>,
}

impl Encoder {
    pub fn new(client_aliases: u16) -> Self {
        Self { max_aliases: client_aliases.min(MAX_ALIASES), ..Self::default() }
    }

    pub fn max_aliases(&self) -> u16 {
        self.max_aliases
    }

    pub fn has_aliases(&self) -> bool {
        self.scratch.as_ref().is_some_and(|scratch| !scratch.aliases.is_empty())
    }

    /// Returns false if the packet would be larger than the client takes.
    #[inline(always)]
    pub fn publish(
        &mut self,
        turn: &mut Turn,
        outgoing: &OutgoingPublish,
        capabilities: PeerCapabilities,
        context: &Context,
    ) -> bool {
        let (out, now) = (&mut turn.output, turn.now);
        let OutgoingPublish { delivery, envelope, path, .. } = *outgoing;
        let (content, (own, body)) = match envelope.format {
            Format::PLAIN => (None, (&[][..], &envelope.payload[..])),
            crate::FORMAT => (None, envelope.payload.split_at(envelope.body_at as usize)),
            _ => (Some(context.content(envelope)), (&[][..], &context.content(envelope).body[..])),
        };
        let name = if let DeliveryPath::Queue(topic) = path { topic } else { envelope.address.name() };
        let mut topic = if envelope.sender.protocol == crate::PROTOCOL && envelope.extras.is_none() {
            name.as_str().into()
        } else {
            sanitized(name)
        };
        let mut new_alias = None;
        let mut remaining = body.len() + if delivery.qos > QoS::AtMostOnce { 4 } else { 2 };
        let mut scratch = capabilities.is_v5().then(|| &mut **self.scratch.get_or_insert_default());
        if let Some(Scratch { aliases, properties: encoded }) = scratch.as_deref_mut() {
            encoded.clear();
            put_properties(encoded, outgoing, Properties(own), content, now);
            // An alias must never be the reason that a message is too large for the client.
            let with_alias = encoded.len() + ALIAS_BYTES;
            let fits_with_alias = |topic: &str| {
                capabilities.accepts_size(remaining + varint_length(with_alias) + with_alias + topic.len())
            };
            if let Some(alias) = aliases.get(name).filter(|_| fits_with_alias("")) {
                put_number(encoded, properties::TOPIC_ALIAS, alias.to_be_bytes());
                topic = "".into();
            } else if aliases.len() < self.max_aliases.into() && fits_with_alias(&topic) {
                let alias = aliases.len() as u16 + 1;
                new_alias = Some(alias);
                put_number(encoded, properties::TOPIC_ALIAS, alias.to_be_bytes());
            }
            remaining += varint_length(encoded.len()) + encoded.len();
        }
        remaining += topic.len();
        if !capabilities.accepts_size(remaining) {
            return false;
        }

        let is_repeat = delivery.delivery_count > 0 && delivery.qos > QoS::AtMostOnce;
        out.push(PUBLISH | if is_repeat { DUP } else { 0 } | (delivery.qos as u8) << 1 | u8::from(outgoing.retain));
        out.varint(remaining);
        out.binary(topic.as_bytes());
        if delivery.qos > QoS::AtMostOnce {
            out.extend_from_slice(&outgoing.packet_id.to_be_bytes());
        }
        if let Some(Scratch { aliases, properties: encoded }) = scratch {
            out.varint(encoded.len());
            out.extend_from_slice(encoded);
            encoded.clear();
            encoded.shrink_to(512);
            if let Some(alias) = new_alias {
                aliases.insert(name.clone(), alias);
            }
        }
        turn.write_body(body, || content.map_or_else(|| envelope.payload.slice_ref(body), |own| own.body.clone()));
        true
    }
}

fn put_properties(
    out: &mut Vec<u8>,
    outgoing: &OutgoingPublish,
    own: Properties,
    content: Option<&Content>,
    now: Time,
) {
    let OutgoingPublish { delivery, envelope, path, .. } = *outgoing;
    if let Some(left) = envelope.expires_at.left_at(now) {
        let seconds = u32::try_from(left.0.div_ceil(1000).max(1)).unwrap_or(u32::MAX);
        put_number(out, properties::MESSAGE_EXPIRY, seconds.to_be_bytes());
    }
    for &id in outgoing.subscription_ids {
        out.push(properties::SUBSCRIPTION_ID);
        out.varint(id as usize);
    }
    let has_lanes = !matches!(path, DeliveryPath::Session);
    let export = envelope.bridge_export();
    if !has_lanes && envelope.sender.protocol == crate::PROTOCOL && export.is_none() {
        return out.extend_from_slice(own.0);
    }

    let is_forged =
        |name: &str| SET_BY_BROKER.contains(&name) && (name != "source" || matches!(path, DeliveryPath::Queue(_)));
    let mut has_group = false;
    let mut has_priority = false;
    let mut has_dedup_id = false;
    for property in own.iter() {
        if let Value::Pair(name, value) = property.value {
            let field = Field::of(name, value);
            has_group |= matches!(field, Some(Field::Group(_)));
            has_priority |= matches!(field, Some(Field::Priority(_)));
            has_dedup_id |= matches!(field, Some(Field::DedupId(_)));
            // A delay has passed here, and must not begin again there.
            if is_forged(name) || (export.is_some() && matches!(field, Some(Field::Delay(_) | Field::Schedule(_)))) {
                continue;
            }
        }
        out.extend_from_slice(property.encoded);
    }
    if let Some(content) = content {
        put_content(out, content, is_forged);
    }
    if let Some(group) = envelope.group.as_ref().filter(|_| !has_group) {
        put_user(out, "group-id", group);
    }
    if let Some(priority) = envelope.priority.filter(|_| !has_priority) {
        put_user(out, "priority", &priority.get().to_string());
    }
    if let Some(id) = envelope.dedup_id().filter(|_| !has_dedup_id) {
        put_user(out, "dedup-id", id);
    }
    if let Some(bridge_path) = export {
        put_user(out, VIA, &bridge_path.via);
        if let Some(topic) = &bridge_path.topic {
            put_user(out, FIRST_TOPIC, topic);
        }
        return;
    }
    if has_lanes && delivery.number > 0 {
        put_user(out, "group-seq", &delivery.number.to_string());
    }
    if let Some(death) = envelope.death() {
        put_user(out, "dead-reason", death.reason.as_str());
        if let Some(remark) = &death.remark {
            for (name, text) in [("dead-condition", &remark.condition), ("dead-description", &remark.description)] {
                if let Some(text) = text {
                    put_user(out, name, text);
                }
            }
        }
    }
    if let DeliveryPath::Queue(_) = path {
        put_user(out, "source", &envelope.address.to_string());
    }
}

fn put_content(out: &mut Vec<u8>, content: &Content, is_forged: impl Fn(&str) -> bool) {
    if content.is_text {
        put_number(out, properties::PAYLOAD_FORMAT, [1]);
    }
    if let Some(kind) = &content.content_type {
        put_text(out, properties::CONTENT_TYPE, kind);
    }
    if let Some(id) = &content.correlation_id {
        put_binary(out, properties::CORRELATION_DATA, id);
    }
    match &content.reply_to {
        // A client could not publish to it.
        Some(Address::Queue(queue)) if queue.contains(['+', '#']) => {}
        Some(Address::Queue(queue)) => put_text(out, properties::RESPONSE_TOPIC, &format!("$queue/{queue}")),
        Some(Address::Topic(topic)) => put_text(out, properties::RESPONSE_TOPIC, topic),
        Some(Address::Exchange(_)) | None => {}
    }
    for (name, value) in &content.properties {
        let value = value.to_string();
        if !is_forged(name) && Field::of(name, &value).is_none() {
            put_user(out, name, &value);
        }
    }
}
