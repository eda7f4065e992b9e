//! Sending and receiving within the program that has started the broker.

mod receive;
mod send;

pub use receive::{Delivery, Receiver};
pub use send::Message;

use lanemq_runtime::Client;

use crate::{Broker, Error};

const NAME: &str = "in-process";

fn failed(cause: impl ToString) -> Error {
    Error(cause.to_string())
}

impl Broker {
    fn client(&self) -> Client {
        Client::connect_across_failovers(&self.shard(), u64::MAX).trusted(NAME.into())
    }
}
