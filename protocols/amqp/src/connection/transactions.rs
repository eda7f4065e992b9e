//! Gathers the work of a connection's open transactions, which reaches the core as one command.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Command, Ending, Envelope, LinkId, Name, Outcome, Tag, Time};
use lanemq_runtime::{Limits, Turn};

use super::dispositions::PendingSettlement;
use super::over_limit;
use super::unsettled::SentDelivery;
use crate::codec::{Checked, Error, condition, require};

/// A message counts for this many bytes beside its payload.
const MESSAGE_BYTES: usize = 256;

/// Stands for the dedup id of a delivery, to notice a transaction that sends the same message on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DedupHash(NonZeroU64);

impl DedupHash {
    pub fn of(id: &Name) -> Self {
        let mut hasher = DefaultHasher::new();
        id.hash(&mut hasher);
        Self(NonZeroU64::MIN | hasher.finish())
    }
}

#[derive(Default)]
pub(super) struct Transactions {
    /// No transaction times out before this. It is left as it is when a transaction ends, because most do in time.
    pub wake_at: Option<Time>,
    pub open: BTreeMap<u64, Transaction>,
    last: u64,
    /// This is the sum over all open transactions.
    bytes: usize,
    committing: VecDeque<Committing>,
    by_coordinator: BTreeSet<(LinkId, u64)>,
    enlisted: BTreeMap<LinkId, EnlistedConsumer>,
}

/// Counts the open transactions in which one consumer has outcomes.
#[derive(Default)]
struct EnlistedConsumer {
    transactions: usize,
    /// Its link has ended. It is kept so that its lanes stay its own until the discharge.
    ending: Option<Ending>,
}

#[derive(Default)]
pub(super) struct Transaction {
    coordinator: LinkId,
    work: lanemq_core::Transaction,
    bytes: usize,
    consumers: BTreeSet<LinkId>,
    accepted_ids: Vec<(Tag, DedupHash)>,
    /// The first send or outcome sets it.
    deadline: Option<Time>,
    /// This many of its messages have come only in part.
    partial_sends: usize,
    pub pending_settlements: Vec<PendingSettlement>,
    /// This is why it can only be rolled back.
    rollback_cause: Option<Error>,
}

pub(super) struct Committing {
    pub coordinator: LinkId,
    /// This is the delivery id of the discharge, unless the peer has settled it.
    pub discharge: Option<u32>,
    pub pending_settlements: Vec<PendingSettlement>,
}

/// No transaction has the number 0.
pub(super) fn number_of(id: &[u8]) -> u64 {
    id.try_into().map_or(0, u64::from_be_bytes)
}

pub(super) fn unknown() -> Error {
    Error::new(condition::UNKNOWN_TRANSACTION, "there is no such open transaction")
}

impl Transaction {
    pub fn consumers(&self) -> impl Iterator<Item = &LinkId> {
        self.consumers.iter()
    }

    pub fn why_it_cannot_commit(&self) -> Option<Error> {
        if self.rollback_cause.is_none() && self.partial_sends > 0 {
            return Some(Error::new(condition::ROLLBACK, "one of its messages had come only in part"));
        }
        self.rollback_cause.clone()
    }

    fn start_timeout(&mut self, wake_at: &mut Option<Time>, limits: &Limits, now: Time) {
        if self.deadline.is_none() {
            self.deadline = limits.transaction_timeout.map(|timeout| now + timeout.into());
            *wake_at = wake_at.or(self.deadline);
        }
    }

    fn note_forwarded_messages(&mut self) {
        if self.accepted_ids.is_empty() {
            return;
        }
        let ids = self.work.sends.iter().filter_map(|envelope| envelope.dedup_id());
        let sent: HashMap<_, _> = ids.map(|id| (DedupHash::of(id), id)).collect();
        let forwarded = self.accepted_ids.iter().filter_map(|(tag, hash)| Some((*tag, Name::clone(sent.get(hash)?))));
        self.work.forwarded = forwarded.collect();
    }
}

impl Transactions {
    /// Returns the number of the new transaction.
    pub fn begin(&mut self, coordinator: LinkId, limit: usize) -> Checked<u64> {
        require(self.open.len() < limit, || over_limit("links", limit))?;
        self.last += 1;
        self.open.insert(self.last, Transaction { coordinator, ..Transaction::default() });
        self.by_coordinator.insert((coordinator, self.last));
        Ok(self.last)
    }

    pub fn commit(
        &mut self,
        mut transaction: Transaction,
        coordinator: LinkId,
        discharge: Option<u32>,
        turn: &mut Turn,
    ) {
        transaction.note_forwarded_messages();
        self.committing.push_back(Committing {
            coordinator,
            discharge,
            pending_settlements: transaction.pending_settlements,
        });
        turn.commands.push(Command::Commit(coordinator, Box::new(transaction.work)));
        self.release_consumers(transaction.consumers, turn);
    }

    /// The core answers commits in order, so this returns the oldest.
    pub fn finish_commit(&mut self) -> Option<Committing> {
        self.committing.pop_front()
    }

    pub fn roll_back(&mut self, transaction: Transaction, turn: &mut Turn) {
        let settles = transaction.work.settles;
        if !settles.is_empty() {
            turn.commands.push(Command::Rollback(settles.iter().map(|&(tag, _)| tag).collect()));
        }
        for settlement in transaction.pending_settlements {
            settlement.write(false, turn);
        }
        self.release_consumers(transaction.consumers, turn);
    }

