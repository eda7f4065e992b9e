//! XA transactions in JSON.

use lanemq_core::{Decision, view};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TransactionState {
    Prepared,
    Committed,
    RolledBack,
}

#[derive(Serialize, ToSchema)]
pub struct Transaction {
    /// The XID's format, and in hexadecimal its global id and its branch qualifier, with `_` between them.
    id: String,
    /// Only an operator's decision leaves it committed or rolled back here.
    state: TransactionState,
    user: Option<String>,
    /// The time since it was prepared.
    age_ms: u64,
    /// The messages that it sends, and those that it takes from their queues.
    sent: usize,
    received: usize,
    /// Where its first messages go to and come from.
    addresses: Vec<String>,
}

impl From<view::Branch> for Transaction {
    fn from(branch: view::Branch) -> Self {
        Self {
            id: branch.id.into(),
            state: match branch.decision {
                None => TransactionState::Prepared,
                Some(Decision::Commit) => TransactionState::Committed,
                Some(Decision::Rollback) => TransactionState::RolledBack,
            },
            user: branch.user.map(Into::into),
            age_ms: branch.age_ms,
            sent: branch.sent,
            received: branch.received,
            addresses: branch.addresses,
        }
    }
}
