//! An error as the standard has it: a condition and a description.

use std::borrow::Cow;
use std::fmt;

use lanemq_core::Refusal;

use super::{Writer, descriptor};

/// A description has to fit the smallest frame that a peer may ask for.
const MAX_DESCRIPTION_BYTES: usize = 300;

pub mod condition {
    pub const DECODE: &str = "amqp:decode-error";
    pub const FRAMING: &str = "amqp:connection:framing-error";
    pub const FORCED: &str = "amqp:connection:forced";
    pub const FRAME_SIZE: &str = "amqp:frame-size-too-small";
    pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
    pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
    pub const INVALID_FIELD: &str = "amqp:invalid-field";
    pub const DETACH_FORCED: &str = "amqp:link:detach-forced";
    pub const LIMIT: &str = "amqp:resource-limit-exceeded";
    pub const LOCKED: &str = "amqp:resource-locked";
    pub const DELETED: &str = "amqp:resource-deleted";
    pub const MESSAGE_SIZE: &str = "amqp:link:message-size-exceeded";
    pub const NOT_FOUND: &str = "amqp:not-found";
    pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
    pub const PRECONDITION: &str = "amqp:precondition-failed";
    pub const ROLLBACK: &str = "amqp:transaction:rollback";
    pub const TRANSACTION_TIMEOUT: &str = "amqp:transaction:timeout";
    pub const TRANSFER_LIMIT: &str = "amqp:link:transfer-limit-exceeded";
    pub const UNATTACHED: &str = "amqp:session:unattached-handle";
    pub const UNAUTHORIZED: &str = "amqp:unauthorized-access";
    pub const UNKNOWN_TRANSACTION: &str = "amqp:transaction:unknown-id";
    pub const WINDOW: &str = "amqp:session:window-violation";
}

/// It is boxed, so that it makes no result larger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(&'static str, Cow<'static, str>)>);

pub type Checked<T> = Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(condition: &'static str, description: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new((condition, description.into())))
    }

    pub fn decode(description: &'static str) -> Self {
        Self::new(condition::DECODE, description)
    }

    pub fn condition(&self) -> &'static str {
        self.0.0
    }

    pub fn write(&self, writer: &mut Writer) {
        writer.composite(descriptor::ERROR, |fields| self.write_fields(fields));
    }

    pub fn write_fields(&self, fields: &mut Writer) {
        let (condition, description) = &*self.0;
        fields.symbol(condition).string(&description[..description.floor_char_boundary(MAX_DESCRIPTION_BYTES)]);
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let condition = match refusal {
            Refusal::Full(_)
            | Refusal::Memory
            | Refusal::MemoryFor(_)
            | Refusal::Disk
            | Refusal::Limit { .. }
            | Refusal::Quota { .. } => condition::LIMIT,
            Refusal::GroupRequired(_) | Refusal::OtherTopics(_) | Refusal::Precondition(_) => condition::PRECONDITION,
            Refusal::Unsupported(_) => condition::NOT_IMPLEMENTED,
            Refusal::NotFound(_) | Refusal::NoExchange(_) => condition::NOT_FOUND,
            Refusal::InUse(_) | Refusal::OtherKind(_) | Refusal::Locked(_) => condition::LOCKED,
            Refusal::Forbidden(_) => condition::UNAUTHORIZED,
            Refusal::Address(_) | Refusal::Field(_) | Refusal::Selector(_) => condition::INVALID_FIELD,
            Refusal::AckTimeout | Refusal::TakenOver => condition::DETACH_FORCED,
            Refusal::Disconnected | Refusal::NoLeader => condition::FORCED,
            Refusal::Stale | Refusal::OutOfOrder | Refusal::BranchRolledBack => condition::ROLLBACK,
            Refusal::Loop => condition::PRECONDITION,
            Refusal::Deleted => condition::DELETED,
        };
        Self::new(condition, refusal.to_string())
    }
}

impl From<lanemq_core::AddressError> for Error {
    fn from(error: lanemq_core::AddressError) -> Self {
        Refusal::Address(error).into()
    }
}

pub fn require(holds: bool, error: impl FnOnce() -> Error) -> Checked<()> {
    if holds { Ok(()) } else { Err(error()) }
}
