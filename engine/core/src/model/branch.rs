//! The branches of distributed transactions, which a transaction manager commits in two phases.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fixed_text::{self, FixedText};
use super::{Envelope, LinkId, Name, Refusal, Seq, Time, Transaction};

/// Each request but `Recover` names its branch by an id that the adapter makes of the XID.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BranchRequest {
    /// Adds one client's work. Several clients of one user may join in a branch.
    AddWork(Name, BranchWork),
    Prepare(Name),
    Commit {
        id: Name,
        is_one_phase: bool,
    },
    /// Its deliveries stay with their consumers, which redeliver by themselves. Those whose consumer has gone come again.
    Rollback(Name),
    /// The transaction manager has heard of an operator's decision.
    Forget(Name),
    Recover,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BranchWork {
    /// Every outcome in it counts as accepted. A delivery that another branch has is left out.
    pub transaction: Transaction,
    /// These are the consumers of its deliveries.
    pub links: Vec<LinkId>,
    /// Some of the work was refused, so the branch cannot be committed.
    pub failure: Option<Name>,
    /// The branch fails unless it is prepared by then.
    pub deadline: Time,
    /// The client sends the whole branch again if it loses its connection before it hears of the commit.
    pub may_be_replayed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BranchReply {
    Done,
    Prepared,
    /// The branch had no work, and has ended.
    ReadOnly,
    /// These await their transaction manager.
    InDoubt(Vec<Name>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum BranchError {
    #[error("there is no transaction with that XID")]
    Unknown,
    #[error("the transaction was rolled back: {0}")]
    RolledBack(Name),
    #[error("an operator has {} the transaction", .0.past_tense())]
    Decided(Decision),
    #[error("{0}")]
    OutOfTurn(#[serde(with = "fixed_text")] FixedText),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Commit,
    Rollback,
}

impl Decision {
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Commit => "committed",
            Self::Rollback => "rolled back",
        }
    }
}

/// What is stored of a branch from its first phase on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PreparedBranch {
    pub user: Option<Name>,
    pub prepared_at: Time,
    /// Once an operator has decided, only this is left, until the transaction manager has heard of it.
    pub decision: Option<Decision>,
    pub sends: Vec<Arc<Envelope>>,
    /// These messages leave their queues with the commit.
    pub received: Vec<Seq>,
    /// Each stands for one client's sends, and tells them again if that client replays them.
    pub fingerprints: Vec<Name>,
}
