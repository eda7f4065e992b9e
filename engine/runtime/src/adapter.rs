//! What a protocol has to provide. An adapter touches no socket and no clock: it is given bytes and
//! events, and fills a [`Turn`].

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{
    BrokerId, Command, Content, Delivery, Ending, Envelope, Event, LoginError, Name, ReadContent, Sender, Time,
    WallOffset,
};

use crate::output::LargeBodies;
use crate::{Clock, Credentials, Limits};

/// From this size on, a body is cheaper to write from where it lies than to copy.
const LARGE_BODY_BYTES: usize = 2048;

pub trait Adapter: Send + Sized + 'static {
    /// The log, the metrics and the list of connections show this name.
    const NAME: &str;
    /// The core may hold this many bytes of one connection's publishes while their queues are full, and then refuses them.
    /// An adapter with a [`PublishWindow`](crate::PublishWindow) needs no such limit.
    const READ_AHEAD: u64 = 4 << 20;
    /// A client says that it leaves, so one that only closes its socket is worth a line in the log.
    const HAS_CLOSE_FRAME: bool = false;
    /// A client names itself before it logs in, and a new connection under that name ends the old one.
    const TAKES_OVER: bool = false;
    /// A client may name a namespace after its login. The adapter heeds [`Turn::awaits_namespace`].
    const NAMES_NAMESPACE: bool = false;

    /// Handles the frame that `input` starts with, and tells its length. `None` if it is not whole yet,
    /// or has ended the connection.
    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize>;

    /// Handles whole frames for as long as they are wanted, and tells how many bytes they took.
    fn receive(&mut self, input: &[u8], turn: &mut Turn) -> usize {
        let mut used = 0;
        while self.wants_input()
            && !turn.is_closing()
            && let Some(length) = self.receive_one(&input[used..], turn)
        {
            used += length;
        }
        used
    }

    /// Tells the length of the frame that [`Self::receive`] has left unfinished, if it may go to [`Self::receive_large`].
    fn frame_length(&self, _start: &[u8]) -> Option<usize> {
        None
    }

    /// Handles one whole frame, whose buffer its message may keep.
    fn receive_large(&mut self, frame: Vec<u8>, turn: &mut Turn) {
        self.receive_one(&frame, turn);
    }

    fn wants_input(&self) -> bool;

    /// Returns who the client is, as far as that is known.
    fn sender(&self) -> &Sender;

    fn handle(&mut self, event: Event, turn: &mut Turn);

    /// This is [`Event::Deliver`] for an envelope that is only lent, which may save counting a reference to it.
    fn deliver_shared(&mut self, delivery: Delivery, envelope: &Arc<Envelope>, turn: &mut Turn) {
        self.handle(Event::Deliver(delivery, envelope.clone()), turn);
    }

    /// Takes the answer to [`Turn::log_in`] or to [`Turn::enter`].
    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn);

    /// The driver calls this before the turn's commands and output leave.
    fn end_turn(&mut self, _turn: &mut Turn) {}

    /// The peer will send no more; `rest` is what made no whole frame.
    fn input_ended(&mut self, _rest: &[u8], turn: &mut Turn) {
        turn.close(Ending::Lost);
    }

    /// The client is a bridge of another lanemq, so its messages leave this broker.
    fn serves_bridge(&self) -> bool {
        false
    }

    fn timeouts(&self) -> Timeouts;

    /// Nothing came within [`Timeouts::idle_timeout`], or the handshake took too long. The connection ends.
    fn timed_out(&mut self, _turn: &mut Turn) {}

    /// Nothing was written within [`Timeouts::heartbeat`].
    fn heartbeat(&mut self, _turn: &mut Turn) {}

    /// The user's rate has kept the client's input unread for a third of [`Timeouts::idle_timeout`].
    fn left_unread(&mut self, _turn: &mut Turn) {}

    /// The time of [`Timeouts::wake_at`] has come.
    fn woken(&mut self, _turn: &mut Turn) {}

    /// The driver puts another context here when the client enters a namespace, or that has a new leader.
    fn context_mut(&mut self) -> &mut Arc<Context>;

    /// The connection is idle. Returns what makes the adapter again, and holds as little as it can until then.
    fn pack(self) -> impl FnOnce() -> Self + Send + 'static {
        || self
    }

    /// The broker stops, and the connection ends.
    fn shut_down(&mut self, turn: &mut Turn);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    /// Until then `limits.handshake_timeout` runs.
    pub is_established: bool,
    pub idle_timeout: Option<Duration>,
    pub heartbeat: Option<Duration>,
    /// Each change sets a timer, so it should not change with each message.
    pub wake_at: Option<Time>,
}

