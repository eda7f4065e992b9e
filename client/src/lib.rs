//! A small client for bridges and commands: one connection that either sends to one address or
//! receives from one. Only a bridge over MQTT may do both. It is built on the broker's codecs, because they bound all input, and because
//! a load generator must cost less per message than the broker that it measures.
//!
//! This crate is internal to lanemq and has no stable API.

mod amqp;
mod amqp091;
mod bridging;
mod connection;
pub mod discovery;
mod endpoint;
mod incoming;
mod mqtt;
mod openwire;
mod options;
pub mod pem;
mod protocol;
pub mod tls;

pub use bridging::{Answer, BridgeOptions, MqttBridging, RemoteInfo, RemoteOutcome};
pub use connection::Connection;
pub use endpoint::{DEFAULT_URL, Endpoint, LoadProtocol, Trust, with_remedy};
pub use incoming::Incoming;
pub use mqtt::{UnknownVersion, topic_of as mqtt_topic};
pub use options::{ConnectOptions, Role};
pub use protocol::Outgoing;
