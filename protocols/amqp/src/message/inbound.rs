//! From an AMQP message to an envelope.

use std::borrow::Cow;
use std::sync::Arc;

use lanemq_core::{Address, Envelope, Format, InvalidField, Name, Priority, Refusal, Sender, Span, Time, WallOffset};
use lanemq_runtime::{BRIDGE_PREFIX, Limits, ScheduleProperty};

use super::{Sections, property};
use crate::address::Destination;
use crate::codec::outcome::due_at;
use crate::codec::{Checked, Error, Item, Scalar, condition, identifier, require, to_property};

/// JMS closes a group with -1, which arrives as an unsigned number.
const CLOSING_SEQUENCE: u32 = 1 << 31;

/// A sender's own deadline counts beside its time to live only if the two differ by less than this, and by less than a tenth.
const MAX_CLOCK_SKEW: Span = Span::seconds(1);

/// A time to live counts from the arrival, so that it does not depend on the sender's clock.
fn expires_at(ttl: Option<Span>, deadline: Option<Time>, now: Time) -> Time {
    match (ttl, deadline) {
        (Some(ttl), Some(deadline)) if now + ttl - deadline <= MAX_CLOCK_SKEW.min(Span(ttl.0 / 10)) => {
            deadline.min(now + ttl)
        }
        (Some(ttl), _) => now + ttl,
        (None, deadline) => deadline.unwrap_or(Time::NEVER),
    }
}

pub(super) fn names_group(key: &[u8]) -> bool {
    matches!(key, b"JMSXGroupID" | b"JMSXGroupId" | b"_AMQ_GROUP_ID")
}

pub(super) fn names_dedup_id(key: &[u8]) -> bool {
    matches!(key, b"dedup-id" | b"_AMQ_DUPL_ID")
}

/// A bridge passes a topic on byte for byte, because it may be MQTT's.
fn destination_in(sections: &Sections, sender: &Sender) -> Checked<Destination> {
    let no_address = || Error::new(condition::PRECONDITION, "the link has no address, so the message needs `to`");
    let to = sections.property_fields()?[property::TO].text()?.ok_or_else(no_address)?;
    if sender.client.starts_with(BRIDGE_PREFIX) {
        return Ok(Address::parse(to)?.into());
    }
    Ok(Destination::parse(to, sections.names_topic("x-opt-jms-dest"))?)
}

/// Without a `destination` the message goes where its `to` says. All that is read from it later is
/// checked here.
pub fn envelope(
    payload: Cow<[u8]>,
    destination: Option<&Destination>,
    sender: &Arc<Sender>,
    limits: &Limits,
    now: Time,
    offset: WallOffset,
) -> Checked<Arc<Envelope>> {
    let sections = Sections::scan(&payload)?;
    let own_destination;
    let destination = match destination {
        Some(destination) => destination,
        None => {
            own_destination = destination_in(&sections, sender)?;
            &own_destination
        }
    };
    let mut shared = Envelope::build(&destination.first, sender, crate::FORMAT, now, |envelope| {
        for address in &destination.others {
            envelope.send_also_to(address.clone());
        }
        if let Cow::Borrowed(payload) = payload {
            envelope.payload.fill(&[], payload);
        }
        read_fields(envelope, &sections, sender, limits, offset)
    })?;
    if let Cow::Owned(payload) = payload {
        Arc::make_mut(&mut shared).payload = payload.into();
    }
    // As in MQTT, a retained message without a body clears its topic.
    if shared.retain && super::read_content(&shared.payload.to_bytes()).body.is_empty() {
        let envelope = Arc::make_mut(&mut shared);
        (envelope.format, envelope.payload) = (Format::PLAIN, Default::default());
    }
    Ok(shared)
}

#[inline(always)]
fn read_fields(
    envelope: &mut Envelope,
    sections: &Sections,
    sender: &Sender,
    limits: &Limits,
    offset: WallOffset,
) -> Checked<()> {
    let now = envelope.arrived_at;
    let [durable, priority, ttl] = sections.header.items()?.fields()?;
    let properties = sections.envelope_fields()?;
    envelope.durable = durable.flag()?;
    envelope.priority = match priority.ulong() {
        Ok(priority @ (None | Some(0..=255))) => priority.map(Priority::new),
        _ => return Err(Refusal::from(InvalidField::Priority).into()),
    };
    let [_, user_id] = sections.properties.items()?.fields()?;
    let own = sender.user.as_deref().unwrap_or_default().as_bytes();
    if let Some(other) = user_id.binary()?.filter(|&user| !user.is_empty() && user != own) {
        envelope.extras_mut().claimed_user = Some(String::from_utf8_lossy(&other[..other.len().min(256)]).into());
    }
    envelope.group = properties.group_id.text()?.filter(|group| !group.is_empty()).map(Name::new);
    // Some clients write it as a signed number.
    let closes = |sequence: Item| match sequence.scalar() {
        Some(Scalar::Unsigned(sequence)) => sequence >= CLOSING_SEQUENCE.into(),
        Some(Scalar::Signed(sequence)) => sequence < 0,
        _ => false,
    };
    envelope.closes_group = !properties.group_sequence.is_null() && closes(properties.group_sequence);
    if !ttl.is_null() || !properties.expiry_time.is_null() {
        let deadline = properties.expiry_time.milliseconds().filter(|&deadline| deadline > 0);
        let ttl = ttl.ulong()?.filter(|&ttl| ttl > 0);
        envelope.expires_at = expires_at(ttl.map(Span), deadline.map(|deadline| offset.time_at(deadline)), now);
    }

    for map in [sections.annotations, sections.application_properties].into_iter().filter(|map| !map.is_null()) {
        require(map.items()?.left() / 2 <= limits.properties, || {
            Refusal::limit("properties", limits.properties).into()
        })?;
    }
    if !sections.annotations.is_null() {
        for pair in sections.annotations.pairs()? {
            let (key, value) = pair?;
            let text = || identifier(value).filter(|text| !text.is_empty());
            match key.name() {
                Some(b"x-opt-via") => envelope.bridge_path_mut().via = text().unwrap_or_default(),
                Some(b"x-opt-topic") => envelope.bridge_path_mut().topic = text(),
                Some(b"x-opt-retain") => envelope.retain = value.flag()?,
                Some(b"x-opt-dedup-id") => envelope.extras_mut().dedup_id = text(),
                _ => {}
            }
        }
        if let Some(due_at) =
            due_at(sections.annotations, now, offset).map_err(Refusal::from)?.filter(|&due_at| due_at > now)
        {
            envelope.extras_mut().due_at = due_at;
        }
    }
    for pair in sections.application_properties.pairs()? {
        let (key, value) = pair?;
        let text = || identifier(value).filter(|text| !text.is_empty());
        match key.name().ok_or_else(|| Error::decode("the name of an application property is not a string"))? {
            key if names_group(key) && envelope.group.is_none() => envelope.group = text(),
            key if names_dedup_id(key) => envelope.extras_mut().dedup_id = text(),
            b"JMSXGroupSeq" => envelope.closes_group |= closes(value),
            key => {
                // Over a bridge, the delay has passed at the other broker.
                if let Some(property) = ScheduleProperty::named(key).filter(|_| envelope.bridge_path().is_none()) {
                    property.apply(&to_property(value).to_string(), envelope, offset).map_err(Refusal::from)?;
                }
            }
        }
    }
    Ok(())
}
