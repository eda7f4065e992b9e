//! From a delivery to a MESSAGE frame.

use lanemq_core::{Address, Content, Delivery, Envelope, Format, Name, Property, Spelling, Time};
use lanemq_runtime::Context;
use lanemq_selector::broker_properties;

use super::header_names::is_for_broker;
use crate::codec::{FrameWriter, Version};
use crate::destination::Destinations;

/// What a frame says about the subscription that it is for.
pub struct Recipient<'a> {
    pub version: Version,
    pub subscription: Option<&'a str>,
    /// This is the queue that is consumed. A subscriber of topics is told each message's own topic instead.
    pub queue: Option<&'a Address>,
    pub spelling: Spelling,
    pub ack_id: Option<u64>,
    pub destinations: &'a Destinations,
}

pub fn write_message(out: &mut Vec<u8>, to: &Recipient, delivery: &Delivery, envelope: &Envelope, context: &Context) {
    let mut frame = FrameWriter::new(out, to.version, "MESSAGE");
    let destination = to.queue.unwrap_or(&envelope.address);
    frame.header("destination", &to.destinations.name_of(destination, to.spelling));
    frame.optional("subscription", to.subscription);
    frame.number("message-id", delivery.seq.0);
    if let Some(id) = to.ack_id.filter(|_| to.version == Version::V1_2) {
        frame.number("ack", id);
    }
    if *destination != envelope.address {
        frame.header("original-destination", &to.destinations.name_of(&envelope.address, Spelling::Dots));
    }
    write_dispatch_fields(&mut frame, delivery, envelope, context);

    // A plain payload is all body, so it needs no reading.
    let plain;
    let content = if envelope.format == Format::PLAIN {
        plain = Content { body: envelope.payload.to_bytes(), ..Content::default() };
        &plain
    } else {
        context.content(envelope)
    };
    if let Some(address) = &content.reply_to {
        frame.header("reply-to", &to.destinations.name_for_reply(address));
    }
    frame.optional("correlation-id", content.correlation_id.as_deref().map(String::from_utf8_lossy).as_deref());
    frame.optional("content-type", content.content_type.as_deref());
    if !content.properties.iter().any(|(name, _)| name == "timestamp") {
        frame.number("timestamp", context.clock.wall_offset().unix_milliseconds(envelope.arrived_at));
    }
    write_properties(&mut frame, &content.properties);
    // ActiveMQ's clients tell text from bytes by this header.
    if !content.is_text || content.body.contains(&0) {
        frame.number("content-length", content.body.len() as u64);
    }
    frame.finish(&content.body);
}

fn write_dispatch_fields(frame: &mut FrameWriter, delivery: &Delivery, envelope: &Envelope, context: &Context) {
    frame.number("priority", envelope.priority.unwrap_or_default().get().into());
    let wall_offset = context.clock.wall_offset();
    frame.number(
        "expires",
        if envelope.expires_at == Time::NEVER { 0 } else { wall_offset.unix_milliseconds(envelope.expires_at) },
    );
    if envelope.durable {
        frame.header("persistent", "true");
    }
    if delivery.delivery_count > 0 {
        frame.header("redelivered", "true");
        frame.number("JMSXDeliveryCount", u64::from(delivery.delivery_count) + 1);
    }
    if let Some(group) = &envelope.group {
        frame.header("JMSXGroupID", group);
        if delivery.number > 0 {
            frame.number("JMSXGroupSeq", delivery.number);
        }
        if delivery.first_for_owner {
            frame.header("JMSXGroupFirstForConsumer", "true");
        }
    }
    frame.optional("JMSXUserID", envelope.sender.user.as_deref());
    frame.optional("dedup-id", envelope.dedup_id().map(Name::as_str));
    frame.number("JMS_lanemq_seq", delivery.shown_seq.0);
    if let Some(epoch) = context.epoch {
        frame.number("JMS_lanemq_epoch", epoch);
    }
    if envelope.death().is_some() {
        for name in broker_properties::OF_DEAD_LETTERS {
            frame.optional(name, broker_properties::of_dead_letter(envelope, name));
        }
    }
}

fn write_properties(frame: &mut FrameWriter, properties: &[(Name, Property)]) {
    for (name, value) in properties {
        // Many clients take the last of a repeated header, so a property could replace what the broker has said.
        // Version 1.0 trims names.
        let plain_name =
            name.trim_matches(|character: char| character.is_whitespace() || matches!(character, ':' | '\0'));
        if plain_name.is_empty() || is_for_broker(plain_name) {
            continue;
        }
        match value {
            Property::Null => {}
            Property::Text(text) => frame.header(name, text),
            other => frame.header(name, &other.to_string()),
        }
    }
}
