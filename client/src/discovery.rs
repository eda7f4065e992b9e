//! Announcing listeners over mDNS, and finding them. Anybody on the network can announce anything.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::select_all;
use mdns_sd::{ResolvedService, ServiceDaemon, ServiceEvent, ServiceInfo};

/// This is the TXT key for the broker's name. The nodes of a cluster share it.
const NAME: &str = "lanemq";
const MAX_FOUND: usize = 10_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub name: String,
    pub scheme: String,
    pub address: SocketAddr,
}

/// Dropping it says goodbye, and ends its thread.
pub struct Mdns(ServiceDaemon);

impl Drop for Mdns {
    fn drop(&mut self) {
        let _ = self.0.shutdown();
    }
}

impl Mdns {
    pub fn start() -> Result<Self> {
        ServiceDaemon::new().map(Self).context("cannot use mDNS")
    }

    /// `instance` tells this node from others of the same name.
    pub fn announce(&self, name: &str, instance: &str, scheme: &str, address: SocketAddr) -> Result<()> {
        let Some((_, service)) = service_types().into_iter().find(|(known, _)| known == scheme) else { return Ok(()) };
        let fixed = Some(address.ip()).filter(|ip| !ip.is_unspecified());
        let instance = format!("{instance}-{}", address.port());
        let addresses = Vec::from_iter(fixed);
        let info = ServiceInfo::new(
            service,
            &instance,
            &format!("{instance}.local."),
            &addresses[..],
            address.port(),
            &[(NAME, name)][..],
        )?;
        Ok(self.0.register(if fixed.is_some() { info } else { info.enable_addr_auto() })?)
    }

    /// Returns all that is announced within `wait`.
    pub async fn browse(&self, wait: Duration) -> Result<Vec<Found>> {
        let mut streams = Vec::new();
        for (scheme, service) in service_types() {
            streams.push(self.0.browse(service)?.into_stream().map(move |event| (scheme.clone(), event)));
        }
        let mut events = select_all(streams);
        let mut found = Vec::new();
        let listening = async {
            while found.len() < MAX_FOUND
                && let Some((scheme, event)) = events.next().await
            {
                if let ServiceEvent::ServiceResolved(service) = event {
                    found.extend(listeners(&scheme, &service));
                }
            }
        };
        let _ = tokio::time::timeout(wait, listening).await;
        found.sort();
        found.dedup();
        Ok(found)
    }
}

/// Returns each scheme with the mDNS service type that announces it.
fn service_types() -> Vec<(String, &'static str)> {
    let mut types = Vec::new();
    for protocol in lanemq_protocols::ALL {
        for (has_tls, service) in [(false, protocol.mdns_service), (true, protocol.mdns_tls_service)] {
            if let Some(service) = service {
                types.push((protocol.scheme(has_tls), service));
            }
        }
    }
    types
}

fn listeners(scheme: &str, service: &ResolvedService) -> Vec<Found> {
    let Some(name) = service.get_property_val_str(NAME) else { return Vec::new() };
    // A link-local address cannot be written in a URL without its interface.
    let is_usable = |ip: &IpAddr| !ip.is_loopback() && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let addresses = service.addresses.iter().map(|address| address.to_ip_addr()).filter(is_usable);
    addresses.map(|ip| Found { name: name.into(), scheme: scheme.into(), address: (ip, service.port).into() }).collect()
}
