//! Queues, and what is done to a whole one.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::SweepKind;
use lanemq_core::requests::{CountLanes, GetQueue, ListConsumers, ListQueues, SetPaused};
use lanemq_core::view::{self, EnvelopeRef};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Count, Done};
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::paging::{Paging, Search};
use crate::schema::{Consumer, Page, Queue};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_queues))
        .routes(routes!(show_queue, delete_queue))
        .routes(routes!(list_consumers))
        .routes(routes!(pause_queue))
        .routes(routes!(resume_queue))
        .routes(routes!(purge_queue))
        .routes(routes!(rebalance_queue))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct QueueQuery {
    /// Only the queues that take dead letters.
    dead_letters: Option<bool>,
}

/// Only a message's envelope knows when it came.
pub async fn ages(caller: &Caller, messages: Vec<Option<EnvelopeRef>>) -> Result<Vec<Option<u64>>, ApiError> {
    let now = caller.shard.now();
    Ok(caller.shard.load(messages, move |_, envelope| (now - envelope.arrived_at).0).await?)
}

/// Adds what one look at the core does not show.
pub async fn with_counts_and_ages(caller: &Caller, views: Vec<view::Queue>) -> Result<Vec<view::Queue>, ApiError> {
    let mut queues = Vec::new();
    for mut queue in views {
        while queue.uncounted_from.is_some() {
            queue = *caller.request(CountLanes { view: Box::new(queue) }).await?;
        }
        queues.push(queue);
    }
    let oldest = queues.iter_mut().map(|queue| queue.oldest.take()).collect();
    for (queue, age) in queues.iter_mut().zip(ages(caller, oldest).await?) {
        queue.oldest_age_ms = age;
    }
    Ok(queues)
}

/// Queues, shares and AMQP subscriptions, by name.
#[utoipa::path(get, path = "/queues", tag = "queues", params(Paging, Search, QueueQuery), responses((status = OK, body = Page<Queue>)))]
async fn list_queues(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
    Query(QueueQuery { dead_letters }): Query<QueueQuery>,
) -> ApiResult<Page<Queue>> {
    let only_dead_letters = dead_letters == Some(true);
    let exact = caller.exact_match(&search, |queue| GetQueue { queue }).await;
    let exact = exact.filter(|queue| queue.takes_dead_letters || !only_dead_letters);
    let list = |page| ListQueues { page, only_dead_letters };
    let page = caller.page_with_exact_first(paging.search_request(search)?, exact, |queue| &queue.name, list).await?;
    Ok(Json(view::Page { items: with_counts_and_ages(&caller, page.items).await?, next: page.next }.into()))
}

/// One queue's figures.
#[utoipa::path(get, path = "/queues/{name}", tag = "queues", params(("name" = String, Path)), responses((status = OK, body = Queue)))]
async fn show_queue(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Queue> {
    let queue = *caller.request(GetQueue { queue: name }).await?;
    Ok(Json(with_counts_and_ages(&caller, vec![queue]).await?.remove(0).into()))
}

/// Deletes a queue with its messages, and ends its consumers.
#[utoipa::path(delete, path = "/queues/{name}", tag = "queues", params(("name" = String, Path)), responses((status = OK, body = Count)))]
async fn delete_queue(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: axum::http::HeaderMap,
) -> ApiResult<Count> {
    super::settings::check_unchanged(&caller, &name, &headers).await?;
    Ok(Json(Count { count: caller.sweep(&name, SweepKind::Delete).await? }))
}

/// A queue's consumers, with their share of its lanes.
#[utoipa::path(get, path = "/queues/{name}/consumers", tag = "queues", params(("name" = String, Path), Paging, Search), responses((status = OK, body = Page<Consumer>)))]
async fn list_consumers(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Consumer>> {
    let page = caller.page(paging.search_request(search)?, |page| ListConsumers { queue: name.clone(), page }).await?;
    Ok(Json(page.into()))
}

/// Stops a queue's deliveries. It still takes messages.
#[utoipa::path(post, path = "/queues/{name}/pause", tag = "queues", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn pause_queue(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Done> {
    caller.change(SetPaused { queue: name, is_paused: true }).await?;
    Ok(Json(Done {}))
}

/// Lets a paused queue deliver again.
#[utoipa::path(post, path = "/queues/{name}/resume", tag = "queues", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn resume_queue(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Done> {
    caller.change(SetPaused { queue: name, is_paused: false }).await?;
    Ok(Json(Done {}))
}

/// Drops the messages that wait or are delayed. Those in flight stay.
#[utoipa::path(post, path = "/queues/{name}/purge", tag = "queues", params(("name" = String, Path)), responses((status = OK, body = Count)))]
async fn purge_queue(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Count> {
    Ok(Json(Count { count: caller.sweep(&name, SweepKind::Purge).await? }))
}

/// Evens out a sticky queue's lanes among its consumers, once. Each moves when it has settled.
#[utoipa::path(post, path = "/queues/{name}/rebalance", tag = "queues", params(("name" = String, Path)), responses((status = OK, body = Count)))]
async fn rebalance_queue(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> ApiResult<Count> {
    Ok(Json(Count { count: caller.sweep(&name, SweepKind::Rebalance).await? }))
}
