//! Sending a dead letter through its queue's dead-letter exchange. No queue refuses it, but it may wait for memory.

use std::sync::Arc;

use super::{Publisher, Spread};
use crate::access::Permissions;
use crate::context::{JOB_STEPS, Job, Pressure, QueueRef};
use crate::model::view::Step;
use crate::model::{
    Address, Change, DeadReason, Death, DeathCount, DropCause, Envelope, Name, Overflow, Refusal, Seq, Time,
};
use crate::queues::DeadLetterToForward;

/// A message remembers so many different queues and reasons.
const MAX_DEATH_COUNTS: usize = 64;

fn count_death(envelope: &mut Envelope, queue: Name, reason: DeadReason, now: Time) {
    let address = envelope.address.clone();
    let counts = &mut envelope.extras_mut().death_counts;
    let mut own = match counts.iter().position(|each| (&each.queue, each.reason) == (&queue, reason)) {
        Some(index) => counts.remove(index),
        None => DeathCount { queue, reason, count: 0, at: now, address, is_first: counts.is_empty() },
    };
    own.count += 1;
    if counts.len() == MAX_DEATH_COUNTS
        && let Some(oldest) = counts.iter().rposition(|each| !each.is_first)
    {
        counts.remove(oldest);
    }
    counts.insert(0, own);
}

/// Whether the message would come back to a queue with no consumer having rejected it since, and so circle for ever.
fn would_circle(envelope: &Envelope, queue: &Name) -> bool {
    let counts = envelope.death_counts();
    // One that has been through more queues than it remembers may have been in this one too.
    let last = counts
        .iter()
        .position(|each| each.queue == *queue)
        .or((counts.len() == MAX_DEATH_COUNTS).then(|| counts.len() - 2));
    let since = last.map(|last| &counts[..=last]);
    since.is_some_and(|since| {
        since.iter().all(|each| matches!(each.reason, DeadReason::Expired | DeadReason::MaxLength))
    })
}

impl Publisher<'_> {
    /// Takes the next steps of the job.
    pub fn forward_dead_letters(&mut self) {
        for _ in 0..JOB_STEPS {
            let Some((envelope, source, is_stored)) = self.queues.next_dead_letter(self.cx) else { return };
            if self.lacks_memory_to_forward(source, &envelope, is_stored) {
                return self.cx.jobs.schedule_after_freed_space(Job::ForwardDeadLetters);
            }
            let Some(dead_letter) = self.queues.take_dead_letter(self.cx, envelope) else { break };
            self.cx.journal.count_copy(dead_letter.envelope.size());
            self.forward(dead_letter);
            if !self.cx.may_continue() {
                break;
            }
        }
        self.queues.pause_forwarding(self.cx);
    }

    fn lacks_memory_to_forward(&mut self, source: QueueRef, envelope: &Envelope, is_stored: bool) -> bool {
        if self.cx.memory.pressure() != Pressure::Full {
            return false;
        }
        let mut copy = envelope.clone();
        let targets = self.readdress(source, &mut copy).and_then(|()| self.route_now(&copy));
        targets.is_ok_and(|targets| self.queues.lacks_memory_for_copies(self.cx, &targets, &copy, is_stored))
    }

    fn readdress(&self, source: QueueRef, envelope: &mut Envelope) -> Result<(), Refusal> {
        let settings = self.queues[source].settings();
        let exchange = settings
            .dead_letter_exchange
            .as_deref()
            .ok_or_else(|| Refusal::Precondition("its queue has no exchange".into()))?;
        let key = settings.dead_letter_routing_key.clone().unwrap_or_else(|| envelope.address.exchange_and_key().1);
        let address = Address::of_exchange(exchange, &key)?;
        Permissions::All.check_send_to(&address)?;
        // The next queue's time to live counts from now.
        (envelope.address, envelope.arrived_at) = (address, self.cx.now);
        (envelope.needs_queue, envelope.retain) = (true, false);
        Ok(())
    }

    #[cold]
    pub(super) fn forward_refused(&mut self, source: QueueRef, envelope: &Arc<Envelope>) {
        let queue = &self.queues[source];
        if queue.terms().is_some_and(|terms| terms.arguments.overflow == Some(Overflow::RejectPublishDlx))
            && queue.settings().dead_letter_exchange.is_some()
        {
            if self.cx.memory.pressure() == Pressure::Full {
                return self
                    .cx
                    .count_drop(DropCause::Rejected, &"there is no memory for the copy of a refused message");
            }
            let death =
                Death { reason: DeadReason::MaxLength, source: queue.name(), seq: Seq(0), group_seq: 0, remark: None };
            self.forward(DeadLetterToForward { source, envelope: envelope.clone(), death });
        }
    }

    fn forward(&mut self, dead_letter: DeadLetterToForward) {
        let (envelope, queue) = (dead_letter.envelope.clone(), dead_letter.death.source.clone());
        if let Err(refusal) = self.try_forward(dead_letter) {
            self.cx.trace_unqueued(&envelope, Step::Dropped, Some(&refusal));
            self.cx.count_drop(
                DropCause::Rejected,
                &format_args!("a dead letter of {queue:?} has nowhere to go: {refusal}"),
            );
        }
    }

    fn try_forward(
        &mut self,
        DeadLetterToForward { source, envelope, death }: DeadLetterToForward,
    ) -> Result<(), Refusal> {
        let (queue, reason) = (death.source.clone(), death.reason);
        let mut copy = envelope.changed(&Change::DeadLetter(Box::new(death)));
        count_death(&mut copy, queue, reason, self.cx.now);
        self.readdress(source, &mut copy)?;
        let mut targets = self.route_now(&copy)?;
        targets.retain(|target| !would_circle(&copy, &self.queues[target.queue].name()));
        if targets.is_empty() {
            return Err(Refusal::Precondition("no queue is bound for it, or it would go round in a circle".into()));
        }
        // It may be on its way back to a queue that has seen it, and is the only copy.
        if let Some(id) = copy.dedup_id() {
            for target in &targets {
                self.queues.forget_dedup_id(self.cx, target.queue, id);
            }
        }
        self.apply(&Arc::new(copy), &mut targets, Spread::InThisBatch);
        Ok(())
    }
}
