//! Serves HTTP connections, and passes each request to the routes or to the cluster's leader.

use std::sync::Arc;

use axum::response::IntoResponse;
use axum::{Extension, Router};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lanemq_runtime::{Node, Peer, Process, RequestServer, Serving, Stopped, Transport};

use crate::auth::RequestSource;
use crate::error::ApiError;
use crate::forward::{self, Forwarder};
use crate::leases::Leases;
use crate::{MaybeCluster, routes};

/// One serves all HTTP listeners of a broker, so that a lease can be settled through any.
#[derive(Clone)]
pub struct Api {
    routes: TowerToHyperService<Router>,
    node: Node,
    cluster: MaybeCluster,
}

impl Api {
    pub fn new(node: Node, cluster: MaybeCluster, process: Arc<dyn Process>) -> Self {
        let routes = routes::all()
            .layer(Extension(Arc::new(Leases::default())))
            .layer(Extension(cluster.clone()))
            .layer(Extension(process));
        Self { routes: TowerToHyperService::new(routes), node, cluster }
    }

    async fn run(self, stream: Box<dyn Transport>, peer: Peer, preamble: Option<Vec<u8>>) {
        let mut http = hyper::server::conn::http1::Builder::new();
        let limits = self.node.limits();
        // The node that forwards keeps the time. Two clocks would race.
        http.timer(TokioTimer::new()).header_read_timeout(preamble.is_some().then_some(limits.handshake_timeout));
        http.max_buf_size(limits.pre_login_size.max(8192));
        let forwarder = self.cluster.clone().zip(preamble).map(|(cluster, preamble)| Forwarder::new(cluster, preamble));
        let service = service_fn(|mut request: hyper::Request<_>| async {
            let is_for_leader = forward::is_for_leader(&request);
            if let Some(forwarder) = &forwarder
                && is_for_leader
                && let Some(leader) = forwarder.leader().await
            {
                return Ok(forwarder.forward(leader, request).await);
            }
            let shard = self.node.shard();
            if is_for_leader && self.cluster.is_some() && !shard.is_leading() {
                return Ok(ApiError::from(Stopped::NoLeader).into_response());
            }
            request.extensions_mut().insert(RequestSource { shard, peer: peer.clone() });
            self.routes.call(request).await
        });
        // hyper has answered a malformed request by then.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }
}

impl RequestServer for Api {
    fn serve(&self, stream: Box<dyn Transport>, peer: Peer, preamble: Option<Vec<u8>>) -> Serving {
        Box::pin(self.clone().run(stream, peer, preamble))
    }
}
