//! BEGIN, COMMIT and ABORT.

use lanemq_core::{Command, Name, Outcome};
use lanemq_runtime::{OpenTransaction, OpenTransactions, Settlement, Turn, transaction_for_core};

use super::subscriptions::Unacked;
use super::{Awaited, OWN_LINK, Receipt, Stomp, short_id};
use crate::codec::Frame;
use crate::error::Checked;

pub(super) type Transactions = OpenTransactions<Name, (Unacked, Outcome)>;

impl Stomp {
    pub(super) fn begin(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        self.transactions.begin(short_id("transaction", frame.required("transaction")?)?, &self.context.limits)?;
        self.write_receipt(turn, receipt);
        Ok(())
    }

    pub(super) fn commit(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        let id = frame.required("transaction")?.into();
        if self.transactions.has_sends(&id) && self.answers.has_unanswered_sends() {
            self.awaited = Some(Awaited::EarlierSends);
            return Ok(());
        }
        let mut transaction = self.transactions.take(&id)?;
        if let Some(failure) = transaction.failure.take() {
            self.undo(transaction, turn);
            return Err(failure.into());
        }
        let settlement = |(unacked, outcome): &(Unacked, Outcome)| Settlement {
            tag: unacked.tag,
            outcome: *outcome,
            dedup_id: unacked.dedup_id.clone(),
        };
        let settlements: Vec<_> = transaction.acks.iter().map(settlement).collect();
        turn.commands.push(Command::Commit(OWN_LINK, transaction_for_core(transaction.sends, &settlements)));
        self.answers.expect_request(receipt);
        for (unacked, _) in transaction.acks {
            self.subscriptions.leave_transaction(unacked.subscription);
            self.detach_if_unneeded(unacked.subscription, turn);
        }
        Ok(())
    }

    pub(super) fn abort(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        let transaction = self.transactions.take(&frame.required("transaction")?.into())?;
        self.undo(transaction, turn);
        self.write_receipt(turn, receipt);
        Ok(())
    }

    pub(super) fn time_out_transactions(&mut self, turn: &mut Turn) {
        for transaction in self.transactions.take_timed_out(turn.now) {
            self.undo(transaction, turn);
        }
    }

    /// As in ActiveMQ, its messages are not sent again. The client still has them, and may acknowledge them anew.
    fn undo(&mut self, transaction: OpenTransaction<(Unacked, Outcome)>, turn: &mut Turn) {
        for (unacked, _) in transaction.acks {
            let subscription = unacked.subscription;
            self.subscriptions.put_back(unacked);
            self.subscriptions.leave_transaction(subscription);
            self.detach_if_unneeded(subscription, turn);
        }
    }
}
