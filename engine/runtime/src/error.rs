//! Why the core gives no answer.

use lanemq_core::{AdminError, Refusal};

/// Says why the core's task has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    #[error("the broker has stopped")]
    Shutdown,
    #[error("{}", Refusal::NoLeader)]
    NoLeader,
}

/// Says why a management request has failed.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(transparent)]
    Refused(#[from] AdminError),
}
