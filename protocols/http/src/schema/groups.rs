//! Lanes in JSON.

use lanemq_core::view;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum WaitingFor {
    Consumer,
    Credit,
    Ack,
    Batch,
    Handout,
    Retry,
    Selector,
    Handover,
    Transaction,
    Operator,
}

impl From<WaitingFor> for view::WaitingFor {
    fn from(value: WaitingFor) -> Self {
        match value {
            WaitingFor::Consumer => Self::Consumer,
            WaitingFor::Credit => Self::Credit,
            WaitingFor::Ack => Self::Ack,
            WaitingFor::Batch => Self::Batch,
            WaitingFor::Handout => Self::Handout,
            WaitingFor::Retry => Self::Retry,
            WaitingFor::Selector => Self::Selector,
            WaitingFor::Handover => Self::Handover,
            WaitingFor::Transaction => Self::Transaction,
            WaitingFor::Operator => Self::Operator,
        }
    }
}

impl From<view::WaitingFor> for WaitingFor {
    fn from(value: view::WaitingFor) -> Self {
        match value {
            view::WaitingFor::Consumer => Self::Consumer,
            view::WaitingFor::Credit => Self::Credit,
            view::WaitingFor::Ack => Self::Ack,
            view::WaitingFor::Batch => Self::Batch,
            view::WaitingFor::Handout => Self::Handout,
            view::WaitingFor::Retry => Self::Retry,
            view::WaitingFor::Selector => Self::Selector,
            view::WaitingFor::Handover => Self::Handover,
            view::WaitingFor::Transaction => Self::Transaction,
            view::WaitingFor::Operator => Self::Operator,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum GroupOrder {
    Age,
    Depth,
}

impl From<GroupOrder> for view::GroupOrder {
    fn from(value: GroupOrder) -> Self {
        match value {
            GroupOrder::Age => Self::Age,
            GroupOrder::Depth => Self::Depth,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Group {
    group: String,
    /// The name of a consumer.
    owner: Option<String>,
    ready: u64,
    in_flight: u32,
    /// The highest that waits, at which the lane competes.
    priority: Option<u8>,
    oldest_age_ms: Option<u64>,
    waiting_for: Option<WaitingFor>,
    /// What may help, where that is a setting.
    advice: Option<&'static str>,
    parked: bool,
    /// How many dead letters parked it, and would be replayed to their own places.
    dead_letters: usize,
    retry_in_ms: Option<u64>,
    /// The failed attempts of its first message.
    failures: u32,
}

impl From<view::Group> for Group {
    fn from(group: view::Group) -> Self {
        Self {
            group: group.group.into(),
            owner: group.owner,
            ready: group.ready,
            in_flight: group.in_flight,
            priority: group.priority,
            oldest_age_ms: group.oldest_age_ms,
            waiting_for: group.waiting_for.map(Into::into),
            advice: group.advice,
            parked: group.parked,
            dead_letters: group.dead_letters,
            retry_in_ms: group.retry_in_ms,
            failures: group.failures,
        }
    }
}
