//! From a stream whose TLS has ended to its adapter, here or on the cluster's leader.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use lanemq_amqp::Amqp;
use lanemq_http::Api;
use lanemq_mqtt::Mqtt;
use lanemq_runtime::bridges::Bridges;
use lanemq_runtime::cluster::{Cluster, Later};
use lanemq_runtime::{Node, Peer, Transport, log_limit, serve};
use lanemq_tcp::{JsonLines, Raw};
use tokio::time::Instant;

use super::{Admission, Origins, relay, websocket};
use crate::config::Service;

pub type Serving = Later<()>;

/// All that a listener has found out about a connection.
pub struct Arrival {
    pub service: Service,
    pub peer: Peer,
    pub is_websocket: bool,
    pub origins: Origins,
    pub accepted_at: Instant,
}

pub struct Door {
    pub(super) node: Node,
    api: Api,
    cluster: Option<Arc<dyn Cluster>>,
    pub admission: Arc<Admission>,
}

impl Door {
    pub fn new(
        node: Node,
        cluster: Option<Arc<dyn Cluster>>,
        bridges: Bridges,
        admission: Arc<Admission>,
    ) -> Arc<Self> {
        Arc::new(Self { api: Api::new(node.clone(), cluster.clone(), bridges), node, cluster, admission })
    }

    pub(super) async fn in_time(
        &self,
        peer: SocketAddr,
        opening: impl Future<Output = io::Result<Serving>>,
    ) -> Option<Serving> {
        let limit = self.node.limits().handshake_timeout;
        let cause = match tokio::time::timeout(limit, opening).await {
            Ok(Ok(serving)) => return Some(serving),
            // A load balancer's probe connects and leaves.
            Ok(Err(error)) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                return None;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no login within limits.handshake_timeout ({limit:?})"),
        };
        if log_limit::ENDINGS.allows() {
            tracing::warn!(%peer, cause, "closing a connection");
        }
        None
    }

    pub(super) async fn take(&self, stream: impl Transport, arrival: Arrival) -> io::Result<Serving> {
        // The API decides for each request who answers it.
        if arrival.service == Service::Http {
            let preamble = relay::preamble(&arrival, self.has_users())?;
            return Ok(Box::pin(self.api.clone().serve(stream, arrival.peer, Some(preamble))));
        }
        if let Some(cluster) = &self.cluster
            && let Some(leader) = cluster.clone().relay(relay::preamble(&arrival, self.has_users())?).await
        {
            return Ok(Box::pin(relay::pass_on(stream, leader)));
        }
        self.take_here(stream, arrival).await
    }

    /// Serves a client of another node.
    pub async fn host(self: Arc<Self>, preamble: bytes::Bytes, stream: Box<dyn Transport>) {
        let Some((arrival, expects_users)) = relay::arrival(&preamble) else {
            return self
                .admission
                .warn(format_args!("another node has relayed a kind of client that this one does not know"));
        };
        if expects_users && !self.has_users() {
            return self
                .admission
                .warn(format_args!("refusing the client of a node that has users, because this one has none"));
        }
        let Some(_pass) = self.admission.admit(arrival.peer.address.ip()) else { return };
        if let Some(serving) = Box::pin(self.in_time(arrival.peer.address, self.take_here(stream, arrival))).await {
            serving.await;
        }
    }

    pub(super) fn has_leader(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.view().problem.is_none())
    }

    fn has_users(&self) -> bool {
        !self.node.engine().users().secrets.is_empty()
    }

    async fn take_here(&self, stream: impl Transport, arrival: Arrival) -> io::Result<Serving> {
        if !arrival.is_websocket {
            return Ok(self.serve(stream, arrival));
        }
        let subprotocols = if arrival.service == Service::Amqp { websocket::AMQP } else { websocket::MQTT };
        let handshake =
            websocket::Handshake { subprotocols, origins: arrival.origins.clone(), peer: arrival.peer.address };
        Ok(self.serve(Box::pin(websocket::accept(Box::new(stream), self.node.limits(), handshake)).await?, arrival))
    }

    fn serve(&self, stream: impl Transport, Arrival { service, peer, accepted_at, .. }: Arrival) -> Serving {
        let engine = &self.node.engine();
        let context = engine.context().clone();
        match service {
            Service::Amqp => Box::pin(serve(engine, stream, Amqp::new(context, &peer), peer, accepted_at)),
            Service::Mqtt => Box::pin(serve(engine, stream, Mqtt::new(context), peer, accepted_at)),
            Service::Tcp => Box::pin(serve(engine, stream, JsonLines::new(context, &peer), peer, accepted_at)),
            Service::Raw { to, framing, .. } => {
                Box::pin(serve(engine, stream, Raw::new(context, &peer, to, framing), peer, accepted_at))
            }
            Service::Http => Box::pin(self.api.clone().serve(stream, peer, None)),
        }
    }
}
