//! What a consumer has said about a message.

use std::sync::Arc;

use bytes::Bytes;
use lanemq_core::{Name, Property, Remark};

use super::{Decoded, Malformed, Put, Take};

pub fn put(out: &mut Vec<u8>, remark: &Remark) {
    out.optional_text(&remark.condition);
    out.optional_text(&remark.description);
    out.number(remark.details.len() as u64);
    for (name, value) in &remark.details {
        out.text(name);
        put_property(out, value);
    }
    out.number(remark.annotations.len() as u64);
    for (key, value) in &remark.annotations {
        out.text(key);
        out.bytes(value);
    }
}

pub fn take(take: &mut Take) -> Decoded<Arc<Remark>> {
    Ok(Arc::new(Remark {
        condition: take.optional_text()?,
        description: take.optional_text()?,
        details: take.list(take_detail)?,
        annotations: take.list(|take| Ok((take.text()?, Bytes::copy_from_slice(take.bytes()?))))?,
    }))
}

fn put_property(out: &mut Vec<u8>, value: &Property) {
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

fn take_detail(take: &mut Take) -> Decoded<(Name, Property)> {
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
