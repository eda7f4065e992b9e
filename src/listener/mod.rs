//! Accepts connections, and takes each through TLS and WebSocket to its protocol or to the cluster's leader.

mod acceptor;
mod admission;
mod preamble;
mod relay;
mod sibling;
mod tcp;
mod udp;
mod websocket;

use std::io;
use std::net::SocketAddr;

pub(crate) use acceptor::Acceptor;
pub(crate) use admission::Admission;
pub(crate) use tcp::{Listener, open_socket};
pub(crate) use udp::UdpListener;

use crate::Error;
use crate::config::ListenerConfig;

/// Says where a broker listens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listening {
    /// This is the listener's `protocol`, such as `amqp` or `mqtt`, with an `s` after it under TLS.
    pub scheme: String,
    /// It has the real port, where the configuration said 0.
    pub address: SocketAddr,
}

fn cannot_listen(config: &ListenerConfig, error: &io::Error) -> Error {
    let protocol = config.service.protocol.name;
    let bind = config.bind;
    Error(format!("cannot listen for {protocol} on {bind}: {error}; free it, or set `bind` under [[listeners]]"))
}
