//! AMQP 1.0.
//!
//! This crate is internal to lanemq and has no stable API.

pub mod address;
pub mod codec;
mod connection;
mod descriptor;
pub mod message;

use lanemq_core::{Format, Protocol};

pub use connection::Amqp;
pub use descriptor::DESCRIPTOR;

pub const PROTOCOL: Protocol = Protocol(1);
/// The payload is the sections of an AMQP message.
const FORMAT: Format = Format(1);
