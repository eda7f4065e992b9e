//! Reading one table, with errors that name the place, the key and the remedy.

use std::fmt::Display;

use lanemq_core::DEFAULT_NAMESPACE;

use super::document::{Node, Origin, Value};
use super::values::text;
use crate::Error;

pub struct ConfigError {
    pub origin: Origin,
    pub key: String,
    pub message: String,
}

impl ConfigError {
    pub fn in_file(self, file: &str) -> Error {
        let place = match self.origin {
            Origin::Line(line) => format!("{file}, line {line}"),
            Origin::Variable(name) => format!("the environment variable {}", name.escape_debug()),
            Origin::Default => file.into(),
        };
        let key = if self.key.is_empty() { String::new() } else { format!("{}: ", self.key.escape_debug()) };
        Error(format!("{place}: {key}{}", self.message))
    }
}

pub struct Section<'a> {
    path: String,
    origin: Origin,
    entries: &'a [(String, Node)],
}

/// Returns the choice that `given` is most likely a typo of.
pub fn closest_key<'a>(given: &str, choices: &[&'a str]) -> Option<&'a str> {
    let similarity = |choice: &str| strsim::jaro_winkler(&given.to_lowercase(), choice);
    choices
        .iter()
        .copied()
        .filter(|choice| similarity(choice) > 0.8)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

impl<'a> Section<'a> {
    /// A table that is left out is an empty one.
    pub fn new(path: String, node: Option<&'a Node>, keys: &[&str]) -> Result<Self, ConfigError> {
        let origin = node.map_or(Origin::Default, |node| node.origin.clone());
        let entries = match node.map(|node| &node.value) {
            None => &[][..],
            Some(Value::Table(entries)) => entries,
            Some(_) => {
                return Err(ConfigError {
                    origin,
                    key: path,
                    message: format!("must be one table, with keys such as {}", keys[0]),
                });
            }
        };
        let section = Self { path, origin, entries };
        let Some((unknown, _)) = entries.iter().find(|(key, _)| !keys.contains(&key.as_str())) else {
            return Ok(section);
        };
        Err(section.error(
            unknown,
            match closest_key(unknown, keys) {
                Some(key) => format!("there is no such key; did you mean {key}?"),
                None => format!("there is no such key; the keys here are {}", keys.join(", ")),
            },
        ))
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    pub fn has(&self, key: &str) -> bool {
        self.node(key).is_some()
    }

    pub fn error(&self, key: &str, message: impl Display) -> ConfigError {
        let origin = self.node(key).map_or(&self.origin, |node| &node.origin).clone();
        ConfigError { origin, key: self.path_of(key), message: message.to_string() }
    }

    pub fn get<T>(&self, key: &str, read: impl Fn(&Value) -> Result<T, String>) -> Result<Option<T>, ConfigError> {
        self.node(key).map(|node| read(&node.value).map_err(|message| self.error(key, message))).transpose()
    }

    pub fn require<T>(&self, key: &str, read: impl Fn(&Value) -> Result<T, String>) -> Result<T, ConfigError> {
        self.get(key, read)?.ok_or_else(|| self.error(key, "is missing: add it"))
    }

    /// Replaces the default in `target`, if the key is there.
    pub fn set<T>(
        &self,
        key: &str,
        target: &mut T,
        read: impl Fn(&Value) -> Result<T, String>,
    ) -> Result<(), ConfigError> {
        if let Some(value) = self.get(key, read)? {
            *target = value;
        }
        Ok(())
    }

    /// Returns the entries of a list that belong to one namespace.
    pub fn tables_in(&self, namespace: &str, key: &str, keys: &[&str]) -> Result<Vec<Self>, ConfigError> {
        let mut own = Vec::new();
        for section in self.tables(key, &[keys, &["namespace"]].concat())? {
            if section.get("namespace", text)?.as_deref().unwrap_or(DEFAULT_NAMESPACE) == namespace {
                own.push(section);
            }
        }
        Ok(own)
    }

    /// Returns the entries of a list, whatever keys they have. What is no table is left to [`Self::tables`].
    pub fn unchecked_tables(&self, key: &str) -> Vec<Self> {
        let Some(Value::List(items)) = self.node(key).map(|node| &node.value) else { return Vec::new() };
        let section = |(index, item): (usize, &'a Node)| match &item.value {
            Value::Table(entries) => {
                Some(Self { path: format!("{}[{index}]", self.path_of(key)), origin: item.origin.clone(), entries })
            }
            _ => None,
        };
        items.iter().enumerate().filter_map(section).collect()
    }

    pub fn table(&self, key: &str, keys: &[&str]) -> Result<Self, ConfigError> {
        Self::new(self.path_of(key), self.node(key), keys)
    }

    pub fn tables(&self, key: &str, keys: &[&str]) -> Result<Vec<Self>, ConfigError> {
        match self.node(key).map(|node| &node.value) {
            None => Ok(Vec::new()),
            Some(Value::List(items)) => items
                .iter()
                .enumerate()
                .map(|(index, item)| Self::new(format!("{}[{index}]", self.path_of(key)), Some(item), keys))
                .collect(),
            Some(_) => Err(self.error(key, format!("must be a list: start each entry with [[{}]]", self.path_of(key)))),
        }
    }
}
