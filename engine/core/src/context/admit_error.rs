//! Why a message cannot be taken now, and whether waiting would help.

use super::QueueRef;
use crate::model::Refusal;

pub(crate) enum AdmitError {
    Refused(Refusal),
    /// Space may appear, so the publisher can wait for it.
    Blocked(WaitReason, Refusal),
    /// Space may appear, but the queue's `when_full` says not to wait for it.
    Rejected(QueueRef, Refusal),
}

/// What a publish waits for. Each reason has its own line, so none waits behind one that needs something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WaitReason {
    FanOut,
    Retained,
    DedupIds,
    NewQueue,
    Queue(QueueRef),
}

impl From<Refusal> for AdmitError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl AdmitError {
    pub fn into_refusal(self) -> Refusal {
        match self {
            Self::Refused(refusal) | Self::Blocked(_, refusal) | Self::Rejected(_, refusal) => refusal,
        }
    }
}
