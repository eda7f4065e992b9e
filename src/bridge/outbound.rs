//! From a queue or subscription here to the other broker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lanemq_client::{Answer, Connection, RemoteOutcome, mqtt_topic};
use lanemq_core::{
    Address, Attach, BrokerId, Command, Delivery, Envelope, Event, LinkId, Name, Origin, Outcome, Remark, Source, Span,
    SubscriptionName, Tag, Time,
};
use lanemq_runtime::{Client, ShardHandle};

use super::{Bridge, MAX_BYTES_IN_FLIGHT, MAX_ERROR_BYTES, MAX_IN_FLIGHT, remote_identity};
use crate::config::{BridgeConfig, Target};

/// The subscriptions of all bridges have this in place of a container id.
pub(super) const SCOPE: &str = "$bridge";
/// A message is sent again after this long if the other broker was full.
const RETRY_AFTER: Span = Span::seconds(1);
/// A connection that ends later than this after a send has not ended because of it.
const DISCONNECT_BLAME_TIME: Duration = Duration::from_secs(2);
/// MQTT's packet ids come round again after this many, so an unanswered message holds up the rest.
const MAX_ID_SPAN: u64 = 60_000;

struct InFlight {
    id: u32,
    number: u64,
    tag: Tag,
    bytes: usize,
    /// A topic promises nothing to those who do not subscribe, but a queue's message has to reach somebody.
    needs_subscriber: bool,
}

pub(super) struct Outbox {
    /// It has a link for each route that goes out, numbered by the route's place among all.
    pub client: Client,
    remote: BrokerId,
    /// The client's byte credit bounds these.
    waiting: VecDeque<(Delivery, Arc<Envelope>)>,
    in_flight: VecDeque<InFlight>,
    bytes_in_flight: usize,
    sent: u64,
    /// The first message was sent at this time.
    sent_at: Option<Instant>,
    has_answer: bool,
    /// This many were deferred since one was last accepted. With many, the other side takes nothing now, and sending
    /// pauses.
    deferred: usize,
    paused_until: Time,
    commands: Vec<Command>,
}

/// A dead letter shows this remark, which says why the other broker did not take it.
fn remark(cause: &str) -> Arc<Remark> {
    Arc::new(Remark::described(&cause[..cause.floor_char_boundary(MAX_ERROR_BYTES)]))
}

fn subscription_name(config: &BridgeConfig, filter: &str) -> Name {
    if config.has_topics { format!("{}/{filter}", config.name).into() } else { config.name.as_str().into() }
}

pub(super) fn subscriptions_of(config: &BridgeConfig) -> Vec<Name> {
    let names = sources(config).filter_map(|(_, source)| match source {
        Source::Topic(filter) => Some(subscription_name(config, filter)),
        _ => None,
    });
    names.collect()
}

fn sources(config: &BridgeConfig) -> impl Iterator<Item = (LinkId, &Source)> {
    (0..).zip(&config.routes).filter_map(|(link, route)| Some((LinkId(link), route.source()?)))
}

impl Bridge {
    pub(super) fn attach_outbound(&self, shard: &ShardHandle) -> Outbox {
        let attach = |(link, source): (LinkId, &Source)| {
            let mut attach =
                Attach { prefetch: MAX_IN_FLIGHT as u32, wants_retained: true, ..Attach::to(source.clone()) };
            // A subscription that lasts, and has lanes, keeps a topic's messages while the link is down.
            if let Source::Topic(filter) = source {
                let name = subscription_name(&self.config, filter);
                let name = SubscriptionName { scope: Some(SCOPE.into()), name, durable: true };
                attach.origin = Origin::Subscription { name, filter: filter.clone(), shared: true };
            }
            Command::Attach(link, Box::new(attach))
        };
        let client = self.local_client(shard);
        client.submit(sources(&self.config).map(attach).collect());
        Outbox {
            client,
            remote: remote_identity(&self.config, shard),
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            sent: 0,
            sent_at: None,
            has_answer: false,
            deferred: 0,
            paused_until: Time::ZERO,
            commands: Vec::new(),
        }
    }

