//! Plain TCP: JSON lines both ways, or raw lines and frames that are each one message.
//!
//! This crate is internal to lanemq and has no stable API.

mod framing;
mod json_lines;
mod raw;

pub use framing::{Framing, put_datagram};
pub use json_lines::JsonLines;
pub use raw::Raw;

const TCP: lanemq_core::Protocol = lanemq_core::Protocol(3);
const UDP: lanemq_core::Protocol = lanemq_core::Protocol(5);
