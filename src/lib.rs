//! lanemq as a library: start a broker within your own program, and stop it.
//!
//! ```no_run
//! # async fn run() -> Result<(), lanemq::Error> {
//! let broker = lanemq::Broker::start(lanemq::Config::load("lanemq.toml")?).await?;
//! for listener in broker.listeners() {
//!     println!("{}://{}", listener.scheme, listener.address);
//! }
//! broker.stop().await
//! # }
//! ```

mod broker;
mod config;
mod error;
mod formats;
mod listener;
mod sys_topics;

pub use broker::Broker;
pub use config::Config;
pub use error::Error;
pub use listener::Listening;
