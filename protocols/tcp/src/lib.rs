//! Plain TCP: JSON lines both ways, or raw lines and frames that are each one message.
//!
//! This crate is internal to lanemq and has no stable API.

mod descriptor;
mod framing;
mod json_lines;
mod raw;

use lanemq_core::Protocol;

pub use descriptor::{TCP_DESCRIPTOR, UDP_DESCRIPTOR};
pub use json_lines::JsonLines;

const TCP: Protocol = Protocol(3);
const UDP: Protocol = Protocol(5);
