//! One MQTT connection. Each file of this module adds one job to [`Mqtt`].

mod deliveries;
mod handshake;
mod packed;
mod packet_ids;
mod publishes;
mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{Command, Delivery, Departure, Ending, Envelope, Event, LinkId, Name, Refusal, Sender, Span, Time};
use lanemq_runtime::{Adapter, Context, LoginError, Timeouts, Turn};

use crate::codec::control::PeerCapabilities;
use crate::codec::packet::{self, Packet};
use crate::codec::{Checked, ProtocolError, Version, code, require};

/// This is the link of the client's publishes, and of its session's own messages.
const SESSION: LinkId = LinkId(0);
/// A packet may have this many bytes beside a body of `limits.message_size`.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// This is the first byte of a TLS handshake, which could pass for a CONNECT with odd flags.
const TLS_HELLO: u8 = 0x16;

pub struct Mqtt {
    context: Arc<Context>,
    phase: Phase,
    capabilities: PeerCapabilities,
    sender: Arc<Sender>,
    keep_alive: u16,
    /// This is when the core was last told that the client is there.
    heard_at: Time,
    is_bridge: bool,
    /// The client is a bridge of another lanemq.
    is_own_bridge: bool,
    has_session_expiry: bool,
    publishes: publishes::Publishes,
    deliveries: deliveries::Deliveries,
    subscriptions: subscriptions::Subscriptions,
}

enum Phase {
    AwaitingConnect,
    PendingConnect(Box<handshake::PendingConnect>),
    Open,
}

