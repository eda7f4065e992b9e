//! The namespaces that a caller may use.

use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::schema::Page;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_namespaces))
}

#[derive(Serialize, ToSchema)]
struct Namespace {
    name: String,
    /// The caller's requests go here unless they name another.
    home: bool,
}

/// The namespaces in which the caller has rights. Any user may ask.
#[utoipa::path(get, path = "/namespaces", tag = "broker", responses((status = OK, body = Page<Namespace>)))]
async fn list_namespaces(Extension(caller): Extension<Caller>) -> Json<Page<Namespace>> {
    let all = caller.namespaces.all();
    let names = all.iter().map(|served| served.namespace.name()).filter(|name| caller.reach.includes(name));
    let items = names.map(|name| Namespace { name: name.to_string(), home: *name == caller.reach.home }).collect();
    Json(Page { items, next: None })
}
