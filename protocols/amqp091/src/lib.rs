//! AMQP 0-9-1, as RabbitMQ and its clients speak it.
//!
//! This crate is internal to lanemq and has no stable API.

mod address;
mod arguments;
mod channel;
pub mod codec;
mod connection;
mod descriptor;
mod error;
mod message;

use lanemq_core::{Format, Protocol};

pub use arguments::queue_arguments;
pub use connection::Amqp091;
pub use descriptor::SIBLING;

const PROTOCOL: Protocol = Protocol(8);
/// A payload is the properties as a content header has them, and then the body.
const FORMAT: Format = Format(6);
