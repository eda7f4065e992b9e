//! An AMQP message in neutral fields, for receivers of other protocols.

use bytes::Bytes;
use lanemq_core::{Content, Envelope, Name, Value, ValueBudget};
use lanemq_runtime::ScheduleProperty;
use lanemq_selector::broker_properties;

use super::inbound::{names_dedup_id, names_group};
use super::{Sections, property};
use crate::address;
use crate::codec::{Checked, Item, Scalar, descriptor, identifier, json, to_property, typed};

/// Reads a payload that [`envelope`](super::envelope) has accepted.
pub fn read_content(payload: &Bytes) -> Content {
    try_read(payload).unwrap_or_else(|_| Content { body: payload.clone(), ..Content::default() })
}

fn try_read(payload: &Bytes) -> Checked<Content> {
    let sections = Sections::scan(payload)?;
    let properties = sections.property_fields()?;
    let text = |index: usize| properties[index].text().ok().flatten().filter(|text| !text.is_empty());
    let mut content = read_body(payload, sections.from_body)?;
    content.content_type = content.content_type.or(text(property::CONTENT_TYPE).map(Name::new));
    content.reply_to =
        text(property::REPLY_TO).and_then(|to| address::one(to, sections.names_topic("x-opt-jms-reply-to")).ok());
    // A requester that gives no correlation id expects its message id back as one.
    let id = match properties[property::CORRELATION_ID] {
        id if id.is_null() && content.reply_to.is_some() => properties[property::MESSAGE_ID],
        id => id,
    };
    content.correlation_id = match id.scalar() {
        Some(Scalar::Binary(bytes)) => Some(payload.slice_ref(bytes)),
        _ => identifier(id).map(|id| Bytes::copy_from_slice(id.as_bytes())),
    };
    for pair in sections.application_properties.pairs()? {
        let (key, value) = pair?;
        let is_own = |key: &&str| {
            !names_group(key.as_bytes())
                && !names_dedup_id(key.as_bytes())
                && ScheduleProperty::named(key.as_bytes()).is_none()
                && !broker_properties::is_reserved(key.as_bytes())
        };
        if let Some(key) = key.text().ok().flatten().filter(is_own) {
            content.properties.push((key.into(), to_property(value)));
        }
    }
    // Some clients keep the trace context among the annotations, which other protocols do not have.
    for name in ["traceparent", "tracestate"] {
        let annotated = sections.annotations.get(name).filter(|_| sections.application_properties.get(name).is_none());
        if let Some(value) = annotated {
            content.properties.push((Name::new_static(name), to_property(value)));
        }
    }
    Ok(content)
}

fn read_value(envelope: &Envelope) -> Option<Value> {
    let (_, value) = Item::take_described(&mut Sections::scan(&envelope.payload).ok()?.from_body).ok()?;
    typed::read_value(value, &mut ValueBudget::default(), 0)
}

fn read_body(payload: &Bytes, mut rest: &[u8]) -> Checked<Content> {
    let whole = rest;
    let mut data = Vec::new();
    let mut values = Vec::new();
    while !rest.is_empty() {
        match Item::take_described(&mut rest)? {
            (descriptor::DATA, value) => data.extend(value.binary()?),
            (descriptor::FOOTER, _) => {}
            (_, value) => values.push(value),
        }
    }
    let plain = |body, is_text| Content { body, is_text, ..Content::default() };
    let typed = |body, is_text, kind| Content { content_type: Some(Name::new_static(kind)), ..plain(body, is_text) };
    Ok(match (&data[..], &values[..], values.first().and_then(|value| value.scalar())) {
        (&[bytes], ..) | (_, _, Some(Scalar::Binary(bytes))) => plain(payload.slice_ref(bytes), false),
        (_, [], _) | (_, _, Some(Scalar::Null)) => plain(data.concat().into(), false),
        (_, _, Some(Scalar::Text(text))) => plain(payload.slice_ref(text.as_bytes()), true),
        _ => match json::of_body(&values) {
            Some(text) => Content {
                read_value: (values.len() == 1).then_some(read_value),
                ..typed(text.into(), true, "application/json")
            },
            None => typed(payload.slice_ref(whole), false, "application/x-amqp"),
        },
    })
}
