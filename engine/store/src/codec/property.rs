//! A name with a typed value.

use lanemq_core::{Name, Property};

use super::{Decoded, Malformed, Put, Take};

pub fn put(out: &mut Vec<u8>, (name, value): &(Name, Property)) {
    out.text(name);
    let (kind, number) = match value {
        Property::Null => (0, 0),
        Property::Bool(value) => (1, u64::from(*value)),
        Property::Integer(value) => (2, value.cast_unsigned()),
        Property::Float(value) => (3, value.to_bits()),
        Property::Text(text) => {
            out.number(4);
            return out.text(text);
        }
    };
    out.number(kind);
    out.number(number);
}

pub fn take(take: &mut Take) -> Decoded<(Name, Property)> {
    let name = take.text()?;
    let value = match take.number()? {
        0 => take.number().map(|_| Property::Null)?,
        1 => Property::Bool(take.number()? == 1),
        2 => Property::Integer(take.number()?.cast_signed()),
        3 => Property::Float(f64::from_bits(take.number()?)),
        4 => Property::Text(take.text()?),
        _ => return Err(Malformed),
    };
    Ok((name, value))
}
