//! Finds the sections of an AMQP message, without decoding them.

use crate::codec::{Checked, Error, Item, descriptor, require};

/// Each is walked for each delivery and selector, and an empty one takes four bytes.
const MAX_SECTIONS: u32 = 1 << 16;

/// These are the places of the fields that we use in the properties section.
pub mod property {
    pub const MESSAGE_ID: usize = 0;
    pub const TO: usize = 2;
    pub const SUBJECT: usize = 3;
    pub const REPLY_TO: usize = 4;
    pub const CORRELATION_ID: usize = 5;
    pub const CONTENT_TYPE: usize = 6;
    pub const EXPIRY_TIME: usize = 8;
    pub const CREATION_TIME: usize = 9;
    pub const GROUP_ID: usize = 10;
    pub const GROUP_SEQUENCE: usize = 11;
    pub const COUNT: usize = 13;
}

/// A section that a message leaves out is null.
pub struct Sections<'a> {
    pub header: Item<'a>,
    pub annotations: Item<'a>,
    pub properties: Item<'a>,
    pub application_properties: Item<'a>,
    /// These slices start at the properties, at the application properties and at the body. Each runs to the message's
    /// end.
    pub from_properties: &'a [u8],
    pub from_application_properties: &'a [u8],
    pub from_body: &'a [u8],
    pub has_footer: bool,
}

pub(super) struct EnvelopeFields<'a> {
    pub before: (&'a [u8], usize),
    pub expiry_time: Item<'a>,
    pub creation_time: Item<'a>,
    pub group_id: Item<'a>,
    pub group_sequence: Item<'a>,
    pub reply_to_group_id: Item<'a>,
}

impl<'a> Sections<'a> {
    /// The body is measured, never decoded.
    #[inline(always)]
    pub fn scan(mut rest: &'a [u8]) -> Checked<Self> {
        let mut sections = Self {
            header: Item::NULL,
            annotations: Item::NULL,
            properties: Item::NULL,
            application_properties: Item::NULL,
            from_properties: rest,
            from_application_properties: rest,
            from_body: rest,
            has_footer: false,
        };
        let mut last = 0;
        let mut count = 0;
        while !rest.is_empty() {
            count += 1;
            require(count <= MAX_SECTIONS, || Error::decode("the message has more than 65,536 sections"))?;
            let (code, value) = Item::take_described(&mut rest)?;
            let is_in_order = match code {
                descriptor::DATA | descriptor::SEQUENCE | descriptor::VALUE => {
                    last < descriptor::DATA || (code == last && code != descriptor::VALUE)
                }
                descriptor::HEADER..=descriptor::FOOTER => code > last,
                _ => return Err(Error::decode("the message has a section of an unknown kind")),
            };
            require(is_in_order, || Error::decode("the message's sections are out of order"))?;
            last = code;
            match code {
                descriptor::HEADER => sections.header = value,
                descriptor::MESSAGE_ANNOTATIONS => sections.annotations = value,
                descriptor::PROPERTIES => sections.properties = value,
                descriptor::APPLICATION_PROPERTIES => sections.application_properties = value,
                descriptor::DATA => {
                    value.binary()?;
                }
                descriptor::FOOTER => sections.has_footer = true,
                _ => {}
            }
            if code < descriptor::DATA {
                sections.from_body = rest;
            }
            if code < descriptor::APPLICATION_PROPERTIES {
                sections.from_application_properties = rest;
            }
            if code < descriptor::PROPERTIES {
                sections.from_properties = rest;
            }
        }
        Ok(sections)
    }

    #[inline]
    pub fn property_fields(&self) -> Checked<[Item<'a>; property::COUNT]> {
        self.properties.items()?.fields()
    }

    /// Reads only the properties that every envelope needs, and skips the others.
    #[inline(always)]
    pub(super) fn envelope_fields(&self) -> Checked<EnvelopeFields<'a>> {
        let mut fields = self.properties.items()?;
        Ok(EnvelopeFields {
            before: fields.take_run(property::EXPIRY_TIME)?,
            expiry_time: fields.field()?,
            creation_time: fields.field()?,
            group_id: fields.field()?,
            group_sequence: fields.field()?,
            reply_to_group_id: fields.field()?,
        })
    }

    /// JMS says in this annotation whether a bare name in the properties is a topic.
    pub(super) fn names_topic(&self, annotation: &str) -> bool {
        matches!(self.annotations.get(annotation).and_then(Item::milliseconds), Some(1 | 3))
    }
}
