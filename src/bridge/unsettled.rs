//! The messages that have come in, until the other broker is told of each. It is told in the order of receiving.

use std::collections::VecDeque;
use std::sync::Arc;

use lanemq_client::Connection;
use lanemq_core::{Command, Envelope, LinkId, Publish};

use super::{MAX_BYTES_IN_FLIGHT, MAX_IN_FLIGHT};

/// The core is given messages on one link, and dead letters on the other.
pub const MESSAGES: LinkId = LinkId(0);
pub const DEAD_LETTERS: LinkId = LinkId(1);

pub enum Outcome {
    Accept,
    Reject(String),
    /// The other broker keeps it, and sends it again at the next connection.
    Leave,
}

/// Stands for a message's place in the order of receiving.
#[derive(Clone, Copy)]
pub struct Position(u64);

#[derive(Default)]
pub struct Unsettled {
    /// Each has its size, and its outcome once that is known.
    messages: VecDeque<(usize, Option<Outcome>)>,
    settled: u64,
    bytes: usize,
    /// The core has yet to answer these, for each of the two links.
    unanswered: [VecDeque<(Position, Arc<Envelope>)>; 2],
    commands: Vec<Command>,
}

impl Unsettled {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// MQTT 3.1.1 has no credit, so past this the other broker is not read.
    pub fn is_full(&self) -> bool {
        self.len() >= 4 * MAX_IN_FLIGHT || self.bytes >= 4 * MAX_BYTES_IN_FLIGHT
    }

    pub fn add(&mut self, size: usize) -> Position {
        self.messages.push_back((size, None));
        self.bytes += size;
        Position(self.settled + self.messages.len() as u64 - 1)
    }

    pub fn publish(&mut self, position: Position, link: LinkId, envelope: Envelope) {
        let publish = Publish::confirmed(envelope);
        self.unanswered[link.0 as usize].push_back((position, publish.envelope.clone()));
        self.commands.push(Command::Publish(link, publish));
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// Returns the message that the core's next answer on this link is about.
    pub fn answered(&mut self, link: LinkId) -> Option<(Position, Arc<Envelope>)> {
        self.unanswered.get_mut(link.0 as usize)?.pop_front()
    }

    pub fn decide(&mut self, position: Position, outcome: Outcome) {
        self.messages[(position.0 - self.settled) as usize].1 = Some(outcome);
    }

    pub fn settle_decided(&mut self, connection: &mut Connection) {
        while let Some((size, Some(outcome))) = self.messages.pop_front_if(|(_, outcome)| outcome.is_some()) {
            self.settled += 1;
            self.bytes -= size;
            match outcome {
                Outcome::Accept => connection.settle(None),
                Outcome::Reject(cause) => connection.settle(Some(&cause)),
                Outcome::Leave => connection.leave_unsettled(),
            }
        }
    }
}
