//! Reads `[[users]]` and `[auth]`.

use std::sync::Arc;

use lanemq_core::{Access, Glob, Name, Pattern, Rights};
use lanemq_runtime::{Secret, Users};

use super::ListenerConfig;
use super::section::{ConfigError, Section};
use super::values::{flag, list, parsed, text};

const KEYS: [&str; 11] = [
    "name",
    "password",
    "password_hash",
    "send",
    "receive",
    "declare",
    "deny",
    "groups",
    "client_id",
    "speaks_for_others",
    "admin",
];

pub fn read(top: &Section) -> Result<(Users, Access), ConfigError> {
    let mut users = Users::default();
    let mut access = Access::new();
    for section in top.tables("users", &KEYS)? {
        let name = Name::from(section.require("name", text)?);
        let patterns = |key| {
            let meanings = section.get(key, list(parsed(|pattern| Pattern::in_any_spelling(pattern, &name))))?;
            Ok::<_, ConfigError>(meanings.unwrap_or_default().concat())
        };
        let rights = Rights {
            send: patterns("send")?,
            receive: patterns("receive")?,
            declare: patterns("declare")?,
            deny: patterns("deny")?,
            groups: section.get("groups", list(parsed(|pattern| Glob::new(pattern, &name))))?,
            client_id: section.get("client_id", parsed(|pattern| Glob::new(pattern, &name)))?,
            speaks_for_others: section.get("speaks_for_others", flag)?.unwrap_or(false),
            admin: section.get("admin", flag)?.unwrap_or(false),
        };
        if let Some(key) = ["deny", "groups"].into_iter().find(|key| rights.admin && section.has(key)) {
            return Err(
                section.error(key, "has no effect, because admin = true allows everything: remove one of the two")
            );
        }
        if rights.declare.iter().any(|pattern| matches!(pattern, Pattern::Topic(_))) {
            return Err(section.error("declare", "topics are never declared: list queue:// and exchange:// patterns"));
        }
        if rights.admin {
            users.admins.insert(name.clone());
        }
        users.secrets.insert(name.clone(), secret(&section)?);
        if access.insert(name.clone(), Arc::new(rights)).is_some() {
            return Err(section.error("name", format!("{name:?} is declared twice: merge the two entries")));
        }
    }
    Ok((users, access))
}

fn secret(section: &Section) -> Result<Secret, ConfigError> {
    let hash = |value: &_| {
        let known = "is no hash of Argon2, bcrypt, Mosquitto, or RabbitMQ's SHA-256 or SHA-512";
        Secret::hash(&text(value)?).ok_or_else(|| format!("{known}: make one with `lanemq passwd`"))
    };
    match (section.get("password", text)?, section.get("password_hash", hash)?) {
        (Some(_), Some(_)) => Err(section.error("password", "stands beside password_hash: keep one of the two")),
        (password, hash) => Ok(password.map(Secret::Password).or(hash).unwrap_or(Secret::None)),
    }
}

/// Returns true if anonymous clients are let in only because nothing speaks against it.
pub fn decide_anonymous(top: &Section, listeners: &[ListenerConfig], users: &mut Users) -> Result<bool, ConfigError> {
    let section = top.table("auth", &["anonymous"])?;
    let configured = section.get("anonymous", flag)?;
    let is_undecided = configured.is_none() && users.secrets.is_empty();
    if let Some(public) = listeners.iter().find(|listener| is_undecided && !listener.bind.ip().is_loopback()) {
        let remedy = "add [[users]], or put anonymous = true under [auth] to let anyone in";
        return Err(section.error(
            "anonymous",
            format!("{} can be reached from other machines, and there are no users: {remedy}", public.bind),
        ));
    }
    users.allow_anonymous = configured.unwrap_or(is_undecided);
    let is_anonymous = |listener: &&ListenerConfig| {
        listener.service.options.cannot_log_in
            && listener.service.options.user.is_none()
            && listener.tls.as_ref().is_none_or(|tls| tls.client_ca.is_none())
    };
    match listeners.iter().find(is_anonymous).filter(|_| !users.allow_anonymous) {
        Some(raw) => Err(top.error(
            "listeners",
            format!("senders to the raw listener on {} cannot log in: give it user = \"NAME\"", raw.bind),
        )),
        None => Ok(is_undecided),
    }
}
