//! From a queue or subscription here to the other broker.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lanemq_client::{Answer, Connection, Role, Verdict};
use lanemq_core::{
    Address, Attach, Command, Delivery, Envelope, Event, LinkId, Origin, Outcome, Remark, Source, Span,
    SubscriptionName, Tag, Time,
};
use lanemq_runtime::{Client, Engine};

use super::{Bridge, LONGEST_ERROR, LOOK_EVERY, MAX_BYTES_IN_FLIGHT, MAX_IN_FLIGHT};
use crate::config::{Direction, Target};

const LINK: LinkId = LinkId(0);
/// After the other broker has had no room.
const RETRY_AFTER: Span = Span::seconds(1);
/// A connection that ends later than this after a send has not ended because of it.
const HANGS_UP_WITHIN: Duration = Duration::from_secs(2);
/// MQTT's packet ids come round again after this many, so an unanswered message holds up the rest.
const WIDEST_SPAN: u64 = 60_000;

struct Flight {
    id: u32,
    number: u64,
    tag: Tag,
    bytes: usize,
    is_retained: bool,
}

#[derive(Default)]
struct Flow {
    /// Bounded by the room that the core gives a client.
    waiting: VecDeque<(Delivery, Arc<Envelope>)>,
    flights: VecDeque<Flight>,
    bytes_in_flight: usize,
    sent: u64,
    /// Of the first message.
    sent_at: Option<Instant>,
    has_heard: bool,
    /// Since the last that was accepted. With many, the other side takes nothing now, and sending pauses.
    deferred: usize,
    paused_until: Time,
    commands: Vec<Command>,
}

/// So that a dead letter says why the other broker did not take it.
fn remark(cause: &str) -> Arc<Remark> {
    Arc::new(Remark::described(&cause[..cause.floor_char_boundary(LONGEST_ERROR)]))
}

impl Bridge {
    pub(super) async fn send_out(&mut self, engine: &Engine, client: Client, source: Source) -> Result<Infallible> {
        // A subscription that lasts, and has lanes, keeps a topic's messages while the link is down.
        let name =
            SubscriptionName { scope: Some("$bridge".into()), name: self.config.name.as_str().into(), durable: true };
        let mut attach = Attach { prefetch: MAX_IN_FLIGHT as u32, wants_retained: true, ..Attach::to(source.clone()) };
        if let Source::Topic(filter) = source {
            attach.origin = Origin::Subscription { name, filter, shared: true };
        }
        client.submit(vec![Command::Attach(LINK, Box::new(attach))]);
        let (mut connection, mut flow) = (self.connect(engine, Role::Send).await?, Flow::default());
        client.submit(vec![Command::Credit { link: LINK, limit: u64::MAX, drain: false }]);
        let ended = self.pump(engine, &client, &mut connection, &mut flow).await;

        // Some brokers refuse a message by hanging up. Sent alone, it can be told from the others.
        connection.answers().into_iter().for_each(|answer| self.take_answer(answer, &mut flow, engine.now()));
        if let Some(flight) = flow.flights.front().filter(|_| {
            self.is_wary && !flow.has_heard && flow.sent_at.is_some_and(|at| at.elapsed() < HANGS_UP_WITHIN)
        }) {
            flow.commands.push(Command::Settle(flight.tag, Outcome::FAILED));
        }
        self.is_wary = !flow.flights.is_empty() && !flow.has_heard;
        client.submit(flow.commands);
        ended
    }

    async fn pump(
        &mut self,
        engine: &Engine,
        client: &Client,
        connection: &mut Connection,
        flow: &mut Flow,
    ) -> Result<Infallible> {
        let mut ticks = tokio::time::interval(LOOK_EVERY);
        loop {
            tokio::select! {
                events = client.events() => events?.into_iter().try_for_each(|event| flow.take_event(event))?,
                turned = connection.turn(|_| Ok(false)) => turned?,
                _ = ticks.tick() => connection.check_alive()?,
            }
            connection.answers().into_iter().for_each(|answer| self.take_answer(answer, flow, engine.now()));
            let mut byte_credit = 0;
            while connection.can_send()
                && flow.has_room(self.is_wary)
                && flow.paused_until <= engine.now()
                && let Some((delivery, envelope)) = flow.waiting.pop_front()
            {
                byte_credit += delivery.byte_credit;
                self.forward(engine, connection, flow, &delivery, &envelope);
            }
            flow.commands.extend((byte_credit > 0).then_some(Command::Grant { byte_credit, window: 0 }));
            if !flow.commands.is_empty() {
                client.submit(std::mem::take(&mut flow.commands));
            }
            self.status.lock().in_flight = flow.flights.len();
        }
    }

