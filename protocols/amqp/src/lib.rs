//! AMQP 1.0.
//!
//! This crate is internal to lanemq and has no stable API.

pub mod codec;
mod connection;
pub mod message;
mod selector;

pub use connection::Amqp;
pub use message::read_content;
pub use selector::compile as compile_selector;

pub const PROTOCOL: lanemq_core::Protocol = lanemq_core::Protocol::OF_SUBSCRIPTIONS;
/// The sections of an AMQP message.
pub const FORMAT: lanemq_core::Format = lanemq_core::Format(1);
