//! The peer's messages: credit, transfers and our outcomes.

use std::borrow::Cow;

use lanemq_core::{Command, LinkId, Publish, Refusal};
use lanemq_runtime::Turn;

use super::link::{Destination, Incoming, LinkFlow, LinkKey, Partial, Role, Unconfirmed};
use super::session::Session;
use super::{Amqp, Handled, ScopedError, over_limit, session_on, transactions};
use crate::codec::frames::{self, RECEIVER, Transfer, mandatory};
use crate::codec::{Checked, Error, Writer, condition, descriptor, require};
use crate::message;

/// Credit comes back only as messages are answered, which is how a full queue slows a sender.
const CREDIT: u32 = 2000;
/// A message may have this many bytes beside a body of `limits.message_size`.
const MAX_SECTION_OVERHEAD: usize = 16 << 10;
/// One connection's unfinished messages may take as many bytes as this many of the largest size.
const MAX_PARTIAL_MESSAGES: usize = 4;

impl Incoming {
    pub fn flow(&self, handle: u32) -> LinkFlow {
        LinkFlow { handle, delivery_count: self.delivery_count, credit: self.credit, drain: false }
    }

    pub fn use_credit(&mut self, count: u32) {
        self.delivery_count = self.delivery_count.wrapping_add(count);
        self.credit -= count;
    }

    /// Returns the flow to send, if enough credit has come free to be worth one.
    pub fn renew_credit(&mut self, handle: u32) -> Option<LinkFlow> {
        let free = CREDIT.saturating_sub(self.credit + self.unconfirmed.len() as u32);
        if free < CREDIT / 4 {
            return None;
        }
        self.credit += free;
        Some(self.flow(handle))
    }

    /// Adds a frame to the message under way, and gives the message once it is whole.
    #[inline(always)]
    fn add_frame<'a>(
        &mut self,
        transfer: &Transfer,
        transaction: Option<u64>,
        payload: &'a [u8],
    ) -> Checked<Option<Partial<'a>>> {
        let mut message = match self.partial.take() {
            Some(mut message) => {
                let is_same = transfer.delivery_id.is_none_or(|id| id == message.delivery_id);
                require(is_same, || {
                    Error::new(condition::INVALID_FIELD, "a delivery began before the last had ended")
                })?;
                message.payload.to_mut().extend_from_slice(payload);
                *message
            }
            None => {
                require(self.credit > 0, || Error::new(condition::TRANSFER_LIMIT, "a message came without credit"))?;
                self.use_credit(1);
                let delivery_id = mandatory(transfer.delivery_id, "delivery-id")?;
                Partial {
                    delivery_id,
                    format: transfer.format,
                    is_settled: false,
                    transaction,
                    payload: payload.into(),
                }
            }
        };
        message.is_settled |= transfer.is_settled;
        message.transaction = transaction.or(message.transaction);
        if transfer.has_more && !transfer.is_aborted {
            self.partial = Some(Box::new(Partial { payload: message.payload.into_owned().into(), ..message }));
            return Ok(None);
        }
        if let Cow::Owned(gathered) = &mut message.payload {
            gathered.shrink_to_fit();
        }
        Ok(if transfer.is_aborted { None } else { Some(message) })
    }

    fn partial_bytes(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.payload.len())
    }

    fn partial_transaction(&self) -> Option<u64> {
        self.partial.as_ref()?.transaction
    }
}

impl Session {
    /// Gives the peer as much more credit and window as is due.
    fn replenish(&mut self, handle: u32, turn: &mut Turn) {
        if let Some(Role::Incoming(incoming)) = self.links.get_mut(&handle).map(|link| &mut link.role)
            && let Some(flow) = incoming.renew_credit(handle)
        {
            self.write_flow(Some(flow), &mut turn.output);
        }
        self.open_window_if_low(&mut turn.output);
    }
}