    fn forward(
        &mut self,
        engine: &Engine,
        connection: &mut Connection,
        flow: &mut Flow,
        delivery: &Delivery,
        envelope: &Envelope,
    ) {
        let Some(tag) = delivery.tag else { return };
        let has_come_from_there =
            envelope.bridge_path().is_some_and(|bridge_path| bridge_path.has_passed(self.remote_identity(engine)));
        // From a queue to one address is a move, and this is the only copy.
        let is_mirror =
            matches!(self.config.direction, Direction::Out(Source::Topic(_))) || self.config.target != Target::Fixed;
        if has_come_from_there && is_mirror && matches!(envelope.address, Address::Topic(_)) {
            self.status.lock().echoes += 1;
            return flow.commands.push(Command::Settle(tag, Outcome::Accepted));
        }
        let mut leaving = lanemq_runtime::leaving(envelope, delivery.seq, engine.context().identity);
        let sent = self.config.target.topic_for(envelope.address.name()).and_then(|topic| {
            let spell =
                |topic: Address| if self.config.is_mqtt { topic.name().clone() } else { topic.to_string().into() };
            leaving.bridge_path_mut().to = topic.map(spell);
            connection.forward(&leaving, engine.context()).map_err(|error| error.to_string())
        });
        match sent {
            Ok(id) => {
                let bytes = envelope.size() as usize;
                flow.sent_at.get_or_insert_with(Instant::now);
                flow.flights.push_back(Flight { id, number: flow.sent, tag, bytes, is_retained: envelope.retain });
                (flow.sent, flow.bytes_in_flight) = (flow.sent + 1, flow.bytes_in_flight + bytes);
            }
            Err(cause) => {
                self.report_refusal(&cause);
                flow.commands.push(Command::Remark(tag, remark(&cause)));
                flow.commands.push(Command::Settle(tag, Outcome::Rejected));
            }
        }
    }

    fn take_answer(&mut self, Answer { ids, verdict }: Answer, flow: &mut Flow, now: Time) {
        let answered = flow.land(*ids.start(), *ids.end());
        flow.has_heard |= !answered.is_empty();
        // A topic promises nothing to those who do not subscribe, but a queue's message has to reach somebody.
        let is_from_queue = matches!(self.config.direction, Direction::Out(Source::Queue(_)));
        let verdict = match verdict {
            Verdict::NoSubscriber if is_from_queue && !answered.iter().all(|flight| flight.is_retained) => {
                Verdict::NotNow("the other broker has no subscriber for it, so it stays here".into())
            }
            verdict => verdict,
        };
        let outcome = match &verdict {
            Verdict::Accepted | Verdict::NoSubscriber => {
                self.status.lock().forwarded += answered.len() as u64;
                flow.deferred = 0;
                Outcome::Accepted
            }
            Verdict::NotNow(_) => {
                flow.deferred += answered.len();
                if flow.deferred >= MAX_IN_FLIGHT {
                    (flow.deferred, flow.paused_until) = (0, now + RETRY_AFTER);
                }
                Outcome::Deferred(now + RETRY_AFTER)
            }
            Verdict::Refused(_) => Outcome::FAILED,
        };
        if let Verdict::NotNow(cause) | Verdict::Refused(cause) = &verdict {
            answered.iter().for_each(|_| self.report_refusal(cause));
        }
        if let Verdict::Refused(cause) = &verdict {
            let remark = remark(cause);
            flow.commands.extend(answered.iter().map(|flight| Command::Remark(flight.tag, remark.clone())));
        }
        flow.commands.extend(answered.into_iter().map(|flight| Command::Settle(flight.tag, outcome)));
    }
}

impl Flow {
    fn take_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Deliver(delivery, envelope) => self.waiting.push_back((delivery, envelope)),
            Event::Fetch(gone) => self.commands.push(Command::Grant { byte_credit: gone.byte_credit, window: 0 }),
            Event::Attached(_, Err(refusal)) | Event::Detached(_, refusal) | Event::Evicted(refusal) => {
                bail!("at this broker: {refusal}")
            }
            _ => {}
        }
        Ok(())
    }

    fn has_room(&self, is_wary: bool) -> bool {
        self.flights.front().is_none_or(|oldest| {
            (self.has_heard || !is_wary)
                && self.bytes_in_flight < MAX_BYTES_IN_FLIGHT
                && self.sent - oldest.number < WIDEST_SPAN
        })
    }

    /// Takes out the flights with these ids, which are nearly always the oldest.
    fn land(&mut self, first: u32, last: u32) -> Vec<Flight> {
        let (span, mut landed) = (last.wrapping_sub(first), Vec::new());
        while landed.len() <= span as usize
            && let Some(place) = self.flights.iter().position(|flight| flight.id.wrapping_sub(first) <= span)
        {
            landed.extend(self.flights.remove(place));
        }
        self.bytes_in_flight -= landed.iter().map(|flight| flight.bytes).sum::<usize>();
        landed
    }
}
