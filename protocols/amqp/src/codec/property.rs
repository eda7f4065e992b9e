//! Converts an AMQP value to a property that every protocol can carry.

use lanemq_core::Property;

use super::{Item, Scalar, identifier, json};

pub(crate) fn to_property(value: Item) -> Property {
    match value.scalar() {
        None => {
            json::of_body(&[value]).map_or(Property::Null, |text| Property::Text(String::from_utf8_lossy(&text).into()))
        }
        Some(Scalar::Null) => Property::Null,
        Some(Scalar::Bool(value)) => Property::Bool(value),
        Some(Scalar::Signed(value) | Scalar::Timestamp(value)) => Property::Integer(value),
        Some(Scalar::Unsigned(value)) if value <= i64::MAX as u64 => Property::Integer(value as i64),
        Some(Scalar::Float(value)) => Property::Float(value),
        Some(_) => identifier(value).map_or(Property::Null, Property::Text),
    }
}
