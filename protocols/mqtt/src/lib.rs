//! MQTT 3.1, 3.1.1 and 5.
//!
//! This crate is internal to lanemq and has no stable API.

pub mod codec;
mod connection;
mod inbound;
mod outbound;

pub use connection::Mqtt;
pub use inbound::{envelope, read_content};
pub use outbound::{Encoder, Publishing, Way};

pub const PROTOCOL: lanemq_core::Protocol = lanemq_core::Protocol::OF_SESSIONS;
/// MQTT 5 properties, then the body.
pub const FORMAT: lanemq_core::Format = lanemq_core::Format(3);
