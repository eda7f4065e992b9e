//! Receiving in-process.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Weak};

use lanemq_core::{Attach, Command, Content, Ending, Envelope, Event, LinkId, Outcome, Source};
use lanemq_runtime::Client;

use super::failed;
use crate::{Broker, Error};

const LINK: LinkId = LinkId(0);

/// A consumer. When it is dropped, what it has not settled goes to another.
pub struct Receiver {
    client: Arc<Client>,
    events: VecDeque<Event>,
    has_ended: Option<String>,
}

/// A message that is held for its receiver. Dropping it unsettled counts as [`Self::retry`].
#[must_use]
pub struct Delivery {
    client: Weak<Client>,
    delivery: lanemq_core::Delivery,
    envelope: Arc<Envelope>,
    outcome: Outcome,
}

impl Broker {
    /// Consumes from a queue, `topic://FILTER` or `$share/NAME/FILTER`, with at most `credit` messages
    /// unsettled, and one of each group.
    pub async fn receiver(&self, address: &str, credit: u32) -> Result<Receiver, Error> {
        let attach = Attach { prefetch: credit.max(1), ..Attach::to(Source::parse(address).map_err(failed)?) };
        let mut client = self.client();
        client.ending = Ending::Seen;
        client.submit(vec![Command::Attach(LINK, Box::new(attach))]);
        if let Some(Event::Attached(_, Err(refusal)) | Event::Evicted(refusal)) =
            client.events().await.map_err(failed)?.pop()
        {
            return Err(failed(refusal));
        }
        client.submit(vec![Command::Credit { link: LINK, limit: u64::MAX, drain: false }]);
        Ok(Receiver { client: Arc::new(client), events: VecDeque::new(), has_ended: None })
    }
}

impl Receiver {
    /// Waits for the next message. It may be cancelled, and then loses none. An error is final.
    pub async fn receive(&mut self) -> Result<Delivery, Error> {
        while self.has_ended.is_none() {
            match self.events.pop_front() {
                None => self.events = self.client.events().await.map_err(failed)?.into(),
                Some(Event::Deliver(delivery, envelope)) => {
                    self.return_byte_credit(&delivery);
                    return Ok(Delivery {
                        client: Arc::downgrade(&self.client),
                        delivery,
                        envelope,
                        outcome: Outcome::FAILED,
                    });
                }
                Some(Event::Gone(gone)) => self.return_byte_credit(&gone),
                Some(Event::Detached(_, refusal) | Event::Evicted(refusal)) => {
                    self.has_ended = Some(refusal.to_string())
                }
                Some(_) => {}
            }
        }
        Err(failed(self.has_ended.as_deref().unwrap_or_default()))
    }

    fn return_byte_credit(&self, delivery: &lanemq_core::Delivery) {
        self.client.submit(vec![Command::Grant { byte_credit: delivery.byte_credit, window: 0 }]);
    }
}

impl Delivery {
    /// Returns the queue or topic that it was first sent to.
    pub fn address(&self) -> String {
        self.envelope.address.to_string()
    }

    /// A body that was sent over AMQP is converted as for an MQTT receiver.
    pub fn body(&self) -> &[u8] {
        &self.content().body
    }

    /// Returns the sender's, or the one that a rule has given it.
    pub fn group(&self) -> Option<&str> {
        self.envelope.group.as_deref()
    }

    /// The priority is from 0 to 9.
    pub fn priority(&self) -> u8 {
        self.envelope.priority.unwrap_or_default().get()
    }

    /// Returns the property as text, whatever type its sender gave it.
    pub fn property(&self, name: &str) -> Option<String> {
        self.content().properties.iter().find(|(key, _)| key == name).map(|(_, value)| value.to_string())
    }

    /// It is unique in its queue, so a repeat can be recognised.
    pub fn seq(&self) -> u64 {
        self.delivery.shown_seq.0
    }

    /// Returns how often it was delivered before.
    pub fn delivery_count(&self) -> u32 {
        self.delivery.delivery_count
    }

    /// It is done with.
    pub fn ack(self) {
        self.settle(Outcome::Accepted);
    }

    /// Gives it back untried. A second release by the same receiver counts as [`Self::retry`].
    pub fn release(self) {
        self.settle(Outcome::RELEASED);
    }

    /// Counts as a failed attempt. It comes again at once the first time, and later its lane waits for `retry_delay`.
    pub fn retry(self) {
        self.settle(Outcome::FAILED);
    }

    /// Moves it to the dead-letter queue.
    pub fn reject(self) {
        self.settle(Outcome::Rejected);
    }

    fn settle(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    fn content(&self) -> &Content {
        self.envelope.content(lanemq_protocols::read_content)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some((client, tag)) = self.client.upgrade().zip(self.delivery.tag) {
            client.submit(vec![Command::Settle(tag, self.outcome)]);
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("seq", &self.seq()).field("group", &self.group()).finish_non_exhaustive()
    }
}
