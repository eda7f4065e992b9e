//! The peer's outcomes for our messages.

use lanemq_core::{Command, LinkId, Outcome, Refusal};
use lanemq_runtime::Turn;

use super::link::Role;
use super::{Amqp, Handled, ScopedError, session_on, transactions};
use crate::codec::frames::{self, Disposition, SENDER};
use crate::codec::{Error, condition, descriptor, outcome};

/// Links are numbered from 1.
pub(super) const NO_LINK: LinkId = LinkId(0);

/// The peer has given the outcome of these deliveries, and waits for us to settle them.
pub(super) struct PendingSettlement {
    /// This is `None` once the session has ended.
    pub channel: Option<u16>,
    first: u32,
    last: u32,
    outcome: u64,
}

impl PendingSettlement {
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
        let outcome = outcome::parse(state, turn.now, self.context.clock.wall_offset())?;
        let remark = if outcome == Some(Outcome::Accepted) { None } else { outcome::remark(state)? };
        let Some(session) = session_on(&mut self.sessions, channel) else { return Ok(()) };
        if !is_receiver || (outcome.is_none() && !is_settled) {
            return Ok(());
        }
        let unknown =
            || ScopedError::Session(Error::new(condition::UNKNOWN_TRANSACTION, "an outcome names no open transaction"));
        let transaction = transaction.map(transactions::number_of);
        if transaction.is_some_and(|number| !self.transactions.open.contains_key(&number)) {
            return Err(unknown());
        }
        if transaction.is_some() && session.unsettled.has_returned(first, last) {
            self.transactions.mark_rollback_only(transaction, || Refusal::Stale.into());
        }
        let taken = session.unsettled.take_range(first, last, |sent| {
            if let Some(remark) = &remark {
                turn.commands.push(Command::Remark(sent.tag, remark.clone()));
            }
            // When Qpid JMS closes a session, it fails all that was not acknowledged. That is as good as a rollback.
            if self.is_qpid_jms && (outcome, transaction) == (Some(Outcome::FAILED), None) {
                return match turn.commands.last_mut() {
                    Some(Command::Rollback(tags)) => tags.push(sent.tag),
                    _ => turn.commands.push(Command::Rollback(vec![sent.tag])),
                };
            }
            if let (Some(outcome), None) = (outcome, transaction)
                && outcome != Outcome::RELEASED
            {
                return turn.add_command(|| Command::Settle(sent.tag, outcome));
            }
            let Some(link) = session.links.get(&sent.handle) else { return };
            let Role::Outgoing(outgoing) = &link.role else { return };
            let outcome = match outcome.or(outgoing.default_outcome).unwrap_or(Outcome::RELEASED) {
                Outcome::RELEASED if outgoing.is_rolling_back => Outcome::Returned,
                // Qpid JMS releases its prefetch after a drain. Otherwise a listener has thrown, and JMS wants that flagged.
                Outcome::RELEASED => Outcome::Released { was_seen: self.is_qpid_jms && !outgoing.was_drained },
                outcome => outcome,
            };
            match transaction {
                Some(number) => {
                    self.transactions.add_outcome(number, link.id, sent, outcome, &self.context.limits, turn)
                }
                None => turn.add_command(|| Command::Settle(sent.tag, outcome)),
            }
        });
        // The peer's own range is not used, because it may reach over deliveries that are sent in the meantime.
        if !is_settled && let Some((first, last)) = taken {
            let outcome = state.described()?.map_or(descriptor::RELEASED, |(code, _)| code);
            let settlement = PendingSettlement { channel: Some(channel), first, last, outcome };
            match transaction.and_then(|number| self.transactions.open.get_mut(&number)) {
                Some(transaction) => transaction.pending_settlements.push(settlement),
                None => {
                    turn.commands.push(Command::Sync(NO_LINK));
                    self.pending_settlements.push_back(settlement);
                }
            }
        }
        Ok(())
    }

    pub(super) fn settle_next(&mut self, turn: &mut Turn) {
        if let Some(settlement) = self.pending_settlements.pop_front() {
            settlement.write(true, turn);
        }
    }

    /// The channel may be used again, for deliveries with the same ids.
    pub(super) fn forget_pending_settlements(&mut self, channel: u16) {
        for settlement in self.pending_settlements.iter_mut().chain(self.transactions.all_pending_settlements()) {
            if settlement.channel == Some(channel) {
                settlement.channel = None;
            }
        }
    }
}
