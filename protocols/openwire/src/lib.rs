//! OpenWire, the protocol of ActiveMQ Classic's own clients.
//!
//! This crate is internal to lanemq and has no stable API.

pub mod codec;
mod connection;
mod descriptor;
mod destination;
mod error;
mod message;

use lanemq_core::{Format, Protocol};

pub use connection::OpenWire;
pub use descriptor::DESCRIPTOR;

const PROTOCOL: Protocol = Protocol(7);
/// A payload is a [`message::Head`], and then the sender's content without its compression.
const FORMAT: Format = Format(5);
