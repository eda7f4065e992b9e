//! From a SEND frame to an envelope.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashSet;
use lanemq_core::{Address, Envelope, InvalidField, Name, Priority, Refusal, Sender, Span, Time, composite_parts};
use lanemq_runtime::{Context, ScheduleProperty};

use super::header_names::{BODY_TYPE, DEDUP_ID, GROUP, is_for_broker};
use crate::codec::{Frame, Version, write_header};
use crate::destination::Destinations;
use crate::error::{Checked, Error};

pub fn envelope(
    frame: &Frame,
    destinations: &Destinations,
    sender: &Arc<Sender>,
    context: &Context,
    now: Time,
) -> Checked<Envelope> {
    if frame.text("transformation").is_some() {
        return Err(Refusal::Unsupported("the header `transformation`: a body passes as it is").into());
    }
    let mut parts = composite_parts(frame.required("destination")?)?;
    let address = destinations.address(parts.next().unwrap_or_default())?;
    let reply_to = frame.text("reply-to").map(|name| destinations.address(name.trim())).transpose()?;
    let (payload, body_at) = payload(frame, reply_to, context)?;
    let mut envelope = Envelope::new(address, sender.clone(), crate::FORMAT, payload, now);
    envelope.body_at = body_at;
    for part in parts {
        envelope.send_also_to(destinations.address(part)?);
    }
    read_dispatch_fields(frame, context, &mut envelope)?;
    Ok(envelope)
}

/// Also returns where the body begins.
fn payload(frame: &Frame, reply_to: Option<Address>, context: &Context) -> Checked<(Bytes, u32)> {
    let mut payload = Vec::new();
    if is_text(frame)? {
        write_header(&mut payload, Version::V1_2, BODY_TYPE, "text");
    }
    if let Some(address) = reply_to {
        write_header(&mut payload, Version::V1_2, "reply-to", &address.to_string());
    }
    let mut kept = HashSet::new();
    for (name, value) in &frame.headers {
        if !is_for_broker(name) && kept.insert(name) {
            write_header(&mut payload, Version::V1_2, name, value);
        }
    }
    if kept.len() > context.limits.properties {
        return Err(Refusal::limit("properties", context.limits.properties).into());
    }
    let body_at = payload.len() as u32;
    // The budget counts a payload by its length, so it may have no spare capacity.
    Ok(([&payload, frame.body].concat().into(), body_at))
}

/// As in ActiveMQ, a body is bytes if it comes with its length, and else it is text.
fn is_text(frame: &Frame) -> Checked<bool> {
    let is_utf8 = || str::from_utf8(frame.body).is_ok();
    match frame.text(BODY_TYPE) {
        None => Ok(frame.get("content-length").is_none() && is_utf8()),
        Some(kind) if kind.eq_ignore_ascii_case("bytes") => Ok(false),
        Some(kind) if kind.eq_ignore_ascii_case("text") && is_utf8() => Ok(true),
        Some(_) => Err(Error::Invalid(BODY_TYPE, "bytes, or text for a body in UTF-8")),
    }
}

fn read_dispatch_fields(frame: &Frame, context: &Context, envelope: &mut Envelope) -> Checked<()> {
    let first_of = |names: [&str; 2]| names.iter().find_map(|name| frame.text(name)).map(Name::new);
    envelope.durable = frame.flag("persistent")?;
    envelope.group = first_of(GROUP);
    envelope.closes_group = frame.number::<i64>("JMSXGroupSeq")?.is_some_and(|sequence| sequence < 0);
    envelope.priority = match frame.number::<u64>("priority") {
        Ok(priority @ (None | Some(0..=9))) => priority.map(Priority::new),
        _ => return Err(InvalidField::Priority.into()),
    };
    if let Some(id) = first_of(DEDUP_ID) {
        envelope.extras_mut().dedup_id = Some(id);
    }
    let (now, wall_offset) = (envelope.arrived_at, context.clock.wall_offset());
    if let Some(expires) = frame.number::<u64>("expires")?.filter(|&expires| expires > 0) {
        // With its timestamp, a sender tells how long the message lives even if its own clock is wrong.
        let sent_at = frame.number::<u64>("timestamp").ok().flatten().filter(|&sent_at| sent_at > 0);
        envelope.expires_at = match sent_at {
            Some(sent_at) => now + Span(expires.saturating_sub(sent_at)),
            None => wall_offset.time_at(expires),
        };
    }
    for (name, value) in &frame.headers {
        if let Some(property) = ScheduleProperty::named(name.as_bytes()) {
            property.apply(value, envelope, wall_offset)?;
        }
    }
    envelope.count_ttl_from_due_time();
    Ok(())
}
