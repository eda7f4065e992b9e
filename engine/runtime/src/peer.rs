//! Who is at the other end of a connection, as far as its listener knows.

use std::net::SocketAddr;

use lanemq_core::Name;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub address: SocketAddr,
    /// This is the user that a client certificate, or the listener's configuration, vouches for.
    pub external_user: Option<Name>,
    /// The listener gives this role to every client with a certificate.
    pub default_role: Option<Name>,
    /// The listener's clients land here, unless their user has a namespace.
    pub namespace: Option<Name>,
}

impl Peer {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, external_user: None, default_role: None, namespace: None }
    }
}
