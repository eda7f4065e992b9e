//! Committing a transaction. All of it lands in one batch of records, or none of it happens.

use std::sync::Arc;

use hashbrown::HashSet;

use super::{OnFull, Publisher, Spread};
use crate::context::AdmitError;
use crate::model::view::Step;
use crate::model::{ClientId, Envelope, LinkId, Name, Refusal, Tag, Transaction};
use crate::queues::Target;

pub(super) type PlannedSend = (Arc<Envelope>, Vec<Target>);

impl Publisher<'_> {
    /// A transaction that is refused is rolled back.
    pub fn commit_transaction(
        &mut self,
        client: ClientId,
        link: LinkId,
        transaction: Transaction,
    ) -> Result<(), Refusal> {
        let tags: Vec<_> = transaction.settles.iter().map(|(tag, _)| *tag).collect();
        let keeps_deliveries = transaction.keeps_deliveries;
        let Err(refusal) = self.try_commit(client, link, transaction) else { return Ok(()) };
        if keeps_deliveries {
            return Err(refusal);
        }
        if refusal.is_transient() || matches!(refusal, Refusal::Stale | Refusal::OutOfOrder) {
            self.queues.roll_back_without_failure(self.cx, &tags, refusal.is_transient());
        } else {
            self.queues.roll_back(self.cx, &tags);
        }
        Err(refusal)
    }

    /// Each send is tested against its queues as they stand before the commit.
    fn try_commit(&mut self, client: ClientId, link: LinkId, transaction: Transaction) -> Result<(), Refusal> {
        self.queues.check_settles(&transaction.settles)?;
        let sends = self.check_sends(client, transaction.sends).inspect_err(|_| self.cx.stats.refused += 1)?;
        let sends = self.plan_now(&sends)?;
        self.forget_ids_of_requeued(&transaction.forwarded, &sends);
        for (tag, outcome) in transaction.settles {
            self.queues.settle(self.cx, tag, outcome);
        }
        for (envelope, _) in sends.iter().filter(|(_, targets)| targets.is_empty()) {
            self.return_if_mandatory(client, link, envelope);
        }
        self.apply_all(sends);
        self.cx.journal.request_commit();
        Ok(())
    }

    /// Splits composite messages, and applies rules and rights. One that has come back over a bridge is left out.
    pub(super) fn check_sends(
        &mut self,
        client: ClientId,
        sends: Vec<Arc<Envelope>>,
    ) -> Result<Vec<Arc<Envelope>>, Refusal> {
        let mut checked = Vec::with_capacity(sends.len());
        let (quotas, mut retained) = (self.clients[client].quotas(), 0);
        for mut envelope in sends.into_iter().flat_map(Envelope::split) {
            self.prepare(client, &mut envelope);
            let allowed = self.clients.check_send(client, &envelope);
            let allowed = allowed.and_then(|()| self.check_retained_quota(quotas, &envelope, retained));
            retained += u32::from(envelope.retain && self.retained.count_before(&envelope).is_some());
            match allowed.and_then(|()| self.state.bridges.is_echo(self.cx, &envelope)) {
                Ok(true) => {}
                Ok(false) => checked.push(envelope),
                Err(refusal) => {
                    self.cx.trace_unqueued(&envelope, Step::Refused, Some(&refusal));
                    return Err(refusal);
                }
            }
        }
        Ok(checked)
    }

    pub(super) fn plan_all(
        &mut self,
        sends: &[Arc<Envelope>],
        on_full: OnFull,
    ) -> Result<Vec<PlannedSend>, AdmitError> {
        let mut planned = Vec::with_capacity(sends.len());
        for envelope in sends {
            let mut targets = Vec::new();
            self.plan(envelope, true, on_full, &mut targets)?;
            planned.push((envelope.clone(), targets));
        }
        Ok(planned)
    }

    /// A transaction never waits for space, because it may hold the deliveries that would make some.
    pub(super) fn plan_now(&mut self, sends: &[Arc<Envelope>]) -> Result<Vec<PlannedSend>, Refusal> {
        let mut planned = Vec::with_capacity(sends.len());
        for envelope in sends {
            match self.plan_all(std::slice::from_ref(envelope), OnFull::Refuse).map_err(AdmitError::into_refusal) {
                Ok(one) => planned.extend(one),
                Err(refusal) => {
                    self.cx.stats.refused += 1;
                    self.cx.trace_unqueued(envelope, Step::Refused, Some(&refusal));
                    return Err(refusal);
                }
            }
        }
        Ok(planned)
    }

    pub(super) fn apply_all(&mut self, sends: Vec<PlannedSend>) {
        for (envelope, mut targets) in sends {
            self.apply(&envelope, &mut targets, Spread::InThisBatch);
        }
    }

    /// A message that goes back into the queue that it was taken from is no duplicate, because it is the only copy.
    pub(super) fn forget_ids_of_requeued(&mut self, forwarded: &[(Tag, Name)], sends: &[PlannedSend]) {
        if forwarded.is_empty() {
            return;
        }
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
