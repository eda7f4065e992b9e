//! From a delivery to a message for the client.

use lanemq_core::{Address, Content, Delivery, Envelope, Format, Property, Spelling, Time, Value};
use lanemq_runtime::Context;
use lanemq_selector::broker_properties;

use super::dispatch::{Dispatch, EncodedNames};
use super::{CONTENT_TYPE, DEDUP_ID, Head, SERIALIZED_OBJECT};
use crate::codec::ids::MessageId;
use crate::codec::primitives::{self, MapWriter};
use crate::codec::{Encoding, JavaText, kind};
use crate::destination::Named;

pub struct Recipient<'a> {
    pub encoding: Encoding,
    pub names: &'a EncodedNames,
}

/// `before_reply_to` may write other commands, which the client then has before the message.
pub fn write_delivery(
    out: &mut Vec<u8>,
    to: &Recipient,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    before_reply_to: impl FnOnce(&mut Vec<u8>, &Address),
) {
    let own = Head::of(envelope);
    // A plain payload is all body, so it needs no reading.
    let content = (own.is_none() && envelope.format != Format::PLAIN).then(|| context.content(envelope));
    let own_reply_to = own.as_ref().and_then(|(head, _)| Address::parse(&head.reply_to?.decode()).ok());
    let reply_to = own_reply_to.as_ref().or(content.and_then(|content| content.reply_to.as_ref())).map(|address| {
        before_reply_to(out, address);
        Named::for_reply(address)
    });
    let original = (to.names.address != envelope.address).then(|| Named::new(&envelope.address, Spelling::Dots));
    let mut dispatch = Dispatch {
        original_destination: original.as_ref(),
        reply_to: reply_to.as_ref(),
        ..from_envelope(to.names, delivery, envelope, context)
    };

    if let Some((head, bytes)) = own {
        dispatch.id = MessageId { broker_sequence: dispatch.id.broker_sequence, ..head.id };
        (dispatch.kind, dispatch.timestamp) = (head.kind, head.timestamp);
        (dispatch.correlation_id, dispatch.jms_type) = (head.correlation_id, head.jms_type);
        if head.group_sequence != 0 {
            dispatch.group_sequence = head.group_sequence;
        }
        to.encoding.specialized(
            #[inline(always)]
            |encoding| {
                dispatch.write(
                    out,
                    encoding,
                    #[inline(always)]
                    |fields| {
                        if head.has_content {
                            fields.bytes(|out| out.extend_from_slice(bytes))
                        } else {
                            fields.null()
                        };
                        fields.bytes(|out| {
                            MapWriter::write(out, |map| {
                                if let Some((count, entries)) = head.properties.split_first_chunk() {
                                    map.encoded(entries, i32::from_be_bytes(*count));
                                }
                                write_broker_properties(map, delivery, envelope, context);
                            });
                        });
                        fields.null();
                    },
                )
            },
        );
    } else {
        write_converted(
            out,
            to.encoding,
            dispatch,
            (delivery, envelope),
            content.unwrap_or(&Content::default()),
            context,
        );
    }
}

#[inline(never)]
fn write_converted(
    out: &mut Vec<u8>,
    encoding: Encoding,
    dispatch: Dispatch,
    (delivery, envelope): (&Delivery, &Envelope),
    content: &Content,
    context: &Context,
) {
    let body = Body::of(envelope, content);
    let correlation_id = content.correlation_id.as_deref().map(String::from_utf8_lossy);
    let correlation_id = correlation_id.as_deref().map(JavaText::encode);
    let dispatch = Dispatch { kind: body.kind(), correlation_id: correlation_id.as_deref().map(JavaText), ..dispatch };
    dispatch.write(out, encoding, |fields| {
        fields.bytes(|out| body.write(out)).bytes(|out| {
            MapWriter::write(out, |map| {
                write_converted_properties(map, envelope, content, &body);
                write_broker_properties(map, delivery, envelope, context);
            });
        });
        fields.null();
    });
}

