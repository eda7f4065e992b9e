//! Shows a selector the fields of an AMQP message, without converting the message.

use lanemq_core::{Envelope, Name, Property};
use lanemq_selector::Fields;

use super::{Sections, property};
use crate::codec::{Item, Scalar, identifier, to_property};

pub fn select_in_place(envelope: &Envelope, test: &dyn Fn(&dyn Fields) -> bool) -> Option<bool> {
    let sections = Sections::scan(&envelope.payload).ok()?;
    let head_bytes = envelope.payload.len() - sections.from_body.len();
    Some(test(&SelectorFields { sections, head_bytes }))
}

struct SelectorFields<'a> {
    sections: Sections<'a>,
    /// Finding a field may walk through all that comes before the body.
    head_bytes: usize,
}

impl<'a> SelectorFields<'a> {
    fn property(&self, index: usize) -> Item<'a> {
        let Ok(mut fields) = self.sections.properties.items() else { return Item::NULL };
        fields.nth(index).and_then(Result::ok).unwrap_or(Item::NULL)
    }
}

impl Fields for SelectorFields<'_> {
    fn get(&self, name: &str) -> Property {
        let text = |text: Option<Name>| text.map_or(Property::Null, Property::Text);
        match name {
            "JMSType" => text(identifier(self.property(property::SUBJECT))),
            "JMSMessageID" => text(jms_id(self.property(property::MESSAGE_ID), true)),
            "JMSCorrelationID" => text(jms_id(self.property(property::CORRELATION_ID), false)),
            "JMSTimestamp" => to_property(self.property(property::CREATION_TIME)),
            "JMSXGroupSeq" => match self.property(property::GROUP_SEQUENCE).uint() {
                Ok(Some(sequence)) => Property::Integer((sequence as i32).into()),
                _ => Property::Null,
            },
            _ => self.sections.application_properties.get(name).map_or(Property::Null, to_property),
        }
    }

    fn cost(&self, _: &Property) -> usize {
        self.head_bytes
    }
}

/// Returns an id as Qpid JMS shows it to an application.
fn jms_id(id: Item, is_message_id: bool) -> Option<Name> {
    let prefix = match id.scalar()? {
        Scalar::Text(text) if text.starts_with("ID:") || !is_message_id => "",
        Scalar::Text(_) => "ID:AMQP_NO_PREFIX:",
        Scalar::Uuid(_) => "ID:AMQP_UUID:",
        Scalar::Unsigned(_) => "ID:AMQP_ULONG:",
        Scalar::Binary(bytes) => {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
            return Some(format!("ID:AMQP_BINARY:{hex}").into());
        }
        _ => return None,
    };
    Some(format!("{prefix}{}", identifier(id)?).into())
}
