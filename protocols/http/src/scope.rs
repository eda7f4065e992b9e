//! Finds the namespace that a request is about.

use axum::http::{Request, StatusCode, Uri};
use lanemq_runtime::{Admitted, Namespaces, Peer, Served};

use crate::error::ApiError;
use crate::{PREFIX, auth};

pub const PARAMETER: &str = "namespace";

/// Says where a request came from, and where it goes.
#[derive(Clone)]
pub struct RequestSource {
    pub served: Served,
    pub peer: Peer,
    /// The route is about the whole broker, so rights within a namespace do not count.
    pub is_about_broker: bool,
    pub has_named_namespace: bool,
    /// This is there if the caller had to log in to find its namespace.
    pub admitted: Option<Admitted>,
}

/// These take no namespace. `route` is what follows the API's prefix.
pub fn is_only_about_broker(route: &str) -> bool {
    ["/users", "/roles", "/cluster/members", "/reload", "/namespaces", "/login", "/openapi.json"]
        .iter()
        .any(|start| route.starts_with(start))
}

fn named_in(uri: &Uri) -> Result<Option<String>, ApiError> {
    let pairs = axum::extract::Query::<Vec<(String, String)>>::try_from_uri(uri).map_err(ApiError::bad_request)?.0;
    let mut named = pairs.into_iter().filter(|(key, _)| key == PARAMETER).map(|(_, name)| name);
    match (named.next(), named.next()) {
        (name, None) => Ok(name),
        _ => Err(ApiError::bad_request("the query names more than one namespace")),
    }
}

pub fn not_in_namespace(name: &str) -> ApiError {
    ApiError(StatusCode::FORBIDDEN, format!("there is no namespace {name:?}, or the user has no rights in it"))
}

pub async fn of(request: &Request<()>, namespaces: &Namespaces, peer: &Peer) -> Result<RequestSource, ApiError> {
    let (path, named) = (request.uri().path(), named_in(request.uri())?);
    let route = path.strip_prefix(PREFIX);
    if named.is_some() && route.is_some_and(is_only_about_broker) {
        return Err(ApiError::bad_request("this route is about the whole broker, and takes no namespace"));
    }
    let mut source = RequestSource {
        served: namespaces.default().clone(),
        peer: peer.clone(),
        is_about_broker: route.is_some_and(|route| is_only_about_broker(route) || route.starts_with("/cluster")),
        has_named_namespace: named.is_some(),
        admitted: None,
    };
    let goes_home = namespaces.has_others() && !source.is_about_broker && (route.is_some() || path == "/metrics");
    // The console's own files are the same for all, and its address may name a namespace before anybody has logged in.
    if (named.is_some() && (route.is_some() || path == "/metrics" || path == "/readyz")) || goes_home {
        // A stranger must not learn which namespaces there are.
        let admitted = auth::log_in(namespaces, peer, request.headers()).await?;
        let name = named.as_deref().unwrap_or(&admitted.reach.home);
        source.served =
            namespaces.get(name).filter(|_| admitted.reach.includes(name)).ok_or_else(|| not_in_namespace(name))?;
        source.admitted = Some(admitted);
    }
    Ok(source)
}
