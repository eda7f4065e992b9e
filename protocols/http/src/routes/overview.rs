//! The broker as a whole.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use lanemq_core::requests::{GetStats, Ping};
use lanemq_runtime::{Sample, Stopped};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::MaybeCluster;
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::jobs::Job;
use crate::schema::{Backlog, Page};
use crate::scope::RequestSource;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(overview)).routes(routes!(history)).routes(routes!(list_jobs))
}

/// The counts of messages are since the broker started.
#[derive(Serialize, ToSchema)]
struct Overview {
    version: &'static str,
    published: u64,
    delivered: u64,
    refused: u64,
    dropped: u64,
    expired: u64,
    dead_lettered: u64,
    /// What all queues and sessions hold now.
    messages: usize,
    queues: usize,
    sessions: usize,
    /// By protocol.
    connections: BTreeMap<&'static str, usize>,
    memory_bytes: u64,
    memory_by_category: BTreeMap<&'static str, u64>,
    memory_limit_bytes: u64,
    /// Messages wait for memory.
    memory_full: bool,
    /// The messages on disk.
    stored_bytes: u64,
    disk_low: bool,
    /// While the disk is low: the five queues or sessions that hold the most bytes.
    largest_backlogs: Vec<Backlog>,
}

/// The figures of a whole namespace.
#[utoipa::path(get, path = "/overview", tag = "broker", responses((status = OK, body = Overview)))]
async fn overview(Extension(caller): Extension<Caller>) -> ApiResult<Overview> {
    let stats = caller.request(GetStats {}).await?;
    let backlogs = if stats.is_disk_low { caller.shard.largest_backlogs().await? } else { Vec::new() };
    Ok(Json(Overview {
        version: env!("CARGO_PKG_VERSION"),
        published: stats.published,
        delivered: stats.delivered,
        refused: stats.refused,
        dropped: stats.dropped(),
        expired: stats.expired,
        dead_lettered: stats.dead_lettered,
        messages: stats.messages,
        queues: stats.queues,
        sessions: stats.sessions,
        connections: stats.connections.clone(),
        memory_bytes: stats.memory.total(),
        memory_by_category: stats.memory.by_name().collect(),
        memory_full: stats.is_memory_full,
        memory_limit_bytes: stats.memory_limit,
        stored_bytes: caller.shard.stored_bytes(),
        disk_low: stats.is_disk_low,
        largest_backlogs: backlogs.into_iter().map(Backlog::from).collect(),
    }))
}

/// The last hour's figures, five seconds apart and oldest first. They begin afresh at a restart or a failover.
#[utoipa::path(get, path = "/history", tag = "broker", responses((status = OK, body = Page<Sample>)))]
async fn history(Extension(caller): Extension<Caller>) -> Json<Page<Sample>> {
    Json(Page { items: caller.shard.history(), next: None })
}

/// The long changes that are under way. The request that has started one is answered at its end.
#[utoipa::path(get, path = "/jobs", tag = "broker", responses((status = OK, body = Page<Job>)))]
async fn list_jobs(Extension(caller): Extension<Caller>) -> Json<Page<Job>> {
    Json(Page { items: caller.state.jobs.list(), next: None })
}

pub async fn ready(
    Extension(source): Extension<RequestSource>,
    Extension(cluster): Extension<MaybeCluster>,
) -> Result<&'static str, ApiError> {
    match cluster.map(|cluster| cluster.problem()) {
        None => {
            source.served.namespace.shard().admin(Ping {}).await?;
            Ok("ok\n")
        }
        Some(None) => Ok("ok\n"),
        // Anybody may ask here, so the members' names stay out of it.
        Some(Some(_)) => Err(Stopped::NoLeader.into()),
    }
}

pub async fn ready_as_member(
    source: Extension<RequestSource>,
    cluster: Extension<MaybeCluster>,
) -> Result<&'static str, ApiError> {
    let answer = ready(source, cluster.clone()).await?;
    if cluster.0.is_some_and(|cluster| !cluster.is_full_member()) {
        let cause = "this node has no vote, is behind, or is out of a leader's reach: see `lanemq cluster`";
        return Err(ApiError(axum::http::StatusCode::SERVICE_UNAVAILABLE, cause.into()));
    }
    Ok(answer)
}