    /// Each leaves an empty transaction open in its place, so that its discharge can tell the peer.
    pub fn take_timed_out(&mut self, now: Time) -> Vec<Transaction> {
        let mut timed_out = Vec::new();
        for transaction in self.open.values_mut() {
            if transaction.deadline.is_some_and(|deadline| deadline <= now) {
                let cause = Error::new(condition::TRANSACTION_TIMEOUT, "it outlasted limits.transaction_timeout");
                let empty = Transaction {
                    coordinator: transaction.coordinator,
                    rollback_cause: Some(cause),
                    ..Transaction::default()
                };
                self.bytes -= transaction.bytes;
                timed_out.push(std::mem::replace(transaction, empty));
            }
        }
        self.wake_at = self.open.values().filter_map(|transaction| transaction.deadline).min();
        timed_out
    }

    pub fn take_declared_on(&mut self, coordinator: LinkId) -> Option<Transaction> {
        let &(_, number) = self.by_coordinator.range((coordinator, 0)..=(coordinator, u64::MAX)).next()?;
        self.take(number)
    }

    pub fn add_outcome(
        &mut self,
        number: u64,
        consumer: LinkId,
        sent: SentDelivery,
        outcome: Outcome,
        limits: &Limits,
        turn: &mut Turn,
    ) {
        let Some(transaction) = self.open.get_mut(&number) else { return };
        if transaction.consumers.insert(consumer) {
            self.enlisted.entry(consumer).or_default().transactions += 1;
        }
        transaction.start_timeout(&mut self.wake_at, limits, turn.now);
        transaction.work.settles.push((sent.tag, outcome));
        if matches!(outcome, Outcome::Accepted | Outcome::Rejected) {
            if let Some(hash) = sent.dedup_hash {
                transaction.accepted_ids.push((sent.tag, hash));
            }
            turn.commands.push(Command::Enlist(sent.tag));
        }
    }

    pub fn is_committing(&self) -> bool {
        !self.committing.is_empty()
    }

    /// From here on the transaction can only be rolled back.
    pub fn mark_rollback_only(&mut self, number: Option<u64>, cause: impl FnOnce() -> Error) {
        if let Some(transaction) = number.and_then(|number| self.open.get_mut(&number)) {
            transaction.rollback_cause.get_or_insert_with(cause);
        }
    }

    /// The transaction of a link's unfinished message has changed.
    pub fn move_partial_send(&mut self, from: Option<u64>, to: Option<u64>) {
        if let Some(transaction) = from.and_then(|number| self.open.get_mut(&number)) {
            transaction.partial_sends = transaction.partial_sends.saturating_sub(1);
        }
        if let Some(transaction) = to.and_then(|number| self.open.get_mut(&number)) {
            transaction.partial_sends += 1;
        }
    }

    /// The transaction must not commit, because a message ended with its link and its sender may not know yet.
    pub fn note_lost_send(&mut self, number: Option<u64>) {
        self.mark_rollback_only(number, || Error::new(condition::ROLLBACK, "a message's link had ended"));
    }

    /// A message that is not taken makes its transaction rollback-only, or else it could commit in part.
    pub fn add_send(
        &mut self,
        number: u64,
        envelope: Checked<Arc<Envelope>>,
        limits: &Limits,
        now: Time,
    ) -> Checked<()> {
        let transaction = self.open.get_mut(&number).ok_or_else(unknown)?;
        transaction.start_timeout(&mut self.wake_at, limits, now);
        let result = transaction.rollback_cause.clone().map_or(envelope, Err).and_then(|envelope| {
            let bytes = envelope.payload.len() + MESSAGE_BYTES;
            require(self.bytes + bytes <= limits.transaction_size, || {
                over_limit("transaction_size", limits.transaction_size)
            })?;
            self.bytes += bytes;
            transaction.bytes += bytes;
            transaction.work.sends.push(envelope);
            Ok(())
        });
        transaction.rollback_cause = result.clone().err();
        result
    }

    /// Tells whether a transaction still needs this consumer. If so, it is detached later.
    pub fn outlives(&mut self, consumer: LinkId, ending: Ending) -> bool {
        let Some(enlisted) = self.enlisted.get_mut(&consumer) else { return false };
        enlisted.ending = Some(ending);
        true
    }

    pub fn needs(&self, consumer: LinkId) -> bool {
        self.enlisted.contains_key(&consumer)
    }

    /// Detaches those consumers of an ended transaction whose links have ended and that no other one needs.
    fn release_consumers(&mut self, consumers: BTreeSet<LinkId>, turn: &mut Turn) {
        for consumer in consumers {
            let Entry::Occupied(mut enlisted) = self.enlisted.entry(consumer) else { continue };
            enlisted.get_mut().transactions -= 1;
            if enlisted.get().transactions == 0
                && let Some(ending) = enlisted.remove().ending
            {
                turn.commands.push(Command::Detach(consumer, ending));
            }
        }
    }

    pub fn take(&mut self, number: u64) -> Option<Transaction> {
        let transaction = self.open.remove(&number)?;
        self.bytes -= transaction.bytes;
        self.by_coordinator.remove(&(transaction.coordinator, number));
        Some(transaction)
    }

    pub fn all_pending_settlements(&mut self) -> impl Iterator<Item = &mut PendingSettlement> {
        let open = self.open.values_mut().flat_map(|transaction| &mut transaction.pending_settlements);
        open.chain(self.committing.iter_mut().flat_map(|committing| &mut committing.pending_settlements))
    }
}
