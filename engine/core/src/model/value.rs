//! A typed value, in which a map or a list passes between two protocols that both have types.

use bytes::Bytes;

use super::{Name, Property};

/// These are the types of JMS, which AMQP has too.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Char(char),
    Text(Name),
    Bytes(Bytes),
    List(Vec<Value>),
    Map(Vec<(Name, Value)>),
}

impl Value {
    /// A property cannot hold bytes, a list or a map, so those give null.
    pub fn to_property(&self) -> Property {
        match *self {
            Self::Null | Self::Bytes(_) | Self::List(_) | Self::Map(_) => Property::Null,
            Self::Bool(value) => Property::Bool(value),
            Self::Byte(value) => Property::Integer(value.into()),
            Self::Short(value) => Property::Integer(value.into()),
            Self::Int(value) => Property::Integer(value.into()),
            Self::Long(value) => Property::Integer(value),
            Self::Float(value) => Property::Float(value.into()),
            Self::Double(value) => Property::Float(value),
            Self::Char(value) => Property::Text(value.to_string().into()),
            Self::Text(ref text) => Property::Text(text.clone()),
        }
    }
}

impl From<&Property> for Value {
    fn from(property: &Property) -> Self {
        match *property {
            Property::Null => Self::Null,
            Property::Bool(value) => Self::Bool(value),
            // JMS reads an int as a long too, but not the other way round.
            Property::Integer(value) => i32::try_from(value).map_or(Self::Long(value), Self::Int),
            Property::Float(value) => Self::Double(value),
            Property::Text(ref text) => Self::Text(text.clone()),
        }
    }
}

/// Bounds the reading of one value, whose parts take far more memory than their bytes on the wire.
#[derive(Default)]
pub struct ValueBudget {
    used: usize,
}

impl ValueBudget {
    const MAX_PARTS: usize = 1 << 18;
    const MAX_DEPTH: usize = 32;

    /// Returns false if the value may have no further part, or none that is nested this deeply.
    pub fn take_one(&mut self, depth: usize) -> bool {
        self.used += 1;
        self.used <= Self::MAX_PARTS && depth <= Self::MAX_DEPTH
    }
}