    pub(super) fn begin_outbound(&self, outbox: &Outbox) {
        let credit = |(link, _)| Command::Credit { link, limit: u64::MAX, drain: false };
        outbox.client.submit(sources(&self.config).map(credit).collect());
    }

    pub(super) fn end_outbound(&mut self, shard: &ShardHandle, connection: &mut Connection, mut outbox: Outbox) {
        // Some brokers refuse a message by hanging up. Sent alone, it can be told from the others.
        for answer in connection.answers() {
            self.take_answer(answer, &mut outbox, shard.now());
        }
        let has_ended_at_once = outbox.sent_at.is_some_and(|at| at.elapsed() < DISCONNECT_BLAME_TIME);
        if self.is_probing
            && !outbox.has_answer
            && has_ended_at_once
            && let Some(message) = outbox.in_flight.front()
        {
            outbox.commands.push(Command::Settle(message.tag, Outcome::FAILED));
        }
        self.is_probing = !outbox.in_flight.is_empty() && !outbox.has_answer;
        outbox.client.submit(outbox.commands);
    }

    /// Takes the core's deliveries and the other broker's answers, and sends what it can. Returns how many are in flight.
    pub(super) fn continue_outbound(
        &mut self,
        shard: &ShardHandle,
        connection: &mut Connection,
        outbox: &mut Outbox,
        events: Vec<Event>,
    ) -> Result<usize> {
        events.into_iter().try_for_each(|event| outbox.take_event(event))?;
        for answer in connection.answers() {
            self.take_answer(answer, outbox, shard.now());
        }
        let mut byte_credit = 0;
        while connection.can_send()
            && outbox.can_send(self.is_probing)
            && outbox.paused_until <= shard.now()
            && let Some((delivery, envelope)) = outbox.waiting.pop_front()
        {
            byte_credit += delivery.byte_credit;
            self.forward(shard, connection, outbox, &delivery, &envelope);
        }
        if byte_credit > 0 {
            outbox.commands.push(Command::Grant { byte_credit, window: 0 });
        }
        if !outbox.commands.is_empty() {
            outbox.client.submit(std::mem::take(&mut outbox.commands));
        }
        Ok(outbox.in_flight.len())
    }

    fn forward(
        &mut self,
        shard: &ShardHandle,
        connection: &mut Connection,
        outbox: &mut Outbox,
        delivery: &Delivery,
        envelope: &Envelope,
    ) {
        let Some(tag) = delivery.tag else { return };
        let (config, context) = (self.config.clone(), shard.context());
        let route = &config.routes[delivery.link.0 as usize];
        let is_from_queue = matches!(route.source(), Some(Source::Queue(_)));
        let is_from_remote = envelope.bridge_path().is_some_and(|bridge_path| bridge_path.has_passed(outbox.remote));
        // From a queue to one address is a move, and this is the only copy.
        let is_mirror = !is_from_queue || route.target != Target::Fixed;
        // The connection itself tells its state, and a 0 that had waited here would come after the 1.
        let is_own_state = config.is_mqtt && config.state_topic.as_ref() == Some(envelope.address.name());
        if (is_from_remote || is_own_state) && is_mirror && matches!(envelope.address, Address::Topic(_)) {
            self.status.lock().echoes += 1;
            return outbox.commands.push(Command::Settle(tag, Outcome::Accepted));
        }
        let mut export = lanemq_runtime::export_copy(envelope, delivery.seq, context.identity);
        let sent = route.target.topic_for(envelope.address.name()).and_then(|topic| {
            let spell =
                |topic: Address| if self.config.is_mqtt { topic.name().clone() } else { topic.to_string().into() };
            export.bridge_path_mut().to =
                topic.map(spell).or_else(|| config.has_topics.then(|| mqtt_topic(&route.remote).into()));
            connection.forward(&export, &context).map_err(|error| error.to_string())
        });
        match sent {
            Ok(id) => {
                let bytes = envelope.size() as usize;
                outbox.sent_at.get_or_insert_with(Instant::now);
                outbox.in_flight.push_back(InFlight {
                    id,
                    number: outbox.sent,
                    tag,
                    bytes,
                    needs_subscriber: is_from_queue && !envelope.retain,
                });
                outbox.sent += 1;
                outbox.bytes_in_flight += bytes;
            }
            Err(cause) => {
                self.report_refusal(&cause);
                outbox.commands.push(Command::Remark(tag, remark(&cause)));
                outbox.commands.push(Command::Settle(tag, Outcome::Rejected));
            }
        }
    }

