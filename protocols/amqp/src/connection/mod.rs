//! One AMQP connection. Each file of this module adds one job to [`Amqp`].

mod attach;
mod coordinator;
mod detach;
mod dispositions;
mod handshake;
mod incoming;
mod link;
mod outgoing;
mod session;
mod transactions;
mod unsettled;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use lanemq_core::{Ending, Event, LinkId, Name, Refusal, Sender};
use lanemq_runtime::{Adapter, Context, LoginError, Peer, Timeouts, Turn};

use crate::codec::frames::{self, Disposition, Flow, Frame, Transfer};
use crate::codec::{Checked, Error, Item, condition, descriptor, require};
use handshake::Phase;
use link::LinkKey;
use session::Session;

const MAX_FRAME_SIZE: usize = 64 << 10;

pub struct Amqp {
    context: Arc<Context>,
    phase: Phase,
    has_certificate: bool,
    /// It has some habits that we allow for.
    is_qpid_jms: bool,
    has_input_ended: bool,
    sender: Arc<Sender>,
    peer_max_frame_size: usize,
    heartbeat: Option<Duration>,
    /// The index is the channel. We begin nothing ourselves, so we answer with the peer's channels and handles.
    sessions: Vec<Option<Box<Session>>>,
    link_keys: HashMap<LinkId, LinkKey>,
    last_link: u32,
    /// While the core works on an attach or an unsubscribe, no frame is read. So no frame can meet
    /// a link that is half made.
    request: Option<Box<attach::PendingRequest>>,
    /// This counts the messages that have come only in part.
    partial_bytes: usize,
    /// The peer wants us to settle these outcomes, once they are committed.
    pending_settlements: VecDeque<dispositions::PendingSettlement>,
    transactions: transactions::Transactions,
}

/// Says whether an error ends the connection, the session or only a link.
enum ScopedError {
    Connection(Error),
    Session(Error),
    Link(u32, Error),
}

impl From<Error> for ScopedError {
    fn from(error: Error) -> Self {
        Self::Connection(error)
    }
}

type Handled = Result<(), ScopedError>;

impl Amqp {
    pub fn new(context: Arc<Context>, peer: &Peer) -> Self {
        Self {
            context,
            phase: Phase::Header,
            has_certificate: peer.external_user.is_some(),
            is_qpid_jms: false,
            has_input_ended: false,
            sender: Arc::default(),
            peer_max_frame_size: MAX_FRAME_SIZE,
            heartbeat: None,
            sessions: Vec::new(),
            link_keys: HashMap::new(),
            last_link: 0,
            request: None,
            partial_bytes: 0,
            pending_settlements: VecDeque::new(),
            transactions: transactions::Transactions::default(),
        }
    }

    fn read_frame(&mut self, input: &[u8], turn: &mut Turn) -> Checked<Option<usize>> {
        if matches!(self.phase, Phase::Header | Phase::HeaderAfterSasl) {
            return Ok(self.protocol_header(input, turn));
        }
        let is_open = self.phase == Phase::Open;
        let max_size = if is_open { MAX_FRAME_SIZE } else { MAX_FRAME_SIZE.min(self.context.limits.pre_login_size) };
        let Some(frame) = frames::next(input, max_size)? else { return Ok(None) };
        if frame.body.is_empty() {
            return Ok(Some(frame.length));
        }
        let result = if is_open { self.handle_frame(&frame, turn) } else { Ok(self.handshake(&frame, turn)?) };
        match result {
            Ok(()) => {}
            Err(ScopedError::Connection(error)) => return Err(error),
            Err(ScopedError::Session(error)) => self.fail_session(frame.channel, &error, turn),
            Err(ScopedError::Link(handle, error)) => {
                self.fail_link(LinkKey { channel: frame.channel, handle }, &error, turn)
            }
        }
        Ok(Some(frame.length))
    }

    fn handle_frame(&mut self, frame: &Frame, turn: &mut Turn) -> Handled {
        require(!frame.is_sasl, || Error::new(condition::FRAMING, "a SASL frame came after the login"))?;
        let channel = frame.channel;
        let mut payload = frame.body;
        let (performative, fields) = Item::take_described(&mut payload)?;
        let fields = fields.items()?;
        match performative {
            descriptor::BEGIN => return Ok(self.begin(channel, fields, turn)?),
            descriptor::CLOSE => return Ok(self.close(fields, turn)?),
            descriptor::OPEN => return Err(Error::new(condition::ILLEGAL_STATE, "there is a second open").into()),
            descriptor::ATTACH..=descriptor::END => {}
            _ => return Err(Error::decode("a frame holds no known performative").into()),
        }
        let no_session = || Error::new(condition::ILLEGAL_STATE, format!("channel {channel} has no session"));
        let is_ending = session_on(&mut self.sessions, channel).ok_or_else(no_session)?.is_ending;
        match performative {
            descriptor::END => Ok(self.end(channel, fields, turn)?),
            descriptor::TRANSFER => self.transfer(channel, &Transfer::parse(fields)?, payload, turn),
            _ if is_ending => Ok(()),
            descriptor::DISPOSITION => self.disposition(channel, &Disposition::parse(fields)?, turn),
            descriptor::FLOW => self.flow(channel, &Flow::parse(fields)?, turn),
            descriptor::ATTACH => self.attach(channel, frame.body, turn),
            _ => self.detach(channel, fields, turn),
        }
    }

