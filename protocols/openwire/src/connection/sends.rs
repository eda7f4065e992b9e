//! Producers and their messages.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Command, LinkId, Publish, Refusal};
use lanemq_runtime::{PublishWindow, Turn};

use super::{FIRST_SESSION_LINK, OWN_LINK, OpenWire, Pending};
use crate::codec::ids::{Destination, LocalId, ProducerId};
use crate::codec::requests::{Message, Removed, ReplyTo};
use crate::codec::{JavaText, Writer, kind};
use crate::destination;
use crate::error::{Checked, Error};
use crate::message::Inbound;

/// The client counts this much for each message in its window, beside the content and the properties.
const WINDOW_BYTES_PER_MESSAGE: usize = 1024;
/// One read of compressed messages can hold a thousand times its size. After this many bytes the core has to catch up.
const MAX_INFLATED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Sends {
    /// Each session has a link, so that it keeps its order, and waits for no other session's full queue.
    unanswered: HashMap<LinkId, VecDeque<Unanswered>>,
    producers_with_window: BTreeSet<LocalId>,
    inflated_bytes: usize,
    unanswered_bytes: PublishWindow,
    /// The next message waits for answers to earlier ones.
    is_stalled: bool,
    inbound: Inbound,
}

struct Unanswered {
    bytes: usize,
    reply_to: ReplyTo,
    window: Option<WindowUse>,
}

/// So many bytes of a producer's window are taken until the broker gives them back.
#[derive(Clone, Copy)]
struct WindowUse {
    producer: LocalId,
    bytes: usize,
}

impl Sends {
    pub fn is_all_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.is_stalled || self.inflated_bytes > MAX_INFLATED_BYTES
    }

    pub fn admit_another(&mut self) -> bool {
        self.is_stalled = self.unanswered_bytes.is_full();
        !self.is_stalled
    }

    pub fn resume(&mut self) {
        self.inflated_bytes = 0;
    }

    pub fn remove_producers(&mut self, object: Removed) {
        match object {
            Removed::Connection => self.producers_with_window.clear(),
            Removed::Session(session) => self.producers_with_window.retain(|producer| producer.session != session),
            Removed::Producer(producer) => {
                self.producers_with_window.remove(&producer);
            }
            Removed::Consumer(_) => {}
        }
    }
}

impl OpenWire {
    pub(super) fn add_producer(
        &mut self,
        id: LocalId,
        destination: Option<Destination>,
        has_window: bool,
        reply_to: ReplyTo,
        turn: &mut Turn,
    ) -> Checked<()> {
        let mut addresses = destination.map(destination::addresses).transpose()?.unwrap_or_default();
        if has_window {
            let limit = self.context.limits.links;
            if self.sends.producers_with_window.len() >= limit {
                return Err(Refusal::limit("links", limit).into());
            }
            self.sends.producers_with_window.insert(id);
        }
        // The parts of a composite destination are checked with each message.
        let Some(address) = addresses.pop().filter(|_| addresses.is_empty()) else {
            return self.succeed(reply_to, turn);
        };
        self.ask(Command::Check(OWN_LINK, Box::new(address.clone())), Pending::Producer(reply_to, address), turn);
        Ok(())
    }

    pub(super) fn send(&mut self, message: &Message, reply_to: ReplyTo, turn: &mut Turn) {
        let uses_window = reply_to.is_none() && self.sends.producers_with_window.contains(&message.producer);
        let bytes = WINDOW_BYTES_PER_MESSAGE + message.content.map_or(0, <[u8]>::len) + message.properties.len();
        let window = uses_window.then_some(WindowUse { producer: message.producer, bytes });
        let envelope = self.sends.inbound.envelope(message, &self.sender, &self.context, turn.now);
        if message.is_compressed {
            // A message that is refused may have been inflated up to the limit.
            self.sends.inflated_bytes +=
                envelope.as_ref().map_or(self.context.limits.message_size, |envelope| envelope.payload.len());
        }
        match (&message.transaction, envelope) {
            (Some(id), envelope) => {
                let result = self.send_in_transaction(id, envelope.map(Arc::unwrap_or_clone), turn);
                self.finish_send(reply_to, window, result, turn);
            }
            (None, Err(error)) => self.finish_send(reply_to, window, Err(error), turn),
            (None, Ok(envelope)) => {
                let bytes = self.sends.unanswered_bytes.add(&envelope);
                let link = LinkId(FIRST_SESSION_LINK | message.producer.session as u32);
                // Even an asynchronous send is confirmed by the core, because a refusal has to reach the client.
                turn.add_command(|| {
                    Command::Publish(link, Publish { envelope, confirm: true, receipt: None, is_on_channel: false })
                });
                self.sends.unanswered.entry(link).or_default().push_back(Unanswered { bytes, reply_to, window });
            }
        }
        if self.sends.is_paused() {
            self.sync(Pending::ResumeInput, turn);
        }
    }

    pub(super) fn answer_sends(&mut self, link: LinkId, count: usize, result: Result<(), Refusal>, turn: &mut Turn) {
        let Some(mut unanswered) = self.sends.unanswered.remove(&link) else { return };
        self.sends.is_stalled = false;
        for Unanswered { bytes, reply_to, window } in unanswered.drain(..count.min(unanswered.len())) {
            self.sends.unanswered_bytes.remove(bytes);
            if reply_to.is_some() || window.is_some() || result.is_err() {
                self.finish_send(reply_to, window, result.clone().map_err(Error::from), turn);
            }
        }
        if !unanswered.is_empty() {
            self.sends.unanswered.insert(link, unanswered);
        }
    }

    fn finish_send(&self, reply_to: ReplyTo, window: Option<WindowUse>, result: Checked<()>, turn: &mut Turn) {
        self.respond(reply_to, result, turn);
        if let Some(WindowUse { producer, bytes }) = window {
            Writer::command(&mut turn.output, self.encoding, kind::PRODUCER_ACK, |fields| {
                ProducerId { connection: JavaText(&self.connection_id), local: producer }.write(fields);
                fields.int(bytes as i32);
            });
        }
    }
}
