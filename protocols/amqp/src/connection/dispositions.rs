//! The peer's outcomes for our messages.

use lanemq_core::{Command, LinkId};
use lanemq_runtime::Turn;

use super::link::Role;
use super::{Amqp, Failure, Handled, session_on, transactions};
use crate::codec::frames::{self, Disposition, SENDER};
use crate::codec::{Error, condition, descriptor};

/// Deliveries whose outcome the peer has given, and which it waits for us to settle.
pub(super) struct Settling {
    /// `None` once the session has ended.
    pub channel: Option<u16>,
    first: u32,
    last: u32,
    outcome: u64,
}

impl Settling {
    pub fn write(&self, has_outcome: bool, turn: &mut Turn) {
        let Some(channel) = self.channel else { return };
        frames::write(&mut turn.output, channel, descriptor::DISPOSITION, |fields| {
            fields.bool(SENDER).uint(self.first).uint(self.last).bool(true);
            fields.composite(if has_outcome { self.outcome } else { descriptor::RELEASED }, |_| {});
        });
    }
}

impl Amqp {
    pub(super) fn disposition(&mut self, channel: u16, disposition: &Disposition, turn: &mut Turn) -> Handled {
        let &Disposition { is_receiver, first, last, is_settled, state } = disposition;
        let (transaction, state) = frames::split_transaction(state)?;
        let outcome = frames::outcome(state, turn.now)?;
        let Some(session) = session_on(&mut self.sessions, channel) else { return Ok(()) };
        if !is_receiver || (outcome.is_none() && !is_settled) {
            return Ok(());
        }
        let unknown =
            || Failure::Session(Error::new(condition::UNKNOWN_TRANSACTION, "an outcome names no open transaction"));
        let transaction =
            transaction.map(|id| self.transactions.open.get_mut(&transactions::number_of(id)).ok_or_else(unknown));
        let mut transaction = transaction.transpose()?;
        let mut count = 0;
        session.unsettled.take_range(first, last, |tag, handle| {
            count += 1;
            if let (Some(outcome), None) = (outcome, &transaction) {
                return turn.commands.push(Command::Settle(tag, outcome));
            }
            let Some(link) = session.links.get(&handle) else { return };
            let Role::Outgoing(outgoing) = &link.role else { return };
            let outcome = outcome.unwrap_or(outgoing.default_outcome);
            match &mut transaction {
                Some(transaction) => transaction.add_outcome(link.id, tag, outcome),
                None => turn.commands.push(Command::Settle(tag, outcome)),
            }
        });
        if !is_settled && count > 0 {
            let outcome = state.described()?.map_or(descriptor::RELEASED, |(code, _)| code);
            let settling = Settling { channel: Some(channel), first, last, outcome };
            match transaction {
                Some(transaction) => transaction.settling.push(settling),
                None => {
                    turn.commands.push(Command::Sync(LinkId::default()));
                    self.settling.push_back(settling);
                }
            }
        }
        Ok(())
    }

    pub(super) fn settle_next(&mut self, turn: &mut Turn) {
        self.settling.pop_front().iter().for_each(|settling| settling.write(true, turn));
    }

    /// The channel may be used again, for deliveries with the same ids.
    pub(super) fn forget_settling(&mut self, channel: u16) {
        for settling in self.settling.iter_mut().chain(self.transactions.all_settling()) {
            settling.channel.take_if(|own| *own == channel);
        }
    }
}
