//! Lets a socket's address keep its IPv6 scope, which serde's own compact form leaves out.

use std::net::SocketAddr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<S: Serializer>(address: &SocketAddr, serializer: S) -> Result<S::Ok, S::Error> {
    (address, if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 }).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let (mut address, scope) = Deserialize::deserialize(deserializer)?;
    if let SocketAddr::V6(address) = &mut address {
        address.set_scope_id(scope);
    }
    Ok(address)
}
