//! From an envelope to the frames of a message.

use lanemq_core::{Delivery, Envelope, Format, MAX_SHORT_NAME_BYTES, Time};
use lanemq_runtime::Context;

use super::{DEDUP_ID, GROUP_ID, deaths, own_parts};
use crate::address;
use crate::codec::properties::{PERSISTENT, Properties};
use crate::codec::{TableWriter, Writer, method};

const NO_ROUTE: u16 = 312;

#[derive(Clone, Copy)]
pub struct Recipient {
    pub channel: u16,
    pub frame_max: usize,
}

/// Holds the headers that the broker sets on one delivery. They replace any of the same name.
struct BrokerHeaders<'a> {
    delivery: &'a Delivery,
    envelope: &'a Envelope,
    is_stamped: bool,
    is_counted: bool,
    is_dead: bool,
}

impl<'a> BrokerHeaders<'a> {
    #[inline]
    fn of(delivery: &'a Delivery, envelope: &'a Envelope) -> Self {
        Self {
            delivery,
            envelope,
            is_stamped: delivery.stamp_group && envelope.group.is_some(),
            is_counted: delivery.has_delivery_limit && delivery.delivery_count > 0,
            is_dead: envelope.death().is_some() || !envelope.death_counts().is_empty(),
        }
    }

    fn has_any(&self) -> bool {
        self.is_stamped || self.is_counted || self.is_dead
    }

    #[inline]
    fn replaces(&self, name: &[u8]) -> bool {
        match name {
            b"group-seq" | b"group-first" => self.is_stamped,
            b"x-delivery-count" => self.is_counted,
            name => self.is_dead && deaths::is_header(name),
        }
    }

    #[inline]
    fn write(&self, headers: &mut TableWriter, expiration: Option<&[u8]>, context: &Context) {
        if self.is_stamped {
            headers.integer("group-seq", self.delivery.number as i64);
            if self.delivery.first_for_owner {
                headers.flag("group-first", true);
            }
        }
        if self.is_counted {
            headers.integer("x-delivery-count", self.delivery.delivery_count.into());
        }
        if self.is_dead {
            deaths::write_headers(headers, self.envelope, expiration, context.clock.wall_offset());
        }
    }
}

/// Writes the content that follows `basic.deliver` or `basic.get-ok`.
#[inline]
pub fn write_delivery(
    out: &mut Vec<u8>,
    to: Recipient,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    now: Time,
) {
    let added = BrokerHeaders::of(delivery, envelope);
    let Some((encoded, body)) = own_parts(envelope) else { return write_converted(out, to, &added, context, now) };
    Writer::content(out, to.channel, to.frame_max, body, |fields| {
        let Some(mut properties) = added.has_any().then(|| Properties::read(encoded).ok()).flatten() else {
            fields.raw(encoded);
            return;
        };
        let expiration = properties.expiration.take_if(|_| added.is_dead);
        properties.write_with(
            fields,
            Some(|headers: &mut TableWriter| {
                let mut missing_group = envelope.group.as_ref().filter(|_| added.is_stamped);
                for entry in
                    properties.headers.unwrap_or_default().entries().filter(|entry| !added.replaces(entry.name))
                {
                    missing_group.take_if(|_| entry.name == GROUP_ID.as_bytes());
                    headers.encoded(entry.encoded);
                }
                if let Some(group) = missing_group {
                    headers.text(GROUP_ID, group.as_bytes());
                }
                added.write(headers, expiration, context);
            }),
        );
    });
}

fn fitting(bytes: Option<&[u8]>) -> Option<&[u8]> {
    bytes.filter(|bytes| bytes.len() <= MAX_SHORT_NAME_BYTES)
}

fn write_converted(out: &mut Vec<u8>, to: Recipient, added: &BrokerHeaders, context: &Context, now: Time) {
    let (envelope, plain) = (added.envelope, Default::default());
    // A plain payload is all body, so it needs no reading.
    let content = if envelope.format == Format::PLAIN { &plain } else { context.content(envelope) };
    let body = if envelope.format == Format::PLAIN { &envelope.payload[..] } else { &content.body[..] };
    let reply_to = content.reply_to.as_ref().map(address::for_reply);
    let expiration = envelope.expires_at.left_at(now).map(|left| left.0.to_string());
    let properties = Properties {
        content_type: fitting(
            content.content_type.as_deref().or(content.is_text.then_some("text/plain")).map(str::as_bytes),
        ),
        delivery_mode: Some(if envelope.durable { PERSISTENT } else { 1 }),
        priority: envelope.priority.map(|priority| priority.get()),
        correlation_id: fitting(content.correlation_id.as_deref()),
        reply_to: fitting(reply_to.as_deref().map(str::as_bytes)),
        expiration: expiration.as_deref().map(str::as_bytes),
        user_id: fitting(envelope.sender.user.as_deref().map(str::as_bytes)),
        ..Properties::default()
    };
    let write_headers = |headers: &mut TableWriter| {
        for (name, value) in content.properties.iter().filter(|(name, _)| !added.replaces(name.as_bytes())) {
            headers.property(name, value);
        }
        let too_long = [
            ("x-correlation-id", content.correlation_id.as_deref().filter(|_| properties.correlation_id.is_none())),
            ("x-reply-to", reply_to.as_deref().map(str::as_bytes).filter(|_| properties.reply_to.is_none())),
        ];
        let of_envelope = [(GROUP_ID, envelope.group.as_ref()), (DEDUP_ID, envelope.dedup_id())];
        for (name, text) in
            of_envelope.map(|(name, text)| (name, text.map(|text| text.as_bytes()))).into_iter().chain(too_long)
        {
            if let Some(text) = text {
                headers.text(name, text);
            }
        }
        added.write(headers, None, context);
    };
    Writer::content(out, to.channel, to.frame_max, body, |fields| properties.write_with(fields, Some(write_headers)));
}

/// Gives a mandatory message back to its publisher.
pub fn write_returned(out: &mut Vec<u8>, to: Recipient, envelope: &Envelope) {
    let Some((properties, body)) = own_parts(envelope) else { return };
    let (exchange, key) = envelope.address.exchange_and_key();
    Writer::method(out, to.channel, method::BASIC_RETURN, |fields| {
        fields.short(NO_ROUTE).name("NO_ROUTE").name(exchange).name(&key);
    });
    Writer::content(out, to.channel, to.frame_max, body, |fields| {
        fields.raw(properties);
    });
}
