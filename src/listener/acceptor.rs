//! Hands a connection whose TLS has ended to its protocol.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use lanemq_core::Accounts;
use lanemq_runtime::{
    Accepted, Descriptor, Limits, Namespace, Namespaces, Peer, Process, RequestServer, Served, Server, Serving, Stream,
    Transport, log_limit,
};
use serde_json::Value;
use tokio::time::Instant;

use super::preamble::Preamble;
use super::{Admission, sibling, websocket};
use crate::origins::Origins;

/// Holds all that a listener has found out about a connection.
pub struct ConnectionInfo {
    pub protocol: &'static Descriptor,
    /// These are the listener's options for the adapter.
    pub options: Value,
    pub peer: Peer,
    pub is_websocket: bool,
    pub origins: Origins,
    pub accepted_at: Instant,
}

pub struct Acceptor {
    namespaces: Namespaces,
    admission: Arc<Admission>,
    /// They are found by the name of their protocol.
    request_servers: HashMap<&'static str, Box<dyn RequestServer>>,
}

impl Acceptor {
    pub fn new(namespaces: Namespaces, process: Arc<dyn Process>, admission: Arc<Admission>) -> Arc<Self> {
        let mut request_servers = HashMap::new();
        for protocol in lanemq_protocols::ALL {
            if let Server::Requests(start) = protocol.server {
                request_servers.insert(protocol.name, start(namespaces.clone(), process.clone()));
            }
        }
        Arc::new(Self { namespaces, admission, request_servers })
    }

    fn default(&self) -> &Namespace {
        &self.namespaces.default().namespace
    }

    /// A namespace that has just been removed turns the client away at its login.
    fn namespace_of(&self, peer: &Peer) -> Served {
        let named = peer.namespace.as_ref().and_then(|name| self.namespaces.get(name));
        named.unwrap_or_else(|| self.namespaces.default().clone())
    }

    pub(super) fn admission(&self) -> &Arc<Admission> {
        &self.admission
    }

    pub(super) fn limits(&self) -> Limits {
        self.default().limits()
    }

    /// Logs why a handshake has failed, and then returns `None`.
    pub(super) async fn within_handshake_timeout<T>(
        &self,
        peer: SocketAddr,
        handshake: impl Future<Output = io::Result<T>>,
    ) -> Option<T> {
        let limit = self.default().limits().handshake_timeout;
        let cause = match tokio::time::timeout(limit, handshake).await {
            Ok(Ok(outcome)) => return Some(outcome),
            // A load balancer's probe connects and leaves.
            Ok(Err(error)) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                return None;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no login within limits.handshake_timeout ({limit:?})"),
        };
        if log_limit::DISCONNECTS.allows() {
            tracing::warn!(%peer, cause, "closing a connection");
        }
        None
    }

    /// Takes a client of one of this node's own listeners.
    pub(super) async fn accept(&self, mut stream: Stream, info: ConnectionInfo) -> io::Result<Serving> {
        let ConnectionInfo { protocol, options, peer, is_websocket, origins, accepted_at } = info;
        let Server::Adapter(mut serve) = protocol.server else {
            let expects_users = self.default().expects_users();
            let preamble =
                serde_json::to_vec(&Preamble { protocol: protocol.name.into(), peer: peer.clone(), expects_users })?;
            let serving = self.request_servers[protocol.name].serve(stream.boxed(), peer, Some(preamble));
            return Ok(Box::pin(async move {
                serving.await;
                None
            }));
        };
        if is_websocket {
            let handshake = websocket::Handshake { protocol, origins, peer: peer.address };
            stream = Stream::Other(Box::pin(websocket::accept(stream.boxed(), &self.limits(), handshake)).await?);
        }
        let mut input = Vec::new();
        if let Some(other) = &protocol.sibling {
            let is_sibling;
            (input, is_sibling) = sibling::read_header(&mut stream, other).await?;
            if is_sibling {
                serve = other.serve;
            }
        }
        let Served { namespace, cluster } = self.namespace_of(&peer);
        if let Some(cluster) = cluster.filter(|_| !namespace.shard().is_serving()) {
            cluster.until_serving().await;
        }
        serve(Accepted {
            namespaces: self.namespaces.clone(),
            shard: namespace.shard(),
            stream,
            input,
            peer,
            options,
            accepted_at,
        })
    }

    /// Serves the requests that another node forwards for one of its clients.
    pub async fn serve_relayed(self: Arc<Self>, preamble: Bytes, stream: Box<dyn Transport>) {
        let preamble = serde_json::from_slice::<Preamble>(&preamble).ok();
        let server = preamble.as_ref().and_then(|preamble| self.request_servers.get(&*preamble.protocol));
        let Some((Preamble { peer, expects_users, .. }, server)) = preamble.zip(server) else {
            self.admission.warn(format_args!("another node has relayed a kind of client that this one does not know"));
            return;
        };
        if expects_users && self.default().directory().is_open() {
            self.admission
                .warn(format_args!("refusing the client of a node that needs users, because this one has none"));
            return;
        }
        let Some(_permit) = self.admission.admit(peer.address.ip(), false) else { return };
        server.serve(stream, peer, None).await;
    }

    pub(super) fn has_leader(&self, peer: &Peer) -> bool {
        self.namespace_of(peer).namespace.shard().is_serving()
    }
}
