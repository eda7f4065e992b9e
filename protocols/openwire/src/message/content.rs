//! Reading an OpenWire payload, for receivers of other protocols and for selectors.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use lanemq_core::{Address, Content, Envelope, Name, Property, Value};
use lanemq_selector::Fields;
use smol_str::format_smolstr;

use super::{CONTENT_TYPE, DEDUP_ID, Head, SERIALIZED_OBJECT};
use crate::codec::{JavaText, kind, primitives};

pub fn read_content(envelope: &Envelope) -> Content {
    let Some((head, bytes)) = Head::of(envelope) else {
        return Content { body: envelope.payload.to_bytes(), ..Content::default() };
    };
    let mut content = read_body(envelope, head.kind, bytes);
    content.reply_to = head.reply_to.and_then(|address| Address::parse(&address.decode()).ok());
    // A requester that gives no correlation id expects its message id back as one.
    let request_id = || content.reply_to.is_some().then(|| message_id(&head).to_string());
    content.correlation_id =
        head.correlation_id.map(|id| id.decode().into_owned()).or_else(request_id).map(Bytes::from);
    for entry in primitives::entries(head.properties).map_while(Result::ok) {
        match (&*entry.name.decode(), entry.value) {
            (DEDUP_ID | "_AMQ_DUPL_ID" | "_AMQ_GROUP_ID", _) => {}
            (CONTENT_TYPE, Value::Text(text)) if content.content_type.is_none() => content.content_type = Some(text),
            (name, value @ (Value::Bytes(_) | Value::List(_) | Value::Map(_))) => {
                content.properties.push((name.into(), Property::Text(json(value).to_string().into())));
            }
            (name, value) => content.properties.push((name.into(), value.to_property())),
        }
    }
    content
}

fn read_body(envelope: &Envelope, kind: u8, bytes: &[u8]) -> Content {
    let as_it_is = |content_type: Option<&'static str>| Content {
        body: envelope.payload.slice_ref(bytes),
        content_type: content_type.map(Name::new_static),
        ..Content::default()
    };
    match kind {
        kind::TEXT_MESSAGE => {
            let text = bytes.get(4..).unwrap_or_default();
            let body = match JavaText(text).decode() {
                std::borrow::Cow::Borrowed(_) => envelope.payload.slice_ref(text),
                std::borrow::Cow::Owned(text) => text.into(),
            };
            Content { body, is_text: true, ..Content::default() }
        }
        kind::MAP_MESSAGE | kind::STREAM_MESSAGE => match read_value(envelope) {
            Some(value) => Content {
                body: json(value).to_string().into(),
                is_text: true,
                read_value: Some(read_value),
                ..as_it_is(Some("application/json"))
            },
            None => as_it_is(Some("application/x-openwire")),
        },
        kind::OBJECT_MESSAGE => as_it_is(Some(SERIALIZED_OBJECT)),
        _ => as_it_is(None),
    }
}

fn read_value(envelope: &Envelope) -> Option<Value> {
    let (head, bytes) = Head::of(envelope)?;
    if head.kind == kind::MAP_MESSAGE { primitives::read_map(bytes).ok() } else { primitives::read_stream(bytes).ok() }
}

fn json(value: Value) -> serde_json::Value {
    match value {
        Value::Bytes(bytes) => STANDARD.encode(bytes).into(),
        Value::List(values) => values.into_iter().map(json).collect(),
        Value::Map(entries) => entries.into_iter().map(|(name, value)| (name.to_string(), json(value))).collect(),
        scalar => match scalar.to_property() {
            Property::Null => serde_json::Value::Null,
            Property::Bool(value) => value.into(),
            Property::Integer(value) => value.into(),
            Property::Float(value) => value.into(),
            Property::Text(text) => text.as_str().into(),
        },
    }
}

/// This is the text that the client shows as `JMSMessageID`.
fn message_id(head: &Head) -> Name {
    let (producer, sequence) = (head.id.producer, head.id.producer_sequence);
    match head.id.text.map(JavaText::decode) {
        Some(text) if text.starts_with("ID:") => text.into(),
        Some(text) => format_smolstr!("ID:{text}"),
        None => {
            format_smolstr!(
                "{}:{}:{}:{sequence}",
                producer.connection.decode(),
                producer.local.session,
                producer.local.number
            )
        }
    }
}

pub fn select_in_place(envelope: &Envelope, test: &dyn Fn(&dyn Fields) -> bool) -> Option<bool> {
    Some(test(&Head::of(envelope)?.0))
}

impl Fields for Head<'_> {
    fn get(&self, name: &str) -> Property {
        let text = |text: Option<JavaText>| text.map_or(Property::Null, |text| Property::Text(text.decode().into()));
        match name {
            "JMSTimestamp" => Property::Integer(self.timestamp),
            "JMSType" => text(self.jms_type),
            "JMSCorrelationID" => text(self.correlation_id),
            "JMSMessageID" => Property::Text(message_id(self)),
            "JMSXGroupSeq" => Property::Integer(self.group_sequence.into()),
            name => {
                let mut entries = primitives::entries(self.properties).map_while(Result::ok);
                entries
                    .find(|entry| entry.name.decode() == name)
                    .map_or(Property::Null, |entry| entry.value.to_property())
            }
        }
    }

    fn cost(&self, value: &Property) -> usize {
        self.properties.len() + if let Property::Text(text) = value { text.len() } else { 0 }
    }
}
