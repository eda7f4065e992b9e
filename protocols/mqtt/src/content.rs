//! Reads an MQTT payload into the fields that all protocols share.

use lanemq_core::{Address, Content, Envelope, Name, Property};

use crate::codec::properties::{self, Properties, Value};
use crate::inbound::Field;

/// Reads the payload of an envelope that [`envelope`](crate::envelope) has made.
pub fn read_content(envelope: &Envelope) -> Content {
    let payload = &envelope.payload;
    let body_at = payload.len().min(envelope.body_at as usize);
    let mut content = Content { body: payload.slice(body_at..), ..Content::default() };
    // Other protocols have one value for a name: the last, in the place of the first.
    let mut indexes = hashbrown::HashMap::new();
    for property in Properties(&payload[..body_at]).iter() {
        match (property.id, property.value) {
            (properties::PAYLOAD_FORMAT, Value::Number(1)) => content.is_text = str::from_utf8(&content.body).is_ok(),
            (properties::CONTENT_TYPE, Value::Text(text)) => content.content_type = Some(text.into()),
            (properties::RESPONSE_TOPIC, Value::Text(topic)) => content.reply_to = Address::parse_mqtt(topic).ok(),
            (properties::CORRELATION_DATA, Value::Binary(data)) => {
                content.correlation_id = Some(payload.slice_ref(data))
            }
            (_, Value::Pair(name, value)) if Field::of(name, value).is_none() => {
                let property = (Name::new(name), Property::Text(value.into()));
                let index = *indexes.entry(name).or_insert(content.properties.len());
                match content.properties.get_mut(index) {
                    Some(earlier) => *earlier = property,
                    None => content.properties.push(property),
                }
            }
            _ => {}
        }
    }
    content
}
