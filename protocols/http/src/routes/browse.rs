//! Looking at messages without taking them.

use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use lanemq_core::requests::{DeleteRetained, GetMessage, GetRetained, ListRetained};
use lanemq_core::view::{self, EnvelopeRef, PageRequest};
use lanemq_core::{AdminError, Content, Delivery, Envelope, Property, Refusal, Seq};
use lanemq_runtime::Context;
use lanemq_runtime::json::Received;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::message_search::{MessageFilter, MessageSearch};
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
        .routes(routes!(download_body))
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
    /// It names the message until the broker restarts, and never names another. A retained message's is its topic.
    id: String,
    in_flight: bool,
    age_ms: u64,
    /// Only a delayed message has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    due_in_ms: Option<u64>,
    /// The sender's client id, container id or address.
    client: String,
    body_bytes: usize,
    /// In a list, the body and the properties are cut to about a kibibyte each.
    truncated: bool,
    #[serde(flatten)]
    #[schema(value_type = Received)]
    message: Value,
}

/// One page of messages.
#[derive(Serialize, ToSchema)]
struct Found {
    items: Vec<Browsed>,
    /// The `cursor` for the next page, or null on the last. A page of a search may be empty and still have one.
    next: Option<String>,
    /// How many messages this request has looked at.
    examined: u64,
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
        due_in_ms: Some((envelope.due_at() - now).0).filter(|&left| left > 0),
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
        first_seq: Seq::default(),
        id: envelope.address.name().to_string(),
        is_in_flight: false,
        delivery: Delivery::default(),
        handle: EnvelopeRef { seq: Seq::default(), envelope: Some(envelope) },
        lane_slot: 0,
        size: 0,
    }
}

/// A queue's messages, lane by lane and each lane in its order. Delayed ones come in the order in which they are due.
#[utoipa::path(get, path = "/queues/{name}/messages", tag = "browsing", params(("name" = String, Path), Paging, MessageFilter), responses((status = OK, body = Found)))]
async fn list_messages(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
    Query(filter): Query<MessageFilter>,
) -> ApiResult<Found> {
    let PageRequest { cursor, limit, .. } = paging.page_request()?;
    let mut search = MessageSearch::new(&caller, name, filter, cursor)?;
    let page = search.page(limit).await?;
    Ok(Json(Found { items: read(&caller, page.items, preview).await?, next: page.next, examined: search.examined() }))
}

/// One message's body, as the bytes that were sent.
#[utoipa::path(get, path = "/queues/{name}/messages/{id}/body", tag = "browsing", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, content_type = "application/octet-stream")))]
async fn download_body(
    Extension(caller): Extension<Caller>,
    Path((name, id)): Path<(String, String)>,
) -> Result<impl IntoResponse, ApiError> {
    caller.check_is_admin()?;
    let gone = AdminError::Missing("message", id.as_str().into());
    let message = caller.request(GetMessage { queue: name, id }).await?;
    let read_content = caller.shard.context().read_content;
    let bodies = caller.shard.load(vec![Some(message.handle)], move |_, envelope| read_content(envelope).body).await?;
    let body = bodies.into_iter().flatten().next().ok_or(gone)?;
    Ok(([(header::CONTENT_DISPOSITION, "attachment")], body))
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
