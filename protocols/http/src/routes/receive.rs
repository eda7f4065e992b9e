//! Receiving under a lease, and settling.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use lanemq_core::{Attach, BYTE_CREDIT, Command, Delivery, Ending, Envelope, Event, LinkId, Outcome, Refusal, Source};
use lanemq_runtime::json::{self, Received};
use lanemq_runtime::{Client, ClientSetting};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Done;
use crate::auth::Caller;
use crate::error::{ApiError, ApiResult};
use crate::json_body::{JsonBody, check_range};
use crate::leases::Leases;

const LINK: LinkId = LinkId(0);
/// An answer ends with the message that takes it past this.
const ANSWER_BYTES: u32 = 4 << 20;

pub fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(receive))
        .routes(routes!(ack))
        .routes(routes!(release))
        .routes(routes!(retry))
        .routes(routes!(reject))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Receive {
    #[schema(minimum = 1, maximum = 10_000, default = 1)]
    max: Option<u64>,
    /// How long to wait for a first message.
    #[schema(maximum = 300_000, default = 0)]
    wait_ms: Option<u64>,
    /// How long the messages and their lanes are held. What is unsettled by then comes again.
    #[schema(minimum = 1, maximum = 86_400_000, default = 30_000)]
    lease_ms: Option<u64>,
    /// A JMS selector.
    selector: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Messages {
    messages: Vec<Leased>,
}

#[derive(Serialize, ToSchema)]
struct Leased {
    tag: u64,
    #[serde(flatten)]
    #[schema(value_type = Received)]
    message: Value,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Tags {
    tags: Vec<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Failed {
    tags: Vec<u64>,
    /// What went wrong. A dead letter shows it as `dead_description`.
    description: Option<String>,
}

impl From<Tags> for Failed {
    fn from(Tags { tags }: Tags) -> Self {
        Self { tags, description: None }
    }
}

/// Stands for a consumer that lives for one request and its lease.
struct LeaseConsumer {
    client: Client,
    taken: Vec<(Delivery, Arc<Envelope>)>,
    bytes: u64,
}

impl LeaseConsumer {
    /// Takes the events that have come. True if a drain has ended.
    async fn take_events(&mut self) -> Result<bool, ApiError> {
        let mut is_drained = false;
        for event in self.client.events().await? {
            match event {
                Event::Deliver(delivery, envelope) => {
                    self.bytes += u64::from(delivery.byte_credit);
                    self.taken.push((delivery, envelope));
                }
                Event::Attached(_, result) => result?,
                Event::Detached(_, refusal) | Event::Evicted(refusal) => return Err(refusal.into()),
                Event::Drained(..) => is_drained = true,
                _ => {}
            }
        }
        Ok(is_drained)
    }

    /// Takes all that there is now, up to `limit` counted from the attach.
    async fn drain(&mut self, limit: u64) -> Result<(), ApiError> {
        self.client.submit(vec![Command::Credit { link: LINK, limit, drain: true }]);
        while self.bytes < ANSWER_BYTES.into() && !self.take_events().await? {}
        Ok(())
    }
}

/// Takes messages under a lease. Their lanes go to nobody else until they are settled or the lease ends.
#[utoipa::path(post, path = "/queues/{name}/receive", tag = "messages", params(("name" = String, Path)), request_body = Option<Receive>, responses((status = OK, body = Messages)))]
async fn receive(
    Extension(caller): Extension<Caller>,
    Extension(leases): Extension<Arc<Leases>>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<Receive>,
) -> ApiResult<Messages> {
    let max = check_range("max", request.max.unwrap_or(1), 1..=10_000)?;
    let wait = Duration::from_millis(check_range("wait_ms", request.wait_ms.unwrap_or(0), 0..=300_000)?);
    let lease = Duration::from_millis(check_range("lease_ms", request.lease_ms.unwrap_or(30_000), 1..=86_400_000)?);
    let source = Source::parse(&if name.starts_with("$share/") { name.clone() } else { format!("queue://{name}") });
    let attach = Attach {
        borrows_lanes: true,
        selector: request.selector.map(Into::into),
        ..Attach::to(source.map_err(Refusal::from)?)
    };

    let mut client = caller.client();
    let label = format!("http {}", caller.peer.address.ip());
    // A caller that hangs up before the answer has seen nothing.
    client.ending = Ending::Unseen;
    client.configure(ClientSetting::Label(label.into()));
    client.submit(vec![
        Command::Attach(LINK, Box::new(attach)),
        Command::Grant { byte_credit: ANSWER_BYTES - BYTE_CREDIT as u32, window: 0 },
    ]);
    let mut consumer = LeaseConsumer { client, taken: Vec::new(), bytes: 0 };
    consumer.take_events().await?;
    consumer.drain(max).await?;
    if consumer.taken.is_empty() && !wait.is_zero() {
        consumer.client.submit(vec![Command::Credit { link: LINK, limit: 2 * max, drain: false }]);
        tokio::time::timeout(wait, consumer.take_events()).await.unwrap_or(Ok(false))?;
        consumer.drain(2 * max).await?;
    }

    let LeaseConsumer { client, taken, .. } = consumer;
    let tags: Vec<_> = taken.iter().filter_map(|(delivery, _)| delivery.tag).collect();
    let first = if tags.is_empty() { 0 } else { leases.grant(&caller, &name, client, tags, lease)? };
    let context = caller.shard.context();
    let now = caller.shard.now();
    let messages = (first..).zip(taken).map(|(tag, (delivery, envelope))| Leased {
        tag,
        message: serde_json::json!(Received::delivered(&delivery, &envelope, &context, now)),
    });
    Ok(Json(Messages { messages: messages.collect() }))
}

async fn settle(
    caller: &Caller,
    leases: &Leases,
    queue: &str,
    request: impl Into<Failed>,
    outcome: Outcome,
) -> ApiResult<Done> {
    let Failed { tags, description } = request.into();
    let remark = description.as_deref().map(json::remark).transpose().map_err(ApiError::bad_request)?;
    let stale = leases.settle(caller, queue, tags, outcome, remark).await?;
    let Some(first) = stale.first() else { return Ok(Json(Done {})) };
    let cause = format!(
        "{} of the tags, the first of them {first}, are unknown, settled already or past their lease; any others are settled",
        stale.len()
    );
    Err(ApiError(StatusCode::CONFLICT, cause))
}

/// Accepts messages, which removes them.
#[utoipa::path(post, path = "/queues/{name}/ack", tag = "messages", params(("name" = String, Path)), request_body = Tags, responses((status = OK, body = Done)))]
async fn ack(
    caller: Extension<Caller>,
    leases: Extension<Arc<Leases>>,
    name: Path<String>,
    tags: JsonBody<Tags>,
) -> ApiResult<Done> {
    settle(&caller, &leases, &name, tags.0, Outcome::Accepted).await
}

/// Gives messages back untried.
#[utoipa::path(post, path = "/queues/{name}/release", tag = "messages", params(("name" = String, Path)), request_body = Tags, responses((status = OK, body = Done)))]
async fn release(
    caller: Extension<Caller>,
    leases: Extension<Arc<Leases>>,
    name: Path<String>,
    tags: JsonBody<Tags>,
) -> ApiResult<Done> {
    settle(&caller, &leases, &name, tags.0, Outcome::RELEASED).await
}

/// Gives messages back as failed attempts. From the second, their lanes wait out the retry delay.
#[utoipa::path(post, path = "/queues/{name}/retry", tag = "messages", params(("name" = String, Path)), request_body = Failed, responses((status = OK, body = Done)))]
async fn retry(
    caller: Extension<Caller>,
    leases: Extension<Arc<Leases>>,
    name: Path<String>,
    tags: JsonBody<Failed>,
) -> ApiResult<Done> {
    settle(&caller, &leases, &name, tags.0, Outcome::FAILED).await
}

/// Moves messages to the dead-letter queue.
#[utoipa::path(post, path = "/queues/{name}/reject", tag = "messages", params(("name" = String, Path)), request_body = Failed, responses((status = OK, body = Done)))]
async fn reject(
    caller: Extension<Caller>,
    leases: Extension<Arc<Leases>>,
    name: Path<String>,
    tags: JsonBody<Failed>,
) -> ApiResult<Done> {
    settle(&caller, &leases, &name, tags.0, Outcome::Rejected).await
}
