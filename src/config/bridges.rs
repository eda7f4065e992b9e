//! Reads `[[bridges]]` and `[discovery]`.

use std::path::Path;

use lanemq_client::{Endpoint, Trust};
use lanemq_core::{Address, DEFAULT_NAMESPACE, Name};
use lanemq_runtime::cluster::check_name;

use super::bridge_routes::{self, Route};
use super::document::Value;
use super::section::{ConfigError, Section};
use super::values::{choice, parsed, text};

const KEYS: [&str; 12] = [
    "name",
    "namespace",
    "url",
    "direction",
    "local",
    "remote",
    "topics",
    "client_id",
    "state_topic",
    "tls",
    "mqtt_version",
    "discover",
];
const MAX_BRIDGES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BridgeConfig {
    pub name: String,
    pub namespace: Name,
    pub endpoint: Endpoint,
    /// There is at least one.
    pub routes: Vec<Route>,
    /// The routes come from `topics`, so they may come and go while the bridge stays the same.
    pub has_topics: bool,
    pub client_id: Option<String>,
    pub state_topic: Option<Name>,
    pub is_mqtt: bool,
    pub is_mqtt_5: bool,
    pub discover: Option<String>,
}

fn name(value: &Value) -> Result<String, String> {
    parsed(|name| check_name(name).map(|()| name.to_owned()))(value)
}

/// Returns the name under which the listeners are announced.
pub fn discovery(top: &Section) -> Result<Option<String>, ConfigError> {
    // With a number and a port after it, it has to fit a DNS label.
    let short = |value: &Value| {
        name(value)
            .and_then(|name| if name.len() <= 40 { Ok(name) } else { Err("may have 40 characters at most".into()) })
    };
    top.has("discovery").then(|| top.table("discovery", &["name"])?.require("name", short)).transpose()
}

pub fn read(top: &Section, base: &Path) -> Result<Vec<BridgeConfig>, ConfigError> {
    let mut bridges: Vec<BridgeConfig> = Vec::new();
    for section in top.tables("bridges", &KEYS)? {
        let bridge = bridge(&section, base)?;
        if bridges.iter().any(|other| (&other.name, &other.namespace) == (&bridge.name, &bridge.namespace)) {
            return Err(section.error("name", "another bridge has this name already"));
        }
        let shares_id = |other: &BridgeConfig| {
            other.client_id == bridge.client_id && other.endpoint.redacted() == bridge.endpoint.redacted()
        };
        if bridge.client_id.is_some() && bridges.iter().any(shares_id) {
            let remedy = "they would end each other's connection, so make them one bridge with `topics`";
            return Err(section.error("client_id", format!("another bridge has this id at the same broker: {remedy}")));
        }
        if bridges.len() == MAX_BRIDGES {
            return Err(section.error("name", format!("{MAX_BRIDGES} bridges are the most")));
        }
        bridges.push(bridge);
    }
    Ok(bridges)
}

fn bridge(section: &Section, base: &Path) -> Result<BridgeConfig, ConfigError> {
    let endpoint = endpoint(section, base)?;
    let is_mqtt = endpoint.is_mqtt();
    if let Some(key) = ["mqtt_version", "client_id"].into_iter().find(|key| section.has(key) && !is_mqtt) {
        return Err(section.error(key, "needs a url with mqtt:// or mqtts://"));
    }
    let client_id = |id: &str| match id.len() <= 1024 && !id.contains(char::is_control) {
        true => Ok(id.to_owned()),
        false => Err("may have 1,024 bytes at most, and no control character"),
    };
    let topic = |topic: &str| Address::topic(topic.trim_start_matches("topic://")).map(|topic| topic.name().clone());
    Ok(BridgeConfig {
        name: section.require("name", name)?,
        namespace: super::namespaces::named_in(section)?.unwrap_or(Name::new_static(DEFAULT_NAMESPACE)),
        routes: bridge_routes::read(section, is_mqtt)?,
        has_topics: section.has("topics"),
        client_id: section.get("client_id", parsed(client_id))?,
        state_topic: section.get("state_topic", parsed(topic))?,
        is_mqtt_5: section.get("mqtt_version", mqtt_version)?.unwrap_or(true),
        discover: section.get("discover", name)?,
        endpoint,
        is_mqtt,
    })
}

fn mqtt_version(value: &Value) -> Result<bool, String> {
    if matches!(value, Value::Integer(5)) { Ok(true) } else { choice(&[("5", true), ("3.1.1", false)])(value) }
}

fn endpoint(bridge: &Section, base: &Path) -> Result<Endpoint, ConfigError> {
    let tls = bridge.table("tls", &["ca", "cert", "key"])?;
    let path = |value: &Value| text(value).map(|path| base.join(path));
    let trust = Trust { ca: tls.get("ca", path)?, cert: tls.get("cert", path)?, key: tls.get("key", path)? };
    let endpoint = Endpoint { url: bridge.require("url", text)?, trust };
    // The error must not quote it, for it may hold a password.
    let url = endpoint.url().ok().filter(|url| !url.scheme().starts_with("http") && endpoint.login().is_ok());
    let form = "write it as amqp://USER:PASSWORD@HOST:PORT, or with amqps, mqtt or mqtts; in a password, write / as %2F, ? as %3F and # as %23";
    let has_tls = url.ok_or_else(|| bridge.error("url", form))?.scheme().ends_with('s');
    match (bridge.has("tls"), bridge.has("discover")) {
        (true, _) if !has_tls => Err(bridge.error("tls", "needs a url with amqps:// or mqtts://")),
        (_, true) if !has_tls => {
            Err(bridge.error("discover", "anybody can announce any name, so it needs a url with amqps:// or mqtts://"))
        }
        _ if tls.has("cert") != tls.has("key") => Err(bridge.error("tls", "`cert` and `key` go together")),
        (true, _) => endpoint.trust.tls().map(|_| endpoint.clone()).map_err(|error| bridge.error("tls", error)),
        _ => Ok(endpoint),
    }
}
