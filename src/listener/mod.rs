//! Accepts connections, and takes each through TLS and WebSocket to its protocol or to the cluster's leader.

mod acceptor;
mod admission;
mod all;
mod connections;
mod idle;
mod preamble;
mod proxy;
mod sibling;
mod tcp;
mod udp;
mod websocket;

use std::net::SocketAddr;

pub(crate) use acceptor::Acceptor;
pub(crate) use admission::Admission;
pub(crate) use all::Listeners;
pub(crate) use idle::IdleConnections;
pub(crate) use tcp::open_socket;

/// Says where a broker listens.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listening {
    /// This is the listener's `protocol`, such as `amqp` or `mqtt`, with an `s` after it under TLS.
    pub scheme: String,
    /// It has the real port, where the configuration said 0.
    pub address: SocketAddr,
}
