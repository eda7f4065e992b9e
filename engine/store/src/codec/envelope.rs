//! An envelope, and apart from it its sender, which many envelopes share.

use std::sync::Arc;

use bytes::Bytes;
use lanemq_core::{
    Address, BridgePath, DeadReason, Death, DeathCount, Envelope, ExchangeKey, Extras, Format, Priority, Protocol, QoS,
    Sender, Seq, Time,
};

use super::{Decoded, Malformed, Put, Take, place_of, remark};

/// From this id on, a format is stored with the start of its body.
const FIRST_FORMAT_WITH_BODY_AT: u8 = 3;
const REASONS: [DeadReason; 4] =
    [DeadReason::Rejected, DeadReason::MaxDeliveries, DeadReason::Expired, DeadReason::MaxLength];
pub const QOS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

pub fn put_sender(out: &mut Vec<u8>, sender: &Sender) {
    out.number(sender.protocol.0.into());
    out.text(&sender.client);
    out.optional_text(&sender.user);
}

pub fn take_sender(take: &mut Take) -> Decoded<Arc<Sender>> {
    Ok(Arc::new(Sender { protocol: Protocol(take.small()?), client: take.text()?, user: take.optional_text()? }))
}

/// Returns the bytes that [`take_sender`] would read.
pub fn skip_sender<'a>(take: &mut Take<'a>) -> Decoded<&'a [u8]> {
    take.skip(|take| {
        take.number()?;
        take.bytes()?;
        let [has_user] = take.flags()?;
        take.when(has_user, Take::bytes)
    })
}

/// All but the sender and the payload.
pub fn put_head(out: &mut Vec<u8>, envelope: &Envelope) {
    let expires = envelope.expires_at != Time::NEVER;
    out.flags([
        matches!(envelope.address, Address::Topic(_)),
        envelope.group.is_some(),
        expires,
        envelope.durable,
        envelope.closes_group,
        envelope.retain,
        envelope.extras.is_some(),
        matches!(envelope.address, Address::Exchange(_)),
    ]);
    put_address(out, &envelope.address);
    if let Some(group) = &envelope.group {
        out.text(group);
    }
    out.optional_number(envelope.priority.map(|priority| priority.get().into()));
    out.optional_number(envelope.qos.map(|qos| qos as u64));
    out.number(envelope.arrived_at.0);
    if expires {
        out.number(envelope.expires_at.0);
    }
    out.number(envelope.format.0.into());
    if envelope.format.0 >= FIRST_FORMAT_WITH_BODY_AT {
        out.number(envelope.body_at.into());
    }
    if let Some(extras) = &envelope.extras {
        put_extras(out, extras);
    }
}

pub fn take(head: &[u8], sender: Arc<Sender>, payload: &[u8]) -> Decoded<Envelope> {
    let take = &mut Take(head);
    let [is_topic, has_group, expires, durable, closes_group, retain, has_extras, is_exchange] = take.flags()?;
    let address = take_address(take, is_topic, is_exchange)?;
    // The payload is copied, because a slice would keep its whole block in memory.
    let mut envelope = Envelope::new(address, sender, Format::PLAIN, Bytes::copy_from_slice(payload), Time::ZERO);
    (envelope.durable, envelope.closes_group, envelope.retain) = (durable, closes_group, retain);
    envelope.group = take.when(has_group, Take::text)?;
    envelope.priority = take.optional_number()?.map(Priority::new);
    envelope.qos = take.optional_number()?.map(|qos| QOS.get(qos as usize).copied().ok_or(Malformed)).transpose()?;
    envelope.arrived_at = Time(take.number()?);
    envelope.expires_at = take.when(expires, Take::number)?.map_or(Time::NEVER, Time);
    envelope.format = Format(take.small()?);
    if envelope.format.0 >= FIRST_FORMAT_WITH_BODY_AT {
        envelope.body_at = take.small().ok().filter(|&at| at as usize <= payload.len()).ok_or(Malformed)?;
    }
    envelope.extras = take.when(has_extras, take_extras)?.map(Box::new);
    Ok(envelope)
}

/// The caller notes its kind.
fn put_address(out: &mut Vec<u8>, address: &Address) {
    match address {
        Address::Queue(name) | Address::Topic(name) => out.text(name),
        Address::Exchange(route) => {
            out.text(route.exchange());
            out.text(route.key());
        }
    }
}

