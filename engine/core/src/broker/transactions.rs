//! Committing a transaction: all of it lands in one batch of records, or none of it happens.

use std::sync::Arc;

use super::Core;
use super::admission::Obstacle;
use super::publish::Patience;
use super::routing::Target;
use crate::state::ClientId;
use crate::view::Step;
use crate::{Envelope, Refusal, TopicRule, Transaction};

impl Core {
    /// Each send is tested against its queues as they stand before the commit.
    pub(super) fn commit_transaction(&mut self, client: ClientId, transaction: Transaction) -> Result<(), Refusal> {
        if !transaction.settles.iter().all(|(tag, _)| self.is_unsettled(*tag)) {
            return Err(Refusal::Stale);
        }
        let mut plans = Vec::with_capacity(transaction.sends.len());
        for mut envelope in transaction.sends {
            match self.plan_send(client, &mut envelope) {
                Ok(targets) => plans.extend(targets.map(|targets| (envelope, targets))),
                Err(refusal) => {
                    self.stats.refused += 1;
                    self.trace_arrival(&envelope, None, Step::Refused, Some(&refusal));
                    return Err(refusal);
                }
            }
        }
        for (tag, outcome) in transaction.settles {
            self.settle(tag, outcome);
        }
        for (envelope, mut targets) in plans {
            self.carry_out(&envelope, &mut targets);
        }
        self.journal.await_all();
        Ok(())
    }

    /// `None` for an echo.
    fn plan_send(&mut self, client: ClientId, envelope: &mut Arc<Envelope>) -> Result<Option<Vec<Target>>, Refusal> {
        TopicRule::apply_first(&self.settings.rules, envelope);
        self.check_claimed_topic(client, envelope);
        self.may_send(client, envelope)?;
        if self.is_echo(envelope)? {
            return Ok(None);
        }
        let mut targets = Vec::new();
        self.plan(envelope, true, Patience::GiveUp, &mut targets).map_err(Obstacle::into_refusal)?;
        Ok(Some(targets))
    }
}