/// Holds what is the same for all adapters of a namespace.
#[derive(Clone)]
pub struct Context {
    pub limits: Limits,
    pub read_content: ReadContent,
    /// In a cluster, this number rises with each new leader.
    pub epoch: Option<u64>,
    pub identity: BrokerId,
    pub clock: Clock,
}

impl Context {
    pub fn new(limits: Limits, read_content: ReadContent) -> Self {
        Self {
            limits,
            read_content,
            epoch: None,
            identity: BrokerId::default(),
            clock: Clock::start(WallOffset::default()),
        }
    }

    pub fn content<'a>(&self, envelope: &'a Envelope) -> &'a Content {
        envelope.content(self.read_content)
    }
}

/// Collects what an adapter wants done while its connection's task is awake. The driver then does it all at once.
#[derive(Default)]
pub struct Turn {
    pub now: Time,
    pub output: Vec<u8>,
    pub large_bodies: LargeBodies,
    pub commands: Vec<Command>,
    /// These commands wait until `output` is in the socket.
    pub after_write: Vec<Command>,
    /// The core gets this byte credit back once `output` is written. Add that of each delivery, even of one that is not
    /// sent.
    pub byte_credit: u32,
    pub login: Option<Box<Credentials>>,
    pub namespace: Option<Box<NamedNamespace>>,
    /// The adapter has to call [`Self::enter`] before its first command, with an empty name if the client gives none.
    pub awaits_namespace: bool,
    pub ending: Option<Ending>,
    /// This is why the connection ends, if that is worth a line in the log.
    pub fault: Option<Box<str>>,
}

pub struct NamedNamespace {
    pub name: Name,
    /// Without it, a name that is no namespace's is taken for a host's, and names none.
    pub must_exist: bool,
}

impl Turn {
    /// Moves a client that has logged in. The name may have a `/` before it, as RabbitMQ's virtual hosts often do.
    pub fn enter(&mut self, namespace: &str, must_exist: bool) {
        let name = namespace.strip_prefix('/').unwrap_or(namespace).into();
        self.awaits_namespace = false;
        self.namespace = Some(Box::new(NamedNamespace { name, must_exist }));
    }

    /// This makes the command in its place, where a push would make it first and stall on copying it.
    #[inline(always)]
    pub fn add_command(&mut self, make: impl FnOnce() -> Command) {
        self.commands.extend(std::iter::once_with(make));
    }

    /// Adds `body` to the output, which must not be shortened after this. `share` gives the same bytes.
    #[inline]
    pub fn write_body(&mut self, body: &[u8], share: impl FnOnce() -> bytes::Bytes) {
        if body.len() < LARGE_BODY_BYTES {
            self.output.extend_from_slice(body);
        } else {
            self.large_bodies.add(self.output.len(), share());
        }
    }

    pub fn log_in(&mut self, credentials: Credentials) {
        self.login = Some(Box::new(credentials));
    }

    /// Ends the connection once the output so far is written.
    pub fn close(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    pub fn fail(&mut self, cause: impl Display) {
        self.fault.get_or_insert_with(|| cause.to_string().into());
        self.close(Ending::Lost);
    }

    pub fn is_closing(&self) -> bool {
        self.ending.is_some()
    }
}
