//! BEGIN, COMMIT and ABORT. A transaction's work is gathered here, and reaches the core as one command.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashSet;
use lanemq_core::{Command, Envelope, Name, Outcome, Refusal, Tag, Time};
use lanemq_runtime::{Limits, Turn};

use super::subscriptions::Unacked;
use super::{Awaited, OWN_LINK, Receipt, Stomp, short_id};
use crate::codec::Frame;
use crate::error::{Checked, Error};

/// A message counts for this many bytes beside its payload.
const MESSAGE_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Transactions {
    open: BTreeMap<Name, Transaction>,
    /// This is the sum over all open transactions.
    bytes: usize,
    /// No transaction times out before this. It is left as it is when a transaction ends, because most do in time.
    wake_at: Option<Time>,
}

#[derive(Default)]
struct Transaction {
    sends: Vec<Arc<Envelope>>,
    acks: Vec<(Unacked, Outcome)>,
    bytes: usize,
    /// The first send or ACK sets it.
    deadline: Option<Time>,
    /// This is why it can no longer be committed. Otherwise it could be committed in part.
    failure: Option<Error>,
}

fn unknown(id: &str) -> Error {
    Error::Unknown("open transaction", id.into())
}

/// The acknowledged messages whose dedup ids the transaction sends on, so that they are not taken for duplicates.
fn forwarded(sends: &[Arc<Envelope>], acks: &[(Unacked, Outcome)]) -> Vec<(Tag, Name)> {
    let sent_ids: HashSet<_> = sends.iter().filter_map(|envelope| envelope.dedup_id()).collect();
    let acked_ids = acks.iter().filter_map(|(unacked, _)| Some((unacked.tag, unacked.dedup_id.clone()?)));
    acked_ids.filter(|(_, id)| sent_ids.contains(id)).collect()
}

impl Transactions {
    pub fn wake_at(&self) -> Option<Time> {
        self.wake_at
    }

    pub fn check_is_usable(&self, id: &str) -> Checked<()> {
        match &self.open.get(id).ok_or_else(|| unknown(id))?.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    fn for_work(&mut self, id: &str, limits: &Limits, now: Time) -> Option<&mut Transaction> {
        let transaction = self.open.get_mut(id)?;
        if transaction.deadline.is_none() {
            transaction.deadline = limits.transaction_timeout.map(|timeout| now + timeout.into());
            self.wake_at = self.wake_at.or(transaction.deadline);
        }
        Some(transaction)
    }

    pub fn add_sends(
        &mut self,
        id: &str,
        envelopes: Checked<Vec<Envelope>>,
        limits: &Limits,
        now: Time,
    ) -> Checked<()> {
        self.check_is_usable(id)?;
        let bytes = envelopes.iter().flatten().map(|envelope| envelope.size() as usize + MESSAGE_BYTES).sum::<usize>();
        let fits = self.bytes + bytes <= limits.transaction_size;
        let transaction = self.for_work(id, limits, now).ok_or_else(|| unknown(id))?;
        match envelopes {
            Ok(envelopes) if fits => {
                transaction.sends.extend(envelopes.into_iter().map(Arc::new));
                transaction.bytes += bytes;
                self.bytes += bytes;
                Ok(())
            }
            Ok(_) => Err(transaction
                .failure
                .insert(Refusal::limit("transaction_size", limits.transaction_size).into())
                .clone()),
            Err(error) => Err(transaction.failure.insert(error).clone()),
        }
    }

    pub fn add_ack(&mut self, id: &str, unacked: Unacked, outcome: Outcome, limits: &Limits, now: Time) {
        if let Some(transaction) = self.for_work(id, limits, now) {
            transaction.acks.push((unacked, outcome));
        }
    }

    fn take(&mut self, id: &str) -> Checked<Transaction> {
        let transaction = self.open.remove(id).ok_or_else(|| unknown(id))?;
        self.bytes -= transaction.bytes;
        Ok(transaction)
    }

    /// Each leaves an empty transaction open in its place, so that its COMMIT can tell the client.
    fn take_timed_out(&mut self, now: Time) -> Vec<Transaction> {
        let mut timed_out = Vec::new();
        for transaction in self.open.values_mut() {
            if transaction.deadline.is_some_and(|deadline| deadline <= now) {
                let failure = Some(Error::Misuse("the transaction has outlasted limits.transaction_timeout"));
                self.bytes -= transaction.bytes;
                timed_out.push(std::mem::replace(transaction, Transaction { failure, ..Transaction::default() }));
            }
        }
        self.wake_at = self.open.values().filter_map(|transaction| transaction.deadline).min();
        timed_out
    }
}

impl Stomp {
    pub(super) fn begin(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        let (id, limit) = (short_id("transaction", frame.required("transaction")?)?, self.context.limits.links);
        if self.transactions.open.contains_key(&id) {
            return Err(Error::Repeated("transaction", id));
        }
        if self.transactions.open.len() >= limit {
            return Err(Refusal::limit("links", limit).into());
        }
        self.transactions.open.insert(id, Transaction::default());
        self.write_receipt(turn, receipt);
        Ok(())
    }

    pub(super) fn commit(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        let id = frame.required("transaction")?;
        let has_sends = self.transactions.open.get(id).is_some_and(|transaction| !transaction.sends.is_empty());
        if has_sends && self.answers.has_unanswered_sends() {
            self.awaited = Some(Awaited::EarlierSends);
            return Ok(());
        }
        let mut transaction = self.transactions.take(id)?;
        if let Some(failure) = transaction.failure.take() {
            self.undo(transaction, turn);
            return Err(failure);
        }
        let Transaction { sends, acks, .. } = transaction;
        let forwarded = forwarded(&sends, &acks);
        let settles = acks.iter().map(|(unacked, outcome)| (unacked.tag, *outcome)).collect();
        turn.commands.push(Command::Commit(OWN_LINK, Box::new(lanemq_core::Transaction { sends, settles, forwarded })));
        self.answers.expect_request(receipt, 1);
        for (unacked, _) in acks {
            self.subscriptions.leave_transaction(unacked.subscription);
            self.detach_if_unneeded(unacked.subscription, turn);
        }
        Ok(())
    }

    pub(super) fn abort(&mut self, frame: &Frame, receipt: Receipt, turn: &mut Turn) -> Checked<()> {
        let transaction = self.transactions.take(frame.required("transaction")?)?;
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
    fn undo(&mut self, transaction: Transaction, turn: &mut Turn) {
        for (unacked, _) in transaction.acks {
            let subscription = unacked.subscription;
            self.subscriptions.put_back(unacked);
            self.subscriptions.leave_transaction(subscription);
            self.detach_if_unneeded(subscription, turn);
        }
    }
}
