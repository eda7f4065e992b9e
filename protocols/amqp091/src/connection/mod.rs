//! One AMQP 0-9-1 connection. It passes each frame and each event to its channel.

mod handshake;

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use lanemq_core::{Command, Ending, Event, LinkId, Name, Sender};
use lanemq_runtime::{Adapter, Context, LoginError, Peer, Timeouts, Turn};

use crate::channel::{Channel, OnChannel, Progress, Shared};
use crate::codec::{Frame, FrameKind, Method, Reader, Writer, method};
use crate::error::{Checked, Code, Error};

/// This is RabbitMQ's default too.
const FRAME_MAX: usize = 128 << 10;

pub struct Amqp091 {
    shared: Shared,
    channels: HashMap<u16, Box<Channel>>,
    phase: Phase,
    has_certificate: bool,
    connection_name: Option<Name>,
    /// The client has named this one, and waits to be let in.
    virtual_host: Option<Box<Name>>,
    channel_max: u16,
    heartbeat: Option<Duration>,
    /// The next frame waits for an answer of the core.
    is_stalled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    AwaitingHeader,
    AwaitingStartOk,
    LoggingIn,
    AwaitingTuneOk,
    AwaitingOpen,
    Opening,
    Open,
    /// The client has closed it, and is answered once all that it has published is taken.
    Finishing,
    /// It is answered once all that it has settled is safe too.
    Syncing,
}

impl Amqp091 {
    pub fn new(context: Arc<Context>, peer: &Peer) -> Self {
        let sender = Sender { protocol: crate::PROTOCOL, client: peer.address.to_string().into(), user: None };
        let frame_max = FRAME_MAX.min(context.limits.pre_login_size);
        Self {
            channel_max: context.limits.channels,
            shared: Shared::new(context, sender, frame_max),
            channels: HashMap::new(),
            phase: Phase::AwaitingHeader,
            has_certificate: peer.external_user.is_some(),
            connection_name: None,
            virtual_host: None,
            heartbeat: None,
            is_stalled: false,
        }
    }

    fn fail(&self, error: &Error, cause: Method, turn: &mut Turn) {
        turn.fail(error);
        error.write(&mut turn.output, 0, method::CONNECTION_CLOSE, cause);
    }

    /// Does some work on a channel, and closes the channel or the connection if it fails. `None` if there is no such channel.
    #[inline]
    fn on_channel<T>(
        &mut self,
        number: u16,
        turn: &mut Turn,
        work: impl FnOnce(&mut OnChannel) -> Checked<T>,
    ) -> Option<Result<T, ()>> {
        let mut on = OnChannel { channel: self.channels.get_mut(&number)?, shared: &mut self.shared, turn };
        let result = work(&mut on);
        match &result {
            Ok(_) if on.channel.is_closed() => drop(self.channels.remove(&number)),
            Ok(_) => {}
            Err(error) if error.ends_connection() || self.phase != Phase::Open => {
                let cause = on.channel.method();
                self.fail(error, cause, turn);
            }
            Err(error) => on.fail(error),
        }
        Some(result.map_err(|_| ()))
    }

    #[inline]
    fn take_frame(&mut self, frame: &Frame, turn: &mut Turn) -> Checked<Progress> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => {}
            (FrameKind::Method, 0) => self.take_connection_method(Reader(frame.payload), turn)?,
            (FrameKind::Heartbeat, _) | (_, 0) => {
                return Err(Code::UnexpectedFrame.because("a frame is on the wrong channel for its type"));
            }
            _ if self.phase != Phase::Open => {
                return Err(Code::CommandInvalid.because("connection.open must come first"));
            }
            (_, number) => match self.on_channel(number, turn, |on| on.take_frame(frame)) {
                Some(progress) => return Ok(progress.unwrap_or(Progress::Taken)),
                None => self.open_channel(frame, turn)?,
            },
        }
        Ok(Progress::Taken)
    }

    fn open_channel(&mut self, frame: &Frame, turn: &mut Turn) -> Checked<()> {
        let number = frame.channel;
        match Reader(frame.payload).method().ok().filter(|_| frame.kind == FrameKind::Method) {
            Some(method::CHANNEL_OPEN) if number > self.channel_max => Err(Code::NotAllowed.because(format_args!(
                "channel {number} is above the channel_max of {}: see limits.channels",
                self.channel_max
            ))),
            Some(method::CHANNEL_OPEN) => {
                self.channels.insert(number, Box::new(Channel::open(number, &mut self.shared, turn)));
                Ok(())
            }
            // Both sides have closed it at the same time.
            Some(method::CHANNEL_CLOSE_OK) => Ok(()),
            _ => Err(Code::ChannelError.because(format_args!("expected 'channel.open' on channel {number}"))),
        }
    }

    /// Its consumers end at once, because its publishes may be waiting for the space that their messages take.
    fn begin_closing(&mut self, turn: &mut Turn) {
        for channel in self.channels.values_mut() {
            OnChannel { channel, shared: &mut self.shared, turn }.detach_consumers(Ending::Seen);
        }
        self.phase = Phase::Finishing;
    }

    fn take_own_answer(&mut self, turn: &mut Turn) {
        if self.phase == Phase::Syncing {
            Writer::method(&mut turn.output, 0, method::CONNECTION_CLOSE.ok(), |_| {});
            turn.close(Ending::Seen);
        } else {
            self.opened(turn);
        }
    }

    fn set_blocked(&mut self, is_blocked: bool, turn: &mut Turn) {
        self.shared.is_blocked = is_blocked;
        match (self.shared.capabilities.hears_of_blocking, is_blocked) {
            (false, _) => {}
            (true, true) => Writer::method(&mut turn.output, 0, method::CONNECTION_BLOCKED, |fields| {
                fields.name("a queue, the memory or the disk is full");
            }),
            (true, false) => Writer::method(&mut turn.output, 0, method::CONNECTION_UNBLOCKED, |_| {}),
        }
    }
}

