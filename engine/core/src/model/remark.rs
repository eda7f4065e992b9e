//! What a consumer says about a message that it gives back or rejects.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Name, Property};

/// One AMQP frame, or one MQTT string, can say this much.
pub const MAX_REMARK_BYTES: usize = 64 << 10;
/// About what a detail or an annotation takes beside its text.
const SHORT_BYTES: usize = 120;
const ITEM_BYTES: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    /// This is an AMQP error condition, or an MQTT reason code.
    pub condition: Option<Name>,
    pub description: Option<Name>,
    pub details: Vec<(Name, Property)>,
    /// These are message annotations, each value as AMQP encodes it. Later deliveries carry them.
    pub annotations: Vec<(Name, Bytes)>,
}

impl Remark {
    pub fn described(description: &str) -> Self {
        Self { description: Some(description.into()), ..Self::default() }
    }

    pub fn size(&self) -> usize {
        let texts = self.condition.iter().chain(&self.description).map(Name::len);
        let details = self.details.iter().map(|(name, value)| match value {
            Property::Text(text) => ITEM_BYTES + name.len() + text.len(),
            _ => ITEM_BYTES + name.len(),
        });
        texts.chain(details).sum::<usize>() + self.annotations.iter().map(annotation_size).sum::<usize>()
    }

    /// Returns only the beginnings of its condition and its description.
    pub(crate) fn shortened(&self) -> Self {
        let start = |text: &Name| Name::new(&text[..text.floor_char_boundary(SHORT_BYTES)]);
        let (condition, description) = (self.condition.as_ref().map(start), self.description.as_ref().map(start));
        Self { condition, description, ..Self::default() }
    }

    /// This remark on top of an earlier one. The earlier annotations stay as far as there is room, newest first.
    pub(crate) fn after(&self, earlier: &Self) -> Self {
        let names_an_error = self.condition.is_some() || self.description.is_some() || !self.details.is_empty();
        let error = if names_an_error { self } else { earlier };
        let mut merged = Self { annotations: self.annotations.clone(), ..error.clone() };
        let replaced: hashbrown::HashSet<_> = self.annotations.iter().map(|(key, _)| key).collect();
        let mut size = merged.size();
        for annotation in earlier.annotations.iter().filter(|(key, _)| !replaced.contains(key)) {
            size += annotation_size(annotation);
            if size > MAX_REMARK_BYTES {
                break;
            }
            merged.annotations.push(annotation.clone());
        }
        merged
    }
}

fn annotation_size((key, value): &(Name, Bytes)) -> usize {
    ITEM_BYTES + key.len() + value.len()
}
