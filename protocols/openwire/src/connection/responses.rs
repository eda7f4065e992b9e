//! Responses, and the commands that are still owed one.

use std::collections::VecDeque;

use lanemq_core::{Address, Command, LinkId, Refusal};
use lanemq_runtime::Turn;

use super::transactions::TransactedAck;
use super::{OWN_LINK, OpenWire};
use crate::codec::requests::ReplyTo;
use crate::codec::{Writer, kind};
use crate::error::{Checked, Error};

/// The core answers requests in their order. Sends are answered apart, so that no request waits for a full queue.
pub(super) type PendingRequests = VecDeque<Pending>;

/// What to do with the core's answer.
pub(super) enum Pending {
    Response(ReplyTo),
    Consumer(ReplyTo, LinkId),
    Producer(ReplyTo, Address),
    Temporary(ReplyTo, Address),
    Commit(ReplyTo, Vec<TransactedAck>),
    ResumeInput,
}

impl OpenWire {
    /// An error for a command that wants no response goes to the connection's exception listener.
    pub(super) fn respond(&self, reply_to: ReplyTo, result: Checked<()>, turn: &mut Turn) {
        let out = &mut turn.output;
        let Err(error) = result else {
            if let Some(number) = reply_to {
                Writer::command(out, self.encoding, kind::RESPONSE, |fields| {
                    fields.int(number);
                });
            }
            return;
        };
        let write_exception = |fields: &mut Writer| {
            fields.bool(true).string(Some(error.java_class())).string(Some(&error.to_string()));
        };
        match reply_to {
            Some(number) => Writer::command(out, self.encoding, kind::EXCEPTION_RESPONSE, |fields| {
                write_exception(fields.int(number))
            }),
            None => Writer::command(out, self.encoding, kind::CONNECTION_ERROR, |fields| {
                write_exception(fields);
                fields.null();
            }),
        }
    }

    pub(super) fn succeed(&self, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        self.respond(reply_to, Ok(()), turn);
        Ok(())
    }

    /// Responds once all that the client has settled so far is safe.
    pub(super) fn succeed_after_commit(&mut self, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        if reply_to.is_some() {
            self.sync(Pending::Response(reply_to), turn);
        }
        Ok(())
    }

    pub(super) fn sync(&mut self, then: Pending, turn: &mut Turn) {
        self.ask(Command::Sync(OWN_LINK), then, turn);
    }

    pub(super) fn ask(&mut self, command: Command, then: Pending, turn: &mut Turn) {
        turn.commands.push(command);
        self.requests.push_back(then);
    }

    pub(super) fn answer_request(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        let Some(pending) = self.requests.pop_front() else { return };
        let reply_to = match pending {
            Pending::Response(reply_to) => reply_to,
            Pending::Consumer(reply_to, link) => {
                self.consumers.attached(link, result.is_ok(), turn);
                reply_to
            }
            Pending::Producer(reply_to, address) => {
                if result.is_ok() {
                    self.announce(&address, turn);
                }
                reply_to
            }
            Pending::Temporary(reply_to, address) => {
                if result.is_err() {
                    self.temporaries.forget(&address);
                }
                reply_to
            }
            Pending::Commit(reply_to, acks) => return self.committed(reply_to, acks, result, turn),
            Pending::ResumeInput => return self.sends.resume(),
        };
        self.respond(reply_to, result.map_err(Error::from), turn);
    }
}
