//! The values of a file and of the environment as one tree, each with where it came from.

use std::collections::BTreeMap;
use std::ffi::OsString;

use toml::de::{DeTable, DeValue};

use super::section::ConfigError;

const PREFIX: &str = "LANEMQ__";

#[derive(Clone, Debug)]
pub enum Origin {
    Line(usize),
    Variable(String),
    Default,
}

pub struct Node {
    pub origin: Origin,
    pub value: Value,
}

pub enum Value {
    Text(String),
    Integer(i128),
    Bool(bool),
    /// This came from the environment, and is read as whatever its key needs.
    Untyped(String),
    /// This is a number with a fraction, or a date. No key takes one.
    Other,
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

pub fn parse(text: &str) -> Result<Node, ConfigError> {
    let line_starts: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |offset| Origin::Line(line_starts.partition_point(|&at| at < offset) + 1);
    // The parser's full report quotes the line, which may hold a password.
    let table = DeTable::parse(text).map_err(|error| ConfigError {
        origin: error.span().map_or(Origin::Default, |span| line_of(span.start)),
        key: String::new(),
        message: format!("this is not TOML: {}", error.message()),
    })?;
    Ok(Node { origin: Origin::Default, value: convert(&DeValue::Table(table.into_inner()), &line_of) })
}

fn convert(value: &DeValue, line_of: &impl Fn(usize) -> Origin) -> Value {
    let node = |at, value| Node { origin: line_of(at), value: convert(value, line_of) };
    match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).map_or(Value::Other, Value::Integer)
        }
        DeValue::Boolean(value) => Value::Bool(*value),
        DeValue::Float(_) | DeValue::Datetime(_) => Value::Other,
        DeValue::Array(items) => {
            Value::List(items.iter().map(|item| node(item.span().start, item.get_ref())).collect())
        }
        DeValue::Table(table) => Value::Table(
            table
                .iter()
                .map(|(key, item)| (key.get_ref().to_string(), node(key.span().start, item.get_ref())))
                .collect(),
        ),
    }
}

/// A key that is null is left out.
pub fn from_json(json: serde_json::Value) -> Node {
    use serde_json::Value as Json;
    let value = match json {
        Json::String(text) => Value::Text(text),
        Json::Number(number) => number.as_i128().map_or(Value::Other, Value::Integer),
        Json::Bool(value) => Value::Bool(value),
        Json::Null => Value::Other,
        Json::Array(items) => Value::List(items.into_iter().map(from_json).collect()),
        Json::Object(entries) => {
            let given = entries.into_iter().filter(|(_, value)| !value.is_null());
            Value::Table(given.map(|(key, value)| (key, from_json(value))).collect())
        }
    };
    Node { origin: Origin::Default, value }
}

pub fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Text(text) | Value::Untyped(text) => text.as_str().into(),
        Value::Integer(number) => serde_json::Number::from_i128(*number).into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Other => serde_json::Value::Null,
        Value::List(items) => items.iter().map(|item| to_json(&item.value)).collect(),
        Value::Table(entries) => entries.iter().map(|(key, node)| (key, to_json(&node.value))).collect(),
    }
}

/// Returns the same text for the same values, whatever their layout and the order of their keys.
pub fn canonical(value: &Value) -> String {
    match value {
        Value::Text(text) | Value::Untyped(text) => format!("{text:?}"),
        Value::Integer(number) => format!("\"{number}\""),
        Value::Bool(flag) => format!("\"{flag}\""),
        Value::Other => String::new(),
        Value::List(items) => format!("{:?}", items.iter().map(|item| canonical(&item.value)).collect::<Vec<_>>()),
        Value::Table(entries) => {
            format!("{:?}", entries.iter().map(|(key, node)| (key, canonical(&node.value))).collect::<BTreeMap<_, _>>())
        }
    }
}

/// A variable is named `LANEMQ__SECTION__KEY`, with a number from 0 for an entry of a list.
pub fn override_with(
    document: &mut Node,
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Result<(), ConfigError> {
    let mut ours = Vec::new();
    for (name, value) in variables {
        if let Ok(name) = name.into_string()
            && name.starts_with(PREFIX)
        {
            ours.push((name, value));
        }
    }
    // They are sorted by length first, so that entry 10 comes after entry 9.
    ours.sort_by_cached_key(|(name, _)| name.split("__").map(|part| (part.len(), part.to_owned())).collect::<Vec<_>>());
    for (name, value) in ours {
        let origin = Origin::Variable(name.clone());
        let error = |message: &str| ConfigError { origin: origin.clone(), key: String::new(), message: message.into() };
        let value = value.into_string().map_err(|_| error("the value is not UTF-8"))?;
        let mut node = &mut *document;
        for key in name[PREFIX.len()..].split("__") {
            node = child(node, key.to_lowercase(), &origin)
                .ok_or_else(|| error("this names no key: the entries of a list are numbered from 0, without gaps"))?;
        }
        *node = Node { origin: origin.clone(), value: Value::Untyped(value) };
    }
    Ok(())
}

fn child<'a>(node: &'a mut Node, key: String, origin: &Origin) -> Option<&'a mut Node> {
    let blank = || Node { origin: origin.clone(), value: Value::Table(Vec::new()) };
    if key == "0" && matches!(&node.value, Value::Table(entries) if entries.is_empty()) {
        node.value = Value::List(Vec::new());
    }
    match &mut node.value {
        Value::List(items) => {
            let index: usize = key.parse().ok()?;
            if index == items.len() {
                items.push(blank());
            }
            items.get_mut(index)
        }
        Value::Table(entries) => {
            let index = entries.iter().position(|(name, _)| *name == key).unwrap_or(entries.len());
            if index == entries.len() {
                entries.push((key, blank()));
            }
            Some(&mut entries[index].1)
        }
        _ => None,
    }
}
