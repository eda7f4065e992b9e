//! From a client's message to an envelope.

use std::borrow::Cow;
use std::sync::Arc;

use lanemq_core::{Address, AddressError, Envelope, InvalidField, Name, Priority, Refusal, Sender, Span, Time};
use lanemq_runtime::{Context, ScheduleProperty};
use lanemq_selector::broker_properties;
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};

use super::Head;
use crate::codec::ids::Destination;
use crate::codec::primitives::{self, MapWriter};
use crate::codec::requests::Message;
use crate::codec::{JavaText, Malformed, kind};
use crate::destination;
use crate::error::{Checked, Error};

const MAX_KEPT_HEAD_BYTES: usize = 1024;

/// The properties that tell the broker what to do with a message.
#[derive(Default)]
struct Instructions {
    group: Option<Name>,
    dedup_id: Option<Name>,
    schedule: Vec<(ScheduleProperty, Name)>,
}

/// Keeps what one message of a connection leaves for the next.
#[derive(Default)]
pub struct Inbound {
    last_destination: LastDestination,
    head: Vec<u8>,
}

#[derive(Default)]
struct LastDestination {
    /// This is its kind and its name as the client wrote it, unless it had several parts.
    written: Option<(u8, Box<[u8]>)>,
    first: Option<Address>,
}

impl Inbound {
    #[inline(always)]
    pub fn envelope(
        &mut self,
        message: &Message,
        sender: &Arc<Sender>,
        context: &Context,
        now: Time,
    ) -> Checked<Arc<Envelope>> {
        if message.kind == kind::BLOB_MESSAGE {
            return Err(Error::unsupported("blob messages: send a BytesMessage, up to limits.message_size"));
        }
        if message.priority > 9 {
            return Err(InvalidField::Priority.into());
        }
        let (first, others) = self.last_destination.addresses(message.destination)?;
        Envelope::build(first, sender, crate::FORMAT, now, |envelope| {
            for address in others {
                envelope.send_also_to(address);
            }
            fill(envelope, message, &mut self.head, context)
        })
    }
}

#[inline(always)]
fn fill(envelope: &mut Envelope, message: &Message, head: &mut Vec<u8>, context: &Context) -> Checked<()> {
    let (now, wall_offset) = (envelope.arrived_at, context.clock.wall_offset());
    envelope.durable = message.is_persistent;
    // JMS cannot leave the priority out, so its default lets a topic rule decide.
    envelope.priority = Some(Priority::new(message.priority.into())).filter(|given| *given != Priority::default());
    if let Some(group) = message.group.filter(|group| !group.0.is_empty()) {
        envelope.group = Some(Name::new(&*group.decode()));
    }
    envelope.closes_group = message.group_sequence < 0;
    // With its timestamp, a sender tells how long the message lives even if its own clock is wrong.
    envelope.expires_at = match (message.expiration, message.timestamp) {
        (..=0, _) => Time::NEVER,
        (expiration, ..=0) => wall_offset.time_at(expiration as u64),
        (expiration, timestamp) => now + Span((expiration - timestamp).max(0) as u64),
    };
    let properties = if message.properties.is_empty() { Vec::new() } else { follow(message, envelope, context)? };
    fill_payload(envelope, message, &properties, head, context)
}

/// Does what a message's properties say, and returns those to keep.
fn follow(message: &Message, envelope: &mut Envelope, context: &Context) -> Checked<Vec<u8>> {
    let (instructions, kept) = read_properties(message.properties, context)?;
    envelope.group = envelope.group.take().or(instructions.group);
    if let Some(id) = instructions.dedup_id {
        envelope.extras_mut().dedup_id = Some(id);
    }
    for (property, value) in instructions.schedule {
        property.apply(&value, envelope, context.clock.wall_offset())?;
    }
    envelope.count_ttl_from_due_time();
    Ok(kept)
}

