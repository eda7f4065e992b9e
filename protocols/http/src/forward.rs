//! Forwards requests to the leader of their namespace, except those about the node that was asked.

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use lanemq_core::Name;
use lanemq_runtime::Served;
use lanemq_runtime::cluster::Relay;
use parking_lot::Mutex;

use crate::PREFIX;
use crate::error::ApiError;

/// Forwards the requests of one connection.
pub struct Forwarder {
    preamble: Vec<u8>,
    idle_connection: Mutex<Option<Leader>>,
}

pub struct Leader {
    namespace: Name,
    requests: SendRequest<Incoming>,
}

pub fn is_for_leader(request: &Request<Incoming>) -> bool {
    request
        .uri()
        .path()
        .strip_prefix(PREFIX)
        .is_some_and(|route| !matches!(route, "/cluster" | "/reload" | "/namespaces" | "/login" | "/openapi.json"))
}

impl Forwarder {
    pub fn new(preamble: Vec<u8>) -> Self {
        Self { preamble, idle_connection: Mutex::default() }
    }

    /// Returns `None` if this node has to answer.
    pub async fn leader(&self, served: &Served) -> Option<Leader> {
        let (idle_connection, namespace) = (self.idle_connection.lock().take(), served.namespace.name().clone());
        if let Some(mut leader) = idle_connection.filter(|leader| leader.namespace == namespace)
            && leader.requests.ready().await.is_ok()
        {
            return Some(leader);
        }
        let Relay { link, leader_lost } = served.cluster.clone()?.relay(self.preamble.clone()).await?;
        let (requests, connection) = handshake(TokioIo::new(link)).await.ok()?;
        tokio::spawn(futures_util::future::select(connection, leader_lost));
        Some(Leader { namespace, requests })
    }

    pub async fn forward(&self, mut leader: Leader, request: Request<Incoming>) -> Response {
        let Ok(response) = leader.requests.send_request(request).await else {
            let cause = "the leader was lost before it answered, and may or may not have done this: try again";
            return ApiError(StatusCode::SERVICE_UNAVAILABLE, cause.into()).into_response();
        };
        // A node that no longer leads is not asked again.
        let still_leads = response.status() != StatusCode::SERVICE_UNAVAILABLE;
        *self.idle_connection.lock() = still_leads.then_some(leader);
        response.map(Body::new)
    }
}
