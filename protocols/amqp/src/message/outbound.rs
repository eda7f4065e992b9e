//! From an envelope to an AMQP message.

use lanemq_core::{Address, Content, Delivery, Envelope, Format, Property, Protocol, TEMPORARY_PREFIX, Time};
use lanemq_runtime::Context;

use super::{Sections, property};
use crate::codec::{Checked, Item, Writer, descriptor};

const FIRST_FOR_CONSUMER: &str = "JMSXGroupFirstForConsumer";

/// A sender cannot set these.
fn is_set_by_broker(key: &[u8]) -> bool {
    matches!(
        key.strip_prefix(b"x-opt-"),
        Some(
            b"seq"
                | b"group-seq"
                | b"group-first"
                | b"dead-reason"
                | b"dead-source"
                | b"mqtt-client-id"
                | b"user"
                | b"epoch"
                | b"via"
                | b"topic"
                | b"dedup-id"
        )
    )
}

pub fn write(out: &mut Vec<u8>, delivery: &Delivery, envelope: &Envelope, context: &Context, now: Time) {
    Writer::new(out).composite(descriptor::HEADER, |fields| {
        let ttl = envelope.expires_at.left_at(now).map(|left| u32::try_from(left.0.max(1)).unwrap_or(u32::MAX));
        fields.bool(envelope.durable).ubyte(envelope.priority.unwrap_or_default().get());
        fields.optional(ttl, Writer::uint).bool(false).uint(delivery.delivery_count);
    });
    let start = out.len();
    if envelope.format != Format::Amqp || write_native(out, delivery, envelope, context).is_err() {
        out.truncate(start);
        match envelope.format {
            Format::Plain => write_foreign(out, delivery, envelope, context, &Content::default(), &envelope.payload),
            _ => {
                let content = context.content(envelope);
                write_foreign(out, delivery, envelope, context, content, &content.body);
            }
        }
    }
}

fn write_annotations(
    out: &mut Vec<u8>,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    others: impl FnOnce(&mut Writer),
) {
    Writer::new(out).descriptor(descriptor::MESSAGE_ANNOTATIONS).map(|map| {
        others(map);
        if let Some(trip) = envelope.leaving() {
            map.symbol("x-opt-via").string(&trip.via);
            trip.topic.iter().for_each(|topic| _ = map.symbol("x-opt-topic").string(topic));
            envelope.dedup_id().iter().for_each(|id| _ = map.symbol("x-opt-dedup-id").string(id));
        }
        map.symbol("x-opt-seq").long(delivery.shown_seq.0 as i64);
        if delivery.number > 0 {
            map.symbol("x-opt-group-seq").long(delivery.number as i64);
        }
        if let Some(epoch) = context.epoch {
            map.symbol("x-opt-epoch").long(epoch as i64);
        }
        if delivery.first_for_owner {
            map.symbol("x-opt-group-first").bool(true);
        }
        if let Some(death) = envelope.death() {
            map.symbol("x-opt-dead-reason").string(death.reason.as_str());
            map.symbol("x-opt-dead-source").string(&death.source);
        }
        if envelope.sender.protocol == Protocol::Mqtt {
            map.symbol("x-opt-mqtt-client-id").string(&envelope.sender.client);
        }
        if let Some(user) = &envelope.sender.user {
            map.symbol("x-opt-user").string(user);
        }
    });
}

fn copy_pairs(map: &mut Writer, from: Item, is_left_out: impl Fn(&[u8]) -> bool) {
    if from.is_null() {
        return;
    }
    for (key, value) in from.pairs().into_iter().flatten().map_while(Result::ok) {
        if !key.name().is_some_and(&is_left_out) {
            map.item(key).item(value);
        }
    }
}

/// From 1, and below the numbers that would close the group.
fn group_sequence(delivery: &Delivery) -> u32 {
    (delivery.number.wrapping_sub(1) % i32::MAX as u64) as u32 + 1
}

