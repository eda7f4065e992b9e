//! Reading a STOMP payload, for receivers and for selectors.

use lanemq_core::{Address, Content, Envelope, Name, Property};
use lanemq_selector::Fields;

use super::header_names::BODY_TYPE;
use crate::codec::stored_headers;

fn header_lines(envelope: &Envelope) -> &[u8] {
    envelope.payload.get(..envelope.body_at as usize).unwrap_or_default()
}

pub fn read_content(envelope: &Envelope) -> Content {
    let lines = header_lines(envelope);
    let mut content = Content { body: envelope.payload.slice(lines.len()..), ..Content::default() };
    for (name, value) in stored_headers(lines) {
        match name.as_ref() {
            BODY_TYPE => content.is_text = true,
            "reply-to" => content.reply_to = Address::parse(&value).ok(),
            "correlation-id" => content.correlation_id = Some(value.into_owned().into()),
            "content-type" => content.content_type = Some(value.into()),
            _ => content.properties.push((name.into(), Property::Text(value.into()))),
        }
    }
    content
}

pub fn select_in_place(envelope: &Envelope, test: &dyn Fn(&dyn Fields) -> bool) -> Option<bool> {
    Some(test(&Headers(envelope)))
}

struct Headers<'a>(&'a Envelope);

impl Fields for Headers<'_> {
    fn get(&self, name: &str) -> Property {
        let header = match name {
            "JMSTimestamp" => return Property::Integer(self.0.arrived_at.0 as i64),
            "JMSType" => "type",
            "JMSCorrelationID" => "correlation-id",
            name => name,
        };
        let found = stored_headers(header_lines(self.0)).find(|(name, _)| name == header);
        found.map_or(Property::Null, |(_, value)| Property::Text(Name::from(value)))
    }

    fn cost(&self, _value: &Property) -> usize {
        header_lines(self.0).len()
    }
}
