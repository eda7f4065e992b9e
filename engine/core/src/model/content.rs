//! A payload in the terms that all protocols share. Only a message that changes protocol needs it.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Address, Envelope, Name, Value};

/// Reads a payload of any format. Only the root knows all the adapters.
pub type ReadContent = fn(&Envelope) -> Content;

#[derive(Clone, Debug, Default)]
pub struct Content {
    pub body: Bytes,
    /// The sender said that the body is UTF-8, and it is.
    pub is_text: bool,
    /// These are the sender's own properties, less those that the envelope holds.
    pub properties: Vec<(Name, Property)>,
    pub reply_to: Option<Address>,
    pub correlation_id: Option<Bytes>,
    pub content_type: Option<Name>,
    /// The body is the JSON of a map or a list. This reads it with its types, for a receiver that has them too.
    pub read_value: Option<fn(&Envelope) -> Option<Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Property {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(Name),
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}
