//! Why a command is refused, and the Java exception that tells the client.

use lanemq_core::{AddressError, BranchError, Decision, InvalidField, Refusal};
use lanemq_runtime::TransactionError;

use crate::codec::Malformed;

pub type Checked<T> = Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The client reads the code from the end of the text.
    #[error("{0}. xaErrorCode:{code}", code = xa_code(.0))]
    Branch(#[from] BranchError),
    #[error("{0}")]
    Misuse(&'static str),
    #[error("{0}")]
    Login(String),
    #[error("the client id {0}")]
    ClientId(Refusal),
    #[error("the transaction was rolled back: {0}")]
    RolledBack(String),
    #[error(transparent)]
    Transaction(#[from] TransactionError),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// These are the constants of `XAException`.
fn xa_code(error: &BranchError) -> i32 {
    match error {
        BranchError::RolledBack(_) => 100,
        BranchError::Decided(Decision::Commit) => 7,
        BranchError::Decided(Decision::Rollback) => 6,
        BranchError::Refused(_) => -3,
        BranchError::Unknown => -4,
        BranchError::OutOfTurn(_) => -6,
    }
}

impl Error {
    pub const fn unsupported(feature: &'static str) -> Self {
        Self::Refused(Refusal::Unsupported(feature))
    }

    /// Clients of Jakarta Messaging rename the package themselves.
    pub fn java_class(&self) -> &'static str {
        match self {
            Self::Login(_) | Self::Refused(Refusal::Forbidden(_)) => "java.lang.SecurityException",
            Self::Branch(_) => "javax.transaction.xa.XAException",
            Self::ClientId(_) => "javax.jms.InvalidClientIDException",
            Self::RolledBack(_) => "javax.jms.TransactionRolledBackException",
            Self::Refused(Refusal::Selector(_)) => "javax.jms.InvalidSelectorException",
            Self::Refused(Refusal::NotFound(_) | Refusal::NoExchange(_) | Refusal::Address(_)) => {
                "javax.jms.InvalidDestinationException"
            }
            Self::Refused(refusal) if refusal.is_transient() => "javax.jms.ResourceAllocationException",
            _ => "javax.jms.JMSException",
        }
    }
}

impl From<AddressError> for Error {
    fn from(error: AddressError) -> Self {
        Self::Refused(error.into())
    }
}

impl From<InvalidField> for Error {
    fn from(field: InvalidField) -> Self {
        Self::Refused(field.into())
    }
}
