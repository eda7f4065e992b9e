//! Field tables, with RabbitMQ's letters for the types. The standard has others for some.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lanemq_core::{Name, Property};

use super::{Malformed, Parsed, Reader, Writer};

const MAX_DEPTH: usize = 32;

/// Holds a table's entries, without its length.
#[derive(Clone, Copy, Debug, Default)]
pub struct Table<'a>(pub(super) &'a [u8]);

#[derive(Clone, Copy, Debug)]
pub enum Field<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// It need not be UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(&'a [u8]),
    Table(Table<'a>),
}

pub struct Entry<'a> {
    pub name: &'a [u8],
    pub value: Field<'a>,
    /// These are the name and the value as they were written.
    pub encoded: &'a [u8],
}

impl<'a> Table<'a> {
    pub fn checked(entries: &'a [u8]) -> Parsed<Self> {
        Self(entries).check().map(|()| Self(entries))
    }

    pub fn check(self) -> Parsed<()> {
        Field::Table(self).check(0)
    }

    /// It ends early in a table that has not passed [`Self::check`].
    #[inline]
    pub fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || {
            let start = reader.0;
            let (name, value) = (reader.short_bytes().ok()?, Field::read(&mut reader).ok()?);
            Some(Entry { name, value, encoded: &start[..start.len() - reader.0.len()] })
        })
    }

    pub fn get(self, name: &str) -> Option<Field<'a>> {
        self.entries().find(|entry| entry.name == name.as_bytes()).map(|entry| entry.value)
    }

    pub fn to_properties(self) -> impl Iterator<Item = (Name, Property)> {
        self.entries().map(|entry| (String::from_utf8_lossy(entry.name).into(), entry.value.to_property()))
    }
}

impl<'a> Field<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Parsed<Self> {
        Ok(match reader.octet()? {
            b'S' => Self::Text(reader.long_bytes()?),
            b'V' => Self::Null,
            b't' => Self::Bool(reader.octet()? != 0),
            b'b' => Self::Integer(reader.octet()?.cast_signed().into()),
            b'B' => Self::Integer(reader.octet()?.into()),
            b's' => Self::Integer(reader.short()?.cast_signed().into()),
            b'u' => Self::Integer(reader.short()?.into()),
            b'I' => Self::Integer(reader.long()?.cast_signed().into()),
            b'i' => Self::Integer(reader.long()?.into()),
            b'l' | b'L' | b'T' => Self::Integer(reader.long_long()?.cast_signed()),
            b'f' => Self::Float(f32::from_be_bytes(reader.array()?).into()),
            b'd' => Self::Float(f64::from_be_bytes(reader.array()?)),
            b'D' => {
                let scale = 10_f64.powi(reader.octet()?.into());
                Self::Float(f64::from(reader.long()?.cast_signed()) / scale)
            }
            b'x' => Self::Bytes(reader.long_bytes()?),
            b'A' => Self::Array(reader.long_bytes()?),
            b'F' => Self::Table(Table(reader.long_bytes()?)),
            _ => return Err(Malformed("a value in a table has an unknown type")),
        })
    }

    fn check(self, depth: usize) -> Parsed<()> {
        let (Self::Array(bytes) | Self::Table(Table(bytes))) = self else { return Ok(()) };
        if depth > MAX_DEPTH {
            return Err(Malformed("a table is nested more than 32 deep"));
        }
        let mut reader = Reader(bytes);
        while !reader.0.is_empty() {
            if let Self::Table(_) = self {
                reader.short_bytes()?;
            }
            Self::read(&mut reader)?.check(depth + 1)?;
        }
        Ok(())
    }

    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { str::from_utf8(text).ok() } else { None }
    }

    /// A list or a table becomes JSON, and bytes that are no text become base64.
    pub fn to_property(self) -> Property {
        match self {
            Self::Null => Property::Null,
            Self::Bool(value) => Property::Bool(value),
            Self::Integer(value) => Property::Integer(value),
            Self::Float(value) => Property::Float(value),
            Self::Text(bytes) | Self::Bytes(bytes) => {
                Property::Text(str::from_utf8(bytes).map_or_else(|_| STANDARD.encode(bytes).into(), Name::new))
            }
            Self::Array(_) | Self::Table(_) => Property::Text(self.to_json().to_string().into()),
        }
    }

    fn to_json(self) -> serde_json::Value {
        match self {
            Self::Array(items) => {
                let mut reader = Reader(items);
                std::iter::from_fn(|| Self::read(&mut reader).ok()).map(Self::to_json).collect()
            }
            Self::Table(table) => table
                .entries()
                .map(|entry| (String::from_utf8_lossy(entry.name).into_owned(), entry.value.to_json()))
                .collect(),
            scalar => lanemq_runtime::json::write_property(&(Name::default(), scalar.to_property())).1,
        }
    }
}

pub struct TableWriter<'a>(pub(super) Writer<'a>);

impl<'a> TableWriter<'a> {
    #[inline]
    fn begin(&mut self, name: &str, kind: u8) -> &mut Writer<'a> {
        self.0.name(name).octet(kind)
    }

    #[inline]
    pub fn encoded(&mut self, entry: &[u8]) -> &mut Self {
        self.0.raw(entry);
        self
    }

    #[inline]
    pub fn text(&mut self, name: &str, text: impl AsRef<[u8]>) -> &mut Self {
        self.begin(name, b'S').long_bytes(text.as_ref());
        self
    }

    #[inline]
    pub fn flag(&mut self, name: &str, value: bool) -> &mut Self {
        self.begin(name, b't').octet(value.into());
        self
    }

    #[inline]
    pub fn integer(&mut self, name: &str, value: i64) -> &mut Self {
        self.begin(name, b'l').long_long(value.cast_unsigned());
        self
    }

    pub fn timestamp(&mut self, name: &str, unix_seconds: u64) -> &mut Self {
        self.begin(name, b'T').long_long(unix_seconds);
        self
    }

    pub fn property(&mut self, name: &str, value: &Property) -> &mut Self {
        match *value {
            Property::Null => self.begin(name, b'V'),
            Property::Bool(value) => return self.flag(name, value),
            // A Java program casts a small number to `Integer`.
            Property::Integer(value) if let Ok(small) = i32::try_from(value) => {
                self.begin(name, b'I').long(small.cast_unsigned())
            }
            Property::Integer(value) => return self.integer(name, value),
            Property::Float(value) => self.begin(name, b'd').raw(&value.to_be_bytes()),
            Property::Text(ref text) => return self.text(name, text.as_bytes()),
        };
        self
    }

    pub fn table(&mut self, name: &str, entries: impl FnOnce(&mut TableWriter)) -> &mut Self {
        self.begin(name, b'F').table(entries);
        self
    }

    pub fn list_of_one_text(&mut self, name: &str, text: &str) -> &mut Self {
        self.begin(name, b'A').counted(|items| {
            items.octet(b'S').long_bytes(text.as_bytes());
        });
        self
    }

    pub fn list_of_tables<T>(&mut self, name: &str, items: &[T], entries: impl Fn(&mut TableWriter, &T)) -> &mut Self {
        self.begin(name, b'A').counted(|list| {
            for item in items {
                list.octet(b'F').table(|table| entries(table, item));
            }
        });
        self
    }
}
