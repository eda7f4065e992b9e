//! What a selector sees of a message, whichever protocol it came by.

use lanemq_core::ReadContent;
use lanemq_core::{Envelope, Format, Name, Property};

use crate::codec::{Item, Scalar};
use crate::message::{Sections, identifier, jms, neutral, property};

pub struct Message<'a> {
    envelope: &'a Envelope,
    /// An AMQP message is read in place.
    sections: Option<Sections<'a>>,
    read_content: ReadContent,
}

impl<'a> Message<'a> {
    pub fn new(envelope: &'a Envelope, read_content: ReadContent) -> Self {
        let sections = (envelope.format == crate::FORMAT).then(|| Sections::scan(&envelope.payload).ok()).flatten();
        Self { envelope, sections, read_content }
    }

    pub fn field(&self, name: &str) -> Property {
        let envelope = self.envelope;
        let text = |text: Option<Name>| text.map_or(Property::Null, Property::Text);
        let content = || envelope.content(self.read_content);
        match (name, &self.sections) {
            ("JMSPriority", _) => Property::Integer(envelope.priority.unwrap_or_default().get().into()),
            ("JMSDeliveryMode", _) => {
                Property::Text(if envelope.durable { "PERSISTENT" } else { "NON_PERSISTENT" }.into())
            }
            ("JMSXGroupID", _) => text(envelope.group.clone()),
            ("JMSXUserID", _) => text(envelope.sender.user.clone()),
            ("JMSType", _) => text(identifier(self.property(property::SUBJECT))),
            ("JMSMessageID", _) => text(jms_id(self.property(property::MESSAGE_ID), true)),
            ("JMSXGroupSeq", _) => match self.property(property::GROUP_SEQUENCE).uint() {
                Ok(Some(sequence)) => Property::Integer((sequence as i32).into()),
                _ => Property::Null,
            },
            ("JMSTimestamp", Some(_)) => neutral(self.property(property::CREATION_TIME)),
            ("JMSTimestamp", None) => Property::Integer(envelope.arrived_at.0 as i64),
            ("JMSCorrelationID", Some(_)) => text(jms_id(self.property(property::CORRELATION_ID), false)),
            ("JMSCorrelationID", None) => {
                text(content().correlation_id.as_deref().and_then(|id| str::from_utf8(id).ok()).map(Name::new))
            }
            _ if jms::is_broker_property(name.as_bytes()) => {
                text(jms::dead_letter_property(envelope, name).map(Name::new))
            }
            (_, Some(sections)) => sections.application_properties.get(name).map_or(Property::Null, neutral),
            (_, None) => content()
                .properties
                .iter()
                .find(|(key, _)| key == name)
                .map_or(Property::Null, |(_, value)| value.clone()),
        }
    }

    /// About how many bytes it takes to find a value and test it.
    pub fn cost(&self, value: &Property) -> usize {
        match (&self.sections, value) {
            (Some(sections), _) => self.envelope.payload.len() - sections.from_body.len(),
            (None, _) if self.envelope.format == Format::PLAIN => 0,
            (None, Property::Text(text)) => text.len() + self.search_cost(),
            (None, _) => self.search_cost(),
        }
    }

    fn search_cost(&self) -> usize {
        16 * self.envelope.content(self.read_content).properties.len()
    }

    fn property(&self, place: usize) -> Item<'a> {
        let fields = self.sections.as_ref().and_then(|sections| sections.properties.items().ok());
        fields.and_then(|mut fields| fields.nth(place)?.ok()).unwrap_or(Item::NULL)
    }
}

/// An id as Qpid JMS shows it to an application.
fn jms_id(id: Item, is_message_id: bool) -> Option<Name> {
    let prefix = match id.scalar()? {
        Scalar::Text(text) if text.starts_with("ID:") || !is_message_id => "",
        Scalar::Text(_) => "ID:AMQP_NO_PREFIX:",
        Scalar::Uuid(_) => "ID:AMQP_UUID:",
        Scalar::Unsigned(_) => "ID:AMQP_ULONG:",
        Scalar::Binary(bytes) => {
            return Some(
                bytes.iter().fold("ID:AMQP_BINARY:".to_owned(), |text, byte| text + &format!("{byte:02X}")).into(),
            );
        }
        _ => return None,
    };
    Some(format!("{prefix}{}", identifier(id)?).into())
}
