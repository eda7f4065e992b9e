//! `[[listeners]]`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use lanemq_core::{Address, Name};
use lanemq_runtime::Users;
use lanemq_tcp::Framing;

use super::section::{Problem, Section};
use super::values::{choice, list, parsed, text};
use crate::listener::{Tls, origins};

const RAW_KEYS: [&str; 3] = ["to", "framing", "user"];
const DEFAULTS: [(&str, Service, u16); 4] = [
    ("amqp", Service::Amqp, 5672),
    ("mqtt", Service::Mqtt, 1883),
    ("tcp", Service::Tcp, 5690),
    ("http", Service::Http, 8161),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerConfig {
    pub service: Service,
    pub bind: SocketAddr,
    pub tls: Option<TlsFiles>,
    /// For a multicast `bind`: the address of the interface that joins the group.
    pub interface: Option<Ipv4Addr>,
    /// The sites whose pages may open a WebSocket.
    pub origins: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Service {
    Amqp,
    Mqtt,
    Tcp,
    Raw { to: Address, framing: Framing, user: Option<Name> },
    Http,
}

impl Service {
    pub fn is_udp(&self) -> bool {
        matches!(self, Self::Raw { framing: Framing::Datagram, .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

pub fn read(top: &Section, base: &Path, users: &Users) -> Result<Vec<ListenerConfig>, Problem> {
    if !top.has("listeners") {
        let on_loopback = |(_, service, port)| ListenerConfig {
            service,
            bind: (Ipv4Addr::LOCALHOST, port).into(),
            tls: None,
            interface: None,
            origins: None,
        };
        return Ok(DEFAULTS.map(on_loopback).into());
    }
    let mut listeners: Vec<ListenerConfig> = Vec::new();
    for section in
        top.tables("listeners", &[&["protocol", "bind", "tls", "interface", "origins"][..], &RAW_KEYS].concat())?
    {
        let (service, bind) = (service(&section, users)?, section.need("bind", parsed(socket_address))?);
        if let Some(other) =
            listeners.iter().find(|other| other.service.is_udp() == service.is_udp() && collide(other.bind, bind))
        {
            return Err(
                section.problem("bind", format!("another listener has {} already: give each its own port", other.bind))
            );
        }
        if service.is_udp() && section.has("tls") {
            return Err(section.problem("tls", "UDP has no TLS here: use protocol = \"tcp\""));
        }
        if section.has("interface") && !(service.is_udp() && bind.is_ipv4() && bind.ip().is_multicast()) {
            return Err(section.problem("interface", "needs protocol = \"udp\", and an IPv4 multicast group in `bind`"));
        }
        if section.has("origins") && !matches!(service, Service::Amqp | Service::Mqtt) {
            return Err(section.problem("origins", "is for WebSocket, which needs protocol = \"amqp\" or \"mqtt\""));
        }
        listeners.push(ListenerConfig {
            origins: section.get("origins", list(parsed(origins::parse)))?,
            interface: section.get("interface", parsed(str::parse))?,
            service,
            bind,
            tls: section.has("tls").then(|| tls(&section, base)).transpose()?,
        });
    }
    Ok(listeners)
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

fn service(section: &Section, users: &Users) -> Result<Service, Problem> {
    let defaults = DEFAULTS;
    let mut choices: Vec<_> = defaults.iter().map(|(name, service, _)| (*name, Some(service))).collect();
    choices.push(("udp", None));
    let service = section.need("protocol", choice(&choices))?;
    match (service, RAW_KEYS.into_iter().find(|key| section.has(key))) {
        (Some(service), None) => return Ok(service.clone()),
        (None, _) if section.has("framing") => {
            return Err(section.problem("framing", "a datagram is one message: remove this"));
        }
        (Some(service), Some(key)) if *service != Service::Tcp || !section.has("to") => {
            return Err(
                section.problem(key, "belongs to raw mode, which needs protocol = \"tcp\" or \"udp\", and `to`")
            );
        }
        _ => {}
    }
    let user = section.get("user", text)?.map(Name::from);
    if let Some(user) = user.as_ref().filter(|user| !users.secrets.contains_key(*user)) {
        return Err(section.problem("user", format!("there is no user {user:?}: add it under [[users]]")));
    }
    let framing = section.get("framing", choice(&[("lines", Framing::Lines), ("length", Framing::Length)]))?;
    let framing = if service.is_none() { Framing::Datagram } else { framing.unwrap_or_default() };
    Ok(Service::Raw { to: section.need("to", parsed(Address::parse))?, framing, user })
}

fn tls(listener: &Section, base: &Path) -> Result<TlsFiles, Problem> {
    let section = listener.table("tls", &["cert", "key", "client_ca"])?;
    let path = |value: &_| text(value).map(|path| base.join(path));
    let files = TlsFiles {
        cert: section.need("cert", path)?,
        key: section.need("key", path)?,
        client_ca: section.get("client_ca", path)?,
    };
    Tls::check(&files).map_err(|fault| section.problem(fault.key, fault.message))?;
    Ok(files)
}
