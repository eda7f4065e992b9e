//! Local transactions. Their work gathers here, and reaches the core as one command.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use hashbrown::HashMap;
use lanemq_core::{Command, Ending, Envelope, LinkId, Name, Outcome, Refusal, Tag, Time};
use lanemq_runtime::{Limits, Turn};

use super::dispositions::Settling;
use super::incoming::{write_accepted, write_outcome, write_rejected};
use super::link::{Place, Role};
use super::unsettled::Sent;
use super::{Amqp, over_limit, session_on};
use crate::codec::frames::mandatory;
use crate::codec::{Checked, Error, Item, condition, descriptor, require};
use crate::message::Sections;

/// What a message counts for beside its payload.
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
    pub alarm: Option<Time>,
    pub open: BTreeMap<u64, Transaction>,
    last: u64,
    /// Of all open transactions.
    bytes: usize,
    committing: VecDeque<Committing>,
    by_coordinator: BTreeSet<(LinkId, u64)>,
    needed: BTreeMap<LinkId, Needed>,
}

/// A consumer with outcomes in open transactions.
#[derive(Default)]
struct Needed {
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
    /// Set by its first work.
    deadline: Option<Time>,
    /// Its messages that have come only in part.
    partial_sends: usize,
    pub settling: Vec<Settling>,
    /// Why it can only be rolled back.
    doom: Option<Error>,
}

struct Committing {
    coordinator: LinkId,
    discharge: Option<u32>,
    settling: Vec<Settling>,
}

/// No transaction has the number 0.
pub(super) fn number_of(id: &[u8]) -> u64 {
    id.try_into().map_or(0, u64::from_be_bytes)
}

fn unknown() -> Error {
    Error::new(condition::UNKNOWN_TRANSACTION, "there is no such open transaction")
}

impl Transaction {
    fn start_clock(&mut self, alarm: &mut Option<Time>, limits: &Limits, now: Time) {
        if self.deadline.is_none() {
            self.deadline = limits.transaction_timeout.map(|timeout| now + timeout.into());
            *alarm = alarm.or(self.deadline);
        }
    }