pub(super) fn write_outcome(channel: u16, first: u32, last: u32, turn: &mut Turn, state: impl FnOnce(&mut Writer)) {
    frames::write(&mut turn.output, channel, descriptor::DISPOSITION, |fields| {
        state(fields.bool(RECEIVER).uint(first).uint(last).bool(true));
    });
}

pub(super) fn write_accepted(state: &mut Writer) {
    state.composite(descriptor::ACCEPTED, |_| {});
}

impl Amqp {
    pub(super) fn max_message_size(&self) -> usize {
        self.context.limits.message_size + MAX_SECTION_OVERHEAD
    }

    pub(super) fn transfer(&mut self, channel: u16, transfer: &Transfer, payload: &[u8], turn: &mut Turn) -> Handled {
        let transaction = frames::split_transaction(transfer.state)?.0.map(transactions::number_of);
        self.take_transfer(channel, transfer, transaction, payload, turn)
            .inspect_err(|_| self.transactions.note_lost_send(transaction))
    }

    fn take_transfer(
        &mut self,
        channel: u16,
        transfer: &Transfer,
        transaction: Option<u64>,
        payload: &[u8],
        turn: &mut Turn,
    ) -> Handled {
        let handle = transfer.handle;
        let max_size = self.max_message_size();
        let limits = &self.context.limits;
        let Some(session) = session_on(&mut self.sessions, channel).filter(|session| !session.is_ending) else {
            self.transactions.note_lost_send(transaction);
            return Ok(());
        };
        let window_closed =
            || ScopedError::Session(Error::new(condition::WINDOW, "a transfer came while the window was shut"));
        session.incoming_window = session.incoming_window.checked_sub(1).ok_or_else(window_closed)?;
        session.next_incoming_id = session.next_incoming_id.wrapping_add(1);
        session.open_window_if_low(&mut turn.output);
        let link = session.link(handle)?;
        let incoming = match &mut link.role {
            Role::Incoming(incoming) => incoming,
            Role::Outgoing(_) => {
                return Err(ScopedError::Link(
                    handle,
                    Error::new(condition::ILLEGAL_STATE, "a receiver sent a transfer"),
                ));
            }
            Role::Detaching => {
                self.transactions.note_lost_send(transaction);
                return Ok(());
            }
        };
        if incoming.partial_bytes() + payload.len() > max_size {
            return Err(ScopedError::Link(handle, too_large(limits.message_size)));
        }
        self.partial_bytes -= incoming.partial_bytes();
        let partial_transaction = incoming.partial_transaction();
        let message = incoming.add_frame(transfer, transaction, payload);
        self.partial_bytes += incoming.partial_bytes();
        if message.is_err() {
            self.transactions.note_lost_send(partial_transaction);
        } else if partial_transaction != incoming.partial_transaction() {
            self.transactions.move_partial_send(partial_transaction, incoming.partial_transaction());
        }
        require(self.partial_bytes <= MAX_PARTIAL_MESSAGES * max_size, || {
            over_limit("message_size", limits.message_size)
        })?;
        let Some(message) = message.map_err(|error| ScopedError::Link(handle, error))? else {
            session.replenish(handle, turn);
            return Ok(());
        };

        let key = LinkKey { channel, handle };
        let id = link.id;
        let Partial { delivery_id, is_settled, transaction, format, payload } = message;
        let unconfirmed = Unconfirmed { delivery_id: (!is_settled).then_some(delivery_id), size: payload.len() as u32 };
        let address = match &incoming.destination {
            Destination::Fixed(address) => Some(address),
            Destination::Relay => None,
            Destination::Coordinator => {
                session.replenish(handle, turn);
                return self
                    .control(key, id, unconfirmed.delivery_id, &payload, turn)
                    .map_err(|error| ScopedError::Link(handle, error));
            }
        };
        let offset = self.context.clock.wall_offset();
        let envelope =
            require(format == 0, || Error::new(condition::NOT_IMPLEMENTED, "only message format 0 is supported"))
                .and_then(|()| message::envelope(payload, address, &self.sender, limits, turn.now, offset));
        let result = match (envelope, transaction) {
            (Ok(envelope), None) => {
                incoming.unconfirmed.push_back(unconfirmed);
                session.unconfirmed_bytes += unconfirmed.size as usize;
                turn.add_command(|| {
                    Command::Publish(id, Publish { envelope, confirm: true, receipt: None, is_on_channel: false })
                });
                return Ok(());
            }
            (envelope, Some(transaction)) => self.transactions.add_send(transaction, envelope, limits, turn.now),
            (Err(error), None) => Err(error),
        };
        session.replenish(handle, turn);
        self.answer_at_once(key, unconfirmed.delivery_id, transaction, result, turn);
        Ok(())
    }

