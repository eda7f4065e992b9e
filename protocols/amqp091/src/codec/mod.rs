//! AMQP 0-9-1 as bytes. A frame is a type, a channel, a length, that many bytes, and an end marker.

mod frame;
pub mod method;
pub mod properties;
mod reader;
pub mod requests;
pub mod table;
mod writer;

pub use frame::{FRAME_OVERHEAD, Frame, FrameKind};
pub use method::Method;
pub use reader::Reader;
pub use table::{Field, Table, TableWriter};
pub use writer::Writer;

/// The second is the header of AMQP 0-9, which some clients of 0-9-1 send.
pub const HEADERS: [&[u8]; 2] = [b"AMQP\0\0\x09\x01", b"AMQP\x01\x01\0\x09"];

/// Input that cannot be read, with the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

pub type Parsed<T> = Result<T, Malformed>;
