//! From the other broker to an address here.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Result, bail};
use lanemq_amqp::message::{Sections, property};
use lanemq_client::{Connection, Incoming, Role};
use lanemq_core::{Address, Command, Envelope, Event, Identity, LinkId, Name, Protocol, Publish, Sender};
use lanemq_runtime::{Client, Engine};

use super::{Bridge, LOOK_EVERY, MOST_BYTES_IN_FLIGHT, MOST_IN_FLIGHT};

/// MQTT 3.1.1 has no credit, so past this it is not read.
const MOST_UNSETTLED: usize = 4 * MOST_IN_FLIGHT;

/// What does not change from message to message.
struct Origin {
    sender: Arc<Sender>,
    remote: Identity,
    /// Where messages go, unless their topics decide.
    fixed: Address,
}

/// In the order of receiving, which is the order of settling.
#[derive(Default)]
struct Unsettled {
    /// The size of a message that the core has yet to answer, or why it never got there.
    messages: VecDeque<Result<usize, String>>,
    bytes: usize,
}

impl Bridge {
    pub(super) async fn take_in(&mut self, engine: &Engine, client: Client) -> Result<Infallible> {
        let mut connection =
            self.connect(engine, Role::Receive { credit: MOST_IN_FLIGHT as u32, most: u64::MAX }).await?;
        let name = Name::from(&self.config.name);
        let protocol = if self.config.is_mqtt { Protocol::Mqtt } else { Protocol::Amqp };
        let origin = Origin {
            sender: Arc::new(Sender { protocol, client: name.clone(), user: None }),
            remote: self.remote_identity(engine),
            fixed: Address::parse(&self.config.local).unwrap_or(Address::Queue(name)),
        };
        let (mut unsettled, mut ticks) = (Unsettled::default(), tokio::time::interval(LOOK_EVERY));
        loop {
            let (mut publishes, mut events) = (Vec::new(), Vec::new());
            connection.pause(unsettled.messages.len() >= MOST_UNSETTLED || unsettled.bytes >= 4 * MOST_BYTES_IN_FLIGHT);
            let take = |message: Incoming| {
                let size = self.envelope(&message, &origin, engine).map(|envelope| {
                    let size = envelope.size() as usize;
                    publishes.push(Command::Publish(LinkId(0), Publish::confirmed(envelope)));
                    size
                });
                unsettled.bytes += size.as_ref().unwrap_or(&0);
                unsettled.messages.push_back(size);
                Ok(false)
            };
            tokio::select! {
                came = client.events() => events = came?,
                turned = connection.turn(take) => turned?,
                _ = ticks.tick() => connection.check_alive()?,
            }
            if !publishes.is_empty() {
                client.submit(publishes);
            }
            self.settle_unreadable(&mut connection, &mut unsettled);
            if let Err(error) =
                events.into_iter().try_for_each(|event| self.take_event(event, &mut connection, &mut unsettled))
            {
                // What was taken is still acknowledged. The rest comes again, in order.
                let _ = connection.close().await;
                return Err(error);
            }
            self.status.lock().in_flight = unsettled.messages.len();
        }
    }

    fn take_event(&mut self, event: Event, connection: &mut Connection, unsettled: &mut Unsettled) -> Result<()> {
        let (count, refusal) = match event {
            Event::Confirmed { count, .. } => (count, None),
            Event::Refused(_, refusal) if !refusal.is_passing() => (1, Some(format!("at this broker: {refusal}"))),
            Event::Refused(_, refusal) | Event::Evicted(refusal) => bail!("at this broker: {refusal}"),
            _ => (0, None),
        };
        match &refusal {
            Some(cause) => self.report_refusal(cause),
            None => self.status.lock().forwarded += u64::from(count),
        }
        for _ in 0..count {
            unsettled.bytes -= unsettled.messages.pop_front().and_then(Result::ok).unwrap_or(0);
            connection.settle(refusal.as_deref());
            self.settle_unreadable(connection, unsettled);
        }
        Ok(())
    }

    fn settle_unreadable(&mut self, connection: &mut Connection, unsettled: &mut Unsettled) {
        while let Some(Err(cause)) = unsettled.messages.pop_front_if(|message| message.is_err()) {
            self.report_refusal(&format!("at this broker: {cause}"));
            connection.settle(Some(&cause));
        }
    }

    fn envelope(&self, message: &Incoming, origin: &Origin, engine: &Engine) -> Result<Envelope, String> {
        let (limits, now, Origin { sender, fixed, .. }) = (engine.limits(), engine.now(), origin);
        let (mut envelope, topic) = match message {
            Incoming::Amqp(payload, _) => {
                let envelope = lanemq_amqp::message::envelope(
                    payload.to_vec(),
                    Some(fixed),
                    sender,
                    limits,
                    now,
                    engine.context().clock.wall_offset(),
                );
                let envelope = envelope.map_err(|error| error.to_string())?;
                // Another lanemq names the true topic or none, whatever the sender wrote in `to`.
                let topic = amqp_topic(payload).filter(|_| envelope.trip().is_none());
                (envelope, topic)
            }
            Incoming::Mqtt(message) => {
                let envelope = lanemq_mqtt::envelope(message, fixed.clone(), sender, limits, now);
                let mut envelope = envelope.map_err(|fault| fault.to_string())?;
                envelope.retain = message.retain;
                (envelope, Some(message.topic).filter(|topic| !topic.starts_with("$queue/")).map(Name::new))
            }
            Incoming::Unreadable(cause) => return Err(cause.clone()),
        };
        let trip = envelope.trip_mut();
        trip.pass(origin.remote);
        // A topic that the message has at the other broker comes before one that it had earlier.
        let is_by_topic = self.config.is_mqtt && topic.is_some();
        trip.topic = if is_by_topic { topic } else { trip.topic.take().or(topic) };
        let own = trip.topic.as_deref().unwrap_or(&self.config.remote);
        if let Some(topic) = self.config.target.topic_for(own)? {
            envelope.address = topic;
        }
        envelope.retain &= matches!(envelope.address, Address::Topic(_));
        Ok(envelope)
    }
}

/// As `to` names it, or as RabbitMQ does.
fn amqp_topic(payload: &[u8]) -> Option<Name> {
    let sections = Sections::scan(payload).ok()?;
    let to = sections.property_fields().ok()?[property::TO].text().ok()?.and_then(|to| to.strip_prefix("topic://"));
    let annotation = |key| sections.annotations.get(key)?.text().ok()?.filter(|text| !text.is_empty());
    to.or_else(|| annotation("x-exchange").and(annotation("x-routing-key"))).map(Name::new)
}
