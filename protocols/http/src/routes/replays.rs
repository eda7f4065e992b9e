//! Sending dead letters back.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::requests::{DeadLetterRef, GetLastSeq, GetMessage, ReplayMessages};
use lanemq_core::{AdminError, view};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Count;
use super::tally::{MAX_PER_COMMIT, Tally};
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::message_search::{MessageFilter, MessageSearch};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(replay_message)).routes(routes!(replay_queue))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct GroupFilter {
    group: Option<String>,
}

/// Tells for each message how many went back with it.
async fn replay_all(
    caller: &Caller,
    queue: String,
    messages: Vec<view::Message>,
) -> Result<Vec<Result<usize, AdminError>>, ApiError> {
    let handles = messages.iter().map(|message| Some(message.handle.clone())).collect();
    let sources = caller.shard.load(handles, |_, envelope| envelope.death().map(|death| death.source.clone())).await?;
    let messages = messages.into_iter().zip(sources);
    let messages = messages.map(|(message, source)| DeadLetterRef { id: message.id, source: source.flatten() });
    caller.change(ReplayMessages { queue, messages: messages.collect() }).await
}

/// Returns a dead letter to its queue: to its own place if it parked its lane, and else to the tail.
#[utoipa::path(post, path = "/queues/{name}/messages/{id}/replay", tag = "queues", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, body = Count)))]
async fn replay_message(
    Extension(caller): Extension<Caller>,
    Path((name, id)): Path<(String, String)>,
) -> ApiResult<Count> {
    let message = *caller.request(GetMessage { queue: name.clone(), id }).await?;
    let count = replay_all(&caller, name, vec![message]).await?.into_iter().sum::<Result<usize, _>>()?;
    Ok(Json(Count { count: count as u64 }))
}

/// Returns each dead letter in this queue to where it came from, and tells of those that cannot go.
#[utoipa::path(post, path = "/queues/{name}/replay", tag = "queues", params(("name" = String, Path), GroupFilter), responses((status = OK, body = Tally)))]
async fn replay_queue(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(GroupFilter { group }): Query<GroupFilter>,
) -> ApiResult<Tally> {
    let mut search = MessageSearch::new(&caller, name.clone(), MessageFilter { group, ..Default::default() }, None)?;
    let queue = name.clone();
    let replaying = caller.run_job("replay", &name, async move |caller, progress| {
        // A message that dies again meanwhile stays dead, or this would never end.
        let newest = caller.request(GetLastSeq {}).await?;
        let mut tally = Tally::default();
        while !search.is_done() {
            let mut messages = search.list(MAX_PER_COMMIT).await?;
            messages.retain(|message| message.handle.seq <= newest);
            for result in replay_all(&caller, queue.clone(), messages).await? {
                match result {
                    Ok(count) => tally.count += count as u64,
                    // It has gone back with another that parked the same lane.
                    Err(AdminError::Missing("message", _)) => {}
                    Err(error) => tally.skip(&error),
                }
            }
            progress.set(tally.count);
        }
        Ok(tally)
    });
    replaying.await.map(Json)
}
