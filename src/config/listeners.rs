//! Reads `[[listeners]]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use ipnet::IpNet;
use lanemq_core::{Access, Name};
use lanemq_runtime::{Descriptor, KeyError, ListenerEntry, ListenerOptions};

use super::accounts::no_such_role;
use super::document::Value;
use super::section::{ConfigError, Section};
use super::values::{choice, flag, list, parsed, text};
use crate::origins;
use crate::tls::{Tls, TlsFiles};

/// Each protocol may add keys of its own to these.
const COMMON_KEYS: [&str; 10] = [
    "protocol",
    "namespace",
    "bind",
    "tls",
    "interface",
    "origins",
    "certificate_login",
    "default_role",
    "proxy_protocol",
    "trusted_proxies",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerConfig {
    pub service: Service,
    pub bind: SocketAddr,
    pub tls: Option<TlsFiles>,
    /// With a multicast `bind`, the interface with this address joins the group.
    pub interface: Option<Ipv4Addr>,
    /// These are the sites whose pages may open a WebSocket.
    pub origins: Option<Vec<String>>,
    /// Without this, a client's certificate lets it connect and names nobody.
    pub certificate_login: bool,
    pub default_role: Option<Name>,
    pub namespace: Option<Name>,
    /// With these, each connection must come from one of them and begin with a PROXY header.
    pub trusted_proxies: Option<Vec<IpNet>>,
}

impl ListenerConfig {
    /// A proxy on this machine brings the clients of others.
    pub fn is_public(&self) -> bool {
        !self.bind.ip().is_loopback() || self.trusted_proxies.is_some()
    }

    pub fn client_ca(&self) -> Option<&Path> {
        self.tls.as_ref()?.client_ca.as_deref()
    }

    pub fn may_see_certificates(&self) -> bool {
        self.client_ca().is_some() || self.trusted_proxies.is_some()
    }
}

/// Says what a listener speaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub protocol: &'static Descriptor,
    pub options: ListenerOptions,
}

pub fn read(top: &Section, base: &Path, access: &Access) -> Result<Vec<ListenerConfig>, ConfigError> {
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
        let service = service(&section, access)?;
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
        if is_udp && section.get("proxy_protocol", flag)? == Some(true) {
            return Err(section.error("proxy_protocol", "is for connections, and UDP has none"));
        }
        let role = |name: &str| access.roles.contains_key(name).then(|| name.into()).ok_or_else(|| no_such_role(name));
        let listener = ListenerConfig {
            certificate_login: section.get("certificate_login", flag)?.unwrap_or(true),
            default_role: section.get("default_role", |value| role(&text(value)?))?,
            namespace: super::namespaces::named_in(&section)?,
            trusted_proxies: trusted_proxies(&section)?,
            origins: section.get("origins", list(parsed(origins::parse)))?,
            interface: section.get("interface", parsed(str::parse))?,
            service,
            bind,
            tls: if section.has("tls") { Some(tls(&section, base)?) } else { None },
        };
        let key = ["default_role", "certificate_login"].into_iter().find(|key| section.has(key));
        if let Some(key) = key.filter(|_| !listener.may_see_certificates()) {
            return Err(section.error(key, "is for certificates, so it needs tls.client_ca or proxy_protocol"));
        }
        if listener.default_role.is_some() && !listener.certificate_login {
            return Err(
                section.error("default_role", "is for clients that log in by certificate: remove certificate_login")
            );
        }
        listeners.push(listener);
    }
    Ok(listeners)
}

fn trusted_proxies(section: &Section) -> Result<Option<Vec<IpNet>>, ConfigError> {
    let network = |text: &str| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map_err(|_| "write an IP address or a network, such as \"10.0.0.0/24\"")
    };
    let listed = section.get("trusted_proxies", list(parsed(network)))?.filter(|listed| !listed.is_empty());
    match (section.get("proxy_protocol", flag)?.unwrap_or(false), listed) {
        (true, None) => {
            Err(section.error("trusted_proxies", "is missing: a header can claim anything, so list who may send one"))
        }
        (false, Some(_)) => Err(section.error("trusted_proxies", "needs proxy_protocol = true")),
        (_, listed) => Ok(listed),
    }
}

fn default_listener(protocol: &'static Descriptor) -> Option<ListenerConfig> {
    Some(ListenerConfig {
        bind: (Ipv4Addr::LOCALHOST, protocol.default_port?).into(),
        service: Service { protocol, options: ListenerOptions::default() },
        tls: None,
        interface: None,
        origins: None,
        certificate_login: true,
        default_role: None,
        namespace: None,
        trusted_proxies: None,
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

fn service(section: &Section, access: &Access) -> Result<Service, ConfigError> {
    let choices: Vec<_> = lanemq_protocols::ALL.iter().map(|protocol| (protocol.name, protocol)).collect();
    let protocol = section.require("protocol", choice(&choices))?;
    for other in lanemq_protocols::ALL.iter().filter_map(|other| other.listener_keys.as_ref()) {
        if let Some(key) = other.keys.iter().find(|key| section.has(key) && !own_keys(protocol).contains(key)) {
            return Err(section.error(key, other.if_misplaced));
        }
    }
    let options = match &protocol.listener_keys {
        Some(own) => (own.read)(&Entry { section, access }).map_err(|error| section.error(error.key, error.message))?,
        None => ListenerOptions::default(),
    };
    Ok(Service { protocol, options })
}

/// Shows a listener's keys to its protocol.
struct Entry<'a> {
    section: &'a Section<'a>,
    access: &'a Access,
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
        if !self.access.users.contains_key(&user) {
            return Err(KeyError::new(key, format!("there is no user {user:?}: add it under [[users]]")));
        }
        Ok(Some(user))
    }
}

fn tls(listener: &Section, base: &Path) -> Result<TlsFiles, ConfigError> {
    let section = listener.table("tls", &["cert", "key", "client_ca", "crl"])?;
    let path = |value: &_| text(value).map(|path| base.join(path));
    let files = TlsFiles {
        cert: section.require("cert", path)?,
        key: section.require("key", path)?,
        client_ca: section.get("client_ca", path)?,
        crl: section.get("crl", path)?,
    };
    if files.crl.is_some() && files.client_ca.is_none() {
        return Err(section.error("crl", "revokes the certificates of clients, so it needs client_ca"));
    }
    Tls::check(&files).map_err(|fault| section.error(fault.key, fault.message))?;
    Ok(files)
}
