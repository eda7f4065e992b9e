//! Reads `[[bridges]]` and `[discovery]`.

use std::path::Path;

use lanemq_client::{Endpoint, Trust, mqtt_topic};
use lanemq_core::{Address, Name, Source};
use lanemq_runtime::cluster::check_name;

use super::Target;
use super::document::Value;
use super::section::{ConfigError, Section};
use super::values::{choice, parsed, text};

const KEYS: [&str; 8] = ["name", "url", "direction", "local", "remote", "tls", "mqtt_version", "discover"];
const MAX_BRIDGES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BridgeConfig {
    pub name: String,
    pub endpoint: Endpoint,
    pub direction: Direction,
    pub local: String,
    pub remote: String,
    pub target: Target,
    pub is_mqtt: bool,
    pub is_mqtt_5: bool,
    pub discover: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Direction {
    Out(Source),
    In,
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
        if bridges.iter().any(|other| other.name == bridge.name) {
            return Err(section.error("name", "another bridge has this name already"));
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
    if section.has("mqtt_version") && !is_mqtt {
        return Err(section.error("mqtt_version", "needs a url with mqtt:// or mqtts://"));
    }
    let local = section.require("local", text)?;
    let remote = section.require("remote", text)?;
    let local_source = section.require("local", parsed(Source::parse))?;
    // An AMQP broker has its own ways to write an address, which are left to it.
    let remote_source = if is_mqtt || remote.starts_with("topic://") {
        Some(section.require("remote", parsed(|remote| Source::parse_mqtt(&mqtt_topic(remote))))?)
    } else {
        None
    };
    for (key, address) in [("local", &local), ("remote", &remote)] {
        let is_queue =
            !address.starts_with("topic://") && !address.starts_with("$share/") && (key == "local" || !is_mqtt);
        if is_queue && address.split('/').any(|level| level == "#" || level == "+") {
            return Err(
                section.error(key, format!("this names a queue; did you mean {:?}?", format!("topic://{address}")))
            );
        }
    }
    let is_out = section.require("direction", choice(&[("out", true), ("in", false)]))?;
    let (source, target, target_key) = if is_out {
        (Some(&local_source), remote_source.as_ref(), "remote")
    } else {
        (remote_source.as_ref(), Some(&local_source), "local")
    };
    let target = match target {
        Some(Source::Share { .. }) => {
            return Err(section.error(target_key, "a shared subscription only receives: name a topic"));
        }
        Some(Source::Topic(filter)) if Address::topic(filter).is_err() => {
            let source = match source {
                Some(Source::Topic(filter) | Source::Share { filter, .. }) => filter.clone(),
                _ => Name::default(),
            };
            if filter.contains('+') && !source.is_empty() && source != *filter {
                return Err(section.error(
                    target_key,
                    "only a # at the end moves topics: write PREFIX/#, or the same filter on both sides",
                ));
            }
            Target::Topics { filter: filter.clone(), source }
        }
        _ => Target::Fixed,
    };
    if is_out && matches!(local_source, Source::Share { .. }) {
        return Err(section.error("local", "a share would end while the link is down: name a queue, or topic://FILTER"));
    }
    Ok(BridgeConfig {
        name: section.require("name", name)?,
        direction: if is_out { Direction::Out(local_source) } else { Direction::In },
        is_mqtt_5: section.get("mqtt_version", mqtt_version)?.unwrap_or(true),
        discover: section.get("discover", name)?,
        endpoint,
        local,
        remote,
        target,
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