impl Mqtt {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            phase: Phase::AwaitingConnect,
            capabilities: PeerCapabilities::new(Version::V311),
            sender: Arc::default(),
            keep_alive: 0,
            heard_at: Time::ZERO,
            is_bridge: false,
            is_own_bridge: false,
            has_session_expiry: false,
            publishes: publishes::Publishes::default(),
            deliveries: deliveries::Deliveries::default(),
            subscriptions: subscriptions::Subscriptions::default(),
        }
    }

    fn max_packet_size(&self) -> usize {
        self.context.limits.message_size + MAX_HEADER_BYTES
    }

    /// Returns the length of the packet that `input` starts with, once it is whole and handled.
    fn read_packet(&mut self, input: &[u8], turn: &mut Turn) -> Checked<Option<usize>> {
        let is_open = matches!(self.phase, Phase::Open);
        let starts_with_connect =
            is_open || input.first().is_none_or(|&first| first & 0xF0 == packet::CONNECT && first != TLS_HELLO);
        require(starts_with_connect, || {
            ProtocolError::protocol("the first packet is no CONNECT: is this an MQTT client, and does it expect TLS?")
        })?;
        let Some((first, start, length)) = packet::header(input)? else { return Ok(None) };
        let limits = &self.context.limits;
        let (key, limit, max_size) = if is_open {
            ("message_size", limits.message_size, self.max_packet_size())
        } else {
            ("pre_login_size", limits.pre_login_size, limits.pre_login_size)
        };
        require(start + length <= max_size, || {
            ProtocolError::new(code::TOO_LARGE, Refusal::limit(key, limit).to_string())
        })?;
        let Some(body) = input.get(start..start + length) else { return Ok(None) };
        if is_open {
            self.note_heard(turn);
            self.handle_packet(packet::parse(first, body, self.capabilities.version)?, turn)?
        } else {
            self.connect(first, body, turn)?
        }
        Ok(Some(start + length))
    }

    #[inline(always)]
    fn note_heard(&mut self, turn: &mut Turn) {
        if turn.now - self.heard_at >= Span::seconds(1) {
            self.heard_at = turn.now;
            turn.commands.push(Command::Heard);
        }
    }

    #[inline(always)]
    fn handle_packet(&mut self, packet: Packet, turn: &mut Turn) -> Checked<()> {
        match packet {
            Packet::Publish(message, id) => self.publish(&message, id, turn)?,
            Packet::Ack { kind: packet::PUBREL, id, .. } => turn.commands.push(Command::FinishInbound(id)),
            Packet::Ack { kind, id, failure } => self.acknowledged(kind, id, failure, turn)?,
            Packet::Subscribe { id, subscription_id, filters } => {
                self.subscribe(id, subscription_id, &filters, turn)?
            }
            Packet::Unsubscribe { id, filters } => self.unsubscribe(id, &filters, turn)?,
            Packet::Ping => turn.output.extend_from_slice(&[packet::PINGRESP, 0]),
            Packet::Disconnect { wants_will, session_expiry } => {
                let is_allowed = self.has_session_expiry || session_expiry.is_none_or(|expiry| expiry == 0);
                require(is_allowed, || {
                    ProtocolError::protocol("a session that was opened without an expiry cannot be given one")
                })?;
                turn.commands
                    .push(Command::CloseSession { expiry: session_expiry.map(expiry_span), send_will: wants_will });
                turn.close(Ending::Seen);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn try_handle(&mut self, event: Event, turn: &mut Turn) -> Checked<()> {
        match event {
            Event::Gone(delivery) => self.deliveries.return_byte_credit(&delivery, turn),
            Event::Confirmed { count, .. } => self.confirmed(count, turn),
            Event::Refused(_, refusal) => self.refused(refusal, turn)?,
            Event::Denied(refusal) if !self.capabilities.is_v5() => return Err(refusal.into()),
            Event::InboundDone(id) => self.completed(id, turn),
            Event::OutboundReceived(id) => self.release(id, turn),
            Event::SessionOpened(state) => self.session_opened(*state?, turn),
            Event::Subscribed(result) => self.subscribed(result, turn),
            Event::Unsubscribed { existed } => self.unsubscribed(existed, turn),
            // A session keeps a subscription whose right was taken away, and gets nothing through it.
            Event::Attached(link, Err(Refusal::Forbidden(_))) => self.subscriptions.forget(link),
            // MQTT cannot end one subscription from the broker's side.
            Event::Attached(_, Err(refusal)) | Event::Detached(_, refusal) | Event::Evicted(refusal) => {
                return Err(refusal.into());
            }
            _ => {}
        }
        Ok(())
    }

    fn write_error(&self, error: &ProtocolError, turn: &mut Turn) {
        match self.phase {
            Phase::Open => self.capabilities.disconnect(&mut turn.output, error),
            // The client's version is not known yet, so no answer is sure to be understood.
            Phase::AwaitingConnect if error.code == code::SHUTTING_DOWN => {}
            _ => self.capabilities.refuse(&mut turn.output, error),
        }
    }

    fn fail(&self, error: &ProtocolError, turn: &mut Turn) {
        self.write_error(error, turn);
        if matches!(self.phase, Phase::Open) {
            turn.commands.push(Command::Depart(match error.code {
                code::KEEP_ALIVE_TIMEOUT => Departure::KeepAlive,
                code::NOT_AUTHORIZED => Departure::NotAllowed,
                _ => Departure::Error,
            }));
        }
        match self.sender.client.as_str() {
            "" => turn.fail(&error.cause),
            client => turn.fail(format_args!("client {client}: {}", error.cause)),
        }
    }
}

fn expiry_span(seconds: u32) -> Span {
    if seconds == u32::MAX { Span::FOREVER } else { Span::seconds(seconds.into()) }
}

impl Adapter for Mqtt {
    const NAME: &str = "mqtt";
    const HAS_CLOSE_FRAME: bool = true;
    const TAKES_OVER: bool = true;

    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        match self.read_packet(input, turn) {
            Ok(length) => length,
            Err(error) => {
                self.fail(&error, turn);
                None
            }
        }
    }

    fn frame_length(&self, start: &[u8]) -> Option<usize> {
        let (first, start, length) = packet::header(start).ok()??;
        (first & 0xF0 == packet::PUBLISH && matches!(self.phase, Phase::Open)).then_some(start + length)
    }

    fn receive_large(&mut self, frame: Vec<u8>, turn: &mut Turn) {
        if let Err(error) = self.publish_in_place(frame, turn) {
            self.fail(&error, turn);
        }
    }

    fn wants_input(&self) -> bool {
        !matches!(self.phase, Phase::PendingConnect(_))
    }

    #[inline]
    fn handle(&mut self, event: Event, turn: &mut Turn) {
        if let Event::Deliver(delivery, envelope) = event {
            self.send_or_hold(delivery, &envelope, turn);
            return envelope.recycle();
        }
        if let Err(error) = self.try_handle(event, turn) {
            self.fail(&error, turn);
        }
    }

    #[inline]
    fn deliver_shared(&mut self, delivery: Delivery, envelope: &Arc<Envelope>, turn: &mut Turn) {
        self.send_or_hold(delivery, envelope, turn);
    }

    fn sender(&self) -> &Sender {
        &self.sender
    }

    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        let code = |error| match error {
            LoginError::WrongPassword | LoginError::Token(_) => code::BAD_PASSWORD,
            LoginError::Unavailable(_) => code::SHUTTING_DOWN,
            LoginError::TooManyConnections(_) | LoginError::OverRate | LoginError::NamespaceFull(_) => {
                code::QUOTA_EXCEEDED
            }
            LoginError::TooManyFailures => code::TOO_MANY_CONNECTS,
            LoginError::Anonymous
            | LoginError::UnknownCertificate
            | LoginError::Disabled
            | LoginError::NotInNamespace
            | LoginError::ReservedName => code::NOT_AUTHORIZED,
        };
        match result {
            Ok(user) => self.open_session(user, turn),
            Err(error) => self.fail(&ProtocolError::new(code(error), error.to_string()), turn),
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        self.deliveries.grant_window(turn);
    }

    fn serves_bridge(&self) -> bool {
        self.is_own_bridge
    }

    fn timeouts(&self) -> Timeouts {
        let idle_timeout = (self.keep_alive > 0).then(|| Duration::from_millis(1500 * u64::from(self.keep_alive)));
        Timeouts { is_established: matches!(self.phase, Phase::Open), idle_timeout, ..Timeouts::default() }
    }

    /// A PINGREQ may be among what waits, and its sender would give the connection up.
    fn left_unread(&mut self, turn: &mut Turn) {
        turn.output.extend_from_slice(&[packet::PINGRESP, 0]);
    }

    fn timed_out(&mut self, turn: &mut Turn) {
        if matches!(self.phase, Phase::Open) {
            self.fail(
                &ProtocolError::new(code::KEEP_ALIVE_TIMEOUT, "nothing came within one and a half keep-alives"),
                turn,
            );
        }
    }

    fn context_mut(&mut self) -> &mut Arc<Context> {
        &mut self.context
    }

    fn pack(self) -> impl FnOnce() -> Self + Send + 'static {
        packed::pack(self)
    }

    fn shut_down(&mut self, turn: &mut Turn) {
        if !matches!(self.phase, Phase::AwaitingConnect) {
            self.write_error(&ProtocolError::new(code::SHUTTING_DOWN, "the broker is stopping"), turn);
        }
    }
}
