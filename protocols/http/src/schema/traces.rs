//! Traces in JSON.

use lanemq_core::view;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Which messages to follow. All that is given must match.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceFilter {
    queue: Option<String>,
    group: Option<String>,
    /// A topic filter.
    topic: Option<String>,
    /// The sender or the consumer.
    client: Option<String>,
}

impl From<TraceFilter> for view::TraceFilter {
    fn from(filter: TraceFilter) -> Self {
        Self { queue: filter.queue, group: filter.group, topic: filter.topic, client: filter.client }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Enqueued,
    Delayed,
    Delivered,
    Released,
    Failed,
    Rejected,
    /// Its consumer has gone.
    Returned,
    Accepted,
    DeadLettered,
    /// An operator has moved it to the queue in `detail`.
    Moved,
    Expired,
    Dropped,
    Duplicate,
    Refused,
    Unrouted,
}

impl From<view::Step> for Step {
    fn from(value: view::Step) -> Self {
        match value {
            view::Step::Enqueued => Self::Enqueued,
            view::Step::Delayed => Self::Delayed,
            view::Step::Delivered => Self::Delivered,
            view::Step::Released => Self::Released,
            view::Step::Failed => Self::Failed,
            view::Step::Rejected => Self::Rejected,
            view::Step::Returned => Self::Returned,
            view::Step::Accepted => Self::Accepted,
            view::Step::DeadLettered => Self::DeadLettered,
            view::Step::Moved => Self::Moved,
            view::Step::Expired => Self::Expired,
            view::Step::Dropped => Self::Dropped,
            view::Step::Duplicate => Self::Duplicate,
            view::Step::Refused => Self::Refused,
            view::Step::Unrouted => Self::Unrouted,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct TraceEvent {
    /// Rises by one with each event, so a gap shows that the reader fell behind.
    number: u64,
    /// Since the Unix epoch.
    at_ms: u64,
    step: Step,
    queue: Option<String>,
    seq: Option<u64>,
    group: Option<String>,
    address: Option<String>,
    /// Who sent it, or from its delivery on who has it.
    client: Option<String>,
    detail: Option<String>,
    traceparent: Option<String>,
}

impl From<view::TraceEvent> for TraceEvent {
    fn from(event: view::TraceEvent) -> Self {
        Self {
            number: event.number,
            at_ms: event.at_ms,
            step: event.step.into(),
            queue: event.queue.map(Into::into),
            seq: event.seq,
            group: event.group.map(Into::into),
            address: event.address,
            client: event.client.map(Into::into),
            detail: event.detail,
            traceparent: event.traceparent,
        }
    }
}
