//! What a selector sees of a message, whichever protocol it came by.

use lanemq_core::{Content, Envelope, Format, Name, Property, ReadContent};

use crate::broker_properties;

/// Gives the JMS headers and the properties that are in a message's payload.
pub trait Fields {
    /// Returns null for a field that the message does not have.
    fn get(&self, name: &str) -> Property;

    /// Estimates how many bytes it has taken to find `value` and test it.
    fn cost(&self, value: &Property) -> usize;
}

/// Runs a test on the payload's own fields, which spares converting the message and keeps its JMS headers.
/// It returns `None` for a payload that it cannot read.
pub type SelectInPlace = fn(&Envelope, &dyn Fn(&dyn Fields) -> bool) -> Option<bool>;

fn text(text: Option<Name>) -> Property {
    text.map_or(Property::Null, Property::Text)
}

/// Returns `None` for a field that is in the payload.
pub(crate) fn of_envelope(envelope: &Envelope, name: &str) -> Option<Property> {
    Some(match name {
        "JMSPriority" => Property::Integer(envelope.priority.unwrap_or_default().get().into()),
        "JMSDeliveryMode" => Property::Text(if envelope.durable { "PERSISTENT" } else { "NON_PERSISTENT" }.into()),
        "JMSXGroupID" => text(envelope.group.clone()),
        "JMSXUserID" => text(envelope.sender.user.clone()),
        _ if broker_properties::is_reserved(name.as_bytes()) => {
            text(broker_properties::of_dead_letter(envelope, name).map(Name::new))
        }
        _ => return None,
    })
}

/// Reads any format through its [`Content`], and only once a field is asked for.
pub(crate) struct ContentFields<'a> {
    pub envelope: &'a Envelope,
    pub read_content: ReadContent,
}

impl ContentFields<'_> {
    fn content(&self) -> &Content {
        self.envelope.content(self.read_content)
    }
}

impl Fields for ContentFields<'_> {
    fn get(&self, name: &str) -> Property {
        match name {
            "JMSType" | "JMSMessageID" | "JMSXGroupSeq" => Property::Null,
            "JMSTimestamp" => Property::Integer(self.envelope.arrived_at.0 as i64),
            "JMSCorrelationID" => {
                let id = self.content().correlation_id.as_deref();
                text(id.and_then(|id| str::from_utf8(id).ok()).map(Name::new))
            }
            _ => match self.content().properties.iter().find(|(key, _)| key == name) {
                Some((_, value)) => value.clone(),
                None => Property::Null,
            },
        }
    }

    fn cost(&self, value: &Property) -> usize {
        if self.envelope.format == Format::PLAIN {
            return 0;
        }
        let search = 16 * self.content().properties.len();
        match value {
            Property::Text(text) => search + text.len(),
            _ => search,
        }
    }
}