impl Adapter for Amqp091 {
    const NAME: &str = "amqp-0-9-1";
    const READ_AHEAD: u64 = u64::MAX;
    const HAS_CLOSE_FRAME: bool = true;
    const NAMES_NAMESPACE: bool = true;

    #[inline]
    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        if self.phase == Phase::AwaitingHeader {
            return self.take_header(input, turn);
        }
        let error = match Frame::first_in(input, self.shared.frame_max) {
            Ok(None) => return None,
            Ok(Some(frame)) => match self.take_frame(&frame, turn) {
                Ok(progress) => {
                    self.is_stalled = progress == Progress::Waits;
                    return (!self.is_stalled).then_some(frame.length());
                }
                Err(error) => error,
            },
            Err(malformed) => malformed.into(),
        };
        self.fail(&error, Method::default(), turn);
        None
    }

    fn wants_input(&self) -> bool {
        !self.is_stalled && !matches!(self.phase, Phase::LoggingIn | Phase::Opening | Phase::Finishing | Phase::Syncing)
    }

    fn sender(&self) -> &Sender {
        &self.shared.sender
    }

    #[inline]
    fn handle(&mut self, event: Event, turn: &mut Turn) {
        self.is_stalled = false;
        let channel = match &event {
            Event::Deliver(delivery, _) | Event::Gone(delivery) => {
                turn.byte_credit += delivery.byte_credit;
                self.shared.channel_of(delivery.link)
            }
            Event::Confirmed { link, .. }
            | Event::Refused(link, _)
            | Event::Unroutable(link, _)
            | Event::Detached(link, _)
            | Event::Drained(link, _) => self.shared.channel_of(*link),
            Event::Topology(_)
            | Event::Attached(..)
            | Event::Checked(..)
            | Event::Created(..)
            | Event::Committed(..)
            | Event::Synced(_)
            | Event::Claimed(_) => self.shared.take_request(),
            Event::Blocked(is_blocked) => return self.set_blocked(*is_blocked, turn),
            Event::Evicted(refusal) => {
                return self.fail(&Code::ConnectionForced.because(refusal), Method::default(), turn);
            }
            _ => None,
        };
        match channel {
            Some(0) => self.take_own_answer(turn),
            Some(number) => drop(self.on_channel(number, turn, |on| on.handle(event))),
            None => {}
        }
    }

    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        match (result, self.virtual_host.take()) {
            (Ok(_), Some(_)) => self.open(turn),
            (Err(error), Some(name)) => self.fail(
                &Code::NotAllowed.because(format_args!("vhost '{name}': {error}")),
                method::CONNECTION_OPEN,
                turn,
            ),
            (Ok(user), None) => self.tune(user, turn),
            (Err(error), None) => self.fail(&Code::AccessRefused.because(error), method::CONNECTION_START_OK, turn),
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        while let Some(number) = self.shared.owing_credit.pop() {
            if let Some(channel) = self.channels.get_mut(&number) {
                OnChannel { channel, shared: &mut self.shared, turn }.give_credit();
            }
        }
        if self.phase == Phase::Finishing && self.shared.is_all_answered() {
            self.phase = Phase::Syncing;
            self.shared.ask(0, Command::Sync(LinkId::default()), turn);
        }
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts {
            is_established: self.phase >= Phase::Opening,
            idle_timeout: self.heartbeat.filter(|_| self.wants_input()).map(|period| period * 2),
            heartbeat: self.heartbeat.map(|period| period / 2),
            wake_at: self.shared.transactions.wake_at(),
        }
    }

    fn heartbeat(&mut self, turn: &mut Turn) {
        Writer::frame(&mut turn.output, FrameKind::Heartbeat, 0, |_| {});
    }

    /// A channel whose transaction has timed out is closed, which gives its deliveries back.
    fn woken(&mut self, turn: &mut Turn) {
        self.shared.transactions.take_timed_out(turn.now);
        let mut numbers: Vec<_> =
            self.channels.keys().copied().filter(|number| self.shared.transactions.is_open(number)).collect();
        numbers.sort_unstable();
        for number in numbers {
            self.on_channel(number, turn, |on| Ok(on.shared.transactions.check_is_usable(&number)?));
        }
    }

    fn context_mut(&mut self) -> &mut Arc<Context> {
        &mut self.shared.context
    }

    fn shut_down(&mut self, turn: &mut Turn) {
        let error = Code::ConnectionForced.because("the broker is shutting down");
        if self.phase > Phase::AwaitingHeader {
            error.write(&mut turn.output, 0, method::CONNECTION_CLOSE, Method::default());
        }
    }
}
