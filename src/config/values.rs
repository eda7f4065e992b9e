//! The kinds of value that keys take. Nothing is coerced: a value of another kind is an error.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use lanemq_core::{MAX_SHORT_NAME_BYTES, Name, Span};

use super::document::Value;

pub type Read<T> = Result<T, String>;

fn as_text(value: &Value) -> Option<&str> {
    if let Value::Text(text) | Value::Untyped(text) = value { Some(text) } else { None }
}

fn as_integer(value: &Value) -> Option<i128> {
    match value {
        Value::Integer(number) => Some(*number),
        Value::Untyped(text) => text.parse().ok(),
        _ => None,
    }
}

pub fn text(value: &Value) -> Read<String> {
    match as_text(value) {
        Some(text) if !text.is_empty() => Ok(text.into()),
        _ => Err("must be text in quotes, and not empty".into()),
    }
}

/// Reads an exchange's name or a routing key, which may be empty.
pub fn short_name(value: &Value) -> Read<Name> {
    let name = as_text(value).filter(|text| text.len() <= MAX_SHORT_NAME_BYTES);
    name.map(Name::new).ok_or_else(|| format!("must be text in quotes, of at most {MAX_SHORT_NAME_BYTES} bytes"))
}

/// Reads text that `parse` accepts.
pub fn parsed<T, E: Display>(parse: impl Fn(&str) -> Result<T, E>) -> impl Fn(&Value) -> Read<T> {
    move |value| text(value).and_then(|text| parse(&text).map_err(|error| format!("{text:?}: {error}")))
}

pub fn flag(value: &Value) -> Read<bool> {
    match value {
        Value::Bool(value) => Some(*value),
        Value::Untyped(text) => text.to_lowercase().parse().ok(),
        _ => None,
    }
    .ok_or("must be true or false, without quotes".into())
}

pub fn number<T: TryFrom<i128> + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&Value) -> Read<T> {
    move |value| {
        let number =
            as_integer(value).and_then(|number| T::try_from(number).ok()).filter(|number| range.contains(number));
        number
            .ok_or_else(|| format!("must be a whole number from {} to {}, without quotes", range.start(), range.end()))
    }
}

pub fn size<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&Value) -> Read<T> {
    move |value| {
        let bytes = as_integer(value).and_then(|bytes| bytes.try_into().ok());
        let bytes = bytes.or_else(|| Some(as_text(value)?.parse::<ByteSize>().ok()?.as_u64()));
        let bytes = bytes.ok_or("must be a size such as \"64MiB\", or a number of bytes")?;
        match T::try_from(bytes) {
            Ok(size) if range.contains(&bytes) => Ok(size),
            _ => Err(format!("must be from {} to {}", ByteSize(*range.start()), ByteSize(*range.end()))),
        }
    }
}

/// Zero is allowed.
pub fn duration(value: &Value) -> Read<Span> {
    let duration = as_text(value).and_then(|text| humantime::parse_duration(text).ok());
    let is_whole = |duration: &Duration| duration.subsec_nanos().is_multiple_of(1_000_000);
    let duration = duration
        .filter(is_whole)
        .ok_or("must be a time in whole milliseconds, with its unit, such as \"500ms\", \"30s\" or \"7d\"")?;
    // A capital M is a month, which nobody means in a broker's settings.
    if as_text(value).is_some_and(|text| text.ends_with('M')) {
        Err("M would be months: write m for minutes, or d for days".into())
    } else {
        Ok(duration.into())
    }
}

pub fn duration_or_never(value: &Value) -> Read<Span> {
    match as_text(value) {
        Some(text) if text.eq_ignore_ascii_case("never") => Ok(Span::FOREVER),
        _ => duration(value).map_err(|message| format!("{message}; or \"never\"")),
    }
}

/// Reads a time above zero, or `never`.
pub fn timeout(value: &Value) -> Read<Span> {
    match duration_or_never(value)? {
        Span::ZERO => Err("must be above zero, or \"never\"".into()),
        span => Ok(span),
    }
}

pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Value) -> Read<T> {
    move |value| {
        let chosen =
            choices.iter().find(|(name, _)| as_text(value).is_some_and(|text| text.eq_ignore_ascii_case(name)));
        chosen.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
            let given = as_text(value).map(|text| format!(", not {text:?}")).unwrap_or_default();
            format!("must be one of {}{given}", names.join(", "))
        })
    }
}

pub fn list<T>(item: impl Fn(&Value) -> Read<T>) -> impl Fn(&Value) -> Read<Vec<T>> {
    move |value| match value {
        Value::List(items) => items.iter().map(|node| item(&node.value)).collect(),
        _ => Err("must be a list, such as [\"a\", \"b\"]".into()),
    }
}
