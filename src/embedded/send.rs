//! Sending in-process.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lanemq_core::{Command, Event, LinkId, Publish, Sender};
use serde_json::{Value, json};

use super::{NAME, failed};
use crate::{Broker, Error};

/// Of one [`Broker::send_all`], this many share a flush.
const MAX_BATCH_MESSAGES: usize = 1000;
const MAX_BATCH_BYTES: usize = 2 << 20;

/// A message to send. It is durable, unless it says otherwise.
#[derive(Clone, Debug)]
#[must_use]
pub struct Message(Value);

impl Message {
    /// Makes a message whose receivers are told that its body is UTF-8.
    pub fn text(body: impl Into<String>) -> Self {
        Self(json!({ "body": body.into() }))
    }

    /// Makes a message of any bytes.
    pub fn bytes(body: impl AsRef<[u8]>) -> Self {
        Self(json!({ "body_base64": BASE64_STANDARD.encode(body) }))
    }

    /// The messages of a group go to one consumer at a time, in order.
    pub fn group(self, group: &str) -> Self {
        self.with("group", group)
    }

    /// The priority is from 0 to 9, and the higher goes first. The default is 4.
    pub fn priority(self, priority: u8) -> Self {
        self.with("priority", priority)
    }

    /// The message expires if it has waited this long.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with("ttl_ms", u64::try_from(ttl.as_millis().max(1)).unwrap_or(u64::MAX))
    }

    /// A queue drops a second message with this id within its `dedup_window`.
    pub fn dedup_id(self, id: &str) -> Self {
        self.with("dedup_id", id)
    }

    /// A message that is not durable never touches the disk.
    pub fn durable(self, is_durable: bool) -> Self {
        self.with("durable", is_durable)
    }

    /// It becomes an application property in AMQP, and a user property in MQTT.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.0["properties"][name] = value.into();
        self
    }

    fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0[field] = value.into();
        self
    }
}

impl Broker {
    /// Sends to a queue such as `orders`, or to a topic such as `topic://devices/7/temp`. It returns once
    /// the message is safe, and waits while its queue is full.
    pub async fn send(&self, address: &str, message: Message) -> Result<(), Error> {
        self.send_all(address, [message]).await
    }

    /// Works as [`Self::send`], in order, with many messages to a flush. After an error some may have been taken.
    pub async fn send_all(&self, address: &str, messages: impl IntoIterator<Item = Message>) -> Result<(), Error> {
        let client = self.client();
        let mut messages = messages.into_iter().peekable();
        let sender = Arc::new(Sender { client: NAME.into(), ..Sender::default() });
        while messages.peek().is_some() {
            let mut publishes = Vec::new();
            let mut bytes = 0;
            while publishes.len() < MAX_BATCH_MESSAGES
                && bytes < MAX_BATCH_BYTES
                && let Some(message) = messages.next()
            {
                let text = message.with("to", address).0.to_string();
                let envelope = lanemq_runtime::json::envelope(
                    text.as_bytes(),
                    sender.clone(),
                    &self.shard().limits(),
                    self.shard().now(),
                );
                publishes.push(Command::Publish(LinkId(0), Publish::confirmed(envelope.map_err(failed)?)));
                bytes += text.len();
            }
            let mut unconfirmed = publishes.len();
            client.submit(publishes);
            while unconfirmed > 0 {
                for event in client.events().await.map_err(failed)? {
                    match event {
                        Event::Confirmed { count, .. } => unconfirmed -= count as usize,
                        Event::Refused(_, refusal) | Event::Evicted(refusal) => return Err(failed(refusal)),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }
}
