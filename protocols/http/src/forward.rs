//! Forwards requests to the cluster's leader, except those about the node that was asked.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use lanemq_runtime::cluster::{Cluster, Relay};
use parking_lot::Mutex;

use crate::PREFIX;
use crate::error::ApiError;

/// Forwards the requests of one connection.
pub struct Forwarder {
    cluster: Arc<dyn Cluster>,
    preamble: Vec<u8>,
    idle_connection: Mutex<Option<SendRequest<Incoming>>>,
}

pub fn is_for_leader(request: &Request<Incoming>) -> bool {
    request
        .uri()
        .path()
        .strip_prefix(PREFIX)
        .is_some_and(|route| !matches!(route, "/cluster" | "/reload" | "/openapi.json"))
}

impl Forwarder {
    pub fn new(cluster: Arc<dyn Cluster>, preamble: Vec<u8>) -> Self {
        Self { cluster, preamble, idle_connection: Mutex::default() }
    }

    /// Returns `None` if this node has to answer.
    pub async fn leader(&self) -> Option<SendRequest<Incoming>> {
        let idle_connection = self.idle_connection.lock().take();
        if let Some(mut leader) = idle_connection
            && leader.ready().await.is_ok()
        {
            return Some(leader);
        }
        let Relay { link, leader_lost } = self.cluster.clone().relay(self.preamble.clone()).await?;
        let (leader, connection) = handshake(TokioIo::new(link)).await.ok()?;
        tokio::spawn(futures_util::future::select(connection, leader_lost));
        Some(leader)
    }

    pub async fn forward(&self, mut leader: SendRequest<Incoming>, request: Request<Incoming>) -> Response {
        let Ok(response) = leader.send_request(request).await else {
            let cause = "the leader was lost before it answered, and may or may not have done this: try again";
            return ApiError(StatusCode::SERVICE_UNAVAILABLE, cause.into()).into_response();
        };
        // A node that no longer leads is not asked again.
        let still_leads = response.status() != StatusCode::SERVICE_UNAVAILABLE;
        *self.idle_connection.lock() = still_leads.then_some(leader);
        response.map(Body::new)
    }
}
