//! STOMP's frames as bytes: a command, lines of headers, an empty line, a body and a NUL.

mod decoder;
mod frame;
mod headers;
mod writer;

pub use decoder::{Decoded, Decoder, FrameLimits};
pub use frame::Frame;
pub use headers::{Version, stored_headers, write_header};
pub use writer::FrameWriter;
