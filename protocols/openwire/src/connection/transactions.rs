//! A transaction's work is gathered here, and reaches the core as one command.

use lanemq_core::{Command, Envelope, LinkId, Refusal, Transaction};
use lanemq_runtime::{OpenTransaction, Turn};

use super::unacked::Position;
use super::{OWN_LINK, OpenWire, Pending};
use crate::codec::ids::TransactionId;
use crate::codec::requests::{Ack, ReplyTo, TransactionStep};
use crate::error::{Checked, Error};

/// The message stays among its consumer's until the commit.
pub(super) type TransactedAck = (LinkId, Position);

impl OpenWire {
    pub(super) fn transact(
        &mut self,
        id: Option<TransactionId>,
        step: TransactionStep,
        reply_to: ReplyTo,
        turn: &mut Turn,
    ) -> Checked<()> {
        match (id, step) {
            (_, TransactionStep::Recover) => return self.recover(reply_to, turn),
            // A second session of this connection may join a branch.
            (Some(id @ TransactionId::Xa(_)), TransactionStep::Begin) if self.transactions.is_open(&id) => {
                self.join_branch(id)
            }
            (Some(id), TransactionStep::Begin) => self.transactions.begin(id, &self.context.limits)?,
            (Some(TransactionId::Xa(id)), step) => return self.step_branch(id, step, reply_to, turn),
            (Some(id), TransactionStep::CommitInOnePhase) => return self.commit(&id, reply_to, turn),
            // After a failover there may be nothing left to roll back.
            (Some(id), TransactionStep::Rollback) => {
                if let Ok(transaction) = self.transactions.take(&id) {
                    self.undo(&transaction.acks);
                }
            }
            _ => return Err(Error::Misuse("this step of a transaction needs an XID")),
        }
        self.succeed(reply_to, turn)
    }

    pub(super) fn send_in_transaction(
        &mut self,
        id: &TransactionId,
        envelope: Checked<Envelope>,
        turn: &mut Turn,
    ) -> Checked<()> {
        let envelope = envelope.inspect_err(|error| self.transactions.fail(id, error))?;
        Ok(self.transactions.add_send(id, envelope, &self.context.limits, turn.now)?)
    }

    /// The client acknowledges just before it commits or rolls back, so a failure is left for the commit to report.
    pub(super) fn acknowledge_in_transaction(&mut self, id: &TransactionId, ack: &Ack, turn: &mut Turn) {
        let found =
            self.consumers.with_id(ack.consumer).and_then(|consumer| Some((consumer.covered_by(ack)?, consumer)));
        let Some((positions, consumer)) = found else { return self.transactions.fail(id, &Refusal::Stale) };
        // A transaction that has failed takes them too, so that they make room, until it is rolled back.
        for position in positions {
            if self.transactions.is_open(id) && consumer.enter_transaction(position) {
                self.transactions.add_ack(id, (consumer.link, position), &self.context.limits, turn.now);
            }
        }
        consumer.renew_credit(turn);
    }

    /// Returns the cause if it cannot be committed.
    pub(super) fn work_for_core(
        &mut self,
        transaction: &mut OpenTransaction<TransactedAck>,
    ) -> Result<Box<Transaction>, String> {
        if let Some(failure) = &transaction.failure {
            return Err(failure.to_string());
        }
        let mut settlements = Vec::with_capacity(transaction.acks.len());
        for &(link, position) in &transaction.acks {
            let consumer = self.consumers.with_link(link).ok_or_else(|| Refusal::Stale.to_string())?;
            settlements.extend(consumer.settlement(position));
        }
        let mut work = lanemq_runtime::transaction_for_core(std::mem::take(&mut transaction.sends), &settlements);
        work.keeps_deliveries = true;
        Ok(work)
    }

    fn commit(&mut self, id: &TransactionId, reply_to: ReplyTo, turn: &mut Turn) -> Checked<()> {
        let mut transaction = self.transactions.take(id).map_err(|error| Error::RolledBack(error.to_string()))?;
        let work = self.work_for_core(&mut transaction).inspect_err(|_| self.undo(&transaction.acks));
        self.ask(
            Command::Commit(OWN_LINK, work.map_err(Error::RolledBack)?),
            Pending::Commit(reply_to, transaction.acks),
            turn,
        );
        Ok(())
    }

    pub(super) fn committed(
        &mut self,
        reply_to: ReplyTo,
        acks: Vec<TransactedAck>,
        result: Result<(), Refusal>,
        turn: &mut Turn,
    ) {
        if result.is_err() {
            self.undo(&acks);
        } else {
            for (link, position) in acks {
                if let Some(consumer) = self.consumers.with_link(link) {
                    consumer.remove(position);
                }
            }
        }
        self.respond(reply_to, result.map_err(|refusal| Error::RolledBack(refusal.to_string())), turn);
    }

    pub(super) fn time_out_transactions(&mut self, turn: &mut Turn) {
        for transaction in self.transactions.take_timed_out(turn.now) {
            self.undo(&transaction.acks);
        }
    }

    /// The client redelivers the messages by itself, so they stay with their consumer.
    pub(super) fn undo(&mut self, acks: &[TransactedAck]) {
        for &(link, position) in acks {
            if let Some(consumer) = self.consumers.with_link(link) {
                consumer.leave_transaction(position);
            }
        }
    }
}
