//! Why a well-formed frame is refused. The client gets an ERROR frame, and may go on.

use lanemq_core::{AddressError, InvalidField, Name, Refusal};

pub type Checked<T> = Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the header `{0}` is missing")]
    Missing(&'static str),
    #[error("the header `{0}` must be {1}")]
    Invalid(&'static str, &'static str),
    #[error("there is no {0} {1:?}")]
    Unknown(&'static str, Name),
    #[error("there is a {0} {1:?} already")]
    Repeated(&'static str, Name),
    #[error("{0}")]
    Misuse(&'static str),
    #[error(transparent)]
    Transaction(#[from] lanemq_runtime::TransactionError),
    #[error(transparent)]
    Refused(#[from] Refusal),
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
