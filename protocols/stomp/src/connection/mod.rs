//! One STOMP connection. It passes each frame and each event to the file that has that job.

mod acks;
mod answers;
mod handshake;
mod sends;
mod subscribe;
mod subscriptions;
mod temporaries;
mod transactions;

use std::sync::Arc;

use lanemq_core::{Command, Ending, Event, LinkId, Name, Outcome, Sender};
use lanemq_runtime::{Adapter, Context, LoginError, Peer, Timeouts, Turn};

use answers::{Answers, Receipt};
use handshake::{Connecting, Heartbeats};
use subscriptions::Subscriptions;
use temporaries::TemporaryRequest;
use transactions::Transactions;

use crate::codec::{Decoded, Decoder, Frame, FrameLimits, Version};
use crate::destination::Destinations;
use crate::error::{Checked, Error};

/// Sends and requests go under this link. All other links are consumers or temporary destinations.
const OWN_LINK: LinkId = LinkId(0);
/// The ids of receipts, subscriptions and transactions are kept, so they have to be short.
const MAX_ID_BYTES: usize = 1024;

pub struct Stomp {
    context: Arc<Context>,
    sender: Arc<Sender>,
    phase: Phase,
    version: Version,
    heartbeats: Heartbeats,
    has_client_id: bool,
    decoder: Decoder,
    /// The next frame is left in the input until this has come.
    awaited: Option<Awaited>,
    temporary_request: Option<TemporaryRequest>,
    last_link: u32,
    destinations: Destinations,
    subscriptions: Subscriptions,
    transactions: Transactions,
    answers: Answers,
}

enum Phase {
    AwaitingConnect,
    Connecting(Connecting),
    Connected,
    /// No more is read. The connection ends once all earlier frames have been answered.
    Closing(Closing),
}

enum Closing {
    Disconnect(Receipt),
    InputEnded,
    BadInput(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Temporary,
    /// A commit must not overtake the sends before it, which may be waiting for space.
    EarlierSends,
    /// Too many sends are unanswered for another.
    Window,
}

fn short_id(name: &'static str, id: &str) -> Checked<Name> {
    if id.len() > MAX_ID_BYTES { Err(Error::Invalid(name, "at most 1,024 bytes long")) } else { Ok(id.into()) }
}

impl Stomp {
    pub fn new(context: Arc<Context>, peer: &Peer) -> Self {
        Self {
            context,
            sender: Arc::new(Sender { protocol: crate::PROTOCOL, client: peer.address.to_string().into(), user: None }),
            phase: Phase::AwaitingConnect,
            version: Version::V1_0,
            heartbeats: Heartbeats::default(),
            has_client_id: false,
            decoder: Decoder::default(),
            awaited: None,
            temporary_request: None,
            last_link: OWN_LINK.0,
            destinations: Destinations::default(),
            subscriptions: Subscriptions::default(),
            transactions: Transactions::default(),
            answers: Answers::default(),
        }
    }

    /// A link's number is never used twice, so a late event cannot reach the wrong subscription.
    fn new_link(&mut self) -> Checked<LinkId> {
        self.last_link =
            self.last_link.checked_add(1).ok_or(Error::Misuse("this connection is used up: connect again"))?;
        Ok(LinkId(self.last_link))
    }

    /// Sets `awaited` instead, if the frame cannot be carried out yet.
    fn take_frame(&mut self, frame: &Frame, turn: &mut Turn) {
        let is_connect = matches!(frame.command, "CONNECT" | "STOMP");
        if let Phase::AwaitingConnect = self.phase {
            if is_connect {
                return self.connect(frame, turn);
            }
            return self.close(Closing::BadInput("the first frame must be CONNECT or STOMP".into()), turn);
        }
        let receipt = match frame.get("receipt").map(|id| short_id("receipt", id)).transpose() {
            Ok(receipt) => receipt,
            Err(error) => return self.write_error(turn, None, &error),
        };
        let result = match frame.command {
            "SEND" => self.send(frame, receipt.clone(), turn),
            "ACK" => self.acknowledge(frame, Outcome::Accepted, receipt.clone(), turn),
            "NACK" => self.acknowledge(frame, Outcome::Rejected, receipt.clone(), turn),
            "SUBSCRIBE" => self.subscribe(frame, receipt.clone(), turn),
            "UNSUBSCRIBE" => self.unsubscribe(frame, receipt.clone(), turn),
            "BEGIN" => self.begin(frame, receipt.clone(), turn),
            "COMMIT" => self.commit(frame, receipt.clone(), turn),
            "ABORT" => self.abort(frame, receipt.clone(), turn),
            "DISCONNECT" => return self.close(Closing::Disconnect(receipt), turn),
            _ if is_connect => Err(Error::Misuse("the client is connected already")),
            command => {
                let command = &command[..command.floor_char_boundary(32)];
                return self.close(Closing::BadInput(format!("{command:?} is no command of STOMP")), turn);
            }
        };
        if let Err(error) = result {
            self.write_error(turn, receipt, &error);
        }
    }

