//! Looking at messages without taking them, and sending dead letters back.

use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use lanemq_core::requests::{
    DeadLetterRef, DeleteRetained, GetLastSeq, GetMessage, GetRetained, ListMessages, ListRetained, ReplayMessages,
};
use lanemq_core::view::{self, EnvelopeRef, PageRequest};
use lanemq_core::{AdminError, Content, Delivery, Envelope, Property, Refusal, Seq};
use lanemq_runtime::Context;
use lanemq_runtime::json::Received;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Count, Done};
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::paging::{Paging, Search};
use crate::schema::Page;

const PREVIEW_BYTES: usize = 1024;
const PREVIEW_PROPERTIES: usize = 32;
/// A monitor sees none of these fields, because senders and consumers put what they like in them.
const CONTENT_FIELDS: [&str; 7] = [
    "body",
    "body_base64",
    "properties",
    "correlation_id",
    "correlation_id_base64",
    "dead_description",
    "dead_details",
];

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_messages))
        .routes(routes!(show_message))
        .routes(routes!(replay_message))
        .routes(routes!(replay_queue))
        .routes(routes!(list_retained))
        .routes(routes!(delete_retained))
        .routes(routes!(list_session_messages))
}

/// These follow the user's own rights.
pub fn user_routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(show_retained))
}

/// A message where it waits.
#[derive(Serialize, ToSchema)]
struct Browsed {
    /// It names the message until the broker restarts. A retained message's is its topic.
    id: String,
    in_flight: bool,
    age_ms: u64,
    /// The sender's client id, container id or address.
    client: String,
    body_bytes: usize,
    /// In a list, the body and the properties are cut to about a kibibyte each.
    truncated: bool,
    #[serde(flatten)]
    #[schema(value_type = Received)]
    message: Value,
}

