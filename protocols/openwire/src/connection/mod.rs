//! One OpenWire connection. It passes each command and each event to the file that has that job.

mod acks;
mod advisories;
mod branches;
mod consumer;
mod consumers;
mod destinations;
mod handshake;
mod responses;
mod sends;
mod transactions;
mod unacked;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lanemq_core::{Command, Ending, Event, LinkId, Name, Refusal, Sender};
use lanemq_runtime::{Adapter, Context, LoginError, OpenTransactions, Peer, Timeouts, Turn};

use advisories::Advisories;
use consumers::Consumers;
use destinations::Temporaries;
use responses::{Pending, PendingRequests};
use sends::Sends;
use transactions::TransactedAck;

use crate::codec::ids::TransactionId;
use crate::codec::requests::{self, Removed, ReplyTo, Request};
use crate::codec::{Encoding, Writer, kind};
use crate::error::{Checked, Error};

/// Requests go under this link. Consumers and temporary destinations count up from it, and sessions have the upper half.
const OWN_LINK: LinkId = LinkId(0);
const FIRST_SESSION_LINK: u32 = 1 << 31;
/// A command may be this much longer than `limits.message_size`, for a message's headers and properties.
const MAX_EXTRA_BYTES: usize = 256 << 10;
const CONNECT_FIRST: Error = Error::Misuse("ConnectionInfo must come first");

pub struct OpenWire {
    context: Arc<Context>,
    sender: Arc<Sender>,
    phase: Phase,
    encoding: Encoding,
    max_inactivity: Option<Duration>,
    /// The client's name for its connection is part of the id of each consumer and producer. It is in Java's UTF-8.
    connection_id: Box<[u8]>,
    last_link: u32,
    consumers: Consumers,
    sends: Sends,
    temporaries: Temporaries,
    advisories: Advisories,
    transactions: OpenTransactions<TransactionId, TransactedAck>,
    /// This counts the sessions beyond the first that work in an open branch.
    joined_sessions: BTreeMap<TransactionId, u64>,
    is_fault_tolerant: bool,
    requests: PendingRequests,
}

#[derive(Clone)]
enum Phase {
    AwaitingWireFormat,
    AwaitingConnect,
    Connecting(ReplyTo),
    Connected,
    /// Its JMS connection has been closed, or its client id is in use. The socket stays open for another: a pool uses it
    /// again, and a `failover:` client would else come again until it has the id.
    Disconnected(Error),
    /// The client has closed its JMS connection. It gets the response once all that it has sent is safe.
    Finishing(ReplyTo),
    /// No more is read. The connection ends once all earlier commands have been answered.
    Closing(Option<Error>),
}

impl OpenWire {
    pub fn new(context: Arc<Context>, peer: &Peer) -> Self {
        Self {
            context,
            sender: Arc::new(Sender { protocol: crate::PROTOCOL, client: peer.address.to_string().into(), user: None }),
            phase: Phase::AwaitingWireFormat,
            encoding: Encoding::LOOSE,
            max_inactivity: None,
            connection_id: Box::default(),
            last_link: OWN_LINK.0,
            consumers: Consumers::default(),
            sends: Sends::default(),
            temporaries: Temporaries::default(),
            advisories: Advisories::default(),
            transactions: OpenTransactions::default(),
            joined_sessions: BTreeMap::new(),
            is_fault_tolerant: false,
            requests: PendingRequests::default(),
        }
    }

    /// A link's number is never used twice, so a late event cannot reach the wrong consumer.
    fn new_link(&mut self) -> Checked<LinkId> {
        let limit = self.context.limits.links;
        if self.consumers.count() + self.temporaries.count() >= limit {
            return Err(Refusal::limit("links", limit).into());
        }
        if self.last_link + 1 == FIRST_SESSION_LINK {
            return Err(Error::Misuse("this connection is used up: connect again"));
        }
        self.last_link += 1;
        Ok(LinkId(self.last_link))
    }