    fn close(&mut self, closing: Closing, turn: &mut Turn) {
        let ending = if let Closing::Disconnect(_) = closing { Ending::Seen } else { Ending::Lost };
        self.end_all_subscriptions(ending, turn);
        if let Closing::Disconnect(Some(_)) = closing {
            // The receipt tells the client that its acknowledgements are safe too, and that its client id is free.
            turn.commands.push(Command::ReleaseClaim);
            self.sync(turn, None);
        }
        self.phase = Phase::Closing(closing);
    }

    /// Ends the connection at once, for a cause on the broker's side.
    fn fail(&mut self, cause: &dyn std::fmt::Display, turn: &mut Turn) {
        self.write_error(turn, None, cause);
        turn.fail(cause);
    }
}

impl Adapter for Stomp {
    const NAME: &str = "stomp";
    const READ_AHEAD: u64 = u64::MAX;
    const HAS_CLOSE_FRAME: bool = true;
    const NAMES_NAMESPACE: bool = true;

    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        let limits = &self.context.limits;
        let body = match self.phase {
            Phase::AwaitingConnect => ("pre_login_size", limits.pre_login_size),
            _ => ("message_size", limits.message_size),
        };
        match self.decoder.decode(input, self.version, &FrameLimits { body, properties: limits.properties }) {
            Ok(Decoded::Incomplete) if matches!(self.phase, Phase::AwaitingConnect) && input.len() > body.1 => {
                self.close(Closing::BadInput(lanemq_core::Refusal::limit(body.0, body.1).to_string()), turn);
                None
            }
            Ok(Decoded::Incomplete) => None,
            Ok(Decoded::Heartbeats(length)) => Some(length),
            Ok(Decoded::Frame(frame, length)) => {
                self.take_frame(&frame, turn);
                self.awaited.is_none().then_some(length)
            }
            Err(cause) => {
                self.close(Closing::BadInput(cause), turn);
                None
            }
        }
    }

    fn wants_input(&self) -> bool {
        matches!(self.phase, Phase::AwaitingConnect | Phase::Connected) && self.awaited.is_none()
    }

    fn sender(&self) -> &Sender {
        &self.sender
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::Deliver(delivery, envelope) => self.deliver(&delivery, &envelope, turn),
            Event::Gone(delivery) => turn.byte_credit += delivery.byte_credit,
            Event::Confirmed { count, .. } => {
                for _ in 0..count {
                    self.answer_send(Ok(()), turn);
                }
            }
            Event::Refused(_, refusal) => self.answer_send(Err(refusal), turn),
            Event::Synced(_) => self.answer_request(Ok(()), turn),
            Event::Committed(_, result) | Event::Deleted(_, result) => self.answer_request(result, turn),
            Event::Attached(link, result) => self.attached(link, result, turn),
            Event::Drained(link, _) => self.end_browsing(link, turn),
            Event::Detached(link, refusal) => self.detached(link, &refusal, turn),
            Event::Created(_, result) => self.temporary_created(result),
            Event::Claimed(result) => self.client_id_claimed(result, turn),
            Event::Evicted(refusal) => self.fail(&refusal, turn),
            _ => {}
        }
    }

    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        match result {
            Ok(user) => self.continue_connecting(user, turn),
            Err(error) => self.fail(&error, turn),
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        let Phase::Closing(closing) = &self.phase else { return };
        if !self.answers.is_all_answered() || turn.is_closing() {
            return;
        }
        match closing {
            Closing::Disconnect(receipt) => {
                self.write_receipt(turn, receipt.clone());
                turn.close(Ending::Seen);
            }
            Closing::InputEnded => turn.close(Ending::Lost),
            Closing::BadInput(cause) => self.fail(&cause.clone(), turn),
        }
    }

    /// A script may write its frames and close its half at once. What it has sent is still taken, and answered.
    fn input_ended(&mut self, _rest: &[u8], turn: &mut Turn) {
        self.close(Closing::InputEnded, turn);
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts {
            is_established: matches!(self.phase, Phase::Connected | Phase::Closing(_)),
            // The client's heart-beats cannot arrive while nothing is read.
            idle_timeout: self.heartbeats.max_silence.filter(|_| self.wants_input()),
            heartbeat: self.heartbeats.send_every,
            wake_at: self.transactions.wake_at(),
        }
    }

    fn timed_out(&mut self, turn: &mut Turn) {
        let cause = match self.phase {
            Phase::Connected => "no frame or heart-beat came for twice the time that the client had promised",
            _ => "no CONNECT frame came within limits.handshake_timeout",
        };
        self.write_error(turn, None, &cause);
    }

    fn heartbeat(&mut self, turn: &mut Turn) {
        turn.output.push(b'\n');
    }

    fn woken(&mut self, turn: &mut Turn) {
        self.time_out_transactions(turn);
    }

    fn context_mut(&mut self) -> &mut Arc<Context> {
        &mut self.context
    }

    fn shut_down(&mut self, turn: &mut Turn) {
        self.write_error(turn, None, &"the broker is stopping");
    }
}
