//! A transacted channel always has a transaction open. Its work reaches the core as one command.

use lanemq_core::{Address, Command, Envelope, Outcome, Refusal};
use lanemq_runtime::{OpenTransaction, Settlement, transaction_for_core};

use super::calls::{Awaited, CurrentCall};
use super::{Mode, OnChannel};
use crate::codec::method;
use crate::error::{Checked, Error};

/// These are a delivery tag and its outcome. The delivery stays among the channel's until the commit.
pub type TransactedAck = (u64, Outcome);

impl OnChannel<'_> {
    pub(super) fn select_transactions(&mut self) -> Checked<()> {
        match self.channel.mode {
            Mode::Plain => self.shared.transactions.begin(self.channel.number, &self.shared.context.limits)?,
            Mode::Confirms { .. } => return Err(Error::precondition("cannot switch from confirm to tx mode")),
            Mode::Transactions => {}
        }
        self.channel.mode = Mode::Transactions;
        self.answer(|_| {});
        Ok(())
    }

    /// A missing exchange is an error at once, and not only at the commit.
    pub(super) fn publish_in_transaction(&mut self, envelope: Envelope) -> Checked<()> {
        if let Address::Exchange(route) = &envelope.address
            && self.channel.checked_exchange.as_deref() != Some(route.exchange())
        {
            self.channel.checked_exchange = Some(route.exchange().into());
            self.channel.call = Some(CurrentCall::new(method::BASIC_PUBLISH, true));
            self.ask(Command::Check(self.channel.link, Box::new(envelope.address.clone())), Awaited::ExchangeChecked);
        }
        Ok(self.shared.transactions.add_send(
            &self.channel.number,
            envelope,
            &self.shared.context.limits,
            self.turn.now,
        )?)
    }

    pub(super) fn settle_in_transaction(&mut self, number: u64, outcome: Outcome) {
        let Some(unacked) = self.channel.unacked.get_mut(number).filter(|unacked| !unacked.is_in_transaction) else {
            return;
        };
        unacked.is_in_transaction = true;
        if outcome == Outcome::Accepted {
            self.turn.commands.push(Command::Enlist(unacked.tag));
        }
        self.shared.transactions.add_ack(
            &self.channel.number,
            (number, outcome),
            &self.shared.context.limits,
            self.turn.now,
        );
    }

    /// The next one begins at once.
    fn take_transaction(&mut self) -> Checked<OpenTransaction<TransactedAck>> {
        let (transactions, number) = (&mut self.shared.transactions, self.channel.number);
        let transaction =
            transactions.take(&number).map_err(|_| Error::precondition("channel is not transactional"))?;
        transactions.begin(number, &self.shared.context.limits)?;
        (self.channel.checked_exchange, self.channel.transacted_below) = (None, 0);
        Ok(transaction)
    }

    pub(super) fn commit(&mut self) -> Checked<()> {
        let OpenTransaction { sends, acks, failure, .. } = self.take_transaction()?;
        if let Some(failure) = failure {
            return Err(failure.into());
        }
        let settlement = |&(number, outcome): &TransactedAck| {
            let unacked = self.channel.unacked.get(number)?;
            // The messages of a queue that has been deleted need no settling.
            self.channel.consumers.by_link.get(&unacked.link)?;
            Some(Settlement { tag: unacked.tag, outcome, dedup_id: unacked.dedup_id.clone() })
        };
        let work = transaction_for_core(sends, &acks.iter().filter_map(settlement).collect::<Vec<_>>());
        self.ask(Command::Commit(self.channel.link, work), Awaited::Committed(acks));
        Ok(())
    }

    pub(super) fn committed(&mut self, acks: Vec<TransactedAck>, result: Result<(), Refusal>) -> Checked<()> {
        match result {
            Err(refusal) if refusal.is_transient() => {
                return Err(Error::precondition(format_args!("the transaction was rolled back: {refusal}")));
            }
            result => result?,
        }
        self.answer(|_| {});
        for (number, _) in acks {
            if let Some(unacked) = self.channel.unacked.remove(number) {
                self.count_settled(unacked.link, unacked.is_pooled);
            }
        }
        Ok(())
    }

    /// As in RabbitMQ, the deliveries stay with the channel, and can be settled anew.
    pub(super) fn roll_back(&mut self) -> Checked<()> {
        for (number, _) in self.take_transaction()?.acks {
            if let Some(unacked) = self.channel.unacked.get_mut(number) {
                unacked.is_in_transaction = false;
            }
        }
        self.answer(|_| {});
        Ok(())
    }
}
