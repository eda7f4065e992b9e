//! Reads `[[listeners]]`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use lanemq_core::Name;
use lanemq_runtime::{Descriptor, KeyError, ListenerEntry, ListenerOptions, Users};

use super::document::Value;
use super::section::{ConfigError, Section};
use super::values::{choice, list, parsed, text};
use crate::origins;
use crate::tls::{Tls, TlsFiles};

/// Each protocol may add keys of its own to these.
const COMMON_KEYS: [&str; 5] = ["protocol", "bind", "tls", "interface", "origins"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerConfig {
    pub service: Service,
    pub bind: SocketAddr,
    pub tls: Option<TlsFiles>,
    /// With a multicast `bind`, the interface with this address joins the group.
    pub interface: Option<Ipv4Addr>,
    /// These are the sites whose pages may open a WebSocket.
    pub origins: Option<Vec<String>>,
}

/// Says what a listener speaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub protocol: &'static Descriptor,
    pub options: ListenerOptions,
}

pub fn read(top: &Section, base: &Path, users: &Users) -> Result<Vec<ListenerConfig>, ConfigError> {
    if !top.has("listeners") {
        return Ok(lanemq_protocols::ALL.iter().filter_map(default_listener).collect());
    }
    let mut keys = COMMON_KEYS.to_vec();
    for key in lanemq_protocols::ALL.iter().flat_map(own_keys) {
        if !keys.contains(key) {
            keys.push(key);
        }
    }
    let mut listeners: Vec<ListenerConfig> = Vec::new();
    for section in top.tables("listeners", &keys)? {
        let service = service(&section, users)?;
        let is_udp = service.protocol.is_udp();
        let bind = section.require("bind", parsed(socket_address))?;
        let collides = |other: &&ListenerConfig| other.service.protocol.is_udp() == is_udp && collide(other.bind, bind);
        if let Some(other) = listeners.iter().find(collides) {
            let message = format!("another listener has {} already: give each its own port", other.bind);
            return Err(section.error("bind", message));
        }
        if is_udp && section.has("tls") {
            return Err(section.error("tls", "UDP has no TLS here: use protocol = \"tcp\""));
        }
        if section.has("interface") && !(is_udp && bind.is_ipv4() && bind.ip().is_multicast()) {
            return Err(section.error("interface", "needs protocol = \"udp\", and an IPv4 multicast group in `bind`"));
        }
        if section.has("origins") && !service.protocol.takes_websocket() {
            let able = lanemq_protocols::ALL.iter().filter(|protocol| protocol.takes_websocket());
            let names: Vec<_> = able.map(|protocol| format!("{:?}", protocol.name)).collect();
            let message = format!("is for WebSocket, which needs protocol = {}", names.join(" or "));
            return Err(section.error("origins", message));
        }
        listeners.push(ListenerConfig {
            origins: section.get("origins", list(parsed(origins::parse)))?,
            interface: section.get("interface", parsed(str::parse))?,
            service,
            bind,
            tls: if section.has("tls") { Some(tls(&section, base)?) } else { None },
        });
    }
    Ok(listeners)
}

fn default_listener(protocol: &'static Descriptor) -> Option<ListenerConfig> {
    Some(ListenerConfig {
        bind: (Ipv4Addr::LOCALHOST, protocol.default_port?).into(),
        service: Service { protocol, options: ListenerOptions::default() },
        tls: None,
        interface: None,
        origins: None,
    })
}

fn own_keys(protocol: &Descriptor) -> &'static [&'static str] {
    protocol.listener_keys.as_ref().map_or(&[], |own| own.keys)
}

pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let addresses = text
        .to_socket_addrs()
        .map_err(|error| format!("{error}; write an address and a port, such as \"127.0.0.1:1883\""))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or("this name has no address".into())
}

pub fn collide(a: SocketAddr, b: SocketAddr) -> bool {
    let is_either_any = a.is_ipv4() == b.is_ipv4() && (a.ip().is_unspecified() || b.ip().is_unspecified());
    a.port() == b.port() && a.port() != 0 && (a.ip() == b.ip() || is_either_any)
}

fn service(section: &Section, users: &Users) -> Result<Service, ConfigError> {
    let choices: Vec<_> = lanemq_protocols::ALL.iter().map(|protocol| (protocol.name, protocol)).collect();
    let protocol = section.require("protocol", choice(&choices))?;
    for other in lanemq_protocols::ALL.iter().filter_map(|other| other.listener_keys.as_ref()) {
        if let Some(key) = other.keys.iter().find(|key| section.has(key) && !own_keys(protocol).contains(key)) {
            return Err(section.error(key, other.if_misplaced));
        }
    }
    let options = match &protocol.listener_keys {
        Some(own) => (own.read)(&Entry { section, users }).map_err(|error| section.error(error.key, error.message))?,
        None => ListenerOptions::default(),
    };
    Ok(Service { protocol, options })
}

/// Shows a listener's keys to its protocol.
struct Entry<'a> {
    section: &'a Section<'a>,
    users: &'a Users,
}

impl Entry<'_> {
    fn get<T>(&self, key: &'static str, read: impl Fn(&Value) -> Result<T, String>) -> Result<Option<T>, KeyError> {
        self.section.get(key, read).map_err(|error| KeyError::new(key, error.message))
    }
}

impl ListenerEntry for Entry<'_> {
    fn has(&self, key: &str) -> bool {
        self.section.has(key)
    }

    fn text(&self, key: &'static str) -> Result<Option<String>, KeyError> {
        self.get(key, text)
    }

    fn choice(&self, key: &'static str, choices: &[&'static str]) -> Result<Option<&'static str>, KeyError> {
        let choices: Vec<_> = choices.iter().map(|&name| (name, name)).collect();
        self.get(key, choice(&choices))
    }

    fn user(&self, key: &'static str) -> Result<Option<Name>, KeyError> {
        let Some(user) = self.text(key)?.map(Name::from) else { return Ok(None) };
        if !self.users.secrets.contains_key(&user) {
            return Err(KeyError::new(key, format!("there is no user {user:?}: add it under [[users]]")));
        }
        Ok(Some(user))
    }
}

fn tls(listener: &Section, base: &Path) -> Result<TlsFiles, ConfigError> {
    let section = listener.table("tls", &["cert", "key", "client_ca"])?;
    let path = |value: &_| text(value).map(|path| base.join(path));
    let files = TlsFiles {
        cert: section.require("cert", path)?,
        key: section.require("key", path)?,
        client_ca: section.get("client_ca", path)?,
    };
    Tls::check(&files).map_err(|fault| section.error(fault.key, fault.message))?;
    Ok(files)
}
