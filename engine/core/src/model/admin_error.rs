//! Why a management request fails.

use super::{Name, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdminError {
    #[error("there is no {0} {1:?}")]
    Missing(&'static str, Name),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(&'static str),
    #[error("group {0:?} is not parked")]
    NotParked(Name),
    #[error("a dead letter of the group has been taken from its queue: resume the group without it")]
    Taken,
    #[error("the message is with a consumer")]
    InFlight,
    #[error(transparent)]
    Refused(#[from] Refusal),
}
