//! Sending a message.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use lanemq_core::requests::GetStats;
use lanemq_core::{Command, Ending, Event, LinkId, Publish, Refusal, Sender};
use lanemq_runtime::json::{self, Sent};
use serde_json::{Map, Value};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::json_body;

const LINK: LinkId = LinkId(0);
/// A message waits this long for its user's rate and again for a full queue, and then its sender is refused.
const FULL_QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(send))
}

/// The W3C trace headers become properties, unless the message has its own.
fn with_trace_context(text: Bytes, headers: &HeaderMap) -> Bytes {
    let add = || {
        headers.get("traceparent")?;
        let mut message: Map<_, _> = serde_json::from_slice(&text).ok()?;
        let properties = message.entry("properties").or_insert(Map::new().into()).as_object_mut()?;
        for name in ["traceparent", "tracestate"] {
            if let Some(value) = headers.get(name).and_then(|value| value.to_str().ok()) {
                properties.entry(name).or_insert(value.into());
            }
        }
        Some(Value::from(message).to_string().into())
    };
    add().unwrap_or(text)
}

/// Sends a message, and answers once it is safe.
#[utoipa::path(post, path = "/messages", tag = "messages", request_body = Sent, responses((status = OK, body = Done)))]
async fn send(Extension(caller): Extension<Caller>, headers: HeaderMap, body: Body) -> ApiResult<Done> {
    let limits = &caller.shard.limits();
    let text = json_body::object(body, json::max_text_bytes(limits), "limits.message_size allows").await?;
    // The port is left out, so that a sender that connects anew is the same producer.
    let sender = Sender {
        protocol: crate::PROTOCOL,
        client: caller.peer.address.ip().to_string().into(),
        user: caller.user().cloned(),
    };
    let envelope = json::envelope(&with_trace_context(text, &headers), Arc::new(sender), limits, caller.shard.now());
    let envelope = envelope.map_err(ApiError::bad_request)?;
    let rates = caller.rights.as_ref().map(|rights| rights.quotas().rates).unwrap_or_default();
    if let Some(meter) = caller.shard.meter(caller.user().cloned(), rates)
        && !meter.wait_to_send(&envelope, FULL_QUEUE_TIMEOUT).await
    {
        let cause = "the user's max_rate or max_byte_rate is used up for more than ten seconds: try again later";
        return Err(ApiError(StatusCode::TOO_MANY_REQUESTS, cause.into()));
    }
    let client = caller.client();
    let name = envelope.address.name().clone();
    client.submit(vec![Command::Publish(LINK, Publish::confirmed(envelope))]);
    let events = match tokio::time::timeout(FULL_QUEUE_TIMEOUT, client.events()).await {
        Ok(events) => events?,
        // If it is only a slow disk, the confirmation still comes before this answer.
        Err(_) => {
            client.submit(vec![Command::Detach(LINK, Ending::Unseen), Command::Sync(LINK)]);
            client.events().await?
        }
    };
    match events.into_iter().next() {
        Some(Event::Confirmed { .. }) => Ok(Json(Done {})),
        Some(Event::Refused(_, refusal) | Event::Evicted(refusal)) => Err(refusal.into()),
        _ => Err(match caller.request(GetStats {}).await? {
            stats if stats.is_disk_low => Refusal::Disk,
            stats if stats.is_memory_full => Refusal::Memory,
            _ => Refusal::Full(name),
        }
        .into()),
    }
}
