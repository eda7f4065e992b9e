//! Committing a transaction. All of it lands in one batch of records, or none of it happens.

use std::sync::Arc;

use hashbrown::HashSet;

use super::{OnFull, Publisher, Spread};
use crate::context::AdmitError;
use crate::model::view::Step;
use crate::model::{ClientId, Envelope, Name, Refusal, Tag, Transaction};
use crate::queues::Target;

type PlannedSend = (Arc<Envelope>, Vec<Target>);

impl Publisher<'_> {
    /// A transaction that is refused is rolled back.
    pub fn commit_transaction(&mut self, client: ClientId, transaction: Transaction) -> Result<(), Refusal> {
        let tags: Vec<_> = transaction.settles.iter().map(|(tag, _)| *tag).collect();
        let Err(refusal) = self.try_commit(client, transaction) else { return Ok(()) };
        if refusal.is_transient() || matches!(refusal, Refusal::Stale | Refusal::OutOfOrder) {
            self.queues.roll_back_without_failure(self.cx, &tags, refusal.is_transient());
        } else {
            self.queues.roll_back(self.cx, &tags);
        }
        Err(refusal)
    }

    /// Each send is tested against its queues as they stand before the commit.
    fn try_commit(&mut self, client: ClientId, transaction: Transaction) -> Result<(), Refusal> {
        self.queues.check_settles(&transaction.settles)?;
        let mut sends = Vec::with_capacity(transaction.sends.len());
        for mut envelope in transaction.sends {
            match self.plan_send(client, &mut envelope) {
                Ok(Some(targets)) => sends.push((envelope, targets)),
                Ok(None) => {}
                Err(refusal) => {
                    self.cx.stats.refused += 1;
                    self.cx.trace_unqueued(&envelope, Step::Refused, Some(&refusal));
                    return Err(refusal);
                }
            }
        }
        if !transaction.forwarded.is_empty() {
            self.forget_ids_of_requeued(&transaction.forwarded, &sends);
        }
        for (tag, outcome) in transaction.settles {
            self.queues.settle(self.cx, tag, outcome);
        }
        for (envelope, mut targets) in sends {
            self.apply(&envelope, &mut targets, Spread::InThisBatch);
        }
        self.cx.journal.request_commit();
        Ok(())
    }

    /// Returns `None` for a message that has come back over a bridge, and is dropped.
    fn plan_send(&mut self, client: ClientId, envelope: &mut Arc<Envelope>) -> Result<Option<Vec<Target>>, Refusal> {
        self.prepare(client, envelope);
        self.clients[client].permissions().check_send(envelope)?;
        if self.state.bridges.is_echo(self.cx, envelope)? {
            return Ok(None);
        }
        let mut targets = Vec::new();
        self.plan(envelope, true, OnFull::Refuse, &mut targets).map_err(AdmitError::into_refusal)?;
        Ok(Some(targets))
    }

    /// A message that goes back into the queue that it was taken from is no duplicate, because it is the only copy.
    fn forget_ids_of_requeued(&mut self, forwarded: &[(Tag, Name)], sends: &[PlannedSend]) {
        let mut arriving = HashSet::new();
        for (envelope, targets) in sends {
            if let Some(id) = envelope.dedup_id() {
                arriving.extend(targets.iter().map(|target| (target.queue, id)));
            }
        }
        for (tag, id) in forwarded {
            if let Some(source) = self.queues.source_of(*tag)
                && arriving.contains(&(source, id))
            {
                self.queues.forget_dedup_id(self.cx, source, id);
            }
        }
    }
}