    /// Returns the first frame without its length, once it is whole.
    fn first_frame<'a>(&self, input: &'a [u8]) -> Checked<Option<&'a [u8]>> {
        let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
        let (length, limits) = (u32::from_be_bytes(*length) as usize, &self.context.limits);
        match self.phase {
            Phase::Connected if length > limits.message_size + MAX_EXTRA_BYTES => {
                Err(Refusal::limit("message_size", limits.message_size).into())
            }
            Phase::AwaitingWireFormat if length > limits.pre_login_size => {
                Err(Error::Misuse("the client does not speak OpenWire, and this port takes nothing else"))
            }
            Phase::AwaitingConnect | Phase::Disconnected(_) if length > limits.pre_login_size => {
                Err(Refusal::limit("pre_login_size", limits.pre_login_size).into())
            }
            _ => Ok(rest.get(..length)),
        }
    }

    /// An error ends the connection. One that concerns only a command is its response instead.
    fn take_frame(&mut self, frame: &[u8], turn: &mut Turn) -> Checked<()> {
        if let Phase::AwaitingWireFormat = self.phase {
            return self.agree_on_wire_format(frame, turn);
        }
        if requests::is_message(frame) {
            let (reply_to, message) = requests::read_message(frame, self.encoding)?;
            match &self.phase {
                Phase::AwaitingConnect => return Err(CONNECT_FIRST),
                Phase::Disconnected(error) => self.respond(reply_to, Err(error.clone()), turn),
                _ => self.send(&message, reply_to, turn),
            }
            return Ok(());
        }
        self.take_request(frame, turn)
    }

    fn take_request(&mut self, frame: &[u8], turn: &mut Turn) -> Checked<()> {
        let (reply_to, request) = requests::read(frame, self.encoding)?;
        if let Phase::Disconnected(error) = &self.phase
            && !matches!(request, Request::Connect(_) | Request::Nothing | Request::Shutdown)
        {
            let result = if let Request::Remove { .. } = request { Ok(()) } else { Err(error.clone()) };
            self.respond(reply_to, result, turn);
            return Ok(());
        }
        let result = match request {
            Request::Connect(info) => self.connect(&info, reply_to, turn),
            Request::Nothing => self.succeed(reply_to, turn),
            Request::Shutdown => {
                self.close(None, turn);
                Ok(())
            }
            Request::Unsupported(feature) => return Err(Error::unsupported(feature)),
            _ if matches!(self.phase, Phase::AwaitingConnect) => return Err(CONNECT_FIRST),
            Request::Ack(ack) => self.acknowledge(&ack, reply_to, turn),
            Request::Pull { consumer, timeout } => self.pull(consumer, timeout, reply_to, turn),
            Request::Transaction(id, step) => self.transact(id, step, reply_to, turn),
            Request::AddConsumer(info) => self.add_consumer(&info, reply_to, turn),
            Request::SetPrefetch { consumer, prefetch } => self.set_prefetch(consumer, prefetch, reply_to, turn),
            Request::AddProducer { id, destination, has_window } => {
                self.add_producer(id, destination, has_window, reply_to, turn)
            }
            Request::AddDestination(destination) => self.add_destination(destination, reply_to, turn),
            Request::RemoveDestination(destination) => self.remove_destination(destination, reply_to, turn),
            Request::RemoveSubscription(name) => self.remove_subscription(name, reply_to, turn),
            Request::Remove { object, last_delivered } => self.remove(object, last_delivered, reply_to, turn),
        };
        if let Err(error) = result {
            self.respond(reply_to, Err(error), turn);
        }
        Ok(())
    }

    fn remove(&mut self, object: Removed, last_delivered: i64, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        self.remove_consumers(object, last_delivered, turn);
        self.sends.remove_producers(object);
        if let Removed::Connection = object {
            (self.transactions, self.joined_sessions) = Default::default();
            self.temporaries.delete_all(turn);
            turn.commands.push(Command::ReleaseClaim);
            self.sync(Pending::Response(None), turn);
            self.phase = Phase::Finishing(reply_to);
            return Ok(());
        }
        self.succeed_after_commit(reply_to, turn)
    }

    fn close(&mut self, cause: Option<Error>, turn: &mut Turn) {
        self.consumers.detach_all(turn);
        self.phase = Phase::Closing(cause);
    }

    /// Ends the connection at once.
    fn fail(&mut self, error: Error, turn: &mut Turn) {
        turn.fail(&error);
        if !matches!(self.phase, Phase::AwaitingWireFormat) {
            self.respond(None, Err(error), turn);
        }
    }
}

