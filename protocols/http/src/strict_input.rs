//! Refuses a request that comes with input which its route does not read.
//!
//! Otherwise `purge?group=A` would empty the whole queue.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use serde_json::{Map, Value};
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa_axum::router::OpenApiRouter;

use crate::error::ApiError;
use crate::{PREFIX, json_body, scope};

/// Says what one route reads.
struct AllowedInput {
    query_keys: Vec<String>,
    has_body: bool,
}

impl AllowedInput {
    fn of(operation: &Operation) -> Self {
        let mut query_keys = Vec::new();
        for parameter in operation.parameters.iter().flatten() {
            if let RefOr::T(parameter) = parameter
                && parameter.parameter_in == ParameterIn::Query
            {
                query_keys.push(parameter.name.clone());
            }
        }
        Self { query_keys, has_body: operation.request_body.is_some() }
    }
}

type ByRoute = HashMap<(Method, String), AllowedInput>;

/// What each route reads is taken from its OpenAPI description, so the two cannot drift apart.
pub fn enforce(routes: OpenApiRouter) -> OpenApiRouter {
    let mut by_route = ByRoute::new();
    for (path, item) in &routes.get_openapi().paths.paths {
        for (method, operation) in [
            (Method::GET, &item.get),
            (Method::POST, &item.post),
            (Method::PUT, &item.put),
            (Method::PATCH, &item.patch),
            (Method::DELETE, &item.delete),
        ] {
            if let Some(operation) = operation {
                by_route.insert((method, format!("{PREFIX}{path}")), AllowedInput::of(operation));
            }
        }
    }
    routes.route_layer(from_fn_with_state(Arc::new(by_route), check))
}

async fn check(
    State(by_route): State<Arc<ByRoute>>,
    path: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some(allowed) = by_route.get(&(request.method().clone(), path.as_str().to_owned())) else {
        return Ok(next.run(request).await);
    };
    let Query(query) = Query::<HashMap<String, String>>::try_from_uri(request.uri()).map_err(ApiError::bad_request)?;
    if let Some(key) = query.keys().find(|key| !allowed.query_keys.contains(key) && *key != scope::PARAMETER) {
        let known = if allowed.query_keys.is_empty() { "none".into() } else { allowed.query_keys.join(", ") };
        return Err(ApiError::bad_request(format!("this route takes no {key:?} in its query; it takes {known}")));
    }
    if !allowed.has_body {
        let body = std::mem::replace(request.body_mut(), Body::empty());
        let text = json_body::object(body, 1024, "1 KiB").await?;
        if !serde_json::from_slice::<Map<String, Value>>(&text).is_ok_and(|fields| fields.is_empty()) {
            return Err(ApiError::bad_request("this route takes no body"));
        }
    }
    Ok(next.run(request).await)
}
