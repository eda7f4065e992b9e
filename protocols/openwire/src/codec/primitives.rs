//! The typed values in properties, in a `MapMessage` and in a `StreamMessage`.

use bytes::Bytes;
use lanemq_core::{Name, Value, ValueBudget};

use super::{JavaText, Malformed, Parsed, Reader};

const NULL: u8 = 0;
const BOOLEAN: u8 = 1;
const BYTE: u8 = 2;
const CHAR: u8 = 3;
const SHORT: u8 = 4;
const INT: u8 = 5;
const LONG: u8 = 6;
const DOUBLE: u8 = 7;
const FLOAT: u8 = 8;
const STRING: u8 = 9;
const BYTES: u8 = 10;
const MAP: u8 = 11;
const LIST: u8 = 12;
const BIG_STRING: u8 = 13;

pub struct Entry<'a> {
    pub name: JavaText<'a>,
    pub value: Value,
    /// These are the name and the value as they were written.
    pub encoded: &'a [u8],
}

/// Reads a map's entries one by one. No bytes at all are an empty map.
pub fn entries(bytes: &[u8]) -> impl Iterator<Item = Parsed<Entry<'_>>> {
    let (mut reader, mut budget) = (Reader::loose(bytes), ValueBudget::default());
    let count = reader.int().unwrap_or(0);
    (0..count).map(move |_| read_entry(&mut reader, &mut budget, 0))
}

pub fn read_map(bytes: &[u8]) -> Parsed<Value> {
    entries(bytes).map(|entry| entry.map(into_pair)).collect::<Parsed<_>>().map(Value::Map)
}

/// A stream has no count: its values go on to its end.
pub fn read_stream(bytes: &[u8]) -> Parsed<Value> {
    let (mut reader, mut budget, mut values) = (Reader::loose(bytes), ValueBudget::default(), Vec::new());
    while !reader.rest().is_empty() {
        values.push(read_value(&mut reader, &mut budget, 0)?);
    }
    Ok(Value::List(values))
}

fn into_pair(entry: Entry) -> (Name, Value) {
    (entry.name.decode().into(), entry.value)
}

fn read_entry<'a>(reader: &mut Reader<'a>, budget: &mut ValueBudget, depth: usize) -> Parsed<Entry<'a>> {
    let start = reader.rest();
    let (name, value) = (reader.short_text()?, read_value(reader, budget, depth)?);
    Ok(Entry { name, value, encoded: &start[..start.len() - reader.rest().len()] })
}

fn read_value(reader: &mut Reader, budget: &mut ValueBudget, depth: usize) -> Parsed<Value> {
    if !budget.take_one(depth) {
        return Err(Malformed("there are too many values, or they are nested too deeply"));
    }
    Ok(match reader.byte()? {
        NULL => Value::Null,
        BOOLEAN => Value::Bool(reader.byte()? != 0),
        BYTE => Value::Byte(reader.byte()? as i8),
        CHAR => Value::Char(char::from_u32(reader.short()?.into()).unwrap_or(char::REPLACEMENT_CHARACTER)),
        SHORT => Value::Short(reader.short()? as i16),
        INT => Value::Int(reader.int()?),
        LONG => Value::Long(reader.long()?),
        DOUBLE => Value::Double(f64::from_be_bytes(reader.array()?)),
        FLOAT => Value::Float(f32::from_be_bytes(reader.array()?)),
        STRING => Value::Text(reader.short_text()?.decode().into()),
        BIG_STRING => Value::Text(JavaText(reader.counted_bytes()?).decode().into()),
        BYTES => Value::Bytes(Bytes::copy_from_slice(reader.counted_bytes()?)),
        MAP => {
            let entries = (0..reader.int()?).map(|_| read_entry(reader, budget, depth + 1).map(into_pair));
            Value::Map(entries.collect::<Parsed<_>>()?)
        }
        LIST => Value::List((0..reader.int()?).map(|_| read_value(reader, budget, depth + 1)).collect::<Parsed<_>>()?),
        _ => return Err(Malformed("a value has an unknown type")),
    })
}

/// Writes a map whose count is known only at its end.
pub struct MapWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    count: i32,
}

impl MapWriter<'_> {
    pub fn write(out: &mut Vec<u8>, entries: impl FnOnce(&mut MapWriter)) {
        let start = out.len();
        out.extend_from_slice(&[0; 4]);
        let mut map = MapWriter { out, start, count: 0 };
        entries(&mut map);
        map.out[map.start..][..4].copy_from_slice(&map.count.to_be_bytes());
    }

    pub fn entry(&mut self, name: &str, value: &Value) {
        JavaText(&JavaText::encode(name)).write_short(self.out);
        write_value(self.out, value);
        self.count += 1;
    }

    #[inline]
    pub fn long(&mut self, ascii_name: &[u8], value: i64) {
        JavaText(ascii_name).write_short(self.out);
        self.out.push(LONG);
        self.encoded(&value.to_be_bytes(), 1);
    }

    #[inline]
    pub fn encoded(&mut self, entries: &[u8], count: i32) {
        self.out.extend_from_slice(entries);
        self.count += count;
    }
}

pub fn write_map(out: &mut Vec<u8>, entries: &[(Name, Value)]) {
    MapWriter::write(out, |map| {
        for (name, value) in entries {
            map.entry(name, value);
        }
    });
}

pub fn write_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

pub fn write_value(out: &mut Vec<u8>, value: &Value) {
    let mut put = |kind: u8, bytes: &[u8]| {
        out.push(kind);
        out.extend_from_slice(bytes);
    };
    match value {
        Value::Null => put(NULL, &[]),
        Value::Bool(value) => put(BOOLEAN, &[u8::from(*value)]),
        Value::Byte(value) => put(BYTE, &value.to_be_bytes()),
        Value::Short(value) => put(SHORT, &value.to_be_bytes()),
        Value::Int(value) => put(INT, &value.to_be_bytes()),
        Value::Long(value) => put(LONG, &value.to_be_bytes()),
        Value::Float(value) => put(FLOAT, &value.to_be_bytes()),
        Value::Double(value) => put(DOUBLE, &value.to_be_bytes()),
        Value::Char(value) => match u16::try_from(*value) {
            Ok(unit) => put(CHAR, &unit.to_be_bytes()),
            Err(_) => write_value(out, &Value::Text(value.to_string().into())),
        },
        Value::Text(text) => match JavaText::encode(text) {
            short if short.len() < i16::MAX as usize => {
                out.push(STRING);
                JavaText(&short).write_short(out);
            }
            long => {
                out.push(BIG_STRING);
                write_counted(out, &long);
            }
        },
        Value::Bytes(bytes) => {
            out.push(BYTES);
            write_counted(out, bytes);
        }
        Value::Map(entries) => {
            out.push(MAP);
            write_map(out, entries);
        }
        Value::List(values) => {
            put(LIST, &(values.len() as u32).to_be_bytes());
            for value in values {
                write_value(out, value);
            }
        }
    }
}
