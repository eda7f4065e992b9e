//! `[[listeners]]`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use lanemq_core::{Address, Name};
use lanemq_runtime::Users;
use lanemq_tcp::Framing;

use super::section::{Problem, Section};
use super::values::{choice, parsed, text};
use crate::listener::Tls;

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Service {
    Amqp,
    Mqtt,
    Tcp,
    Raw { to: Address, framing: Framing, user: Option<Name> },
    Http,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

pub fn read(top: &Section, base: &Path, users: &Users) -> Result<Vec<ListenerConfig>, Problem> {
    if !top.has("listeners") {
        let on_loopback =
            |(_, service, port)| ListenerConfig { service, bind: (Ipv4Addr::LOCALHOST, port).into(), tls: None };
        return Ok(DEFAULTS.map(on_loopback).into());
    }
    let mut listeners: Vec<ListenerConfig> = Vec::new();
    for section in top.tables("listeners", &[&["protocol", "bind", "tls"][..], &RAW_KEYS].concat())? {
        let (service, bind) = (service(&section, users)?, section.need("bind", parsed(socket_address))?);
        if let Some(other) = listeners.iter().find(|other| collide(other.bind, bind)) {
            return Err(
                section.problem("bind", format!("another listener has {} already: give each its own port", other.bind))
            );
        }
        listeners.push(ListenerConfig {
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
    let service =
        section.need("protocol", choice(&defaults.each_ref().map(|(name, service, _)| (*name, service))))?.clone();
    let Some(key) = RAW_KEYS.into_iter().find(|key| section.has(key)) else { return Ok(service) };
    if service != Service::Tcp || !section.has("to") {
        return Err(section.problem(key, "belongs to raw mode, which needs protocol = \"tcp\" and `to`"));
    }
    let user = section.get("user", text)?.map(Name::from);
    if let Some(user) = user.as_ref().filter(|user| !users.secrets.contains_key(*user)) {
        return Err(section.problem("user", format!("there is no user {user:?}: add it under [[users]]")));
    }
    let framing =
        section.get("framing", choice(&[("lines", Framing::Lines), ("length", Framing::Length)]))?.unwrap_or_default();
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
