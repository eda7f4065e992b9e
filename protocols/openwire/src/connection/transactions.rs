//! Local transactions. Their work is gathered here, and reaches the core as one command.

use lanemq_core::{Command, Envelope, LinkId, Outcome, Refusal};
use lanemq_runtime::{OpenTransaction, Settlement, Turn};

use super::consumer::Position;
use super::{OWN_LINK, OpenWire, Pending};
use crate::codec::ids::TransactionId;
use crate::codec::requests::{Ack, ReplyTo, TransactionStep};
use crate::error::{Checked, Error};

const XA: Error = Error::Unsupported("XA transactions: use a transacted session");

/// The message stays among its consumer's until the commit.
pub(super) type TransactedAck = (LinkId, Position);

fn local(id: Option<TransactionId>) -> Checked<i64> {
    if let Some(TransactionId::Local(number)) = id { Ok(number) } else { Err(XA) }
}

impl OpenWire {
    pub(super) fn transact(
        &mut self,
        id: Option<TransactionId>,
        step: TransactionStep,
        reply_to: ReplyTo,
        turn: &mut Turn,
    ) -> Checked<()> {
        let id = local(id)?;
        match step {
            TransactionStep::Begin => self.transactions.begin(id, &self.context.limits)?,
            TransactionStep::Commit => return self.commit(id, reply_to, turn),
            // After a failover there may be nothing left to roll back.
            TransactionStep::Rollback => {
                if let Ok(transaction) = self.transactions.take(&id) {
                    self.undo(transaction);
                }
            }
            TransactionStep::OnlyInXa => return Err(XA),
        }
        self.succeed(reply_to, turn)
    }

    pub(super) fn send_in_transaction(
        &mut self,
        id: TransactionId,
        envelopes: Checked<Vec<Envelope>>,
        turn: &mut Turn,
    ) -> Checked<()> {
        let id = local(Some(id))?;
        let envelopes = envelopes.inspect_err(|error| self.transactions.fail(&id, error))?;
        Ok(self.transactions.add_sends(&id, envelopes, &self.context.limits, turn.now)?)
    }

    /// The client acknowledges just before it commits or rolls back, so a failure is left for the commit to report.
    pub(super) fn acknowledge_in_transaction(&mut self, id: TransactionId, ack: &Ack, turn: &mut Turn) -> Checked<()> {
        let id = local(Some(id))?;
        let found =
            self.consumers.with_id(ack.consumer).and_then(|consumer| Some((consumer.covered_by(ack)?, consumer)));
        let Some((positions, consumer)) = found else {
            self.transactions.fail(&id, &Refusal::Stale);
            return Ok(());
        };
        // A transaction that has failed takes them too, so that they make room, until it is rolled back.
        for position in positions {
            if self.transactions.is_open(&id) && consumer.enter_transaction(position) {
                self.transactions.add_ack(&id, (consumer.link, position), &self.context.limits, turn.now);
            }
        }
        consumer.renew_credit(turn);
        Ok(())
    }

    fn commit(&mut self, id: i64, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        let transaction = self.transactions.take(&id).map_err(|error| Error::RolledBack(error.to_string()))?;
        // A message that its consumer no longer holds is no fault: the client has since reported it as expired.
        let stale =
            transaction.acks.iter().any(|(link, _)| !self.consumers.has(*link)).then(|| Refusal::Stale.to_string());
        if let Some(cause) = transaction.failure.as_ref().map(ToString::to_string).or(stale) {
            self.undo(transaction);
            return Err(Error::RolledBack(cause));
        }
        let mut settlements = Vec::with_capacity(transaction.acks.len());
        for (link, position) in transaction.acks {
            let Some(consumer) = self.consumers.with_link(link) else { continue };
            if let Some(unacked) = consumer.remove(position)
                && let Some(tag) = unacked.tag
            {
                settlements.push(Settlement { tag, outcome: Outcome::Accepted, dedup_id: unacked.dedup_id });
            }
            consumer.renew_credit(turn);
        }
        let pending = Pending::Commit { reply_to, has_acks: !settlements.is_empty() };
        let work = lanemq_runtime::transaction_for_core(transaction.sends, &settlements);
        self.ask(Command::Commit(OWN_LINK, work), pending, turn);
        Ok(())
    }

    pub(super) fn committed(
        &mut self,
        reply_to: ReplyTo,
        has_acks: bool,
        result: Result<(), Refusal>,
        turn: &mut Turn,
    ) {
        let result = result.map_err(|refusal| Error::RolledBack(refusal.to_string()));
        self.respond(reply_to, result.clone(), turn);
        // The core has taken the messages back, and the client would redeliver its own copies too. It drops those only
        // with its connection.
        if let (Err(error), true) = (result, has_acks) {
            self.close(Some(error), turn);
        }
    }

    pub(super) fn time_out_transactions(&mut self, turn: &mut Turn) {
        for transaction in self.transactions.take_timed_out(turn.now) {
            self.undo(transaction);
        }
    }

    /// The client redelivers the messages by itself, so they stay with their consumer.
    fn undo(&mut self, transaction: OpenTransaction<TransactedAck>) {
        for (link, position) in transaction.acks {
            if let Some(consumer) = self.consumers.with_link(link) {
                consumer.leave_transaction(position);
            }
        }
    }
}
