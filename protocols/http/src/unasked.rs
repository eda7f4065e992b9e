//! A change is refused if it comes with input that its route does not read. Otherwise
//! `purge?group=A` would empty the whole queue.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use serde_json::{Map, Value};
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::{OpenApi, RefOr};
use utoipa_axum::router::OpenApiRouter;

use crate::given;
use crate::problem::Problem;
use crate::routes::PREFIX;

pub fn refused_by(routes: OpenApiRouter) -> OpenApiRouter {
    let description = Arc::new(routes.get_openapi().clone());
    routes.route_layer(from_fn_with_state(description, refuse))
}

fn operation<'a>(description: &'a OpenApi, request: &Request) -> Option<&'a Operation> {
    let path =
        description.paths.paths.get(request.extensions().get::<MatchedPath>()?.as_str().strip_prefix(PREFIX)?)?;
    match *request.method() {
        Method::POST => path.post.as_ref(),
        Method::PUT => path.put.as_ref(),
        Method::DELETE => path.delete.as_ref(),
        _ => None,
    }
}

async fn refuse(
    State(description): State<Arc<OpenApi>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let Some(operation) = operation(&description, &request) else { return Ok(next.run(request).await) };
    let Query(query) = Query::<HashMap<String, String>>::try_from_uri(request.uri()).map_err(Problem::bad_request)?;
    let is_known = |key: &String| {
        let mut all = operation.parameters.iter().flatten();
        all.any(|each| matches!(each, RefOr::T(each) if each.parameter_in == ParameterIn::Query && each.name == *key))
    };
    if let Some(key) = query.keys().find(|key| !is_known(key)) {
        return Err(Problem::bad_request(format!("this route takes no {key:?} in its query")));
    }
    if operation.request_body.is_none() {
        let text = given::object(std::mem::replace(request.body_mut(), Body::empty()), 1024, "1 KiB").await?;
        if !serde_json::from_slice::<Map<String, Value>>(&text).is_ok_and(|fields| fields.is_empty()) {
            return Err(Problem::bad_request("this route takes no body"));
        }
    }
    Ok(next.run(request).await)
}