    fn answer_at_once(
        &mut self,
        key: LinkKey,
        delivery_id: Option<u32>,
        transaction: Option<u64>,
        result: Checked<()>,
        turn: &mut Turn,
    ) {
        let outcome = |state: &mut Writer| match &result {
            Ok(()) => write_accepted(state),
            Err(error) => write_rejected(state, error),
        };
        match (delivery_id, &result) {
            (None, Ok(())) => {}
            // The peer has settled the message, so only the link can carry the news.
            (None, Err(error)) => self.fail_link(key, error, turn),
            (Some(id), _) => write_outcome(key.channel, id, id, turn, |state| match transaction {
                Some(transaction) => {
                    state.composite(descriptor::TRANSACTIONAL_STATE, |fields| {
                        outcome(fields.binary(&transaction.to_be_bytes()))
                    });
                }
                None => outcome(state),
            }),
        }
    }

    /// Takes the link's oldest `count` messages off its list.
    fn answer(
        &mut self,
        link: LinkId,
        count: u32,
        turn: &mut Turn,
        mut visit: impl FnMut(LinkKey, Option<u32>, &mut Turn),
    ) {
        let Some(&key) = self.link_keys.get(&link) else { return };
        let Some(session) = session_on(&mut self.sessions, key.channel) else { return };
        let Some(Role::Incoming(incoming)) = session.links.get_mut(&key.handle).map(|link| &mut link.role) else {
            return;
        };
        for message in incoming.unconfirmed.drain(..incoming.unconfirmed.len().min(count as usize)) {
            session.unconfirmed_bytes -= message.size as usize;
            visit(key, message.delivery_id, turn);
        }
        session.replenish(key.handle, turn);
    }

    /// Writes one disposition for each run of consecutive ids.
    pub(super) fn confirmed(&mut self, link: LinkId, count: u32, turn: &mut Turn) {
        let mut run: Option<(u16, u32, u32)> = None;
        let write = |run: Option<(u16, u32, u32)>, turn: &mut Turn| {
            if let Some((channel, first, last)) = run {
                write_outcome(channel, first, last, turn, write_accepted);
            }
        };
        self.answer(link, count, turn, |key, id, turn| match (&mut run, id) {
            (_, None) => {}
            (Some((_, _, last)), Some(id)) if last.checked_add(1) == Some(id) => *last = id,
            (run, Some(id)) => write(run.replace((key.channel, id, id)), turn),
        });
        write(run, turn);
    }

    pub(super) fn refused(&mut self, link: LinkId, error: &Error, turn: &mut Turn) {
        let mut refused = None;
        self.answer(link, 1, turn, |key, id, _| refused = Some((key, id)));
        if let Some((key, id)) = refused {
            self.answer_at_once(key, id, None, Err(error.clone()), turn);
        }
    }
}

pub(super) fn write_rejected(state: &mut Writer, error: &Error) {
    state.composite(descriptor::REJECTED, |fields| error.write(fields));
}

fn too_large(limit: usize) -> Error {
    Error::new(condition::MESSAGE_SIZE, Refusal::limit("message_size", limit).to_string())
}
