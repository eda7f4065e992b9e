//! Parses a member's address, without asking DNS.

use tokio_rustls::rustls::pki_types::ServerName;

/// Gives the host and the port.
pub fn split_address(address: &str) -> Result<(&str, u16), &'static str> {
    parse(address).ok_or("write a host and a port, such as \"10.0.0.1:7700\" or \"mq-a.example:7700\"")
}

fn parse(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(bracketed) => bracketed,
        // Without brackets, the end of an IPv6 address could be taken for the port.
        None if host.contains(':') => return None,
        None => host,
    };
    let port: u16 = port.parse().ok()?;
    (port > 0 && ServerName::try_from(host).is_ok()).then_some((host, port))
}
