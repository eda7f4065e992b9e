//! A connection's open transactions. An adapter gathers their work here, and gives it to the core as one command.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use hashbrown::HashSet;
use lanemq_core::{Envelope, Name, Outcome, Refusal, Tag, Time, Transaction};

use crate::Limits;

/// A message counts for this many bytes beside its payload.
const MESSAGE_BYTES: usize = 256;

#[derive(Clone, Debug, thiserror::Error)]
pub enum TransactionError {
    #[error("there is no open transaction with that id")]
    Unknown,
    #[error("a transaction with that id is open already")]
    Repeated,
    #[error("{0}")]
    Failed(Name),
}

/// `Ack` is whatever the adapter needs to settle a delivery at the commit, or to undo that.
pub struct OpenTransactions<Id, Ack> {
    open: BTreeMap<Id, OpenTransaction<Ack>>,
    /// This is the sum over all open transactions.
    bytes: usize,
    /// No transaction times out before this. It is left as it is when a transaction ends, because most do in time.
    wake_at: Option<Time>,
}

pub struct OpenTransaction<Ack> {
    pub sends: Vec<Arc<Envelope>>,
    pub acks: Vec<Ack>,
    /// This is why it can no longer be committed. Otherwise it could be committed in part.
    pub failure: Option<TransactionError>,
    bytes: usize,
    /// The first send or acknowledgement sets it.
    pub deadline: Option<Time>,
}

impl<Ack> OpenTransaction<Ack> {
    fn new(failure: Option<TransactionError>) -> Self {
        Self { sends: Vec::new(), acks: Vec::new(), failure, bytes: 0, deadline: None }
    }
}

impl<Id, Ack> Default for OpenTransactions<Id, Ack> {
    fn default() -> Self {
        Self { open: BTreeMap::new(), bytes: 0, wake_at: None }
    }
}

fn failed(cause: &dyn Display) -> TransactionError {
    TransactionError::Failed(cause.to_string().into())
}

impl<Id: Ord, Ack> OpenTransactions<Id, Ack> {
    pub fn wake_at(&self) -> Option<Time> {
        self.wake_at
    }

    pub fn begin(&mut self, id: Id, limits: &Limits) -> Result<(), TransactionError> {
        if self.open.contains_key(&id) {
            return Err(TransactionError::Repeated);
        }
        if self.open.len() >= limits.links {
            return Err(failed(&Refusal::limit("links", limits.links)));
        }
        self.open.insert(id, OpenTransaction::new(None));
        Ok(())
    }

    pub fn check_is_usable(&self, id: &Id) -> Result<(), TransactionError> {
        self.open.get(id).ok_or(TransactionError::Unknown)?.failure.clone().map_or(Ok(()), Err)
    }

    pub fn is_open(&self, id: &Id) -> bool {
        self.open.contains_key(id)
    }

    pub fn has_sends(&self, id: &Id) -> bool {
        self.open.get(id).is_some_and(|transaction| !transaction.sends.is_empty())
    }

    /// Some of its work was refused, so the rest must not be committed.
    pub fn fail(&mut self, id: &Id, cause: &dyn Display) {
        if let Some(transaction) = self.open.get_mut(id) {
            transaction.failure.get_or_insert_with(|| failed(cause));
        }
    }

    fn for_work(&mut self, id: &Id, limits: &Limits, now: Time) -> Option<&mut OpenTransaction<Ack>> {
        let transaction = self.open.get_mut(id)?;
        if transaction.deadline.is_none() {
            transaction.deadline = limits.transaction_timeout.map(|timeout| now + timeout.into());
            self.wake_at = self.wake_at.or(transaction.deadline);
        }
        Some(transaction)
    }

    pub fn add_send(
        &mut self,
        id: &Id,
        envelope: Envelope,
        limits: &Limits,
        now: Time,
    ) -> Result<(), TransactionError> {
        let others = envelope.extras.as_ref().map_or(0, |extras| extras.other_addresses.len());
        let bytes = (envelope.size() as usize + MESSAGE_BYTES) * (1 + others);
        if self.bytes + bytes > limits.transaction_size {
            self.fail(id, &Refusal::limit("transaction_size", limits.transaction_size));
        }
        self.check_is_usable(id)?;
        let transaction = self.for_work(id, limits, now).ok_or(TransactionError::Unknown)?;
        transaction.sends.push(Arc::new(envelope));
        transaction.bytes += bytes;
        self.bytes += bytes;
        Ok(())
    }

    pub fn add_ack(&mut self, id: &Id, ack: Ack, limits: &Limits, now: Time) {
        if let Some(transaction) = self.for_work(id, limits, now) {
            transaction.acks.push(ack);
        }
    }

    pub fn take(&mut self, id: &Id) -> Result<OpenTransaction<Ack>, TransactionError> {
        let transaction = self.open.remove(id).ok_or(TransactionError::Unknown)?;
        self.bytes -= transaction.bytes;
        Ok(transaction)
    }

    /// Each leaves an empty transaction open in its place, so that its commit can tell the client.
    pub fn take_timed_out(&mut self, now: Time) -> Vec<OpenTransaction<Ack>> {
        let mut timed_out = Vec::new();
        for transaction in self.open.values_mut() {
            if transaction.deadline.is_some_and(|deadline| deadline <= now) {
                let failure = failed(&"the transaction has outlasted limits.transaction_timeout");
                self.bytes -= transaction.bytes;
                timed_out.push(std::mem::replace(transaction, OpenTransaction::new(Some(failure))));
            }
        }
        self.wake_at = self.open.values().filter_map(|transaction| transaction.deadline).min();
        timed_out
    }
}

/// One delivery that a transaction settles.
pub struct Settlement {
    pub tag: Tag,
    pub outcome: Outcome,
    pub dedup_id: Option<Name>,
}

/// It notes which dedup ids the transaction sends on, so that those messages are not taken for duplicates.
pub fn transaction_for_core(sends: Vec<Arc<Envelope>>, settlements: &[Settlement]) -> Box<Transaction> {
    let forwarded = {
        let sent_ids: HashSet<_> = sends.iter().filter_map(|envelope| envelope.dedup_id()).collect();
        let settled_ids = settlements.iter().filter_map(|each| Some((each.tag, each.dedup_id.clone()?)));
        settled_ids.filter(|(_, id)| sent_ids.contains(id)).collect()
    };
    let settles = settlements.iter().map(|each| (each.tag, each.outcome)).collect();
    Box::new(Transaction { sends, settles, forwarded, keeps_deliveries: false })
}