#[derive(Default, Serialize, ToSchema)]
struct Replayed {
    count: u64,
    /// How many stay where they are.
    skipped: u64,
    /// Why the first of those does.
    cause: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct GroupFilter {
    group: Option<String>,
}

fn preview(mut content: Content) -> Content {
    let whole = str::from_utf8(&content.body);
    content.body.truncate(whole.map_or(PREVIEW_BYTES, |text| text.floor_char_boundary(PREVIEW_BYTES)));
    content.properties.truncate(PREVIEW_PROPERTIES);
    let length = |value: &Property| if let Property::Text(text) = value { text.len() } else { 0 };
    content.properties.retain(|(name, value)| name.len() + length(value) <= PREVIEW_BYTES);
    content.correlation_id.take_if(|id| id.len() > PREVIEW_BYTES);
    content.content_type.take_if(|kind| kind.len() > PREVIEW_BYTES);
    content
}

fn browsed(
    message: &view::Message,
    envelope: &Envelope,
    context: &Context,
    shorten: fn(Content) -> Content,
) -> Browsed {
    let whole = (context.read_content)(envelope);
    let now = context.clock.now();
    let shown = shorten(whole.clone());
    Browsed {
        id: message.id.clone(),
        in_flight: message.is_in_flight,
        age_ms: (now - envelope.arrived_at).0,
        client: envelope.sender.client.to_string(),
        body_bytes: whole.body.len(),
        truncated: shown.body.len() < whole.body.len() || shown.properties.len() < whole.properties.len(),
        message: serde_json::json!(Received::new(&message.delivery.clone().of(envelope), envelope, &shown, now)),
    }
}

/// Those that have gone meanwhile are left out.
async fn read(
    caller: &Caller,
    messages: Vec<view::Message>,
    shorten: fn(Content) -> Content,
) -> Result<Vec<Browsed>, ApiError> {
    let handles = messages.iter().map(|message| Some(message.handle.clone())).collect();
    let context = caller.shard.context();
    let views = caller
        .shard
        .load(handles, move |index, envelope| browsed(&messages[index], envelope, &context, shorten))
        .await?;
    let mut views: Vec<_> = views.into_iter().flatten().collect();
    if !caller.is_admin() {
        for fields in views.iter_mut().filter_map(|view| view.message.as_object_mut()) {
            fields.retain(|name, _| !CONTENT_FIELDS.contains(&name.as_str()));
        }
    }
    Ok(views)
}

fn as_retained(envelope: Arc<Envelope>) -> view::Message {
    view::Message {
        id: envelope.address.name().to_string(),
        is_in_flight: false,
        delivery: Delivery::default(),
        handle: EnvelopeRef { seq: Seq::default(), envelope: Some(envelope) },
    }
}

async fn next_messages(
    caller: &Caller,
    queue: String,
    group: Option<String>,
    page_request: PageRequest,
) -> Result<view::Page<view::Message>, ApiError> {
    caller
        .page_of_at_least(1, page_request, |page| ListMessages { queue: queue.clone(), group: group.clone(), page })
        .await
}

/// A queue's messages, lane by lane and each lane in its order. Delayed messages are not among them.
#[utoipa::path(get, path = "/queues/{name}/messages", tag = "browsing", params(("name" = String, Path), Paging, GroupFilter), responses((status = OK, body = Page<Browsed>)))]
async fn list_messages(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
    Query(GroupFilter { group }): Query<GroupFilter>,
) -> ApiResult<Page<Browsed>> {
    let page = next_messages(&caller, name, group, paging.page_request()?).await?;
    Ok(Json(Page { items: read(&caller, page.items, preview).await?, next: page.next }))
}

/// One message, whole.
#[utoipa::path(get, path = "/queues/{name}/messages/{id}", tag = "browsing", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, body = Browsed)))]
async fn show_message(
    Extension(caller): Extension<Caller>,
    Path((name, id)): Path<(String, String)>,
) -> ApiResult<Browsed> {
    let gone = AdminError::Missing("message", id.as_str().into());
    let message = *caller.request(GetMessage { queue: name, id }).await?;
    Ok(Json(read(&caller, vec![message], |whole| whole).await?.pop().ok_or(gone)?))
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
#[utoipa::path(post, path = "/queues/{name}/messages/{id}/replay", tag = "browsing", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, body = Count)))]
async fn replay_message(
    Extension(caller): Extension<Caller>,
    Path((name, id)): Path<(String, String)>,
) -> ApiResult<Count> {
    let message = *caller.request(GetMessage { queue: name.clone(), id }).await?;
    let count = replay_all(&caller, name, vec![message]).await?.into_iter().sum::<Result<usize, _>>()?;
    Ok(Json(Count { count: count as u64 }))
}

/// Returns each dead letter in this queue to where it came from, and tells of those that cannot go.
#[utoipa::path(post, path = "/queues/{name}/replay", tag = "browsing", params(("name" = String, Path), GroupFilter), responses((status = OK, body = Replayed)))]
async fn replay_queue(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(GroupFilter { group }): Query<GroupFilter>,
) -> ApiResult<Replayed> {
    // A message that dies again meanwhile stays dead, or this would never end.
    let newest = caller.request(GetLastSeq {}).await?;
    let mut page_request = PageRequest { limit: 1000, ..PageRequest::default() };
    let mut replayed = Replayed::default();
    loop {
        let mut page = next_messages(&caller, name.clone(), group.clone(), page_request.clone()).await?;
        page.items.retain(|message| message.handle.seq <= newest);
        for result in replay_all(&caller, name.clone(), page.items).await? {
            match result {
                Ok(count) => replayed.count += count as u64,
                // It has gone back with another that parked the same lane.
                Err(AdminError::Missing("message", _)) => {}
                Err(error) => {
                    replayed.skipped += 1;
                    replayed.cause.get_or_insert_with(|| error.to_string());
                }
            }
        }
        let Some(next) = page.next else { return Ok(Json(replayed)) };
        page_request.cursor = Some(next);
    }
}

/// Retained messages, in no particular order.
#[utoipa::path(get, path = "/retained", tag = "browsing", params(Paging, Search), responses((status = OK, body = Page<Browsed>)))]
async fn list_retained(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> ApiResult<Page<Browsed>> {
    let page = caller.page(paging.search_request(search)?, |page| ListRetained { page }).await?;
    let messages = page.items.into_iter().map(as_retained);
    Ok(Json(Page { items: read(&caller, messages.collect(), preview).await?, next: page.next }))
}

/// One topic's retained message, whole. It takes the right to receive from the topic.
#[utoipa::path(get, path = "/retained/{topic}", tag = "messages", params(("topic" = String, Path)), responses((status = OK, body = Browsed)))]
async fn show_retained(Extension(caller): Extension<Caller>, Path(topic): Path<String>) -> ApiResult<Browsed> {
    let missing = AdminError::Missing("retained message", topic.as_str().into());
    let may_receive =
        caller.rights.as_ref().is_none_or(|rights| rights.is_admin() || rights.may_receive_filter(&topic));
    if !may_receive && !caller.may_monitor() {
        return Err(Refusal::Forbidden(format!("receiving from {topic:?}").into()).into());
    }
    let envelope = caller.request(GetRetained { topic }).await?.ok_or_else(|| missing.clone())?;
    if caller.rights.as_ref().is_none_or(|rights| rights.is_admin() || rights.may_see_on_topic(&envelope)) {
        return Ok(Json(browsed(&as_retained(envelope.clone()), &envelope, &caller.shard.context(), |whole| whole)));
    }
    let shown = read(&caller, vec![as_retained(envelope)], |whole| whole).await?.pop();
    Ok(Json(shown.filter(|_| caller.may_monitor()).ok_or(missing)?))
}

/// What waits for an MQTT session, in the order in which it will be sent. Delayed messages are not among them.
#[utoipa::path(get, path = "/sessions/{client}/messages", tag = "browsing", params(("client" = String, Path), Paging), responses((status = OK, body = Page<Browsed>)))]
async fn list_session_messages(
    Extension(caller): Extension<Caller>,
    Path(client): Path<String>,
    Query(paging): Query<Paging>,
) -> ApiResult<Page<Browsed>> {
    let PageRequest { cursor, limit, .. } = paging.page_request()?;
    let after = cursor.map_or(Ok(0), |cursor| cursor.parse());
    let after = after.map_err(|_| ApiError::bad_request("`cursor` must be the `next` of an earlier page"))?;
    let messages = caller.shard.session_messages(client, Seq(after), limit).await?;
    let next = messages.last().filter(|_| messages.len() == limit).map(|last| last.handle.seq.0.to_string());
    Ok(Json(Page { items: read(&caller, messages, preview).await?, next }))
}

/// Clears a topic's retained message.
#[utoipa::path(delete, path = "/retained/{topic}", tag = "browsing", params(("topic" = String, Path)), responses((status = OK, body = Done)))]
async fn delete_retained(Extension(caller): Extension<Caller>, Path(topic): Path<String>) -> ApiResult<Done> {
    caller.change(DeleteRetained { topic }).await?;
    Ok(Json(Done {}))
}
