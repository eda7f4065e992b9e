//! From an envelope to an AMQP message.

use lanemq_core::{
    Address, Content, Delivery, Envelope, Format, Property, Protocol, Remark, Spelling, TEMPORARY_PREFIX, Time, Value,
};
use lanemq_runtime::Context;
use lanemq_selector::broker_properties;

use super::{Sections, jms, property};
use crate::address;
use crate::codec::{Checked, Item, Writer, descriptor, typed};

const FIRST_FOR_CONSUMER: &str = "JMSXGroupFirstForConsumer";

#[derive(Clone, Copy)]
pub struct Receiver {
    pub is_qpid_jms: bool,
    /// It sees the topics of messages from other protocols in this spelling.
    pub spelling: Spelling,
}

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
                | b"dead-condition"
                | b"dead-description"
                | b"dead-details"
                | b"mqtt-client-id"
                | b"user"
                | b"epoch"
                | b"via"
                | b"topic"
                | b"dedup-id"
                | b"retain"
        )
    )
}

pub fn write(
    out: &mut Vec<u8>,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    receiver: Receiver,
    now: Time,
) {
    Writer::new(out).composite(descriptor::HEADER, |fields| {
        let ttl = envelope.expires_at.left_at(now).map(|left| u32::try_from(left.0.max(1)).unwrap_or(u32::MAX));
        fields.bool(envelope.durable).ubyte(envelope.priority.unwrap_or_default().get());
        fields.optional(ttl, Writer::uint).bool(false).uint(delivery.delivery_count);
    });
    let start = out.len();
    if envelope.format != crate::FORMAT || write_original(out, delivery, envelope, context, receiver).is_err() {
        out.truncate(start);
        match envelope.format {
            Format::PLAIN => {
                write_converted(out, delivery, envelope, context, receiver, &Content::default(), &envelope.payload)
            }
            _ => {
                let content = context.content(envelope);
                write_converted(out, delivery, envelope, context, receiver, content, &content.body);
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
        for (key, value) in remark_on(delivery, envelope).iter().flat_map(|remark| &remark.annotations) {
            if !is_set_by_broker(key.as_bytes()) && !key.starts_with("x-opt-jms-") {
                map.symbol(key).encoded(value);
            }
        }
        if let Some(bridge_path) = envelope.bridge_export() {
            map.symbol("x-opt-via").string(&bridge_path.via);
            if envelope.retain {
                map.symbol("x-opt-retain").bool(true);
            }
            if let Some(topic) = &bridge_path.topic {
                map.symbol("x-opt-topic").string(topic);
            }
            if let Some(id) = envelope.dedup_id() {
                map.symbol("x-opt-dedup-id").string(id);
            }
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
            if let Some(remark) = &death.remark {
                write_dead_letter_error(map, remark);
            }
        }
        if envelope.sender.protocol == Protocol::OF_SESSIONS {
            map.symbol("x-opt-mqtt-client-id").string(&envelope.sender.client);
        }
        if let Some(user) = &envelope.sender.user {
            map.symbol("x-opt-user").string(user);
        }
    });
}

/// Returns what its consumers have said, here or else in the queue that it died in.
fn remark_on<'a>(delivery: &'a Delivery, envelope: &'a Envelope) -> Option<&'a Remark> {
    delivery.remark.as_deref().or_else(|| envelope.death()?.remark.as_deref())
}

fn write_dead_letter_error(map: &mut Writer, remark: &Remark) {
    if let Some(condition) = &remark.condition {
        map.symbol("x-opt-dead-condition").string(condition);
    }
    if let Some(description) = &remark.description {
        map.symbol("x-opt-dead-description").string(description);
    }
    if !remark.details.is_empty() {
        map.symbol("x-opt-dead-details").map(|details| {
            for (name, value) in &remark.details {
                write_property(details, name, value);
            }
        });
    }
}

fn write_property(map: &mut Writer, name: &str, value: &Property) {
    typed::write_value(map.string(name), &value.into());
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

/// Writes the sender's own bare message. Only the group, a wrong expiry time and the properties for JMS may change.
fn write_original(
    out: &mut Vec<u8>,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    receiver: Receiver,
) -> Checked<()> {
    let sections = Sections::scan(&envelope.payload)?;
    let export = envelope.bridge_export();
    let replaced = remark_on(delivery, envelope).map(|remark| {
        let keys = remark.annotations.iter().map(|(key, _)| key.as_bytes());
        keys.filter(|key| !key.starts_with(b"x-opt-jms-")).collect::<hashbrown::HashSet<_>>()
    });
    let is_left_out = |key: &[u8]| {
        // A delay has passed here, and must not begin again there.
        is_set_by_broker(key)
            || (export.is_some() && key == b"x-opt-delivery-delay")
            || replaced.as_ref().is_some_and(|replaced| replaced.contains(key))
    };
    write_annotations(out, delivery, envelope, context, |map| copy_pairs(map, sections.annotations, is_left_out));
    let group = envelope.group.as_ref().filter(|_| export.is_some() || (delivery.stamp_group && !sections.has_footer));
    write_original_properties(out, &sections, delivery, envelope, context, group)?;

    // A forwarded message may still have the flag from its last queue.
    let own = sections.application_properties;
    let is_stamped = group.is_some() && export.is_none();
    let has_flag =
        is_stamped && (delivery.first_for_owner || (!own.is_null() && own.get(FIRST_FOR_CONSUMER).is_some()));
    if !has_flag && !receiver.is_qpid_jms {
        out.extend_from_slice(sections.from_application_properties);
        return Ok(());
    }
    Writer::new(out).descriptor(descriptor::APPLICATION_PROPERTIES).map(|map| {
        copy_pairs(map, own, |key| {
            (is_stamped && key == FIRST_FOR_CONSUMER.as_bytes()) || broker_properties::is_reserved(key)
        });
        if is_stamped && delivery.first_for_owner {
            map.string(FIRST_FOR_CONSUMER).bool(true);
        }
        if receiver.is_qpid_jms {
            jms::write_properties(map, delivery, envelope, context);
        }
    });
    out.extend_from_slice(sections.from_body);
    Ok(())
}

#[inline]
fn write_original_properties(
    out: &mut Vec<u8>,
    sections: &Sections,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    group: Option<&lanemq_core::Name>,
) -> Checked<()> {
    let export = envelope.bridge_export();
    let to = export.and_then(|bridge_path| bridge_path.to.as_deref());
    let is_dead_letter =
        envelope.extras.as_ref().is_some_and(|extras| extras.death.is_some() || extras.replayed_as.is_some());
    // A receiver would drop a message by the expiry time of a sender whose clock is slow.
    let mut true_expiry = None;
    if envelope.expires_at != Time::NEVER {
        let deadline = context.clock.wall_offset().unix_milliseconds(envelope.expires_at);
        let own = sections.envelope_fields()?.expiry_time.milliseconds();
        true_expiry = own.is_some_and(|own| own > 0 && own < deadline).then_some(deadline);
    }
    if group.is_none() && to.is_none() && true_expiry.is_none() && (!is_dead_letter || sections.properties.is_null()) {
        let length = sections.from_properties.len() - sections.from_application_properties.len();
        out.extend_from_slice(&sections.from_properties[..length]);
        return Ok(());
    }

    let own = sections.envelope_fields()?;
    let readdressed = to.map(|to| sections.property_fields().map(|all| (to, all))).transpose()?;
    Writer::new(out).composite(descriptor::PROPERTIES, |fields| {
        match readdressed {
            None => {
                fields.run(own.before, property::EXPIRY_TIME);
            }
            Some((to, all)) => {
                for item in &all[..property::TO] {
                    fields.item(*item);
                }
                fields.string(to);
                for item in &all[property::SUBJECT..property::EXPIRY_TIME] {
                    fields.item(*item);
                }
            }
        }
        match true_expiry {
            Some(deadline) => fields.timestamp(deadline),
            None => fields.item(if is_dead_letter { Item::NULL } else { own.expiry_time }),
        };
        fields.item(own.creation_time);
        match group {
            Some(group) if own.group_id.name().is_none_or(<[u8]>::is_empty) => fields.string(group),
            _ => fields.item(own.group_id),
        };
        // Proton writes 0 for a sequence that was never set.
        if group.is_some() && export.is_none() && matches!(own.group_sequence.uint(), Ok(None | Some(0))) {
            fields.uint(delivery.jms_group_sequence())
        } else {
            fields.item(own.group_sequence)
        };
        fields.item(own.reply_to_group_id);
    });
    Ok(())
}

/// Returns what JMS calls the kind of a destination.
fn jms_kind(address: &Address) -> i8 {
    let is_temporary = address.name().starts_with(TEMPORARY_PREFIX);
    match (address, is_temporary) {
        (Address::Queue(_), false) | (Address::Exchange(_), _) => 0,
        (Address::Topic(_), false) => 1,
        (Address::Queue(_), true) => 2,
        (Address::Topic(_), true) => 3,
    }
}

fn write_address<'a, 'b>(fields: &'a mut Writer<'b>, address: &Address, spelling: Spelling) -> &'a mut Writer<'b> {
    match address {
        Address::Topic(topic) => fields.joined("topic://", &spelling.write(topic)),
        Address::Queue(_) | Address::Exchange(_) => fields.string(&address.to_string()),
    }
}

fn write_converted(
    out: &mut Vec<u8>,
    delivery: &Delivery,
    envelope: &Envelope,
    context: &Context,
    receiver: Receiver,
    content: &Content,
    body: &[u8],
) {
    let value = content.read_value.and_then(|read| read(envelope));
    write_annotations(out, delivery, envelope, context, |map| {
        if let Some(value) = &value {
            // Without this, Qpid JMS makes an ObjectMessage of a MapMessage or a StreamMessage.
            map.symbol("x-opt-jms-msg-type").byte(if let Value::Map(_) = value { 2 } else { 4 });
        }
        map.symbol("x-opt-jms-dest").byte(jms_kind(&envelope.address));
        if let Some(to) = &content.reply_to {
            map.symbol("x-opt-jms-reply-to").byte(jms_kind(to));
        }
    });
    let export = envelope.bridge_export();
    let is_stamped = delivery.stamp_group && envelope.group.is_some() && export.is_none();
    let mut writer = Writer::new(out);
    writer.composite(descriptor::PROPERTIES, |fields| {
        match export.and_then(|bridge_path| bridge_path.to.as_deref()) {
            Some(to) => fields.null().null().string(to),
            None => write_address(fields.null().null(), &envelope.address, receiver.spelling),
        };
        fields.null().optional(content.reply_to.as_ref().map(address::for_reply).as_deref(), Writer::string);
        fields.optional(content.correlation_id.as_deref(), |fields, id| match str::from_utf8(id) {
            Ok(text) => fields.string(text),
            Err(_) => fields.binary(id),
        });
        fields
            .optional(content.content_type.as_deref().filter(|kind| kind.is_ascii() && value.is_none()), Writer::symbol)
            .null();
        // Another broker goes by the time that is left, because its clock may differ.
        let has_deadline = envelope.expires_at != Time::NEVER && export.is_none();
        let offset = context.clock.wall_offset();
        fields.optional(has_deadline.then(|| offset.unix_milliseconds(envelope.expires_at)), Writer::timestamp);
        fields
            .timestamp(offset.unix_milliseconds(envelope.arrived_at))
            .optional(envelope.group.as_deref(), Writer::string);
        fields.optional(is_stamped.then(|| delivery.jms_group_sequence()), Writer::uint);
    });
    let is_first = is_stamped && delivery.first_for_owner;
    if is_first || !content.properties.is_empty() || envelope.dedup_id().is_some() || receiver.is_qpid_jms {
        writer.descriptor(descriptor::APPLICATION_PROPERTIES).map(|map| {
            let is_replaced = |name: &str| {
                name == FIRST_FOR_CONSUMER
                    || broker_properties::is_reserved(name.as_bytes())
                    || (name == "dedup-id" && envelope.dedup_id().is_some())
            };
            for (name, value) in content.properties.iter().filter(|(name, _)| !is_replaced(name.as_str())) {
                write_property(map, name, value);
            }
            if receiver.is_qpid_jms {
                jms::write_properties(map, delivery, envelope, context);
            }
            if let Some(id) = envelope.dedup_id() {
                map.string("dedup-id").string(id);
            }
            if is_first {
                map.string(FIRST_FOR_CONSUMER).bool(true);
            }
        });
    }
    if let Some(value) = &value {
        return typed::write_value(writer.descriptor(descriptor::VALUE), value);
    }
    match content.is_text.then(|| str::from_utf8(body)) {
        Some(Ok(text)) => writer.descriptor(descriptor::VALUE).string(text),
        _ => writer.descriptor(descriptor::DATA).binary(body),
    };
}
