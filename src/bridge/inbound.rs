//! From the other broker to an address here.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Result, bail};
use lanemq_amqp::message::{Sections, property};
use lanemq_client::{Incoming, RemoteInfo, Role};
use lanemq_core::requests::NoteRemoteSession;
use lanemq_core::{
    Address, BrokerId, Change, DeadReason, Death, Envelope, Event, Format, Name, Refusal, Remark, Sender, Seq, Time,
};
use lanemq_runtime::{Client, ClientSetting, Limits, ShardHandle};

use super::unsettled::{DEAD_LETTERS, MESSAGES, Outcome, Position, Unsettled};
use super::{Bridge, CHECK_INTERVAL, MAX_BYTES_IN_FLIGHT, MAX_ERROR_BYTES, MAX_HEADER_BYTES, MAX_IN_FLIGHT};

/// MQTT 3.1.1 has no credit, so past this it is not read.
const MAX_UNSETTLED: usize = 4 * MAX_IN_FLIGHT;

/// Holds what does not change from message to message.
struct Inbound {
    sender: Arc<Sender>,
    remote: BrokerId,
    /// This is where messages go, unless their topics decide.
    fixed: Address,
    /// Only lanemq is sure to make a dead letter of what is rejected. Others may delete it.
    keeps_rejected: bool,
}

impl Bridge {
    pub(super) async fn run_inbound(&mut self, shard: &ShardHandle, client: Client) -> Result<Infallible> {
        // Each return of a message counts toward RabbitMQ's delivery limit, so a full queue must only hold it back.
        client.configure(ClientSetting::AlwaysBlockWhenFull);
        let mut connection = self.connect(shard, Role::Receive { credit: MAX_IN_FLIGHT as u32, max: u64::MAX }).await?;
        self.check_session(shard, connection.remote()).await?;
        let name = Name::from(&self.config.name);
        let protocol = if self.config.is_mqtt { lanemq_mqtt::PROTOCOL } else { lanemq_amqp::PROTOCOL };
        let inbound = Inbound {
            sender: Arc::new(Sender { protocol, client: name.clone(), user: None }),
            remote: self.remote_identity(shard),
            fixed: Address::parse(&self.config.local).unwrap_or(Address::Queue(name)),
            keeps_rejected: connection.remote().is_lanemq,
        };
        let mut unsettled = Unsettled::default();
        let mut ticks = tokio::time::interval(CHECK_INTERVAL);
        loop {
            let mut events = Vec::new();
            connection.pause(unsettled.len() >= MAX_UNSETTLED || unsettled.bytes() >= 4 * MAX_BYTES_IN_FLIGHT);
            let take = |message: Incoming| {
                self.receive(&message, &inbound, shard, &mut unsettled);
                Ok(false)
            };
            tokio::select! {
                received = client.events() => events = received?,
                result = connection.turn(take) => result?,
                _ = ticks.tick() => connection.check_alive()?,
            }
            let taken = events.into_iter().try_for_each(|event| self.take_event(event, &inbound, &mut unsettled));
            unsettled.settle_decided(&mut connection);
            if let Err(error) = taken {
                // What was taken is still acknowledged. The rest comes again, in order.
                let _ = connection.close().await;
                return Err(error);
            }
            let commands = unsettled.take_commands();
            if !commands.is_empty() {
                client.submit(commands);
            }
            self.status.lock().in_flight = unsettled.len();
        }
    }

    async fn check_session(&mut self, shard: &ShardHandle, remote: RemoteInfo) -> Result<()> {
        let Some(is_kept) = remote.has_kept_session else { return Ok(()) };
        if let Some(expiry) = remote.shortened_session {
            self.status.lock().sessions_shortened += 1;
            self.report_always(&format!(
                "the other broker keeps the bridge's session for only {}: a longer outage loses messages",
                humantime::format_duration(expiry)
            ));
        }
        let client = Name::from(format!("{} {}", self.client_id(shard), self.config.endpoint.redacted()));
        if shard.admin(NoteRemoteSession { client }).await? && !is_kept {
            self.status.lock().sessions_lost += 1;
            self.report_always("the other broker has forgotten the bridge's session: what was sent meanwhile is lost");
        }
        Ok(())
    }

    fn receive(&mut self, message: &Incoming, inbound: &Inbound, shard: &ShardHandle, unsettled: &mut Unsettled) {
        let position = unsettled.add(message.tail().len());
        match self.envelope(message, inbound, shard, shard.limits()) {
            Ok(envelope) => unsettled.publish(position, MESSAGES, envelope),
            Err(cause) => {
                let no_limits = Limits { message_size: usize::MAX / 2, properties: usize::MAX, ..*shard.limits() };
                let whole = self.read(message, inbound, shard, &no_limits).ok().map(|(envelope, _)| envelope);
                let as_bytes = || {
                    let sender = inbound.sender.clone();
                    let bytes = message.tail().to_vec().into();
                    let is_read = !matches!(message, Incoming::Unreadable(_));
                    is_read.then(|| Envelope::new(inbound.fixed.clone(), sender, Format::PLAIN, bytes, shard.now()))
                };
                self.refuse(position, whole.or_else(as_bytes), &cause, inbound, unsettled);
            }
        }
    }

