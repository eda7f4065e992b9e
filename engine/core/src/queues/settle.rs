//! What an outcome, or the end of its consumer, does to a message in flight.

use std::sync::Arc;

use hashbrown::HashSet;

use super::Queues;
use super::state::{EntryFlags, InBranch, Isolation, Unsettled};
use crate::context::{Context, QueueRef};
use crate::model::view::Step;
use crate::model::{Attempts, Category, ConsumerRef, DeadReason, Ending, Outcome, Remark, Tag};

impl Queues {
    /// Returns `None` if the delivery has been settled, or if its consumer has ended.
    pub(super) fn unsettled(&self, tag: Tag) -> Option<&Unsettled> {
        let unsettled = self.consumers.get(tag.consumer)?.unsettled.get(tag.slot)?;
        (unsettled.serial == tag.serial).then_some(unsettled)
    }

    /// The queue that an unsettled delivery came from.
    pub fn source_of(&self, tag: Tag) -> Option<QueueRef> {
        self.unsettled(tag).map(|_| self.consumers[tag.consumer].queue)
    }

    pub fn settle(&mut self, cx: &mut Context, tag: Tag, outcome: Outcome) {
        let Some(Unsettled { entry, .. }) = self.take_unsettled(cx, tag) else { return };
        let step = match outcome {
            Outcome::Accepted => Step::Accepted,
            Outcome::Returned | Outcome::Released { .. } | Outcome::Deferred(_) => Step::Released,
            Outcome::Failed { .. } => Step::Failed,
            Outcome::Rejected | Outcome::Undeliverable { .. } => Step::Rejected,
        };
        self.trace(cx, entry, step, Some(tag.consumer), None);
        match outcome {
            Outcome::Accepted => {
                cx.stats.accepted += 1;
                let consumer = &mut self.consumers[tag.consumer];
                consumer.acks.count(cx.now, 1);
                self.queues[consumer.queue].counts.accepted += 1;
                self.remove(cx, entry);
            }
            Outcome::Returned => self.give_back(cx, entry),
            Outcome::Released { was_seen } => self.release(cx, tag.consumer, entry, was_seen),
            Outcome::Deferred(until) => self.give_back_without_failure(cx, entry, false, Some(until)),
            Outcome::Failed { until } => self.fail(cx, entry, until),
            Outcome::Rejected => self.dead_letter(cx, entry, DeadReason::Rejected),
            Outcome::Undeliverable { .. } if self.entries[entry].has(EntryFlags::OVERDUE) => self.expire(cx, entry),
            Outcome::Undeliverable { was_seen } => self.decline(cx, tag.consumer, entry, was_seen),
        }
    }

    /// Takes a delivery from its consumer. The caller then removes the message or gives it back.
    #[inline]
    pub(super) fn take_unsettled(&mut self, cx: &mut Context, tag: Tag) -> Option<Unsettled> {
        self.unsettled(tag).filter(|unsettled| unsettled.branch != InBranch::Prepared)?;
        let consumer = &mut self.consumers[tag.consumer];
        let was_limited = consumer.unsettled.len() >= consumer.prefetch as usize || consumer.is_throttled;
        let unsettled = consumer.unsettled.remove(tag.slot);
        self.adopted.forget(consumer.client, tag.serial);
        cx.memory.remove(Category::Indexes, Unsettled::BYTES);
        consumer.note_settled(cx.now, 1);
        consumer.holds_suspect &= !unsettled.is_suspect;
        if unsettled.is_enlisted {
            consumer.enlisted -= 1;
            self.lanes[self.entries[unsettled.entry].lane].enlisted -= 1;
        }
        let ends_isolation =
            consumer.isolation != Isolation::Off && (consumer.unsettled.is_empty() || unsettled.is_suspect);
        if ends_isolation {
            consumer.isolation = Isolation::Off;
        }
        if was_limited || unsettled.is_suspect || ends_isolation {
            self.wake(tag.consumer);
        } else {
            self.wake_if_out_of_work(tag.consumer);
        }
        Some(unsettled)
    }