fn take_address(take: &mut Take, is_topic: bool, is_exchange: bool) -> Decoded<Address> {
    let name = take.text()?;
    if is_exchange {
        return ExchangeKey::new(&name, &take.text()?).map(Address::Exchange).map_err(|_| Malformed);
    }
    Ok(if is_topic { Address::Topic(name) } else { Address::Queue(name) })
}

/// An envelope that stands alone.
pub fn put_whole(out: &mut Vec<u8>, envelope: &Envelope) {
    let mut head = Vec::new();
    put_head(&mut head, envelope);
    put_sender(out, &envelope.sender);
    out.bytes(&head);
    out.bytes(&envelope.payload);
}

pub fn take_whole(from: &mut Take) -> Decoded<Arc<Envelope>> {
    let sender = take_sender(from)?;
    take(from.bytes()?, sender, from.bytes()?).map(Arc::new)
}

fn put_extras(out: &mut Vec<u8>, extras: &Extras) {
    let has_remark = extras.death.as_ref().is_some_and(|death| death.remark.is_some());
    let has_counts = !extras.death_counts.is_empty();
    out.flags([
        extras.death.is_some(),
        extras.replayed_as.is_some(),
        extras.bridge_path.is_some(),
        has_remark,
        has_counts,
        extras.may_answer_to.is_some(),
    ]);
    out.optional_text(&extras.dedup_id);
    out.number(extras.due_at.0);
    if let Some(death) = &extras.death {
        put_death(out, death);
    }
    if let Some((seq, group_seq)) = extras.replayed_as {
        out.number(seq.0);
        out.number(group_seq);
    }
    if let Some(bridge_path) = &extras.bridge_path {
        out.text(&bridge_path.via);
    }
    if has_counts {
        out.list(&extras.death_counts, put_death_count);
    }
    if let Some(temporary) = &extras.may_answer_to {
        out.text(temporary);
    }
}

fn take_extras(take: &mut Take) -> Decoded<Extras> {
    let [is_dead, is_replayed, is_bridged, has_remark, has_counts, is_request] = take.flags()?;
    Ok(Extras {
        dedup_id: take.optional_text()?,
        due_at: Time(take.number()?),
        death: take.when(is_dead, |take| take_death(take, has_remark))?,
        replayed_as: take.when(is_replayed, |take| Ok((Seq(take.number()?), take.number()?)))?,
        bridge_path: take
            .when(is_bridged, Take::text)?
            .map(|via| Box::new(BridgePath { via, ..BridgePath::default() })),
        death_counts: take.when(has_counts, |take| take.list(take_death_count))?.unwrap_or_default(),
        may_answer_to: take.when(is_request, Take::text)?,
        ..Extras::default()
    })
}

fn put_death_count(out: &mut Vec<u8>, deaths: &DeathCount) {
    let address = &deaths.address;
    out.flags([matches!(address, Address::Topic(_)), matches!(address, Address::Exchange(_)), deaths.is_first]);
    out.text(&deaths.queue);
    out.number(place_of(deaths.reason, &REASONS));
    out.number(deaths.count);
    out.number(deaths.at.0);
    put_address(out, address);
}

fn take_death_count(take: &mut Take) -> Decoded<DeathCount> {
    let [is_topic, is_exchange, is_first] = take.flags()?;
    Ok(DeathCount {
        queue: take.text()?,
        reason: take.choice(&REASONS)?,
        count: take.number()?,
        at: Time(take.number()?),
        address: take_address(take, is_topic, is_exchange)?,
        is_first,
    })
}

/// The caller notes whether it has a remark.
pub fn put_death(out: &mut Vec<u8>, death: &Death) {
    out.number(place_of(death.reason, &REASONS));
    out.text(&death.source);
    out.number(death.seq.0);
    out.number(death.group_seq);
    if let Some(said) = &death.remark {
        remark::put(out, said);
    }
}

pub fn take_death(take: &mut Take, has_remark: bool) -> Decoded<Death> {
    let (reason, source) = (take.choice(&REASONS)?, take.text()?);
    let (seq, group_seq) = (Seq(take.number()?), take.number()?);
    Ok(Death { reason, source, seq, group_seq, remark: take.when(has_remark, remark::take)? })
}
