//! Why a channel or a connection is closed, with the reply codes that RabbitMQ gives.

use std::fmt::{self, Display};

use lanemq_core::{AddressError, InvalidField, Refusal};
use lanemq_runtime::TransactionError;

use crate::codec::{Malformed, Method, Writer};

pub type Checked<T> = Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl Code {
    /// Programs look for these at the start of a reply's text.
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }

    #[cold]
    pub fn because(self, cause: impl Display) -> Error {
        Error(Box::new((self, cause.to_string())))
    }
}

/// It is boxed, so that it makes no result larger.
#[derive(Clone, Debug)]
pub struct Error(Box<(Code, String)>);

impl Error {
    pub fn precondition(cause: impl Display) -> Self {
        Code::PreconditionFailed.because(cause)
    }

    /// This ends the connection, as in RabbitMQ.
    pub fn not_implemented(feature: impl Display) -> Self {
        Code::NotImplemented.because(format_args!("lanemq does not have {feature}"))
    }

    pub fn cause(&self) -> &str {
        &self.0.1
    }

    pub fn ends_connection(&self) -> bool {
        !(400..500).contains(&(self.0.0 as u16))
    }

    /// `close` is the method of the channel or of the connection, and `cause` the one that has failed.
    pub fn write(&self, out: &mut Vec<u8>, channel: u16, close: Method, cause: Method) {
        Writer::method(out, channel, close, |fields| {
            fields.short(self.0.0 as u16).name(&self.to_string()).short(cause.0).short(cause.1);
        });
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - {}", self.0.0.name(), self.0.1)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match &refusal {
            Refusal::NotFound(queue) => Code::NotFound.because(format_args!("no queue '{queue}' in vhost '/'")),
            Refusal::NoExchange(exchange) => {
                Code::NotFound.because(format_args!("no exchange '{exchange}' in vhost '/'"))
            }
            // Spring waits and tries again when it finds the word "exclusive".
            Refusal::InUse(queue) => {
                Code::AccessRefused.because(format_args!("queue '{queue}' in vhost '/' in exclusive use"))
            }
            Refusal::Deleted => Code::NotFound.because(refusal),
            Refusal::Forbidden(_) => Code::AccessRefused.because(refusal),
            Refusal::Locked(_) => Code::ResourceLocked.because(refusal),
            Refusal::Memory | Refusal::MemoryFor(_) | Refusal::Disk => Code::ResourceError.because(refusal),
            Refusal::NoLeader | Refusal::Disconnected => Code::ConnectionForced.because(refusal),
            _ => Self::precondition(refusal),
        }
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Code::FrameError.because(malformed)
    }
}

impl From<AddressError> for Error {
    fn from(error: AddressError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<InvalidField> for Error {
    fn from(field: InvalidField) -> Self {
        Self::precondition(field)
    }
}

impl From<TransactionError> for Error {
    fn from(error: TransactionError) -> Self {
        Self::precondition(error)
    }
}
