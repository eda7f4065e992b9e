//! Consumers that hold messages and settle none. They may wait for a batch, or they may be stuck.

use super::timers::Timer;
use super::{Core, Notice};
use crate::state::{Consumer, ConsumerRef, Isolation, Lane};
use crate::{Ending, Event, GroupInFlight, Refusal, Span, Time};

const STALLED_AFTER: Span = Span::seconds(5);
/// Raising a guessed prefetch does little harm, so it is done sooner.
const PREFETCH_GROWS_AFTER: Span = Span::seconds(1);
const PREFETCH_GROWTH: u32 = 4;
const NOTICE_EVERY: Span = Span::seconds(600);

pub const BATCH_ADVICE: &str = "a group's next message goes out once the last is acknowledged: acknowledge each \
     message, use a transaction, or set group_in_flight = \"credit\" on the queue";

fn stalled_after(consumer: &Consumer) -> Span {
    if consumer.prefetch_grows { PREFETCH_GROWS_AFTER } else { STALLED_AFTER }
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
        if consumer.flights.is_empty() {
            return;
        }
        let stalled_for = self.now - consumer.progress_at;
        if stalled_for >= self.queues[consumer.queue].settings.ack_timeout {
            let (client, link) = (consumer.client, consumer.link);
            self.end_consumer(at, Ending::Lost);
            return self.reply(client, Event::Detached(link, Refusal::AckTimeout));
        }
        if stalled_for >= stalled_after(consumer) {
            self.offer_more(at);
            self.notice_batch(at);
        }
        self.watch_progress(at);
    }

    fn offer_more(&mut self, at: ConsumerRef) {
        let consumer = &mut self.consumers[at];
        if consumer.prefetch_grows && consumer.flights.len() >= consumer.prefetch as usize {
            consumer.prefetch = consumer.prefetch.saturating_mul(PREFETCH_GROWTH);
            self.wake(at);
        } else if consumer.isolation == Isolation::On {
            consumer.isolation = Isolation::Waived;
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