    fn take_event(&mut self, event: Event, inbound: &Inbound, unsettled: &mut Unsettled) -> Result<()> {
        match event {
            Event::Confirmed { link, count } => {
                for _ in 0..count {
                    if let Some((position, _)) = unsettled.answered(link) {
                        unsettled.decide(position, Outcome::Accept);
                    }
                }
                let mut status = self.status.lock();
                if link == MESSAGES {
                    status.forwarded += u64::from(count);
                } else {
                    status.set_aside += u64::from(count);
                }
            }
            Event::Refused(link, refusal) => {
                let Some((position, envelope)) = unsettled.answered(link) else { return Ok(()) };
                let mut kept = (link == MESSAGES).then(|| Envelope::clone(&envelope));
                if let (Some(kept), Refusal::Limit { key: "group_length", .. }) = (&mut kept, &refusal) {
                    kept.group = None;
                }
                self.refuse(position, kept, &refusal.to_string(), inbound, unsettled);
            }
            Event::Evicted(refusal) => bail!("at this broker: {refusal}"),
            _ => {}
        }
        Ok(())
    }

    /// Handles a message that can never be taken. One of the two brokers has to keep it.
    fn refuse(
        &mut self,
        position: Position,
        kept: Option<Envelope>,
        cause: &str,
        inbound: &Inbound,
        unsettled: &mut Unsettled,
    ) {
        let cause = format!("at this broker: {}", &cause[..cause.floor_char_boundary(MAX_ERROR_BYTES / 2)]);
        match kept {
            _ if inbound.keeps_rejected => {
                self.report_refusal(&cause);
                unsettled.decide(position, Outcome::Reject(cause));
            }
            Some(envelope) => {
                let dead_letter = self.dead_letter(envelope, &cause);
                self.report_refusal(&format!("{cause}; it is kept in {}", dead_letter.address));
                unsettled.publish(position, DEAD_LETTERS, dead_letter);
            }
            None => {
                self.report_refusal(&format!("{cause}; it stays unacknowledged at the other broker"));
                unsettled.decide(position, Outcome::Leave);
            }
        }
    }

    /// The dead letter loses all that could have it refused again, or dropped.
    fn dead_letter(&self, mut envelope: Envelope, cause: &str) -> Envelope {
        let death = Death {
            reason: DeadReason::Rejected,
            source: self.config.local.trim_start_matches("queue://").into(),
            seq: Seq(0),
            group_seq: 0,
            remark: Some(Arc::new(Remark::described(cause))),
        };
        envelope.address = Address::Queue(format!("{}.dlq", self.config.name).into());
        envelope.extras = None;
        envelope.durable = true;
        envelope.retain = false;
        envelope.expires_at = Time::NEVER;
        envelope.changed(&Change::DeadLetter(Box::new(death)))
    }

    /// Also returns the topic that the message has at the other broker.
    fn read(
        &self,
        message: &Incoming,
        Inbound { sender, fixed, .. }: &Inbound,
        shard: &ShardHandle,
        limits: &Limits,
    ) -> Result<(Envelope, Option<Name>), String> {
        let now = shard.now();
        Ok(match message {
            Incoming::Amqp(payload, _) if payload.len() > limits.message_size + MAX_HEADER_BYTES => {
                return Err(Refusal::limit("message_size", limits.message_size).to_string());
            }
            Incoming::Amqp(payload, _) => {
                let envelope = lanemq_amqp::message::envelope(
                    payload.to_vec(),
                    Some(&fixed.clone().into()),
                    sender,
                    limits,
                    now,
                    shard.context().clock.wall_offset(),
                );
                let envelope = envelope.map_err(|error| error.to_string())?;
                // Another lanemq names the true topic or none, whatever the sender wrote in `to`.
                let topic = amqp_topic(payload).filter(|_| envelope.bridge_path().is_none());
                (envelope, topic)
            }
            Incoming::Mqtt(message) => {
                let envelope = lanemq_mqtt::envelope(
                    message,
                    fixed.clone(),
                    sender,
                    limits,
                    now,
                    shard.context().clock.wall_offset(),
                );
                let mut envelope = envelope.map_err(|fault| fault.to_string())?;
                envelope.retain = message.retain;
                (envelope, Some(message.topic).filter(|topic| !topic.starts_with("$queue/")).map(Name::new))
            }
            Incoming::Body(_) => return Err("a bridge speaks AMQP 1.0 or MQTT".into()),
            Incoming::Unreadable(cause) => return Err(cause.clone()),
        })
    }

    fn envelope(
        &self,
        message: &Incoming,
        inbound: &Inbound,
        shard: &ShardHandle,
        limits: &Limits,
    ) -> Result<Envelope, String> {
        let (mut envelope, topic) = self.read(message, inbound, shard, limits)?;
        let bridge_path = envelope.bridge_path_mut();
        bridge_path.pass(inbound.remote);
        // A topic that the message has at the other broker comes before one that it had earlier.
        let is_by_topic = self.config.is_mqtt && topic.is_some();
        bridge_path.topic = if is_by_topic { topic } else { bridge_path.topic.take().or(topic) };
        let own = bridge_path.topic.as_deref().unwrap_or(&self.config.remote);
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
