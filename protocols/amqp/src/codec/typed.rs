//! Between AMQP's values and the typed values that other protocols share.

use bytes::Bytes;
use lanemq_core::{Value, ValueBudget};

use super::{Item, Scalar, Writer, identifier};

/// An unsigned number becomes a long. What JMS has no type for, such as a UUID, becomes text.
pub fn read_value(item: Item, budget: &mut ValueBudget, depth: usize) -> Option<Value> {
    if !budget.take_one(depth) {
        return None;
    }
    Some(match (item.scalar(), item.code()) {
        (Some(Scalar::Null), _) => Value::Null,
        (Some(Scalar::Bool(value)), _) => Value::Bool(value),
        (Some(Scalar::Signed(value)), 0x51) => Value::Byte(value as i8),
        (Some(Scalar::Signed(value)), 0x61) => Value::Short(value as i16),
        (Some(Scalar::Signed(value)), 0x54 | 0x71) => Value::Int(value as i32),
        (Some(Scalar::Signed(value) | Scalar::Timestamp(value)), _) => Value::Long(value),
        (Some(Scalar::Unsigned(value)), _) if value <= i64::MAX as u64 => Value::Long(value as i64),
        (Some(Scalar::Float(value)), 0x72) => Value::Float(value as f32),
        (Some(Scalar::Float(value)), _) => Value::Double(value),
        (Some(Scalar::Char(value)), _) => Value::Char(value),
        (Some(Scalar::Binary(bytes)), _) => Value::Bytes(Bytes::copy_from_slice(bytes)),
        (Some(_), _) => Value::Text(identifier(item)?),
        _ if item.is_described() => read_value(item.described().ok()??.1, budget, depth + 1)?,
        _ if item.is_map() => {
            let read_pair = |(key, value)| Some((identifier(key)?, read_value(value, budget, depth + 1)?));
            Value::Map(item.pairs().ok()?.map_while(Result::ok).map(read_pair).collect::<Option<_>>()?)
        }
        _ => Value::List(
            item.items().ok()?.map(|each| read_value(each.ok()?, budget, depth + 1)).collect::<Option<_>>()?,
        ),
    })
}

pub fn write_value(writer: &mut Writer, value: &Value) {
    match value {
        Value::Null => writer.null(),
        Value::Bool(value) => writer.bool(*value),
        Value::Byte(value) => writer.byte(*value),
        Value::Short(value) => writer.encoded(&[&[0x61], &value.to_be_bytes()[..]].concat()),
        Value::Int(value) => writer.int(*value),
        Value::Long(value) => writer.long(*value),
        Value::Float(value) => writer.encoded(&[&[0x72], &value.to_be_bytes()[..]].concat()),
        Value::Double(value) => writer.double(*value),
        Value::Char(value) => writer.encoded(&[&[0x73], &u32::from(*value).to_be_bytes()[..]].concat()),
        Value::Text(text) => writer.string(text),
        Value::Bytes(bytes) => writer.binary(bytes),
        Value::List(values) => writer.list(|list| {
            for value in values {
                write_value(list, value);
            }
        }),
        Value::Map(entries) => writer.map(|map| {
            for (name, value) in entries {
                write_value(map.string(name), value);
            }
        }),
    };
}