/// The sender's own bare message, but for the stamp and a dead letter's expiry.
fn write_native(out: &mut Vec<u8>, delivery: &Delivery, envelope: &Envelope, context: &Context) -> Checked<()> {
    let sections = Sections::scan(&envelope.payload)?;
    let leaving = envelope.leaving();
    // A delay has passed here, and must not begin again there.
    let is_left_out = |key: &[u8]| is_set_by_broker(key) || (leaving.is_some() && key == b"x-opt-delivery-delay");
    write_annotations(out, delivery, envelope, context, |map| copy_pairs(map, sections.annotations, is_left_out));
    let group = envelope.group.as_ref().filter(|_| leaving.is_some() || (delivery.stamp_group && !sections.has_footer));
    let to = leaving.and_then(|trip| trip.to.as_deref());
    let has_died =
        envelope.extras.as_ref().is_some_and(|extras| extras.death.is_some() || extras.replayed_as.is_some());
    if group.is_none() && to.is_none() && (!has_died || sections.properties.is_null()) {
        out.extend_from_slice(sections.from_properties);
        return Ok(());
    }

    let own = sections.envelope_fields()?;
    let readdressed = to.map(|to| sections.property_fields().map(|all| (to, all))).transpose()?;
    Writer::new(out).composite(descriptor::PROPERTIES, |fields| {
        match readdressed {
            None => _ = fields.run(own.before, property::EXPIRY_TIME),
            Some((to, all)) => {
                all[..property::TO].iter().fold(&mut *fields, |fields, item| fields.item(*item)).string(to);
                all[property::SUBJECT..property::EXPIRY_TIME].iter().for_each(|item| _ = fields.item(*item));
            }
        }
        fields.item(if has_died { Item::NULL } else { own.expiry_time }).item(own.creation_time);
        match group {
            Some(group) if own.group_id.name().is_none_or(<[u8]>::is_empty) => fields.string(group),
            _ => fields.item(own.group_id),
        };
        // Proton writes 0 for a sequence that was never set.
        match group.is_some() && leaving.is_none() && matches!(own.group_sequence.uint(), Ok(None | Some(0))) {
            true => fields.uint(group_sequence(delivery)),
            false => fields.item(own.group_sequence),
        };
        fields.item(own.reply_to_group_id);
    });

    // A forwarded message may still have the flag from its last queue.
    let own = sections.application_properties;
    if group.is_none()
        || leaving.is_some()
        || !(delivery.first_for_owner || (!own.is_null() && own.get(FIRST_FOR_CONSUMER).is_some()))
    {
        out.extend_from_slice(sections.from_application_properties);
        return Ok(());
    }
    Writer::new(out).descriptor(descriptor::APPLICATION_PROPERTIES).map(|map| {
        copy_pairs(map, own, |key| key == FIRST_FOR_CONSUMER.as_bytes());
        if delivery.first_for_owner {
            map.string(FIRST_FOR_CONSUMER).bool(true);
        }
    });
    out.extend_from_slice(sections.from_body);
    Ok(())
}

/// What JMS calls the kind of a destination.
fn jms_kind(address: &Address) -> i8 {
    i8::from(matches!(address, Address::Topic(_))) + 2 * i8::from(address.name().starts_with(TEMPORARY_PREFIX))
}

fn write_address<'a, 'b>(fields: &'a mut Writer<'b>, address: &Address) -> &'a mut Writer<'b> {
    match address {
        Address::Topic(topic) => fields.joined("topic://", topic),
        Address::Queue(_) => fields.string(&address.to_string()),
    }
}

fn write_foreign(
    out: &mut Vec<u8>,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    content: &Content,
    body: &[u8],
) {
    write_annotations(out, delivery, envelope, context, |map| {
        map.symbol("x-opt-jms-dest").byte(jms_kind(&envelope.address));
        content.reply_to.iter().for_each(|to| _ = map.symbol("x-opt-jms-reply-to").byte(jms_kind(to)));
    });
    let leaving = envelope.leaving();
    let is_stamped = delivery.stamp_group && envelope.group.is_some() && leaving.is_none();
    let mut writer = Writer::new(out);
    writer.composite(descriptor::PROPERTIES, |fields| {
        match leaving.and_then(|trip| trip.to.as_deref()) {
            Some(to) => fields.null().null().string(to),
            None => write_address(fields.null().null(), &envelope.address),
        };
        fields.null().optional(content.reply_to.as_ref(), write_address);
        fields.optional(content.correlation_id.as_deref(), |fields, id| match str::from_utf8(id) {
            Ok(text) => fields.string(text),
            Err(_) => fields.binary(id),
        });
        fields.optional(content.content_type.as_deref().filter(|kind| kind.is_ascii()), Writer::symbol).null();
        // Another broker goes by the time that is left, because its clock may differ.
        let has_deadline = envelope.expires_at != Time::NEVER && leaving.is_none();
        fields.optional(has_deadline.then_some(envelope.expires_at.0), Writer::timestamp);
        fields.timestamp(envelope.arrived_at.0).optional(envelope.group.as_deref(), Writer::string);
        fields.optional(is_stamped.then(|| group_sequence(delivery)), Writer::uint);
    });
    let is_first = is_stamped && delivery.first_for_owner;
    if is_first || !content.properties.is_empty() || envelope.dedup_id().is_some() {
        writer.descriptor(descriptor::APPLICATION_PROPERTIES).map(|map| {
            let is_replaced =
                |name| name == FIRST_FOR_CONSUMER || (name == "dedup-id" && envelope.dedup_id().is_some());
            for (name, value) in content.properties.iter().filter(|(name, _)| !is_replaced(name.as_str())) {
                match (map.string(name), value) {
                    (map, Property::Null) => map.null(),
                    (map, Property::Bool(value)) => map.bool(*value),
                    // JMS reads an int as a long too, but not the other way round.
                    (map, Property::Integer(value)) => match i32::try_from(*value) {
                        Ok(small) => map.int(small),
                        Err(_) => map.long(*value),
                    },
                    (map, Property::Float(value)) => map.double(*value),
                    (map, Property::Text(value)) => map.string(value),
                };
            }
            envelope.dedup_id().iter().for_each(|id| _ = map.string("dedup-id").string(id));
            if is_first {
                map.string(FIRST_FOR_CONSUMER).bool(true);
            }
        });
    }
    match content.is_text.then(|| str::from_utf8(body)) {
        Some(Ok(text)) => writer.descriptor(descriptor::VALUE).string(text),
        _ => writer.descriptor(descriptor::DATA).binary(body),
    };
}