#[inline]
fn from_envelope<'a>(
    names: &'a EncodedNames,
    delivery: &Delivery,
    envelope: &'a Envelope,
    context: &Context,
) -> Dispatch<'a> {
    let milliseconds = |time| context.clock.wall_offset().unix_milliseconds(time) as i64;
    let is_stamped = delivery.stamp_group && envelope.group.is_some();
    Dispatch {
        group: envelope.group.as_deref(),
        group_sequence: if is_stamped { delivery.jms_group_sequence() as i32 } else { 0 },
        is_first_of_group: is_stamped && delivery.first_for_owner,
        is_persistent: envelope.durable,
        expiration: if envelope.expires_at == Time::NEVER { 0 } else { milliseconds(envelope.expires_at) },
        priority: envelope.priority.unwrap_or_default().get(),
        timestamp: milliseconds(envelope.arrived_at),
        arrived_at: milliseconds(envelope.arrived_at),
        redeliveries: delivery.delivery_count.try_into().unwrap_or(i32::MAX),
        user: envelope.sender.user.as_deref(),
        ..Dispatch::empty(names, delivery.seq.0 as i64)
    }
}

/// The body of a message from another protocol, as the type of JMS message that fits it.
enum Body<'a> {
    Bytes(&'a [u8]),
    Object(&'a [u8]),
    Text(&'a str),
    Map(Vec<(lanemq_core::Name, Value)>),
    Stream(Vec<Value>),
}

impl<'a> Body<'a> {
    fn of(envelope: &'a Envelope, content: &'a Content) -> Self {
        let is_flat = |values: &[Value]| !values.iter().any(|value| matches!(value, Value::List(_) | Value::Map(_)));
        match content.read_value.and_then(|read| read(envelope)) {
            Some(Value::Map(entries)) => Self::Map(entries),
            Some(Value::List(values)) if is_flat(&values) => Self::Stream(values),
            _ if envelope.format == Format::PLAIN => Self::Bytes(&envelope.payload),
            _ if content.content_type.as_deref() == Some(SERIALIZED_OBJECT) => Self::Object(&content.body),
            _ if content.is_text => str::from_utf8(&content.body).map_or(Self::Bytes(&content.body), Self::Text),
            _ => Self::Bytes(&content.body),
        }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Bytes(_) => kind::BYTES_MESSAGE,
            Self::Object(_) => kind::OBJECT_MESSAGE,
            Self::Text(_) => kind::TEXT_MESSAGE,
            Self::Map(_) => kind::MAP_MESSAGE,
            Self::Stream(_) => kind::STREAM_MESSAGE,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bytes(bytes) | Self::Object(bytes) => out.extend_from_slice(bytes),
            Self::Text(text) => primitives::write_counted(out, &JavaText::encode(text)),
            Self::Map(entries) => primitives::write_map(out, entries),
            Self::Stream(values) => {
                for value in values {
                    primitives::write_value(out, value);
                }
            }
        }
    }
}

/// Of a repeated name the client keeps the last, so what the broker says comes after the sender's own.
fn write_converted_properties(map: &mut MapWriter, envelope: &Envelope, content: &Content, body: &Body) {
    for (name, property) in &content.properties {
        // The client would show this as the user of a message that has none.
        if !broker_properties::is_reserved(name.as_bytes()) && name != "JMSXUserID" && *property != Property::Null {
            map.entry(name, &Value::from(property));
        }
    }
    if let (Some(content_type), Body::Bytes(_) | Body::Text(_)) = (&content.content_type, body) {
        map.entry(CONTENT_TYPE, &Value::Text(content_type.clone()));
    }
    if let Some(id) = envelope.dedup_id() {
        map.entry(DEDUP_ID, &Value::Text(id.clone()));
    }
}

fn write_broker_properties(map: &mut MapWriter, delivery: &Delivery, envelope: &Envelope, context: &Context) {
    map.long(b"JMS_lanemq_seq", delivery.shown_seq.0 as i64);
    if let Some(epoch) = context.epoch {
        map.long(b"JMS_lanemq_epoch", epoch as i64);
    }
    if envelope.death().is_none() {
        return;
    }
    for name in broker_properties::OF_DEAD_LETTERS {
        if let Some(text) = broker_properties::of_dead_letter(envelope, name) {
            map.entry(name, &Value::Text(text.into()));
        }
    }
    // ActiveMQ's name, which the programs that handle its dead letters read.
    if let Some(cause) = broker_properties::of_dead_letter(envelope, "JMS_lanemq_dead_description") {
        map.entry("dlqDeliveryFailureCause", &Value::Text(cause.into()));
    }
}
