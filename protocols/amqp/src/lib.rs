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
