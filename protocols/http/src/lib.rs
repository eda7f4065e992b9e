//! The HTTP listener: health, and what an operator needs for a parked group.
//!
//! This crate is internal to lanemq and has no stable API.

mod guard;
mod problem;
mod queues;

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lanemq_runtime::{Engine, Peer};
use tokio::io::{AsyncRead, AsyncWrite};

use problem::Problem;

#[derive(Clone)]
struct Caller {
    engine: Engine,
    peer: Peer,
}

/// Runs one connection to its end.
pub async fn serve(engine: Engine, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(engine.limits().handshake_timeout);
    http.max_buf_size(engine.limits().pre_login_size.max(8192));
    let service = TowerToHyperService::new(routes(Caller { engine, peer }));
    // hyper has answered a malformed request by then.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

fn routes(caller: Caller) -> Router {
    Router::new()
        .route("/api/v1/queues/{name}", get(queues::show))
        .route("/api/v1/queues/{name}/groups/{group}/resume", post(queues::resume))
        .route("/api/v1/queues/{name}/groups/{group}/replay", post(queues::replay))
        .fallback(async || Problem(StatusCode::NOT_FOUND, "there is no such route".into()))
        .layer(middleware::from_fn_with_state(caller.clone(), guard::admit))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(queues::ready))
        .with_state(caller)
}
