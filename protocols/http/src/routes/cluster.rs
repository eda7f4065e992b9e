//! The members of a cluster.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use lanemq_runtime::cluster::{Change, View};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::MaybeCluster;
use crate::error::{ApiError, ApiResult};
use crate::json_body::JsonBody;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(show_cluster))
        .routes(routes!(add_member, remove_member))
        .routes(routes!(hand_over))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMember {
    /// The host and port of its `[cluster]`.
    address: String,
    /// A member that goes once this one has caught up.
    replaces: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Handover {
    /// By default, the member that is furthest along.
    to: Option<String>,
}

async fn change(cluster: MaybeCluster, change: Change) -> ApiResult<Done> {
    let conflict = |cause| ApiError(StatusCode::CONFLICT, cause);
    let cluster =
        cluster.ok_or_else(|| conflict("this broker runs alone: its configuration has no [cluster]".into()))?;
    cluster.change(change).await.map(|()| Json(Done {})).map_err(conflict)
}

/// The cluster as this node sees it. It answers without a leader too.
#[utoipa::path(get, path = "/cluster", tag = "cluster", responses((status = OK, body = View)))]
async fn show_cluster(Extension(cluster): Extension<MaybeCluster>) -> Json<View> {
    Json(cluster.map(|cluster| cluster.view()).unwrap_or_default())
}

/// Adds a running node with an empty disk. It is a learner until it has caught up.
#[utoipa::path(put, path = "/cluster/members/{name}", tag = "cluster", params(("name" = String, Path)), request_body = NewMember, responses((status = OK, body = Done)))]
async fn add_member(
    Extension(cluster): Extension<MaybeCluster>,
    Path(name): Path<String>,
    JsonBody(NewMember { address, replaces }): JsonBody<NewMember>,
) -> ApiResult<Done> {
    change(cluster, Change::Add { name, address, replaces }).await
}

/// Removes a member other than the leader.
#[utoipa::path(delete, path = "/cluster/members/{name}", tag = "cluster", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn remove_member(Extension(cluster): Extension<MaybeCluster>, Path(name): Path<String>) -> ApiResult<Done> {
    change(cluster, Change::Remove(name)).await
}

/// Makes another member the leader. Clients see a short pause.
#[utoipa::path(post, path = "/cluster/handover", tag = "cluster", request_body = Handover, responses((status = OK, body = Done)))]
async fn hand_over(
    Extension(cluster): Extension<MaybeCluster>,
    JsonBody(Handover { to }): JsonBody<Handover>,
) -> ApiResult<Done> {
    change(cluster, Change::HandOver(to)).await
}