    /// Keeps what a consumer says about a delivery, for later deliveries and for its dead letter.
    pub fn remark(&mut self, cx: &mut Context, tag: Tag, mut remark: Arc<Remark>) {
        let Some(&Unsettled { entry, .. }) = self.unsettled(tag) else { return };
        let attempts = self.attempts_of(entry);
        if let Some(earlier) = &attempts.remark {
            remark = Arc::new(remark.after(earlier));
        }
        let remark = Some(self.attempts.fit_remark(cx, remark));
        self.record_attempts(cx, entry, Attempts { remark, ..attempts });
    }

    /// Gives back all that a leaving consumer holds.
    pub(super) fn return_all_unsettled(&mut self, cx: &mut Context, consumer_ref: ConsumerRef, ending: Ending) {
        let consumer = &mut self.consumers[consumer_ref];
        let queue = consumer.queue;
        let policy = self.queues[queue].policy;
        let mut all: Vec<_> = std::mem::take(&mut consumer.unsettled).into_values().collect();
        consumer.enlisted = 0;
        for unsettled in &all {
            self.adopted.forget(consumer.client, unsettled.serial);
        }
        all.sort_unstable_by_key(|unsettled| unsettled.serial);
        cx.memory.remove(Category::Indexes, all.len() as u64 * Unsettled::BYTES);
        cx.slice.spend(all.len() as u64);

        for prepared in all.extract_if(.., |unsettled| unsettled.branch == InBranch::Prepared).collect::<Vec<_>>() {
            self.lanes[self.entries[prepared.entry].lane].enlisted -= u32::from(prepared.is_enlisted);
            self.keep_in_doubt(cx, prepared.entry);
        }

        // Only the oldest message of a lane can have made the consumer crash. Of ungrouped messages, any can.
        // A worker for RabbitMQ may close its channel when a message makes it fail, and counts on x-delivery-limit to end that.
        let counts_closing = self.queues[queue].terms().is_some_and(|terms| terms.arguments.delivery_limit.is_some());
        let is_crash =
            (ending == Ending::Lost || (ending == Ending::Seen && counts_closing)) && !policy.ignores_groups();
        let (mut lanes_seen, mut failed) = (HashSet::new(), Vec::with_capacity(all.len()));
        for unsettled in &all {
            let lane = self.entries[unsettled.entry].lane;
            self.lanes[lane].enlisted -= u32::from(unsettled.is_enlisted);
            failed.push(is_crash && (!self.lanes[lane].is_grouped() || lanes_seen.insert(lane)));
        }
        let has_only_one_failed = failed.iter().filter(|&&has_failed| has_failed).count() == 1;

        for (Unsettled { entry, is_suspect, is_enlisted, .. }, has_failed) in all.into_iter().zip(failed) {
            self.trace(cx, entry, Step::Returned, Some(consumer_ref), None);
            if policy.has_packet_ids() && ending != Ending::Unseen {
                // A session is delivered in order, so one number in its record flags them all.
                let (queue, entry) = (&mut self.queues[queue], &mut self.entries[entry]);
                queue.seen_up_to = queue.seen_up_to.max(entry.seq);
                entry.flags.insert(EntryFlags::ATTEMPTED);
            } else if ending != Ending::Unseen || is_enlisted {
                let mut attempts = self.attempts_of(entry);
                attempts.delivery_count = attempts.delivery_count.saturating_add(1);
                attempts.failures = attempts.failures.saturating_add(has_failed.into());
                attempts.losses = attempts.losses.saturating_add(has_failed.into());
                let is_singled_out = has_failed && (is_suspect || has_only_one_failed);
                if is_singled_out && attempts.failures >= self.queues[queue].settings.max_deliveries {
                    self.dead_letter(cx, entry, DeadReason::MaxDeliveries);
                    continue;
                }
                self.record_attempts(cx, entry, attempts);
            }
            self.give_back(cx, entry);
        }
    }
}