impl Adapter for OpenWire {
    const NAME: &str = "openwire";
    const READ_AHEAD: u64 = u64::MAX;
    const HAS_CLOSE_FRAME: bool = true;
    const TAKES_OVER: bool = true;

    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        let result = match self.first_frame(input) {
            Ok(None) => return None,
            Ok(Some(frame)) if requests::is_message(frame) && !self.sends.admit_another() => return None,
            Ok(Some(frame)) => self.take_frame(frame, turn).map(|()| 4 + frame.len()),
            Err(error) => Err(error),
        };
        match result {
            Ok(length) => return Some(length),
            Err(error) if matches!(self.phase, Phase::Connected) => self.close(Some(error), turn),
            Err(error) => self.fail(error, turn),
        }
        None
    }

    fn wants_input(&self) -> bool {
        matches!(
            self.phase,
            Phase::AwaitingWireFormat | Phase::AwaitingConnect | Phase::Connected | Phase::Disconnected(_)
        ) && !self.sends.is_paused()
    }

    fn sender(&self) -> &Sender {
        &self.sender
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::Deliver(delivery, envelope) => self.deliver(&delivery, Some(&envelope), turn),
            Event::Gone(delivery) => self.deliver(&delivery, None, turn),
            Event::Confirmed { link, count } => self.answer_sends(link, count as usize, Ok(()), turn),
            Event::Refused(link, refusal) => self.answer_sends(link, 1, Err(refusal), turn),
            Event::Synced(_) => self.answer_request(Ok(()), turn),
            Event::Attached(_, result)
            | Event::Checked(_, result)
            | Event::Committed(_, result)
            | Event::Deleted(_, result) => {
                self.answer_request(result, turn);
            }
            Event::Branch(result) => self.answer_branch(*result, turn),
            Event::Consumed(link, seqs) => self.consumed(link, &seqs),
            Event::Created(_, result) => self.answer_request(result.map(|_| ()), turn),
            Event::Drained(link, count) => self.drained(link, count, turn),
            Event::Claimed(result) => self.client_id_claimed(result, turn),
            // The client would close one consumer without a word to the application. A lost connection is noticed.
            Event::Detached(link, refusal) if self.consumers.has(link) => self.fail(refusal.into(), turn),
            Event::Evicted(refusal) => self.fail(refusal.into(), turn),
            _ => {}
        }
    }

    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        match result {
            Ok(user) => self.claim_client_id(user, turn),
            Err(error) => self.refuse_connection(Error::Login(error.to_string()), turn),
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        if matches!(self.phase, Phase::Connected)
            || !self.sends.is_all_answered()
            || !self.requests.is_empty()
            || turn.is_closing()
        {
            return;
        }
        match self.phase.clone() {
            Phase::Finishing(reply_to) => {
                self.respond(reply_to, Ok(()), turn);
                self.phase = Phase::Disconnected(Error::Misuse("the connection has been closed"));
            }
            Phase::Closing(Some(error)) => self.fail(error, turn),
            Phase::Closing(None) => turn.close(Ending::Seen),
            _ => {}
        }
    }

    /// What the client has sent is still taken, as it is when a program ends after an asynchronous send.
    fn input_ended(&mut self, _rest: &[u8], turn: &mut Turn) {
        match self.phase {
            Phase::Connected => {
                self.close(Some(Error::Misuse("the client has gone without closing its connection")), turn)
            }
            _ => turn.close(Ending::Lost),
        }
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts {
            is_established: !matches!(
                self.phase,
                Phase::AwaitingWireFormat | Phase::AwaitingConnect | Phase::Connecting(_)
            ),
            // ActiveMQ looks once in each period, so it too may take two of them to notice.
            idle_timeout: self.max_inactivity.filter(|_| self.wants_input()).map(|period| period * 2),
            heartbeat: self.max_inactivity.map(|period| (period / 3).max(Duration::from_millis(100))),
            wake_at: self.transactions.wake_at().into_iter().chain(self.consumers.wake_at()).min(),
        }
    }

    fn heartbeat(&mut self, turn: &mut Turn) {
        Writer::command(&mut turn.output, self.encoding, kind::KEEP_ALIVE_INFO, |_| {});
    }

    fn woken(&mut self, turn: &mut Turn) {
        self.consumers.time_out_pulls(turn);
        self.time_out_transactions(turn);
    }

    /// A client with a `failover:` URL connects again when its socket closes, and needs no word.
    fn context_mut(&mut self) -> &mut Arc<Context> {
        &mut self.context
    }

    fn shut_down(&mut self, _turn: &mut Turn) {}
}
