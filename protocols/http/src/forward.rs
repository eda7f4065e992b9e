//! In a cluster the leader answers, but for what is about the node that was asked.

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
use crate::error::Problem;

/// For the requests of one connection.
pub struct Forwarder {
    cluster: Arc<dyn Cluster>,
    preamble: Vec<u8>,
    kept: Mutex<Option<SendRequest<Incoming>>>,
}

pub fn is_for_leader(request: &Request<Incoming>) -> bool {
    request.uri().path().strip_prefix(PREFIX).is_some_and(|route| !matches!(route, "/cluster" | "/openapi.json"))
}

impl Forwarder {
    pub fn new(cluster: Arc<dyn Cluster>, preamble: Vec<u8>) -> Self {
        Self { cluster, preamble, kept: Mutex::default() }
    }

    /// `None` if this node has to answer.
    pub async fn leader(&self) -> Option<SendRequest<Incoming>> {
        let kept = self.kept.lock().take();
        if let Some(mut leader) = kept
            && leader.ready().await.is_ok()
        {
            return Some(leader);
        }
        let Relay { link, lapse, .. } = self.cluster.clone().relay(self.preamble.clone()).await?;
        let (leader, connection) = handshake(TokioIo::new(link)).await.ok()?;
        tokio::spawn(futures_util::future::select(connection, lapse));
        Some(leader)
    }

    pub async fn ask(&self, mut leader: SendRequest<Incoming>, request: Request<Incoming>) -> Response {
        let Ok(response) = leader.send_request(request).await else {
            let cause = "the leader was lost before it answered, and may or may not have done this: try again";
            return Problem(StatusCode::SERVICE_UNAVAILABLE, cause.into()).into_response();
        };
        // A node that no longer leads is not asked again.
        *self.kept.lock() = Some(leader).filter(|_| response.status() != StatusCode::SERVICE_UNAVAILABLE);
        response.map(Body::new)
    }
}
