//! OpenWire's commands as bytes. A frame is a length, a type, and that type's fields in a fixed order.
//!
//! The loose encoding writes every field in full. The tight one gathers all truth values as bits before the fields, and
//! uses them to leave out nulls and to shorten numbers.

pub mod ids;
pub mod kind;
pub mod primitives;
mod reader;
pub mod requests;
mod text;
pub mod wire_format;
mod writer;

pub use reader::Reader;
pub use text::JavaText;
pub use writer::{Encoded, Writer};

/// Input that cannot be read, with the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed OpenWire: {0}")]
pub struct Malformed(pub &'static str);

pub type Parsed<T> = Result<T, Malformed>;

#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    pub version: i32,
    pub is_tight: bool,
}

impl Encoding {
    /// A connection begins with it, and stored payloads use it.
    pub const LOOSE: Self = Self { version: 12, is_tight: false };

    /// Runs `work` in one copy for each encoding. With its fields inlined, neither copy has to ask which one it is.
    #[inline(always)]
    pub fn specialized<T>(self, work: impl FnOnce(Self) -> T) -> T {
        if self.is_tight { work(Self { is_tight: true, ..self }) } else { work(Self { is_tight: false, ..self }) }
    }
}
