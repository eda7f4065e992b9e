//! lanemq as a library: start a broker within your own program, and send and receive with no socket.
//!
//! ```
//! use lanemq::{Broker, Config, Message};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), lanemq::Error> {
//! # let directory = tempfile::tempdir().expect("a directory");
//! // With listeners, clients of every protocol would share these queues.
//! let broker = Broker::start(Config::parse("listeners = []", &directory)?).await?;
//! broker.send("orders", Message::text("buy 5").group("IBM")).await?;
//!
//! let mut receiver = broker.receiver("orders", 100).await?;
//! let delivery = receiver.receive().await?;
//! assert_eq!((delivery.body(), delivery.group()), (&b"buy 5"[..], Some("IBM")));
//! delivery.ack();
//! broker.stop().await
//! # }
//! ```

#![warn(missing_docs)]

mod bridge;
mod broker;
mod config;
mod embedded;
mod error;
mod listener;
mod namespaces;
mod origins;
mod services;
mod sys_topics;
mod telemetry;
mod tls;

pub use broker::Broker;
pub use config::Config;
pub use embedded::{Delivery, Message, Receiver};
pub use error::Error;
pub use listener::Listening;
