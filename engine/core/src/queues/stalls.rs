//! Consumers that hold messages and settle none. They may wait for a batch, or they may be stuck.

use super::Queues;
use super::state::{Consumer, Lane};
use crate::context::{Context, Notice, Timer};
use crate::model::{ConsumerRef, Ending, GroupInFlight, Refusal, Span, Time};

const STALLED_AFTER: Span = Span::seconds(5);
/// A guessed prefetch is raised soon the first time. A slow worker would hoard messages, so after that it takes longer.
const PREFETCH_GROWS_AFTER: Span = Span::seconds(2);
const PREFETCH_GROWS_AGAIN_AFTER: Span = Span::seconds(30);
const PREFETCH_GROWTH: u32 = 10;
const BATCH_NOTICE_INTERVAL: Span = Span::seconds(600);

pub const BATCH_ADVICE: &str = "a group's next message goes out once the last is acknowledged. A long job needs \
     nothing. For batches use a transaction, or set group_in_flight = \"credit\", which leaves the order to the consumer";

impl Queues {
    /// Sets the timer of a consumer that holds messages.
    pub(super) fn watch_progress(&mut self, cx: &mut Context, consumer_ref: ConsumerRef) {
        let consumer = &mut self.consumers[consumer_ref];
        let queue = &self.queues[consumer.queue];
        // A message with a packet id cannot be taken back, so there is no ack_timeout.
        if queue.policy.has_packet_ids() {
            return;
        }
        let interval = if consumer.guessed_prefetch.is_some() { PREFETCH_GROWS_AFTER } else { STALLED_AFTER };
        let first_stall = consumer.progress_at + interval;
        let next_check = if first_stall > cx.now { first_stall } else { cx.now + interval };
        let deadline = next_check.min(consumer.progress_at + queue.settings.ack_timeout);
        consumer.progress_timer = Some(deadline);
        cx.timers.set(deadline, Timer::Progress(consumer_ref));
    }

    /// Returns how and why the consumer has to be detached, if it has to be.
    pub fn check_progress(&mut self, cx: &mut Context, consumer_ref: ConsumerRef) -> Option<(Ending, Refusal)> {
        let consumer = &mut self.consumers[consumer_ref];
        consumer.progress_timer = None;
        let settled = std::mem::take(&mut consumer.settled_since_check);
        if consumer.unsettled.is_empty() {
            return None;
        }
        let stalled_for = cx.now - consumer.progress_at;
        if stalled_for >= self.queues[consumer.queue].settings.ack_timeout {
            return Some((Ending::Lost, Refusal::AckTimeout));
        }
        // It may be waiting for a larger batch, and only its acknowledgements can free the memory.
        self.end_throttling(consumer_ref);
        self.adjust_prefetch(consumer_ref, settled, stalled_for);
        if stalled_for >= STALLED_AFTER {
            if self.holds_up_its_own_batch(consumer_ref) {
                return Some((Ending::Seen, Refusal::OutOfOrder));
            }
            self.ease_isolation(cx, consumer_ref);
            self.notice_awaited_batch(cx, consumer_ref);
        }
        self.watch_progress(cx, consumer_ref);
        None
    }

    pub(super) fn end_throttling(&mut self, consumer: ConsumerRef) {
        if self.consumers[consumer].is_throttled {
            self.consumers[consumer].is_throttled = false;
            self.wake(consumer);
        }
    }

    fn lanes_in_flight<'a>(&'a self, consumer: &'a Consumer) -> impl Iterator<Item = &'a Lane> {
        consumer.unsettled.values().map(|unsettled| &self.lanes[self.entries[unsettled.entry].lane])
    }

    /// After a rollback it has begun its next transaction with a message that it had prefetched. That can never be
    /// committed, and the earlier messages that it waits for cannot come before it has ended.
    fn holds_up_its_own_batch(&self, consumer: ConsumerRef) -> bool {
        let consumer = &self.consumers[consumer];
        self.queues[consumer.queue].settings.group_in_flight == GroupInFlight::Auto
            && consumer.has_answered_all()
            && consumer.has_credit()
            && self.lanes_in_flight(consumer).any(|lane| lane.must_rewind)
    }

    fn adjust_prefetch(&mut self, consumer_ref: ConsumerRef, settled: u32, stalled_for: Span) {
        let consumer = &mut self.consumers[consumer_ref];
        let Some(guess) = consumer.guessed_prefetch else { return };
        let is_raised = consumer.prefetch > guess;
        let grows_after = if is_raised { PREFETCH_GROWS_AGAIN_AFTER } else { PREFETCH_GROWS_AFTER };
        if is_raised && settled > 0 && settled < guess / 2 {
            // It works off one message after the other, and was only slow.
            consumer.prefetch = guess;
            consumer.guessed_prefetch = None;
        } else if consumer.unsettled.len() >= consumer.prefetch as usize && stalled_for >= grows_after {
            consumer.prefetch = consumer.prefetch.saturating_mul(PREFETCH_GROWTH);
            self.wake(consumer_ref);
        }
    }

    fn notice_awaited_batch(&mut self, cx: &mut Context, consumer: ConsumerRef) {
        let consumer = &self.consumers[consumer];
        let noticed_at = self.queues[consumer.queue].batch_noticed_at;
        if (noticed_at != Time::ZERO && cx.now - noticed_at < BATCH_NOTICE_INTERVAL) || !consumer.has_credit() {
            return;
        }
        if self.lanes_in_flight(consumer).any(|lane| self.seems_to_await_batch(cx, lane)) {
            let queue = &mut self.queues[consumer.queue];
            queue.batch_noticed_at = cx.now;
            cx.notices.push(Notice::AwaitsBatch { queue: queue.name(), consumer: consumer.name() });
        }
    }

    /// Whether the lane's next message waits for an ack, while its owner has credit to spare and does nothing.
    pub(super) fn seems_to_await_batch(&self, cx: &Context, lane: &Lane) -> bool {
        let Some(owner) = lane.owner.map(|owner| &self.consumers[owner]) else { return false };
        self.queues[lane.queue].settings.group_in_flight == GroupInFlight::Auto
            && lane.is_at_limit(GroupInFlight::Auto)
            && lane.priority().is_some()
            && owner.has_credit()
            && cx.now - owner.progress_at >= STALLED_AFTER
    }
}
