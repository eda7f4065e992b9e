//! The keys of `[[listeners]]` that belong to one protocol, which reads them itself.

use lanemq_core::Name;
use serde_json::Value;

pub struct ListenerKeys {
    pub keys: &'static [&'static str],
    /// This is the error for one of the keys on a listener whose protocol does not have it.
    pub if_misplaced: &'static str,
    pub read: fn(&dyn ListenerEntry) -> Result<ListenerOptions, KeyError>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListenerOptions {
    /// These are for the adapter. They are JSON, because each protocol has its own.
    pub values: Value,
    /// The listener vouches that all its clients are this user.
    pub user: Option<Name>,
    /// The clients have no way to give a name, so without `user` or a certificate they are anonymous.
    pub cannot_log_in: bool,
}

/// Stands for one entry of `[[listeners]]`. A key that is absent reads as `None`.
pub trait ListenerEntry {
    fn has(&self, key: &str) -> bool;

    fn text(&self, key: &'static str) -> Result<Option<String>, KeyError>;

    fn choice(&self, key: &'static str, choices: &[&'static str]) -> Result<Option<&'static str>, KeyError>;

    /// Reads the name of one of `[[users]]`.
    fn user(&self, key: &'static str) -> Result<Option<Name>, KeyError>;
}

/// The configuration adds the file and the line to this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyError {
    pub key: &'static str,
    pub message: String,
}

impl KeyError {
    pub fn new(key: &'static str, message: impl Into<String>) -> Self {
        Self { key, message: message.into() }
    }

    pub fn missing(key: &'static str) -> Self {
        Self::new(key, "is missing: add it")
    }
}
