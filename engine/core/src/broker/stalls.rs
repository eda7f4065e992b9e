//! Consumers that hold messages and settle none. They may wait for a batch, or they may be stuck.

use super::timers::Timer;
use super::{Core, Notice};
use crate::state::{Consumer, ConsumerRef, Lane};
use crate::{Ending, Event, GroupInFlight, Refusal, Span, Time};

const STALLED_AFTER: Span = Span::seconds(5);
/// A guessed prefetch is raised soon the first time. A slow worker would hoard messages, so after that it takes longer.
const PREFETCH_GROWS_AFTER: Span = Span::seconds(2);
const PREFETCH_GROWS_AGAIN_AFTER: Span = Span::seconds(30);
const PREFETCH_GROWTH: u32 = 10;
const NOTICE_EVERY: Span = Span::seconds(600);

pub const BATCH_ADVICE: &str = "a group's next message goes out once the last is acknowledged. A long job needs \
     nothing. For batches use a transaction, or set group_in_flight = \"credit\", which leaves the order to the consumer";

fn stalled_after(consumer: &Consumer) -> Span {
    if consumer.guessed_prefetch.is_some() { PREFETCH_GROWS_AFTER } else { STALLED_AFTER }
}

impl Core {
    /// Sets the timer of a consumer that holds messages.
    pub(super) fn watch_progress(&mut self, at: ConsumerRef) {
        let consumer = &mut self.consumers[at];
        let queue = &self.queues[consumer.queue];
        // An MQTT session gives nothing back, and has no ack_timeout.
        if queue.is_session() {
            return;
        }
        let first_stall = consumer.progress_at + stalled_after(consumer);
        let next_look = if first_stall > self.now { first_stall } else { self.now + stalled_after(consumer) };
        let deadline = next_look.min(consumer.progress_at + queue.settings.ack_timeout);
        consumer.ack_timer = Some(deadline);
        self.set_timer(deadline, Timer::Ack(at));
    }

    pub(super) fn check_progress(&mut self, at: ConsumerRef) {
        let consumer = &mut self.consumers[at];
        consumer.ack_timer = None;
        let settled = std::mem::take(&mut consumer.settled);
        if consumer.flights.is_empty() {
            return;
        }
        let stalled_for = self.now - consumer.progress_at;
        if stalled_for >= self.queues[consumer.queue].settings.ack_timeout {
            return self.detach_stalled(at, Ending::Lost, Refusal::AckTimeout);
        }
        self.adjust_prefetch(at, settled, stalled_for);
        if stalled_for >= STALLED_AFTER {
            if self.holds_up_its_own_batch(at) {
                return self.detach_stalled(at, Ending::Seen, Refusal::OutOfOrder);
            }
            self.ease_isolation(at);
            self.notice_batch(at);
        }
        self.watch_progress(at);
    }

    fn detach_stalled(&mut self, at: ConsumerRef, ending: Ending, refusal: Refusal) {
        let (client, link) = (self.consumers[at].client, self.consumers[at].link);
        self.end_consumer(at, ending);
        self.reply(client, Event::Detached(link, refusal));
    }

    /// After a rollback it has begun its next transaction with a message that it had prefetched. That can never be
    /// committed, and the earlier ones that it waits for cannot come before it has ended.
    fn holds_up_its_own_batch(&self, at: ConsumerRef) -> bool {
        let consumer = &self.consumers[at];
        let mut lanes = consumer.flights.iter().map(|(_, flight)| &self.lanes[self.entries[flight.entry].lane]);
        self.queues[consumer.queue].settings.group_in_flight == GroupInFlight::Auto
            && consumer.has_answered_all()
            && consumer.has_credit()
            && lanes.any(|lane| lane.rewind)
    }

    fn adjust_prefetch(&mut self, at: ConsumerRef, settled: u32, stalled_for: Span) {
        let consumer = &mut self.consumers[at];
        let Some(guess) = consumer.guessed_prefetch else { return };
        let (held, is_raised) = (consumer.flights.len(), consumer.prefetch > guess);
        if is_raised && settled > 0 && (settled as usize) < guess as usize / 2 {
            // It works off one after the other, and was only slow.
            (consumer.prefetch, consumer.guessed_prefetch) = (guess, None);
        } else if held >= consumer.prefetch as usize
            && stalled_for >= if is_raised { PREFETCH_GROWS_AGAIN_AFTER } else { PREFETCH_GROWS_AFTER }
        {
            consumer.prefetch = consumer.prefetch.saturating_mul(PREFETCH_GROWTH);
            self.wake(at);
        }
    }

    fn notice_batch(&mut self, at: ConsumerRef) {
        let consumer = &self.consumers[at];
        let noticed_at = self.queues[consumer.queue].batch_noticed_at;
        if (noticed_at != Time::ZERO && self.now - noticed_at < NOTICE_EVERY) || !consumer.has_credit() {
            return;
        }
        let mut lanes = consumer.flights.iter().map(|(_, flight)| &self.lanes[self.entries[flight.entry].lane]);
        if lanes.any(|lane| self.seems_to_await_batch(lane)) {
            let name = self.consumer_name(at);
            let queue = &mut self.queues[self.consumers[at].queue];
            queue.batch_noticed_at = self.now;
            self.notices.push(Notice::AwaitsBatch { queue: queue.name(), consumer: name });
        }
    }

    /// The lane's next message waits for an ack, while its owner has credit to spare and does nothing.
    pub(super) fn seems_to_await_batch(&self, lane: &Lane) -> bool {
        let Some(owner) = lane.owner.map(|owner| &self.consumers[owner]) else { return false };
        self.queues[lane.queue].settings.group_in_flight == GroupInFlight::Auto
            && lane.is_at_limit(GroupInFlight::Auto)
            && lane.priority().is_some()
            && owner.has_credit()
            && self.now - owner.progress_at >= STALLED_AFTER
    }
}
