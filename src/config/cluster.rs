//! Reads `[cluster]`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use lanemq_client::pem;
use lanemq_cluster::{MAX_MEMBERS, Trust, split_address};
use lanemq_runtime::Certificate;
use lanemq_runtime::cluster::check_name;
use xxhash_rust::xxh3::xxh3_64;

use super::document::{Value, canonical};
use super::listeners::{ListenerConfig, collide, socket_address};
use super::section::{ConfigError, Section};
use super::values::{choice, parsed, text, timeout};
use crate::tls::expiries_in_file;

const MIN_SECRET_LENGTH: usize = 16;
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(10);
const TLS_KEYS: [&str; 3] = ["cert", "key", "ca"];
/// These, the roles and the namespaces are what the leader applies to the clients of all nodes.
const SHARED_KEYS: [&str; 7] = ["bridges", "topics", "queues", "queue_defaults", "subscriptions", "auth", "users"];

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// A gateway need not have a name.
    pub node: Option<String>,
    /// A gateway has none, because no other node calls it.
    pub bind: Option<SocketAddr>,
    /// This maps each member's name to its address.
    pub members: BTreeMap<String, String>,
    pub trust: Trust,
    pub failover_timeout: Duration,
    pub fingerprint: u64,
    pub certificates: Vec<Certificate>,
}

impl ClusterConfig {
    pub fn is_gateway(&self) -> bool {
        self.bind.is_none()
    }
}

pub fn read(top: &Section, base: &Path, listeners: &[ListenerConfig]) -> Result<ClusterConfig, ConfigError> {
    let section = top.table("cluster", &["node", "role", "members", "secret", "tls", "bind", "failover_timeout"])?;
    let members = members(&section)?;
    let (node, bind) = if section.get("role", choice(&[("member", false), ("gateway", true)]))? == Some(true) {
        (name_of_gateway(&section, &members)?, None)
    } else {
        let node = section.require("node", text)?;
        let bind = bind_of_member(&section, &node, &members, listeners)?;
        (Some(node), Some(bind))
    };
    let trust = match (section.has("secret"), section.has("tls")) {
        (true, false) => section.require("secret", |value| by_secret(&text(value)?))?,
        (false, true) => by_certificates(&section, base)?,
        _ => {
            return Err(
                section.error("secret", "members prove themselves by `secret` or by `tls`: give one of the two")
            );
        }
    };
    let written = |key| top.node(key).map(|node| canonical(&node.value));
    let shared: Vec<_> = SHARED_KEYS
        .iter()
        .map(|key| written(key).unwrap_or_default())
        .chain(["roles", "namespaces"].into_iter().filter_map(written))
        .collect();
    let tls = section.table("tls", &TLS_KEYS)?;
    let files = [tls.get("cert", text)?, tls.get("ca", text)?];
    let certificates = files.iter().flatten().flat_map(|file| expiries_in_file(&base.join(file))).collect();
    let failover_timeout = section.get("failover_timeout", timeout)?.map_or(FAILOVER_TIMEOUT, Duration::from);
    Ok(ClusterConfig {
        node,
        bind,
        members,
        trust,
        failover_timeout,
        fingerprint: xxh3_64(shared.join("\n").as_bytes()),
        certificates,
    })
}

fn name_of_gateway(section: &Section, members: &BTreeMap<String, String>) -> Result<Option<String>, ConfigError> {
    let node = section.get("node", parsed(|name| check_name(name).map(|()| name.to_owned())))?;
    if members.is_empty() {
        return Err(section.error("members", "is missing: list the members that this gateway is to ask"));
    }
    if node.as_ref().is_some_and(|node| members.contains_key(node)) {
        return Err(section.error("node", "is the name of a member: a gateway is not listed among them"));
    }
    if section.has("bind") {
        return Err(section.error("bind", "no node calls a gateway: remove this key"));
    }
    Ok(node)
}

fn bind_of_member(
    section: &Section,
    node: &str,
    members: &BTreeMap<String, String>,
    listeners: &[ListenerConfig],
) -> Result<SocketAddr, ConfigError> {
    let unlisted = || section.error("node", format!("{node:?} is not among [[cluster.members]]: list this node too"));
    let own = members.get(node).and_then(|address| split_address(address).ok()).ok_or_else(unlisted)?;
    let bind = section.get("bind", parsed(socket_address))?.unwrap_or_else(|| default_bind(own));
    if listeners.iter().any(|listener| !listener.service.protocol.is_udp() && collide(listener.bind, bind)) {
        return Err(section.error("members", format!("a listener has {bind} already: give the cluster its own port")));
    }
    Ok(bind)
}

fn members(cluster: &Section) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut members = BTreeMap::new();
    for section in cluster.tables("members", &["name", "address"])? {
        let name = section.require("name", parsed(|name| check_name(name).map(|()| name.to_owned())))?;
        let address =
            section.require("address", parsed(|address| split_address(address).map(|_| address.to_owned())))?;
        if members.values().any(|other| *other == address) {
            return Err(section.error("address", "another member has this address already"));
        }
        if members.insert(name, address).is_some() {
            return Err(section.error("name", "another member has this name already"));
        }
        if members.len() > MAX_MEMBERS {
            return Err(section.error("name", format!("{MAX_MEMBERS} members are the most")));
        }
    }
    Ok(members)
}

/// A name is not looked up: DNS may be down, and a machine's own name often means loopback to itself.
fn default_bind((host, port): (&str, u16)) -> SocketAddr {
    let named = if host.eq_ignore_ascii_case("localhost") { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    (host.parse().unwrap_or(IpAddr::V4(named)), port).into()
}

fn by_secret(secret: &str) -> Result<Trust, String> {
    if secret.len() < MIN_SECRET_LENGTH {
        return Err(format!(
            "must have {MIN_SECRET_LENGTH} characters or more: `openssl rand -hex 32` makes a good one"
        ));
    }
    Trust::from_secret(secret).map_err(|error| error.to_string())
}

fn by_certificates(cluster: &Section, base: &Path) -> Result<Trust, ConfigError> {
    let section = cluster.table("tls", &TLS_KEYS)?;
    let file = |value: &Value| text(value).map(|path| base.join(path)).and_then(|path| Ok((pem::read(&path)?, path)));
    let certificates = |value: &Value| file(value).and_then(|(text, path)| pem::certificates(&path, &text));
    let key = section.require("key", |value| file(value).and_then(|(text, path)| pem::key(&path, &text)))?;
    Trust::from_certificates(section.require("cert", certificates)?, key, section.require("ca", certificates)?).map_err(
        |error| {
            cluster.error(
                "tls",
                format!("these files cannot be used ({error}): `key` must belong to the first certificate in `cert`"),
            )
        },
    )
}