    fn note_messages_sent_on(&mut self) {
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
    pub fn add_outcome(
        &mut self,
        number: u64,
        consumer: LinkId,
        sent: Sent,
        outcome: Outcome,
        limits: &Limits,
        turn: &mut Turn,
    ) {
        let Some(transaction) = self.open.get_mut(&number) else { return };
        if transaction.consumers.insert(consumer) {
            self.needed.entry(consumer).or_default().transactions += 1;
        }
        transaction.start_clock(&mut self.alarm, limits, turn.now);
        transaction.work.settles.push((sent.tag, outcome));
        if matches!(outcome, Outcome::Accepted | Outcome::Rejected) {
            transaction.accepted_ids.extend(sent.dedup_hash.map(|hash| (sent.tag, hash)));
            turn.commands.push(Command::Enlist(sent.tag));
        }
    }

    pub fn is_committing(&self) -> bool {
        !self.committing.is_empty()
    }

    /// From here on the transaction can only be rolled back.
    pub fn doom(&mut self, number: Option<u64>, cause: impl FnOnce() -> Error) {
        if let Some(transaction) = number.and_then(|number| self.open.get_mut(&number)) {
            transaction.doom.get_or_insert_with(cause);
        }
    }

    /// The transaction of a link's unfinished message has changed.
    pub fn move_partial_send(&mut self, from: Option<u64>, to: Option<u64>) {
        for (number, change) in [(from, -1), (to, 1)] {
            if let Some(transaction) = number.and_then(|number| self.open.get_mut(&number)) {
                transaction.partial_sends = transaction.partial_sends.saturating_add_signed(change);
            }
        }
    }

    /// A message went down with its link, and its sender need not know yet when it commits.
    pub fn lose_send(&mut self, number: Option<u64>) {
        self.doom(number, || Error::new(condition::ROLLBACK, "a message's link had ended"));
    }

    /// A message that is not taken dooms its transaction, which could else commit only in part.
    pub fn add_send(
        &mut self,
        number: u64,
        envelope: Checked<Arc<Envelope>>,
        limits: &Limits,
        now: Time,
    ) -> Checked<()> {
        let transaction = self.open.get_mut(&number).ok_or_else(unknown)?;
        transaction.start_clock(&mut self.alarm, limits, now);
        let result = transaction.doom.clone().map_or(envelope, Err).and_then(|envelope| {
            let bytes = envelope.payload.len() + MESSAGE_BYTES;
            require(self.bytes + bytes <= limits.transaction_size, || {
                over_limit("transaction_size", limits.transaction_size)
            })?;
            self.bytes += bytes;
            transaction.bytes += bytes;
            transaction.work.sends.push(envelope);
            Ok(())
        });
        transaction.doom = result.clone().err();
        result
    }

    /// Whether a transaction still needs this consumer. If so, it is detached later.
    pub fn outlives(&mut self, consumer: LinkId, ending: Ending) -> bool {
        self.needed.get_mut(&consumer).map(|needed| needed.ending = Some(ending)).is_some()
    }

    pub fn needs(&self, consumer: LinkId) -> bool {
        self.needed.contains_key(&consumer)
    }

    /// The consumers of a transaction that has ended.
    fn let_go(&mut self, consumers: BTreeSet<LinkId>, turn: &mut Turn) {
        for consumer in consumers {
            let Entry::Occupied(mut needed) = self.needed.entry(consumer) else { continue };
            needed.get_mut().transactions -= 1;
            if needed.get().transactions == 0 {
                turn.commands.extend(needed.remove().ending.map(|ending| Command::Detach(consumer, ending)));
            }
        }
    }

    fn take(&mut self, number: u64) -> Option<Transaction> {
        let transaction = self.open.remove(&number)?;
        self.bytes -= transaction.bytes;
        self.by_coordinator.remove(&(transaction.coordinator, number));
        Some(transaction)
    }

    pub fn all_settling(&mut self) -> impl Iterator<Item = &mut Settling> {
        let open = self.open.values_mut().flat_map(|transaction| &mut transaction.settling);
        open.chain(self.committing.iter_mut().flat_map(|committing| &mut committing.settling))
    }
}

impl Amqp {
    /// Gives back its deliveries, and leaves it empty.
    fn roll_back(&mut self, transaction: &mut Transaction, turn: &mut Turn) {
        let work = std::mem::take(&mut transaction.work);
        if !work.settles.is_empty() {
            turn.commands.push(Command::Rollback(work.settles.iter().map(|&(tag, _)| tag).collect()));
        }
        for settling in transaction.settling.drain(..) {
            settling.write(false, turn);
        }
        for place in transaction.consumers.iter().filter_map(|consumer| self.places.get(consumer)) {
            let link =
                session_on(&mut self.sessions, place.channel).and_then(|session| session.links.get_mut(&place.handle));
            if let Some(Role::Outgoing(outgoing)) = link.map(|link| &mut link.role) {
                outgoing.is_rolling_back = true;
            }
        }
        self.transactions.let_go(std::mem::take(&mut transaction.consumers), turn);
    }

    /// A transaction that has timed out stays open, so that its discharge can tell the peer.
    pub(super) fn time_out_transactions(&mut self, turn: &mut Turn) {
        let now = turn.now;
        let is_due =
            |_: &u64, transaction: &mut Transaction| transaction.deadline.is_some_and(|deadline| deadline <= now);
        for (number, mut transaction) in self.transactions.open.extract_if(.., is_due).collect::<Vec<_>>() {
            tracing::warn!(
                container = &*self.sender.client,
                "rolling back a transaction: it outlasted limits.transaction_timeout"
            );
            self.roll_back(&mut transaction, turn);
            self.transactions.bytes -= transaction.bytes;
            let doom = Error::new(condition::TRANSACTION_TIMEOUT, "it outlasted limits.transaction_timeout");
            let emptied =
                Transaction { coordinator: transaction.coordinator, doom: Some(doom), ..Transaction::default() };
            self.transactions.open.insert(number, emptied);
        }
        self.transactions.alarm = self.transactions.open.values().filter_map(|transaction| transaction.deadline).min();
    }

    /// Qpid JMS takes the standard's condition to mean "in doubt", and any other "rolled back".
    fn rolled_back(&self, cause: &Error) -> Error {
        let condition = match cause.condition() {
            condition::TRANSACTION_TIMEOUT => condition::TRANSACTION_TIMEOUT,
            _ if !self.is_qpid_jms => condition::ROLLBACK,
            condition::ROLLBACK => condition::PRECONDITION,
            other => other,
        };
        Error::new(condition, format!("the transaction was rolled back: {cause}"))
    }

