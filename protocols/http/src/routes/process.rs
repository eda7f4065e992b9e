//! The bridges of the configuration, and reading that again.

use std::sync::Arc;

use axum::{Extension, Json};
use lanemq_runtime::bridges::Bridge;
use lanemq_runtime::{Process, Reloaded};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::schema::Page;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_bridges)).routes(routes!(reload))
}

/// All bridges, with their state and their last error.
#[utoipa::path(get, path = "/bridges", tag = "broker", responses((status = OK, body = Page<Bridge>)))]
async fn list_bridges(
    Extension(caller): Extension<Caller>,
    Extension(process): Extension<Arc<dyn Process>>,
) -> Json<Page<Bridge>> {
    Json(Page { items: process.bridges(caller.shard.namespace_name()), next: None })
}

/// Has the node that is asked read its configuration file again. A bad file changes nothing.
#[utoipa::path(post, path = "/reload", tag = "broker", responses((status = OK, body = Reloaded)))]
async fn reload(Extension(process): Extension<Arc<dyn Process>>) -> ApiResult<Reloaded> {
    process.reload().await.map(Json).map_err(ApiError::bad_request)
}
