//! From a client's message to an envelope.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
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
    /// These are the last destination that had one part, as it was written, and its address.
    last_destination: Option<(u8, Box<[u8]>, Address)>,
    head: Vec<u8>,
}

impl Inbound {
    #[inline(always)]
    pub fn envelope(
        &mut self,
        message: &Message,
        sender: &Arc<Sender>,
        context: &Context,
        now: Time,
    ) -> Checked<Envelope> {
        if message.kind == kind::BLOB_MESSAGE {
            return Err(Error::unsupported("blob messages: send a BytesMessage, up to limits.message_size"));
        }
        if message.priority > 9 {
            return Err(InvalidField::Priority.into());
        }
        let (instructions, properties) = if message.properties.is_empty() {
            Default::default()
        } else {
            read_properties(message.properties, context)?
        };
        let wall_offset = context.clock.wall_offset();
        let (first, others) = self.addresses(message.destination)?;
        let mut envelope = Envelope::new(first, sender.clone(), crate::FORMAT, Bytes::new(), now);
        for address in others {
            envelope.send_also_to(address);
        }
        envelope.durable = message.is_persistent;
        // JMS cannot leave the priority out, so its default lets a topic rule decide.
        envelope.priority = Some(Priority::new(message.priority.into())).filter(|given| *given != Priority::default());
        envelope.group = match message.group.filter(|group| !group.0.is_empty()) {
            Some(group) => Some(Name::new(&*group.decode())),
            None => instructions.group,
        };
        envelope.closes_group = message.group_sequence < 0;
        // With its timestamp, a sender tells how long the message lives even if its own clock is wrong.
        envelope.expires_at = match (message.expiration, message.timestamp) {
            (..=0, _) => Time::NEVER,
            (expiration, ..=0) => wall_offset.time_at(expiration as u64),
            (expiration, timestamp) => now + Span((expiration - timestamp).max(0) as u64),
        };
        if let Some(id) = instructions.dedup_id {
            envelope.extras_mut().dedup_id = Some(id);
        }
        for (property, value) in instructions.schedule {
            property.apply(&value, &mut envelope, wall_offset)?;
        }
        envelope.count_ttl_from_due_time();
        // This comes last, so that the wait for its memory overlaps with the wait for the envelope's.
        (envelope.payload, envelope.body_at) = payload(message, &properties, &mut self.head, context)?;
        Ok(envelope)
    }

    /// Also returns the further parts of a composite destination.
    #[inline]
    fn addresses(&mut self, destination: Destination) -> Checked<(Address, Vec<Address>)> {
        match &self.last_destination {
            Some((kind, name, address)) if (*kind, &**name) == (destination.kind, destination.name.0) => {
                Ok((address.clone(), Vec::new()))
            }
            _ => {
                let mut addresses = destination::addresses(destination)?.into_iter();
                let first = addresses.next().ok_or(AddressError::Empty)?;
                self.last_destination =
                    (addresses.len() == 0).then(|| (destination.kind, destination.name.0.into(), first.clone()));
                Ok((first, addresses.collect()))
            }
        }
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

/// Also returns where the body begins.
#[inline]
fn payload(
    message: &Message,
    properties: &[u8],
    encoded_head: &mut Vec<u8>,
    context: &Context,
) -> Checked<(Bytes, u32)> {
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
    // The budget counts a payload by its length, so it may have no spare capacity.
    let mut payload = Vec::with_capacity(encoded_head.len() + content.len());
    payload.append(encoded_head);
    let body_at = payload.len() + length_bytes;
    payload.extend_from_slice(&content);
    encoded_head.shrink_to(MAX_KEPT_HEAD_BYTES);
    Ok((payload.into_boxed_slice().into(), body_at as u32))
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
