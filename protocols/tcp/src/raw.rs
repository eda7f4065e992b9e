//! A listener with `to`: each line, frame or datagram is one durable message, and nothing is ever sent back.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use lanemq_core::{Address, Command, Ending, Envelope, Event, Format, LinkId, Name, Publish, Refusal, Sender};
use lanemq_runtime::{Adapter, Context, Credentials, LoginError, Peer, Timeouts, Turn};

use crate::framing::{Framer, Framing, TooLong, take_datagram};

/// The sender cannot be refused, so past this it is held back by not reading.
const MAX_UNCONFIRMED: usize = 1 << 20;
/// A message counts for this many bytes beside its body.
const MESSAGE_BYTES: usize = 256;

pub struct Raw {
    context: Arc<Context>,
    to: Address,
    sender: Arc<Sender>,
    framer: Framer,
    login: Login,
    unconfirmed: VecDeque<usize>,
    unconfirmed_bytes: usize,
    has_input_ended: bool,
}

#[derive(PartialEq, Eq)]
enum Login {
    NotStarted,
    Pending,
    Done,
}

impl Raw {
    pub fn new(context: Arc<Context>, peer: &Peer, to: Address, framing: Framing) -> Self {
        Self {
            context,
            to,
            // The port is left out, so that a tracker that reconnects is the same producer.
            sender: Arc::new(Sender {
                protocol: if framing == Framing::Datagram { crate::UDP } else { crate::TCP },
                client: peer.address.ip().to_string().into(),
                user: None,
            }),
            framer: Framer::new(framing),
            login: Login::NotStarted,
            unconfirmed: VecDeque::new(),
            unconfirmed_bytes: 0,
            has_input_ended: false,
        }
    }

    fn publish(&mut self, mut body: &[u8], turn: &mut Turn) {
        if self.framer.framing() == Framing::Datagram {
            let Some((from, rest)) = take_datagram(body) else { return };
            let client = from.to_string();
            if self.sender.client != client {
                Arc::make_mut(&mut self.sender).client = client.into();
            }
            body = rest;
        }
        if body.is_empty() && self.framer.framing() == Framing::Lines {
            return;
        }
        let mut envelope =
            Envelope::new(self.to.clone(), self.sender.clone(), Format::PLAIN, Bytes::copy_from_slice(body), turn.now);
        envelope.durable = true;
        self.unconfirmed.push_back(body.len() + MESSAGE_BYTES);
        self.unconfirmed_bytes += body.len() + MESSAGE_BYTES;
        turn.commands.push(Command::Publish(LinkId(0), Publish::confirmed(envelope)));
    }
}

impl Adapter for Raw {
    const NAME: &str = "tcp";

    fn receive_one(&mut self, input: &[u8], turn: &mut Turn) -> Option<usize> {
        // The listener has measured a datagram already.
        let max_length =
            if self.framer.framing() == Framing::Datagram { 1 << 17 } else { self.context.limits.message_size };
        let (body, length) = match self.framer.next(input, max_length) {
            Ok(frame) => frame?,
            Err(TooLong) => {
                turn.fail(Refusal::limit("message_size", max_length));
                return None;
            }
        };
        self.publish(body, turn);
        Some(length)
    }

    fn wants_input(&self) -> bool {
        self.login == Login::Done && self.unconfirmed_bytes < MAX_UNCONFIRMED
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::Confirmed { count, .. } => {
                let confirmed = self.unconfirmed.len().min(count as usize);
                self.unconfirmed_bytes -= self.unconfirmed.drain(..confirmed).sum::<usize>();
            }
            // It is counted, and must not take other senders' datagrams with it.
            Event::Refused(..) if self.framer.framing() == Framing::Datagram => {
                self.unconfirmed_bytes -= self.unconfirmed.pop_front().unwrap_or(0);
            }
            Event::Refused(_, refusal) | Event::Evicted(refusal) => turn.fail(refusal),
            _ => {}
        }
    }

    fn sender(&self) -> &Sender {
        &self.sender
    }

    fn logged_in(&mut self, result: Result<Option<Name>, LoginError>, turn: &mut Turn) {
        match result {
            Ok(user) => {
                Arc::make_mut(&mut self.sender).user = user;
                self.login = Login::Done;
            }
            Err(error) => turn.fail(error),
        }
    }

    fn end_turn(&mut self, turn: &mut Turn) {
        if self.login == Login::NotStarted {
            self.login = Login::Pending;
            turn.log_in(Credentials::None);
        }
        if self.has_input_ended && self.unconfirmed.is_empty() {
            turn.close(Ending::Seen);
        }
    }

    fn input_ended(&mut self, rest: &[u8], turn: &mut Turn) {
        self.has_input_ended = true;
        match self.framer.framing() {
            Framing::Lines => {
                let last_line = self.framer.trimmed(rest);
                self.publish(last_line, turn);
            }
            _ if rest.is_empty() => {}
            _ => turn.fault = Some("the connection ended in the middle of a frame".into()),
        }
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts { is_established: self.login == Login::Done, ..Timeouts::default() }
    }

    fn context_mut(&mut self) -> &mut Arc<Context> {
        &mut self.context
    }

    fn shut_down(&mut self, _: &mut Turn) {}
}
