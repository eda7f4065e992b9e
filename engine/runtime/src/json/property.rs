//! A property as a member of a JSON object.

use lanemq_core::{Name, Property};
use serde_json::Value;

pub fn read_property((name, value): (String, Value)) -> Result<(Name, Property), String> {
    let value = match value {
        Value::Null => Property::Null,
        Value::Bool(value) => Property::Bool(value),
        Value::Number(number) => {
            number.as_i64().map_or(Property::Float(number.as_f64().unwrap_or(f64::NAN)), Property::Integer)
        }
        Value::String(text) => Property::Text(text.into()),
        _ => return Err(format!("property {name:?} must be text, a number, true, false or null")),
    };
    Ok((name.into(), value))
}

pub fn write_property((name, value): &(Name, Property)) -> (String, Value) {
    let value = match value {
        Property::Null => Value::Null,
        Property::Bool(value) => (*value).into(),
        Property::Integer(value) => (*value).into(),
        Property::Float(value) => (*value).into(),
        Property::Text(value) => value.as_str().into(),
    };
    (name.to_string(), value)
}
