//! Reading a payload of AMQP 0-9-1, for receivers of other protocols, for selectors and for headers exchanges.

use lanemq_core::{Content, Envelope, Name, Property};
use lanemq_runtime::ScheduleProperty;

use super::{DEDUP_ID, GROUP_ID, own_properties};
use crate::address;

fn text(bytes: &[u8]) -> Name {
    String::from_utf8_lossy(bytes).into()
}

fn is_in_envelope(name: &str) -> bool {
    matches!(name, GROUP_ID | DEDUP_ID | "delay-ms") || ScheduleProperty::named(name.as_bytes()).is_some()
}

pub fn read_content(envelope: &Envelope) -> Content {
    let Some(own) = own_properties(envelope) else {
        return Content { body: envelope.payload.to_bytes(), ..Content::default() };
    };
    let body = envelope.payload.slice(envelope.body_at as usize..);
    let content_type = own.content_type.map(text);
    let names_text = content_type.as_ref().is_some_and(|kind| kind.starts_with("text/") || kind.contains("json"));
    let headers = own.headers.unwrap_or_default().to_properties().filter(|(name, _)| !is_in_envelope(name));
    // With `x-` before them, a headers exchange does not take these for the sender's headers.
    let others = [
        ("x-content-encoding", own.content_encoding),
        ("x-message-id", own.message_id),
        ("x-type", own.kind),
        ("x-app-id", own.app_id),
    ];
    let others =
        others.into_iter().filter_map(|(name, value)| Some((Name::new_static(name), Property::Text(text(value?)))));
    Content {
        is_text: names_text && str::from_utf8(&body).is_ok(),
        body,
        properties: headers.chain(others).collect(),
        reply_to: own.reply_to.filter(|key| !key.is_empty()).and_then(|key| address::of_publish("", &text(key)).ok()),
        correlation_id: own.correlation_id.map(|id| envelope.payload.slice_ref(id)),
        content_type,
        read_value: None,
    }
}
