//! The bridges of the configuration.

use axum::{Extension, Json};
use lanemq_runtime::bridges::{Bridge, Bridges};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::schema::Page;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_bridges))
}

/// All bridges, with their state and their last error.
#[utoipa::path(get, path = "/bridges", tag = "broker", responses((status = OK, body = Page<Bridge>)))]
async fn list_bridges(Extension(bridges): Extension<Bridges>) -> Json<Page<Bridge>> {
    Json(Page { items: bridges.iter().map(|bridge| bridge.lock().clone()).collect(), next: None })
}
