//! Serves HTTP connections, and passes each request to the routes or to the cluster's leader.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::http::{Request, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lanemq_core::Name;
use lanemq_runtime::cluster::BoxFuture;
use lanemq_runtime::{Namespaces, Peer, Process, RequestServer, Stopped, Transport};
use parking_lot::Mutex;

use crate::error::ApiError;
use crate::forward::{self, Forwarder};
use crate::login_cookie::LoginCookies;
use crate::namespace_state::NamespaceState;
use crate::{routes, scope};

/// One serves all HTTP listeners of a broker, so that a lease can be settled through any.
#[derive(Clone)]
pub struct Api {
    routes: TowerToHyperService<Router>,
    namespaces: Namespaces,
    states: Arc<Mutex<HashMap<Name, Arc<NamespaceState>>>>,
    cookies: Arc<LoginCookies>,
}

impl Api {
    pub fn new(namespaces: Namespaces, process: Arc<dyn Process>) -> Self {
        let routes = routes::all().layer(Extension(namespaces.clone())).layer(Extension(process));
        let cookies = Arc::new(LoginCookies::random());
        let routes = TowerToHyperService::new(routes.layer(Extension(cookies.clone())));
        Self { routes, namespaces, states: Arc::default(), cookies }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        peer: &Peer,
        forwarder: Option<&Forwarder>,
    ) -> Result<Response, ApiError> {
        let (mut head, body) = request.into_parts();
        if let Some(authorization) = self.cookies.authorization_in(&head.headers) {
            head.headers.entry(header::AUTHORIZATION).or_insert(authorization);
        }
        // Browsers take the names `.` and `..` out of a path, unless they end in a NUL, which no real name has.
        if head.uri.path().contains(".%00") {
            let names = head.uri.path().split('/').map(|name| match name {
                ".%00" => "%2E",
                "..%00" => "%2E%2E",
                _ => name,
            });
            let plain = format!("{}?{}", names.collect::<Vec<_>>().join("/"), head.uri.query().unwrap_or_default());
            head.uri = plain.parse().map_err(ApiError::bad_request)?;
        }
        let head = Request::from_parts(head, ());
        let source = scope::of(&head, &self.namespaces, peer).await?;
        let mut request = head.map(|()| body);
        if source.served.cluster.is_some() && forward::is_for_leader(&request) {
            if let Some(forwarder) = forwarder
                && let Some(leader) = forwarder.leader(&source.served).await
            {
                return Ok(forwarder.forward(leader, request).await);
            }
            if !source.served.namespace.shard().is_leading() {
                // Only an admin or a monitor is told the members' names.
                let may_know = source
                    .admitted
                    .is_some_and(|admitted| admitted.is_open || admitted.is_admin || admitted.is_monitor);
                let mut error = ApiError::from(Stopped::NoLeader);
                if let Some(problem) = source.served.cluster.and_then(|cluster| cluster.problem()).filter(|_| may_know)
                {
                    error.1 = format!("the namespace {:?} has no leader: {problem}", source.served.namespace.name());
                }
                return Err(error);
            }
        }
        request.extensions_mut().insert(source.served.cluster.clone());
        let state = self.states.lock().entry(source.served.namespace.name().clone()).or_default().clone();
        request.extensions_mut().insert(state.leases.clone());
        request.extensions_mut().insert(state);
        request.extensions_mut().insert(source);
        let Ok(response) = self.routes.call(request).await;
        Ok(response)
    }

    async fn run(self, stream: Box<dyn Transport>, peer: Peer, preamble: Option<Vec<u8>>) {
        let mut http = hyper::server::conn::http1::Builder::new();
        let limits = self.namespaces.default().namespace.limits();
        // The node that forwards keeps the time. Two clocks would race.
        http.timer(TokioTimer::new()).header_read_timeout(preamble.is_some().then_some(limits.handshake_timeout));
        http.max_buf_size(limits.pre_login_size.max(8192));
        let forwarder = preamble.map(Forwarder::new);
        let service = service_fn(|request: Request<Incoming>| async {
            let is_from_page = request.headers().contains_key("x-requested-with");
            let mut response = match self.answer(request, &peer, forwarder.as_ref()).await {
                Ok(response) => response,
                Err(error) => routes::add_security_headers(error.into_response()).await,
            };
            // The browser would open a password dialog of its own over the console's.
            if is_from_page {
                response.headers_mut().remove(header::WWW_AUTHENTICATE);
            }
            Ok::<_, Infallible>(response)
        });
        // hyper has answered a malformed request by then.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }
}

impl RequestServer for Api {
    fn serve(&self, stream: Box<dyn Transport>, peer: Peer, preamble: Option<Vec<u8>>) -> BoxFuture<()> {
        Box::pin(self.clone().run(stream, peer, preamble))
    }
}