impl LastDestination {
    /// Also returns the further parts of a composite destination.
    #[inline(always)]
    fn addresses(&mut self, destination: Destination) -> Checked<(&Address, Vec<Address>)> {
        let mut others = Vec::new();
        if !matches!(&self.written, Some((kind, name)) if (*kind, &**name) == (destination.kind, destination.name.0)) {
            let mut addresses = destination::addresses(destination)?.into_iter();
            self.first = addresses.next();
            others = addresses.collect();
            self.written = others.is_empty().then(|| (destination.kind, destination.name.0.into()));
        }
        Ok((self.first.as_ref().ok_or(AddressError::Empty)?, others))
    }
}

/// Also returns the properties to keep. A delay is not among them, or it would begin again if a consumer sent them on.
fn read_properties(properties: &[u8], context: &Context) -> Checked<(Instructions, Vec<u8>)> {
    let (mut instructions, mut kept) = (Instructions::default(), Vec::new());
    for entry in primitives::entries(properties) {
        let entry = entry?;
        let text = || Some(entry.value.to_property().to_string()).filter(|text| !text.is_empty()).map(Name::from);
        if let Some(property) = ScheduleProperty::named(entry.name.0) {
            instructions.schedule.retain(|(earlier, _)| *earlier != property);
            instructions.schedule.extend(text().map(|value| (property, value)));
            continue;
        }
        match entry.name.0 {
            b"JMSXUserID" | b"JMSXGroupFirstForConsumer" => {}
            name if broker_properties::is_reserved(name) => {}
            name => {
                match name {
                    b"_AMQ_GROUP_ID" => instructions.group = text(),
                    b"dedup-id" | b"_AMQ_DUPL_ID" => instructions.dedup_id = text(),
                    _ => {}
                }
                if kept.len() == context.limits.properties {
                    return Err(Refusal::limit("properties", context.limits.properties).into());
                }
                kept.push(entry.encoded);
            }
        }
    }
    let mut encoded = Vec::new();
    if !kept.is_empty() {
        MapWriter::write(&mut encoded, |map| map.encoded(&kept.concat(), kept.len() as i32));
    }
    Ok((instructions, encoded))
}

#[inline(always)]
fn fill_payload(
    envelope: &mut Envelope,
    message: &Message,
    properties: &[u8],
    encoded_head: &mut Vec<u8>,
    context: &Context,
) -> Checked<()> {
    let limit = context.limits.message_size;
    let content = match message.content {
        Some(content) if message.is_compressed => Cow::Owned(inflate(message.kind, content, limit)?),
        content => Cow::Borrowed(content.unwrap_or_default()),
    };
    // The content of a text begins with its length, which is no part of the body.
    let length_bytes = if message.kind == kind::TEXT_MESSAGE { content.len().min(4) } else { 0 };
    if content.len() - length_bytes > limit {
        return Err(Refusal::limit("message_size", limit).into());
    }
    let reply_to = message.reply_to.map(destination::one_address).transpose()?.map(|address| address.to_string());
    let reply_to = reply_to.as_deref().map(JavaText::encode);
    let head = Head {
        kind: message.kind,
        id: message.id,
        timestamp: message.timestamp,
        group_sequence: message.group_sequence,
        correlation_id: message.correlation_id,
        jms_type: message.jms_type,
        reply_to: reply_to.as_deref().map(JavaText),
        properties,
        has_content: message.content.is_some(),
    };
    head.write(encoded_head);
    envelope.body_at = (encoded_head.len() + length_bytes) as u32;
    envelope.payload.fill(encoded_head, &content);
    encoded_head.clear();
    encoded_head.shrink_to(MAX_KEPT_HEAD_BYTES);
    Ok(())
}

/// A message is kept at its true size, so that every limit means the same for it as for others.
fn inflate(kind: u8, content: &[u8], limit: usize) -> Checked<Vec<u8>> {
    // Only a `BytesMessage` has its true length before the stream.
    let stream = if kind == kind::BYTES_MESSAGE { content.get(4..).unwrap_or_default() } else { content };
    decompress_to_vec_zlib_with_limit(stream, limit + 5).map_err(|error| match error.status {
        TINFLStatus::HasMoreOutput => Refusal::limit("message_size", limit).into(),
        _ => Malformed("a compressed body is damaged").into(),
    })
}
