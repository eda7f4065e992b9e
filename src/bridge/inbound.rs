//! From the other broker to an address here.

use std::sync::Arc;

use anyhow::{Result, bail};
use lanemq_amqp::message::{Sections, property};
use lanemq_client::{Connection, Incoming, RemoteInfo};
use lanemq_core::requests::NoteRemoteSession;
use lanemq_core::{
    Address, BrokerId, Change, DeadReason, Death, Envelope, Event, Format, Name, Refusal, Remark, Sender, Seq, Time,
    filter_intersection,
};
use lanemq_runtime::{Client, ClientSetting, Limits, ShardHandle};

use super::unsettled::{DEAD_LETTERS, MESSAGES, Outcome, Position, Unsettled};
use super::{Bridge, MAX_ERROR_BYTES, MAX_HEADER_BYTES, remote_identity};
use crate::config::{Direction, Route};

pub(super) struct Inbound {
    pub client: Client,
    pub origin: Origin,
    pub unsettled: Unsettled,
    pub was_evicted: bool,
}

/// Holds what does not change from message to message.
pub(super) struct Origin {
    sender: Arc<Sender>,
    remote: BrokerId,
    /// A message has this address until its route is known.
    fixed: Address,
    /// Only lanemq is sure to make a dead letter of what is rejected. Others may delete it.
    keeps_rejected: bool,
}

impl Bridge {
    pub(super) async fn begin_inbound(&mut self, shard: &ShardHandle, remote: RemoteInfo) -> Result<Inbound> {
        let client = self.local_client(shard);
        // Each return of a message counts toward RabbitMQ's delivery limit, so a full queue must only hold it back.
        client.configure(ClientSetting::AlwaysBlockWhenFull);
        self.check_session(shard, remote).await?;
        let name = Name::from(&self.config.name);
        let protocol = if self.config.is_mqtt { lanemq_mqtt::PROTOCOL } else { lanemq_amqp::PROTOCOL };
        let origin = Origin {
            sender: Arc::new(Sender { protocol, client: name.clone(), user: None }),
            remote: remote_identity(&self.config, shard),
            fixed: Address::parse(&self.config.routes[0].local).unwrap_or(Address::Queue(name)),
            keeps_rejected: remote.is_lanemq,
        };
        Ok(Inbound { client, origin, unsettled: Unsettled::default(), was_evicted: false })
    }

    /// Takes the core's answers, and gives it what has come since. Returns how many messages are unsettled.
    pub(super) fn continue_inbound(
        &mut self,
        connection: &mut Connection,
        Inbound { client, origin, unsettled, was_evicted }: &mut Inbound,
        events: Vec<Event>,
    ) -> Result<usize> {
        let taken = events.into_iter().try_for_each(|event| self.take_event(event, origin, unsettled));
        unsettled.settle_decided(connection);
        *was_evicted = taken.is_err();
        taken?;
        let commands = unsettled.take_commands();
        if !commands.is_empty() {
            client.submit(commands);
        }
        Ok(unsettled.len())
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
        if shard.admin(NoteRemoteSession { client: self.session_name(shard) }).await? && !is_kept {
            self.status.lock().sessions_lost += 1;
            self.report_always("the other broker has forgotten the bridge's session: what was sent meanwhile is lost");
        }
        Ok(())
    }

    pub(super) fn receive(
        &mut self,
        message: &Incoming,
        inbound: &Origin,
        shard: &ShardHandle,
        unsettled: &mut Unsettled,
    ) {
        let position = unsettled.add(message.tail().len());
        match self.envelope(message, inbound, shard, &shard.limits()) {
            Ok(envelope) => unsettled.publish(position, MESSAGES, envelope),
            Err(cause) => {
                let no_limits = Limits { message_size: usize::MAX / 2, properties: usize::MAX, ..shard.limits() };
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

    fn take_event(&mut self, event: Event, inbound: &Origin, unsettled: &mut Unsettled) -> Result<()> {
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
        inbound: &Origin,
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
        let own_topic = envelope.bridge_path().and_then(|path| path.topic.as_deref());
        let route = self.route_of(own_topic).unwrap_or(&self.config.routes[0]);
        let death = Death {
            reason: DeadReason::Rejected,
            source: route.local.trim_start_matches("queue://").into(),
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

    /// Of several topics, the first that fits has the message.
    fn route_of(&self, topic: Option<&str>) -> Option<&Route> {
        let fits = |filter: &Name| topic.is_some_and(|topic| filter_intersection(filter, topic).is_some());
        self.config.routes_in().find(|route| {
            !self.config.has_topics || matches!(&route.direction, Direction::In(Some(filter)) if fits(filter))
        })
    }

    /// Also returns the topic that the message has at the other broker.
    fn read(
        &self,
        message: &Incoming,
        Origin { sender, fixed, .. }: &Origin,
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
                    (*payload).into(),
                    Some(&fixed.clone().into()),
                    sender,
                    limits,
                    now,
                    shard.context().clock.wall_offset(),
                );
                let envelope = Arc::unwrap_or_clone(envelope.map_err(|error| error.to_string())?);
                // Another lanemq names the true topic or none, whatever the sender wrote in `to`.
                let topic = amqp_topic(payload).filter(|_| envelope.bridge_path().is_none());
                (envelope, topic)
            }
            Incoming::Mqtt(message) => {
                let envelope =
                    lanemq_mqtt::envelope(message, fixed, sender, limits, now, shard.context().clock.wall_offset());
                let mut envelope = Arc::unwrap_or_clone(envelope.map_err(|fault| fault.to_string())?);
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
        inbound: &Origin,
        shard: &ShardHandle,
        limits: &Limits,
    ) -> Result<Envelope, String> {
        let (mut envelope, topic) = self.read(message, inbound, shard, limits)?;
        let bridge_path = envelope.bridge_path_mut();
        bridge_path.pass(inbound.remote);
        // A topic that the message has at the other broker comes before one that it had earlier.
        let is_by_topic = self.config.is_mqtt && topic.is_some();
        bridge_path.topic = if is_by_topic { topic } else { bridge_path.topic.take().or(topic) };
        let own = bridge_path.topic.as_deref();
        let route = self
            .route_of(own)
            .ok_or_else(|| format!("its topic {:?} is in none of the bridge's topics", own.unwrap_or_default()))?;
        match route.target.topic_for(own.unwrap_or(&route.remote))? {
            Some(topic) => envelope.address = topic,
            None if self.config.has_topics => {
                envelope.address = Address::parse(&route.local).map_err(|error| error.to_string())?
            }
            None => {}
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