    fn take_answer(&mut self, Answer { ids, remote_outcome }: Answer, outbox: &mut Outbox, now: Time) {
        let answered = outbox.take_answered(*ids.start(), *ids.end());
        outbox.has_answer |= !answered.is_empty();
        let remote_outcome = match remote_outcome {
            RemoteOutcome::NoSubscriber if answered.iter().any(|message| message.needs_subscriber) => {
                RemoteOutcome::TryLater("the other broker has no subscriber for it, so it stays here".into())
            }
            remote_outcome => remote_outcome,
        };
        let outcome = match &remote_outcome {
            RemoteOutcome::Accepted | RemoteOutcome::NoSubscriber => {
                self.status.lock().forwarded += answered.len() as u64;
                outbox.deferred = 0;
                Outcome::Accepted
            }
            RemoteOutcome::TryLater(_) => {
                outbox.deferred += answered.len();
                if outbox.deferred >= MAX_IN_FLIGHT {
                    outbox.deferred = 0;
                    outbox.paused_until = now + RETRY_AFTER;
                }
                Outcome::Deferred(now + RETRY_AFTER)
            }
            RemoteOutcome::Refused(_) => Outcome::FAILED,
        };
        if let RemoteOutcome::TryLater(cause) | RemoteOutcome::Refused(cause) = &remote_outcome {
            for _ in &answered {
                self.report_refusal(cause);
            }
        }
        if let RemoteOutcome::Refused(cause) = &remote_outcome {
            let remark = remark(cause);
            outbox.commands.extend(answered.iter().map(|message| Command::Remark(message.tag, remark.clone())));
        }
        outbox.commands.extend(answered.into_iter().map(|message| Command::Settle(message.tag, outcome)));
    }
}

impl Outbox {
    fn take_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Deliver(delivery, envelope) => self.waiting.push_back((delivery, envelope)),
            Event::Gone(gone) => self.commands.push(Command::Grant { byte_credit: gone.byte_credit, window: 0 }),
            Event::Attached(_, Err(refusal)) | Event::Detached(_, refusal) | Event::Evicted(refusal) => {
                bail!("at this broker: {refusal}")
            }
            _ => {}
        }
        Ok(())
    }

    fn can_send(&self, is_probing: bool) -> bool {
        self.in_flight.front().is_none_or(|oldest| {
            (self.has_answer || !is_probing)
                && self.bytes_in_flight < MAX_BYTES_IN_FLIGHT
                && self.sent - oldest.number < MAX_ID_SPAN
        })
    }

    /// Takes out the messages with these ids, which are nearly always the oldest.
    fn take_answered(&mut self, first: u32, last: u32) -> Vec<InFlight> {
        let span = last.wrapping_sub(first);
        let mut answered = Vec::new();
        while answered.len() <= span as usize
            && let Some(position) = self.in_flight.iter().position(|message| message.id.wrapping_sub(first) <= span)
        {
            answered.extend(self.in_flight.remove(position));
        }
        self.bytes_in_flight -= answered.iter().map(|message| message.bytes).sum::<usize>();
        answered
    }
}
