//! The HTTP listener: sending and receiving, management, metrics and the console.
//!
//! This crate is internal to lanemq and has no stable API.

mod console;
mod description;
mod given;
mod guard;
mod leases;
mod metrics;
mod paging;
mod problem;
mod routes;
mod unasked;

use std::sync::Arc;

use axum::{Extension, Router};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lanemq_runtime::{Engine, Peer};
use tokio::io::{AsyncRead, AsyncWrite};

use guard::Visitor;

/// One serves all HTTP listeners of a broker, so that a lease can be settled through any.
#[derive(Clone)]
pub struct Api(TowerToHyperService<Router>);

impl Default for Api {
    fn default() -> Self {
        Self(TowerToHyperService::new(routes::all().layer(Extension(Arc::new(leases::Leases::default())))))
    }
}

impl Api {
    /// Runs one connection to its end.
    pub async fn serve(self, engine: Engine, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(engine.limits().handshake_timeout);
        http.max_buf_size(engine.limits().pre_login_size.max(8192));
        let service = service_fn(|mut request: hyper::Request<_>| {
            request.extensions_mut().insert(Visitor { engine: engine.clone(), peer: peer.clone() });
            self.0.call(request)
        });
        // hyper has answered a malformed request by then.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }
}
