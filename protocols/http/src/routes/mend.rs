//! Deleting messages, moving them to another queue, and sending dead letters back.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::requests::{DeadLetterRef, DeleteMessage, GetLastSeq, GetMessage, MoveMessages, ReplayMessages};
use lanemq_core::{AdminError, view};
use lanemq_runtime::RequestError;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Count, Done};
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::json_body::{JsonBody, check_range};
use crate::message_search::{MessageFilter, MessageSearch, with_envelopes};

/// One commit has at most so much of a long change, so that others' commits stay short.
const MAX_PER_COMMIT: usize = 1000;
const MAX_BYTES_PER_COMMIT: u64 = 1 << 20;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(delete_message))
        .routes(routes!(move_message))
        .routes(routes!(move_messages))
        .routes(routes!(replay_message))
        .routes(routes!(replay_queue))
}

/// What a change to many messages has done.
#[derive(Default, Serialize, ToSchema)]
struct Tally {
    count: u64,
    /// How many stay where they are.
    skipped: u64,
    /// Why the first of those does.
    cause: Option<String>,
}

impl Tally {
    fn skip(&mut self, error: &AdminError) {
        self.skipped += 1;
        self.cause.get_or_insert_with(|| error.to_string());
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct GroupFilter {
    group: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Destination {
    /// A queue that exists.
    to: String,
}

/// The filters are those of the list of messages. With none, and no `ids`, all that waits in the lanes moves.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    /// A queue that exists.
    to: String,
    group: Option<String>,
    selector: Option<String>,
    id: Option<String>,
    text: Option<String>,
    delayed: Option<bool>,
    /// The broker's ids of up to 1,000 messages, in place of the filters.
    ids: Option<Vec<String>>,
}

/// Deletes a message that waits or is delayed.
#[utoipa::path(delete, path = "/queues/{name}/messages/{id}", tag = "mending", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, body = Done)))]
async fn delete_message(
    Extension(caller): Extension<Caller>,
    Path((queue, id)): Path<(String, String)>,
) -> ApiResult<Done> {
    caller.change(DeleteMessage { queue, id }).await?;
    Ok(Json(Done {}))
}

/// Takes as many messages as one commit may have.
fn take_for_commit(messages: &mut impl Iterator<Item = view::Message>) -> Vec<view::Message> {
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while taken.len() < MAX_PER_COMMIT
        && bytes < MAX_BYTES_PER_COMMIT
        && let Some(message) = messages.next()
    {
        bytes += u64::from(message.size);
        taken.push(message);
    }
    taken
}

struct Mover {
    caller: Caller,
    queue: String,
    to: String,
}

impl Mover {
    async fn commit(&self, messages: Vec<view::Message>) -> Result<Vec<Result<(), AdminError>>, ApiError> {
        let messages = messages.into_iter().filter_map(|message| Some((message.id, message.handle.envelope?)));
        let (queue, to) = (self.queue.clone(), self.to.clone());
        self.caller.change(MoveMessages { queue, to, messages: messages.collect() }).await
    }

    /// A refusal is an error, and says how many have moved before it.
    async fn move_some(&self, messages: Vec<view::Message>, tally: &mut Tally) -> Result<(), ApiError> {
        for result in self.commit(messages).await? {
            match result {
                Ok(()) => tally.count += 1,
                Err(AdminError::Refused(refusal)) => {
                    let ApiError(status, cause) = refusal.into();
                    return Err(ApiError(status, format!("{cause}; {} moved before that", tally.count)));
                }
                Err(error) => tally.skip(&error),
            }
        }
        Ok(())
    }

    async fn find_in_order(&self, ids: Vec<String>, tally: &mut Tally) -> Result<Vec<view::Message>, ApiError> {
        let mut messages = Vec::new();
        for id in ids {
            match self.caller.shard.admin(GetMessage { queue: self.queue.clone(), id }).await {
                Ok(message) => messages.push(*message),
                Err(RequestError::Refused(error)) => tally.skip(&error),
                Err(error) => return Err(error.into()),
            }
        }
        messages.sort_by_key(|message| message.handle.seq);
        messages.dedup_by_key(|message| message.handle.seq);
        Ok(messages)
    }
}

/// Moves a message to the tail of its lane in another queue. It leaves and arrives in one commit.
#[utoipa::path(post, path = "/queues/{name}/messages/{id}/move", tag = "mending", params(("name" = String, Path), ("id" = String, Path)), request_body = Destination, responses((status = OK, body = Count)))]
async fn move_message(
    Extension(caller): Extension<Caller>,
    Path((queue, id)): Path<(String, String)>,
    JsonBody(Destination { to }): JsonBody<Destination>,
) -> ApiResult<Count> {
    let gone = AdminError::Missing("message", id.as_str().into());
    let message = *caller.request(GetMessage { queue: queue.clone(), id }).await?;
    let messages = with_envelopes(&caller, vec![message]).await?;
    Mover { caller, queue, to }.commit(messages).await?.pop().unwrap_or(Err(gone))?;
    Ok(Json(Count { count: 1 }))
}

/// Moves the messages that match to another queue, each lane in its order. It stops at the first that the queue refuses.
#[utoipa::path(post, path = "/queues/{name}/move", tag = "mending", params(("name" = String, Path)), request_body = Selection, responses((status = OK, body = Tally)))]
async fn move_messages(
    Extension(caller): Extension<Caller>,
    Path(queue): Path<String>,
    JsonBody(Selection { to, group, selector, id, text, delayed, ids }): JsonBody<Selection>,
) -> ApiResult<Tally> {
    let filter = MessageFilter { group, selector, id, text, delayed };
    if let Some(ids) = &ids {
        check_range("ids", ids.len() as u64, 1..=1000)?;
        if filter != MessageFilter::default() {
            return Err(ApiError::bad_request("give `ids` or filters, not both"));
        }
    }
    let mut search = MessageSearch::new(&caller, queue.clone(), filter, None)?;
    let mover = Mover { caller: caller.clone(), queue: queue.clone(), to };
    // A wrong name is refused before the search, and even if nothing matches.
    mover.commit(Vec::new()).await?;
    let moving = caller.run_job("move", &queue, async move |caller, progress| {
        let mut tally = Tally::default();
        if let Some(ids) = ids {
            let mut found = mover.find_in_order(ids, &mut tally).await?.into_iter();
            while found.len() > 0 {
                mover.move_some(with_envelopes(&caller, take_for_commit(&mut found)).await?, &mut tally).await?;
                progress.set(tally.count);
            }
            return Ok(tally);
        }
        // What arrives meanwhile stays, or this might never end.
        let newest = caller.request(GetLastSeq {}).await?;
        while !search.is_done() {
            let mut found = search.next_matches().await?;
            found.retain(|message| message.handle.seq <= newest);
            let mut found = found.into_iter();
            while found.len() > 0 {
                mover.move_some(take_for_commit(&mut found), &mut tally).await?;
                progress.set(tally.count);
            }
        }
        Ok(tally)
    });
    moving.await.map(Json)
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
#[utoipa::path(post, path = "/queues/{name}/messages/{id}/replay", tag = "mending", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, body = Count)))]
async fn replay_message(
    Extension(caller): Extension<Caller>,
    Path((name, id)): Path<(String, String)>,
) -> ApiResult<Count> {
    let message = *caller.request(GetMessage { queue: name.clone(), id }).await?;
    let count = replay_all(&caller, name, vec![message]).await?.into_iter().sum::<Result<usize, _>>()?;
    Ok(Json(Count { count: count as u64 }))
}

/// Returns each dead letter in this queue to where it came from, and tells of those that cannot go.
#[utoipa::path(post, path = "/queues/{name}/replay", tag = "mending", params(("name" = String, Path), GroupFilter), responses((status = OK, body = Tally)))]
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
