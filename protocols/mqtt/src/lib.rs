//! MQTT 3.1, 3.1.1 and 5.
//!
//! This crate is internal to lanemq and has no stable API.

pub mod codec;
mod connection;
mod content;
mod descriptor;
mod inbound;
mod outbound;

use lanemq_core::{Format, Protocol};

pub use connection::Mqtt;
pub use content::read_content;
pub use descriptor::DESCRIPTOR;
pub use inbound::envelope;
pub use outbound::{DeliveryPath, Encoder, OutgoingPublish};

pub const PROTOCOL: Protocol = Protocol::OF_SESSIONS;
/// The payload is MQTT 5 properties, and then the body.
const FORMAT: Format = Format(3);