    /// A message to the coordinator.
    pub(super) fn control(
        &mut self,
        place: Place,
        link: LinkId,
        delivery_id: Option<u32>,
        payload: &[u8],
        turn: &mut Turn,
    ) -> Checked<()> {
        let (_, body) = Item::take_described(&mut Sections::scan(payload)?.from_body)?;
        let (kind, fields) =
            body.described()?.ok_or_else(|| Error::decode("the message is no declare or discharge"))?;
        let [first, second] = fields.items()?.fields()?;
        let result = match kind {
            descriptor::DECLARE => {
                self.declare(place, link, mandatory(delivery_id, "an unsettled delivery-id")?, first, turn)
            }
            descriptor::DISCHARGE => self.discharge(
                place,
                link,
                delivery_id,
                number_of(mandatory(first.binary()?, "txn-id")?),
                second.flag()?,
                turn,
            ),
            _ => Err(Error::decode("the message is no declare or discharge")),
        };
        match (result, delivery_id) {
            (Err(error), Some(id)) => write_outcome(place.channel, id, id, turn, |state| write_rejected(state, &error)),
            (result, _) => result?,
        }
        Ok(())
    }

    fn declare(&mut self, place: Place, coordinator: LinkId, id: u32, global_id: Item, turn: &mut Turn) -> Checked<()> {
        require(global_id.is_null(), || {
            Error::new(condition::NOT_IMPLEMENTED, "distributed transactions are not supported")
        })?;
        let (transactions, limit) = (&mut self.transactions, self.context.limits.links);
        require(transactions.open.len() < limit, || over_limit("links", limit))?;
        transactions.last += 1;
        transactions.open.insert(transactions.last, Transaction { coordinator, ..Transaction::default() });
        transactions.by_coordinator.insert((coordinator, transactions.last));
        write_outcome(place.channel, id, id, turn, |state| {
            state.composite(descriptor::DECLARED, |fields| _ = fields.binary(&transactions.last.to_be_bytes()));
        });
        Ok(())
    }

    fn discharge(
        &mut self,
        place: Place,
        coordinator: LinkId,
        discharge: Option<u32>,
        number: u64,
        fails: bool,
        turn: &mut Turn,
    ) -> Checked<()> {
        let mut transaction = self.transactions.take(number).ok_or_else(unknown)?;
        let unfinished = || Error::new(condition::ROLLBACK, "one of its messages had come only in part");
        let doom = transaction.doom.take().or((transaction.partial_sends > 0).then(unfinished)).filter(|_| !fails);
        if fails || doom.is_some() {
            self.roll_back(&mut transaction, turn);
            discharge
                .filter(|_| fails)
                .into_iter()
                .for_each(|id| write_outcome(place.channel, id, id, turn, write_accepted));
        } else {
            transaction.note_messages_sent_on();
            self.transactions.committing.push_back(Committing {
                coordinator,
                discharge,
                settling: transaction.settling,
            });
            turn.commands.push(Command::Commit(coordinator, Box::new(transaction.work)));
        }
        self.transactions.let_go(transaction.consumers, turn);
        doom.map_or(Ok(()), |cause| Err(self.rolled_back(&cause)))
    }

    pub(super) fn committed(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        let Some(Committing { coordinator, discharge, settling }) = self.transactions.committing.pop_front() else {
            return;
        };
        settling.iter().for_each(|settling| settling.write(result.is_ok(), turn));
        let Some(&place) = self.places.get(&coordinator) else { return };
        match (discharge, result.map_err(|refusal| self.rolled_back(&refusal.into()))) {
            (Some(id), Ok(())) => write_outcome(place.channel, id, id, turn, write_accepted),
            (Some(id), Err(error)) => write_outcome(place.channel, id, id, turn, |state| write_rejected(state, &error)),
            (None, Ok(())) => {}
            (None, Err(error)) => self.fail_link(place, &error, turn),
        }
    }

    /// Rolls back what was declared on a link that has ended.
    pub(super) fn end_coordinator(&mut self, link: LinkId, turn: &mut Turn) {
        while let Some(&(_, number)) = self.transactions.by_coordinator.range((link, 0)..=(link, u64::MAX)).next()
            && let Some(mut transaction) = self.transactions.take(number)
        {
            self.roll_back(&mut transaction, turn);
        }
    }
}
