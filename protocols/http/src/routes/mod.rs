//! Every route, behind the checks that it needs.

mod accounts;
mod backup;
mod browse;
mod clients;
mod cluster;
mod console;
mod exchanges;
mod groups;
mod login;
mod metrics;
mod moves;
mod namespaces;
mod overview;
mod process;
mod queues;
mod receive;
mod replays;
mod send;
mod settings;
mod tally;
mod traces;
mod transactions;

use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn, map_response};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;

use crate::error::ApiError;
use crate::{PREFIX, auth, error, openapi, strict_input};

/// The answer of a change that has nothing to tell.
#[derive(Serialize, ToSchema)]
struct Done {}

/// How many messages or lanes a change has reached.
#[derive(Serialize, ToSchema)]
struct Count {
    count: u64,
}

pub fn all() -> Router {
    let management = OpenApiRouter::new()
        .merge(overview::routes())
        .merge(queues::routes())
        .merge(settings::routes())
        .merge(exchanges::routes())
        .merge(groups::routes())
        .merge(browse::routes())
        .merge(moves::routes())
        .merge(replays::routes())
        .merge(clients::routes())
        .merge(transactions::routes())
        .merge(traces::routes())
        .merge(backup::routes().route_layer(from_fn(auth::admins_only)))
        .merge(accounts::routes())
        .merge(cluster::routes())
        .merge(process::routes());
    let for_all_users =
        send::routes().merge(receive::routes()).merge(browse::user_routes()).merge(namespaces::routes());
    let management = strict_input::enforce(management).route_layer(from_fn(auth::operators_only));
    let (for_anybody, login_described) =
        OpenApiRouter::new().nest(PREFIX, strict_input::enforce(login::routes())).split_for_parts();
    let (api, mut described) =
        OpenApiRouter::new().nest(PREFIX, management.merge(strict_input::enforce(for_all_users))).split_for_parts();
    described.merge(login_described);
    api.route("/api/v1/openapi.json", get(Json(openapi::complete(described))))
        .route("/metrics", get(metrics::scrape).route_layer(from_fn(auth::operators_only)))
        .fallback(async || ApiError(StatusCode::NOT_FOUND, "there is no such route: see /api/v1/openapi.json".into()))
        .method_not_allowed_fallback(async || {
            ApiError(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method".into())
        })
        .layer(from_fn(auth::authenticate))
        .merge(for_anybody)
        .merge(console::routes())
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(overview::ready))
        .route("/readyz/member", get(overview::ready_as_member))
        .layer(map_response(error::as_json))
        .layer(map_response(add_security_headers))
}

/// Should a user's text ever reach a page as markup, it still cannot run or load anything.
pub async fn add_security_headers(mut response: Response) -> Response {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
