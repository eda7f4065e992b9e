//! What is known of an MQTT client's connection, and why it has ended.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::Time;

/// Only the broker publishes under this.
pub(crate) const PRESENCE_PREFIX: &str = "$events/clients/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastConnection {
    #[serde(with = "super::scoped_address")]
    pub address: SocketAddr,
    pub terms: ConnectionTerms,
    /// This is when its last packet came, to within a second.
    pub seen_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionTerms {
    /// This is the number in the CONNECT: 3 for MQTT 3.1, 4 for 3.1.1, or 5.
    pub level: u8,
    pub keep_alive: u16,
}

impl ConnectionTerms {
    pub fn version(self) -> &'static str {
        match self.level {
            3 => "3.1",
            4 => "3.1.1",
            _ => "5",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    Disconnect,
    Lost,
    KeepAlive,
    /// The client has broken the protocol or a limit.
    Error,
    TakenOver,
    NotAllowed,
    TokenExpired,
    Operator,
    Shutdown,
    /// The broker has crashed, or the cluster has another leader.
    Restart,
}

impl Departure {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Disconnect => "disconnect",
            Self::Lost => "lost",
            Self::KeepAlive => "keep-alive",
            Self::Error => "error",
            Self::TakenOver => "taken-over",
            Self::NotAllowed => "not-allowed",
            Self::TokenExpired => "token-expired",
            Self::Operator => "operator",
            Self::Shutdown => "shutdown",
            Self::Restart => "restart",
        }
    }
}
