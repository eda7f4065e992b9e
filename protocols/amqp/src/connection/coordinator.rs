//! The transaction coordinator, which answers declare and discharge.

use lanemq_core::{LinkId, Refusal};
use lanemq_runtime::Turn;

use super::incoming::{write_accepted, write_outcome, write_rejected};
use super::link::{LinkKey, Role};
use super::transactions::{Committing, Transaction, number_of, unknown};
use super::{Amqp, session_on};
use crate::codec::frames::mandatory;
use crate::codec::{Checked, Error, Item, condition, descriptor, require};
use crate::message::Sections;

impl Amqp {
    fn roll_back(&mut self, transaction: Transaction, turn: &mut Turn) {
        for key in transaction.consumers().filter_map(|consumer| self.link_keys.get(consumer)) {
            let link =
                session_on(&mut self.sessions, key.channel).and_then(|session| session.links.get_mut(&key.handle));
            if let Some(Role::Outgoing(outgoing)) = link.map(|link| &mut link.role) {
                outgoing.is_rolling_back = true;
            }
        }
        self.transactions.roll_back(transaction, turn);
    }

    pub(super) fn time_out_transactions(&mut self, turn: &mut Turn) {
        for transaction in self.transactions.take_timed_out(turn.now) {
            tracing::warn!(
                container = &*self.sender.client,
                "rolling back a transaction: it outlasted limits.transaction_timeout"
            );
            self.roll_back(transaction, turn);
        }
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

    /// Handles a message to the coordinator.
    pub(super) fn control(
        &mut self,
        key: LinkKey,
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
                self.declare(key, link, mandatory(delivery_id, "an unsettled delivery-id")?, first, turn)
            }
            descriptor::DISCHARGE => self.discharge(
                key,
                link,
                delivery_id,
                number_of(mandatory(first.binary()?, "txn-id")?),
                second.flag()?,
                turn,
            ),
            _ => Err(Error::decode("the message is no declare or discharge")),
        };
        match (result, delivery_id) {
            (Err(error), Some(id)) => write_outcome(key.channel, id, id, turn, |state| write_rejected(state, &error)),
            (result, _) => result?,
        }
        Ok(())
    }

    fn declare(&mut self, key: LinkKey, coordinator: LinkId, id: u32, global_id: Item, turn: &mut Turn) -> Checked<()> {
        require(global_id.is_null(), || {
            Error::new(condition::NOT_IMPLEMENTED, "distributed transactions are not supported")
        })?;
        let number = self.transactions.begin(coordinator, self.context.limits.links)?;
        write_outcome(key.channel, id, id, turn, |state| {
            state.composite(descriptor::DECLARED, |fields| {
                fields.binary(&number.to_be_bytes());
            });
        });
        Ok(())
    }

    fn discharge(
        &mut self,
        key: LinkKey,
        coordinator: LinkId,
        discharge: Option<u32>,
        number: u64,
        fails: bool,
        turn: &mut Turn,
    ) -> Checked<()> {
        let transaction = self.transactions.take(number).ok_or_else(unknown)?;
        if fails {
            self.roll_back(transaction, turn);
            if let Some(id) = discharge {
                write_outcome(key.channel, id, id, turn, write_accepted);
            }
        } else if let Some(cause) = transaction.why_it_cannot_commit() {
            self.roll_back(transaction, turn);
            return Err(self.rolled_back(&cause));
        } else {
            self.transactions.commit(transaction, coordinator, discharge, turn);
        }
        Ok(())
    }

    pub(super) fn committed(&mut self, result: Result<(), Refusal>, turn: &mut Turn) {
        let Some(Committing { coordinator, discharge, pending_settlements }) = self.transactions.finish_commit() else {
            return;
        };
        for settlement in &pending_settlements {
            settlement.write(result.is_ok(), turn);
        }
        let Some(&key) = self.link_keys.get(&coordinator) else { return };
        match (discharge, result.map_err(|refusal| self.rolled_back(&refusal.into()))) {
            (Some(id), Ok(())) => write_outcome(key.channel, id, id, turn, write_accepted),
            (Some(id), Err(error)) => write_outcome(key.channel, id, id, turn, |state| write_rejected(state, &error)),
            (None, Ok(())) => {}
            (None, Err(error)) => self.fail_link(key, &error, turn),
        }
    }

    /// Rolls back what was declared on a link that has ended.
    pub(super) fn end_coordinator(&mut self, link: LinkId, turn: &mut Turn) {
        while let Some(transaction) = self.transactions.take_declared_on(link) {
            self.roll_back(transaction, turn);
        }
    }
}