    fn fail(&mut self, error: &Error, turn: &mut Turn) {
        self.write_error(error, turn);
        match self.sender.client.as_str() {
            "" => turn.fail(error),
            container => turn.fail(format_args!("container {container}: {error}")),
        }
    }
}

fn session_on(sessions: &mut [Option<Box<Session>>], channel: u16) -> Option<&mut Session> {
    sessions.get_mut(usize::from(channel))?.as_deref_mut()
}

impl Adapter for Amqp {
    const NAME: &str = "amqp";
    const HAS_CLOSE_FRAME: bool = true;
    const NAMES_NAMESPACE: bool = true;
    /// More than a session can send before its window shuts, so that it waits and is not refused.
    const READ_AHEAD: u64 = 128 << 20;

    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        match self.read_frame(input, turn) {
            Ok(length) => length,
            Err(error) => {
                self.fail(&error, turn);
                None
            }
        }
    }

    fn wants_input(&self) -> bool {
        self.request.is_none()
            && !matches!(self.phase, Phase::LoggingIn { .. } | Phase::Entering { .. } | Phase::Claiming)
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::Deliver(delivery, envelope) => self.deliver(&delivery, Some(&envelope), turn),
            Event::Gone(delivery) => self.deliver(&delivery, None, turn),
            Event::Confirmed { link, count } => self.confirmed(link, count, turn),
            Event::Refused(link, refusal) => self.refused(link, &refusal.into(), turn),
            Event::Drained(link, count) => self.drained(link, count, turn),
            Event::Synced(dispositions::NO_LINK) => self.settle_next(turn),
            Event::Synced(link) => self.all_returned(link, turn),
            Event::Committed(_, result) => self.committed(result, turn),
            Event::Claimed(result) => self.claimed(result, turn),
            Event::Detached(link, refusal) => self.detached(link, &refusal.into(), turn),
            Event::Evicted(refusal) => self.fail(&refusal.into(), turn),
            Event::Deleted(link, result) => self.deleted(link, result, turn),
            Event::Attached(..) | Event::Checked(..) | Event::Created(..) | Event::Found(..) => {
                if let Err(error) = self.continue_attach(event, turn) {
                    self.fail(&error, turn);
                }
            }
            _ => {}
        }
    }

    fn sender(&self) -> &Sender {
        &self.sender
    }

    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        self.finish_login(result, turn);
    }

    /// A node of a cluster that stops ends its clients' input, and still passes on the answers to their commits.
    fn input_ended(&mut self, _rest: &[u8], _turn: &mut Turn) {
        self.has_input_ended = true;
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        if self.has_input_ended && !self.transactions.is_committing() {
            turn.close(Ending::Lost);
        }
    }

    fn woken(&mut self, turn: &mut Turn) {
        self.time_out_transactions(turn);
    }

    fn serves_bridge(&self) -> bool {
        self.sender.client.starts_with(lanemq_runtime::BRIDGE_PREFIX)
    }

    fn timeouts(&self) -> Timeouts {
        let idle_timeout = self.context.limits.amqp_idle_timeout;
        Timeouts {
            is_established: self.phase == Phase::Open,
            idle_timeout,
            heartbeat: self.heartbeat,
            wake_at: self.transactions.wake_at,
        }
    }

    fn timed_out(&mut self, turn: &mut Turn) {
        let key = if self.phase == Phase::Open { "amqp_idle_timeout" } else { "handshake_timeout" };
        self.write_error(&Error::new(condition::LIMIT, format!("nothing came within limits.{key}")), turn);
    }

    fn heartbeat(&mut self, turn: &mut Turn) {
        turn.output.extend_from_slice(&frames::HEARTBEAT);
    }

    fn context_mut(&mut self) -> &mut Arc<Context> {
        &mut self.context
    }

    fn shut_down(&mut self, turn: &mut Turn) {
        self.write_error(&Error::new(condition::FORCED, "the broker is stopping"), turn);
    }
}

fn over_limit(key: &'static str, limit: usize) -> Error {
    Refusal::limit(key, limit).into()
}
