//! Users and roles in JSON.

use lanemq_core::view;
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// The keys of a `[[roles]]` entry. One that is absent or null gives nothing, and limits nothing.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what the configuration's own reader takes")]
pub struct RoleKeys {
    /// Its rights hold only there, and a user's clients land there.
    namespace: Option<String>,
    send: Option<Vec<String>>,
    receive: Option<Vec<String>>,
    declare: Option<Vec<String>>,
    deny: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    client_id: Option<String>,
    speaks_for_others: Option<bool>,
    monitor: Option<bool>,
    admin: Option<bool>,
    disabled: Option<bool>,
    max_connections: Option<u32>,
    /// Messages a second.
    max_rate: Option<u32>,
    /// A number of bytes a second, or text such as `1MiB`.
    max_byte_rate: Option<Value>,
    max_retained: Option<u32>,
}

/// The keys of a `[[users]]` entry. With neither `password` nor `password_hash` a user keeps its password, and null removes it.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what the configuration's own reader takes")]
pub struct UserKeys {
    /// Only its hash is stored.
    password: Option<String>,
    password_hash: Option<String>,
    roles: Option<Vec<String>>,
    #[serde(flatten)]
    rights: RoleKeys,
}

/// A user or a role, with the keys that it was given. No answer holds a password or a hash.
#[derive(Serialize, ToSchema)]
pub struct Account {
    name: String,
    /// `file` or `api`. Only the file can change what it declares.
    declared_by: &'static str,
    has_password: bool,
    /// The open connections of a user.
    connections: usize,
    disabled: bool,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    keys: Map<String, Value>,
}

impl Account {
    /// The broker adds these to the keys that it was given.
    pub const FIGURES: [&str; 3] = ["declared_by", "has_password", "connections"];
}

impl From<view::Account> for Account {
    fn from(account: view::Account) -> Self {
        let mut keys: Map<_, _> = serde_json::from_str(&account.keys).unwrap_or_default();
        keys.shift_remove("disabled");
        Self {
            name: account.name.into(),
            declared_by: if account.is_from_file { "file" } else { "api" },
            has_password: account.has_password,
            connections: account.connections,
            disabled: account.is_disabled,
            keys,
        }
    }
}
