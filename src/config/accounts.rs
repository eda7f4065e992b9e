//! Reads `[[users]]` and `[[roles]]`, and the same keys from the API.

use std::collections::BTreeMap;
use std::sync::Arc;

use lanemq_core::{Access, Account, AccountKind, Glob, Grant, Name, Pattern, Quotas, Rates, Secret};
use lanemq_runtime::is_password_hash;

use super::document::{self, Value};
use super::section::{ConfigError, Section};
use super::values::{flag, list, number, parsed, size, text};

/// The API keeps these apart from the other keys.
const ONLY_IN_THE_FILE: [&str; 3] = ["name", "password", "password_hash"];
/// A role has all but the first.
const KEYS: [&str; 16] = [
    "roles",
    "namespace",
    "send",
    "receive",
    "declare",
    "deny",
    "groups",
    "client_id",
    "speaks_for_others",
    "monitor",
    "admin",
    "disabled",
    "max_connections",
    "max_rate",
    "max_byte_rate",
    "max_retained",
];

fn keys_of(kind: AccountKind) -> &'static [&'static str] {
    if kind == AccountKind::User { &KEYS } else { &KEYS[1..] }
}

pub fn read(top: &Section) -> Result<Access, ConfigError> {
    let mut access = Access { read_account, namespaces: super::namespaces::names(top)?, ..Access::default() };
    access.roles = read_all(top, AccountKind::Role, &BTreeMap::new())?;
    access.users = read_all(top, AccountKind::User, &access.roles)?;
    Ok(access)
}

fn read_all(
    top: &Section,
    kind: AccountKind,
    roles: &BTreeMap<Name, Arc<Account>>,
) -> Result<BTreeMap<Name, Arc<Account>>, ConfigError> {
    let (table, own_keys) = match kind {
        AccountKind::User => ("users", &ONLY_IN_THE_FILE[..]),
        AccountKind::Role => ("roles", &ONLY_IN_THE_FILE[..1]),
    };
    let mut accounts = BTreeMap::new();
    for section in top.tables(table, &[own_keys, keys_of(kind)].concat())? {
        let name = Name::from(section.require("name", text)?);
        let given = keys_of(kind).iter().filter_map(|&key| Some((key, document::to_json(&section.node(key)?.value))));
        let keys = serde_json::Value::from_iter(given).to_string().into();
        let account = Account { keys, secret: secret(&section)?, ..account(&section, kind)? };
        if let Some(role) = account.roles.iter().find(|role| !roles.contains_key(*role)) {
            return Err(section.error("roles", no_such_role(role)));
        }
        if accounts.insert(name.clone(), Arc::new(account)).is_some() {
            return Err(section.error("name", format!("{name:?} is declared twice: merge the two entries")));
        }
    }
    Ok(accounts)
}

pub fn no_such_role(name: &str) -> String {
    format!("there is no role {name:?}: add it under [[roles]]")
}

fn read_account(kind: AccountKind, json: &str) -> Result<Account, String> {
    let document = document::from_json(serde_json::from_str(json).map_err(|error| error.to_string())?);
    let read = Section::new(String::new(), Some(&document), keys_of(kind)).and_then(|section| account(&section, kind));
    read.map_err(|error| format!("{}: {}", error.key, error.message))
}

fn account(section: &Section, kind: AccountKind) -> Result<Account, ConfigError> {
    let is_disabled = section.get("disabled", flag)?.unwrap_or(false);
    let mut grant = grant(section)?;
    // To disable a role must not lift what it denies. A disabled user cannot log in, and its sessions go on filling.
    if is_disabled && kind == AccountKind::Role {
        let Grant { deny, groups, client_id, .. } = grant;
        let client_id = client_id.map(|_| Glob::plain(""));
        grant = Grant { deny, groups: groups.map(|_| Vec::new()), client_id, ..Grant::default() };
    }
    let roles = section.get("roles", list(|value| text(value).map(Name::from)))?.unwrap_or_default();
    let namespace = super::namespaces::named_in(section)?;
    Ok(Account { roles, namespace, is_disabled, grant: Arc::new(grant), ..Account::default() })
}

fn grant(section: &Section) -> Result<Grant, ConfigError> {
    let patterns = |key| Ok(section.get(key, list(parsed(Pattern::in_any_spelling)))?.unwrap_or_default().concat());
    let is_set = |key| Ok(section.get(key, flag)?.unwrap_or(false));
    let grant = Grant {
        send: patterns("send")?,
        receive: patterns("receive")?,
        declare: patterns("declare")?,
        deny: patterns("deny")?,
        groups: section.get("groups", list(parsed(Glob::new)))?,
        client_id: section.get("client_id", parsed(Glob::new))?,
        speaks_for_others: is_set("speaks_for_others")?,
        monitor: is_set("monitor")?,
        admin: is_set("admin")?,
        quotas: Quotas {
            connections: section.get("max_connections", number(1..=u32::MAX))?,
            retained: section.get("max_retained", number(0..=u32::MAX))?,
            rates: Rates {
                messages: section.get("max_rate", number(1..=u32::MAX))?,
                bytes: section.get("max_byte_rate", size(1..=u32::MAX.into()))?,
            },
        },
    };
    if let Some(key) = ["deny", "groups"].into_iter().find(|key| grant.admin && section.has(key)) {
        return Err(section.error(key, "has no effect, because admin = true allows everything: remove one of the two"));
    }
    if grant.declare.iter().any(|pattern| matches!(pattern, Pattern::Topic(_))) {
        return Err(section.error("declare", "topics are never declared: list queue:// and exchange:// patterns"));
    }
    Ok(grant)
}

fn secret(section: &Section) -> Result<Secret, ConfigError> {
    let hash = |value: &Value| {
        let known = "is no hash of Argon2, bcrypt, Mosquitto, or RabbitMQ's SHA-256 or SHA-512";
        Some(text(value)?)
            .filter(|hash| is_password_hash(hash))
            .ok_or_else(|| format!("{known}: make one with `lanemq passwd`"))
    };
    match (section.get("password", text)?, section.get("password_hash", hash)?) {
        (Some(_), Some(_)) => Err(section.error("password", "stands beside password_hash: keep one of the two")),
        (Some(password), None) => Ok(Secret::Password(password.into())),
        (None, hash) => Ok(hash.map_or(Secret::None, |hash| Secret::Hash(hash.into()))),
    }
}
