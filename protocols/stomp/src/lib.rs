//! STOMP 1.0 to 1.2, with the destinations and headers that ActiveMQ gives it.
//!
//! This crate is internal to lanemq and has no stable API.

mod codec;
mod connection;
mod descriptor;
mod destination;
mod error;
mod message;

use lanemq_core::{Format, Protocol};

pub use connection::Stomp;
pub use descriptor::DESCRIPTOR;

const PROTOCOL: Protocol = Protocol(6);
/// A payload is the sender's own headers, as STOMP 1.2 writes them, and then the body.
const FORMAT: Format = Format(4);
