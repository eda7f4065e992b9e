//! Deleting messages, and moving them to another queue.

use axum::extract::Path;
use axum::{Extension, Json};
use lanemq_core::requests::{DeleteMessage, GetLastSeq, GetMessage, MoveMessages};
use lanemq_core::{AdminError, view};
use lanemq_runtime::RequestError;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::tally::{MAX_BYTES_PER_COMMIT, MAX_PER_COMMIT, Tally};
use super::{Count, Done};
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::json_body::{JsonBody, check_range};
use crate::message_search::{MessageFilter, MessageSearch, with_envelopes};

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(delete_message)).routes(routes!(move_message)).routes(routes!(move_messages))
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
#[utoipa::path(delete, path = "/queues/{name}/messages/{id}", tag = "queues", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, body = Done)))]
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
        messages.sort_by_key(|message| (message.first_seq, message.handle.seq));
        messages.dedup_by_key(|message| message.handle.seq);
        Ok(messages)
    }
}

/// Moves a message to the tail of its lane in another queue. It leaves and arrives in one commit.
#[utoipa::path(post, path = "/queues/{name}/messages/{id}/move", tag = "queues", params(("name" = String, Path), ("id" = String, Path)), request_body = Destination, responses((status = OK, body = Count)))]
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
#[utoipa::path(post, path = "/queues/{name}/move", tag = "queues", params(("name" = String, Path)), request_body = Selection, responses((status = OK, body = Tally)))]
async fn move_messages(
    Extension(caller): Extension<Caller>,
    Path(queue): Path<String>,
    JsonBody(Selection { to, group, selector, id, text, delayed, ids }): JsonBody<Selection>,
) -> ApiResult<Tally> {
    let filter = MessageFilter { group, selector, id, text, delayed: delayed.filter(|&delayed| delayed) };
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
