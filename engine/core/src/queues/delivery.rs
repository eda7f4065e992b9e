//! Handing a chosen message to its consumer.

use std::sync::Arc;

use super::state::{Barrier, Entry, EntryFlags, EntryState, Isolation, Lane, LaneStatus, Unsettled};
use super::{Queue, QueuePolicy, Queues};
use crate::clients::Clients;
use crate::context::{Context, EntryRef, Timer};
use crate::model::view::Step;
use crate::model::{Category, ConsumerRef, Delivery, Envelope, Remark, SubscriptionIds, Tag};

/// While the memory is used up, a consumer is throttled each time that it holds so many more deliveries.
const THROTTLE_EVERY: usize = 1024;
/// A client is far from the end of its window while that has space for so many times what it holds.
const WINDOW_MARGIN: u64 = 16;

impl Queue {
    /// The message has been counted in, and `window` is what its client had left before it. Under a limit of the
    /// queue, the very next message could need this one's space.
    #[inline(always)]
    pub(super) fn can_settle_late(&self, cx: &Context, window: u64) -> bool {
        self.policy == QueuePolicy::Session
            && self.messages <= window / WINDOW_MARGIN
            && (self.settings.max_messages, self.settings.max_bytes) == (u64::MAX, u64::MAX)
            && cx.memory.free() > cx.memory.limit() / 2
    }

    #[inline(always)]
    pub(super) fn count_as_in_flight(&mut self, lane: &mut Lane, entry: &mut Entry) {
        entry.state = EntryState::InFlight;
        lane.remove_waiting(entry.priority());
        lane.in_flight += 1;
        self.in_flight += 1;
        self.in_flight_bytes += u64::from(entry.size);
    }
}

impl Queues {
    /// Does nothing if the queue has to wait for a commit first.
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        to: ConsumerRef,
        entry_ref: EntryRef,
        is_suspect: bool,
    ) {
        let entry = &self.entries[entry_ref];
        let (lane_ref, lane) = (entry.lane, &self.lanes[entry.lane]);
        let (is_grouped, has_owner, has_notes) = (lane.is_grouped(), lane.owner.is_some(), entry.has_notes());
        let lane_queue = lane.queue;
        self.prefetch_delivery_after(entry, lane);
        if entry.is_stored() && !self.ensure_recorded_as_dispatchable(cx, to, entry_ref) {
            return;
        }
        // The one lane of a FIFO subscription has no turn to give up.
        let is_fifo = !is_grouped && self.queues[lane_queue].policy.ignores_groups();
        if !is_fifo {
            self.clear_status_inline(cx, lane_ref);
        }
        if !is_grouped {
            self.remove_from_next(entry_ref);
        } else if !has_owner {
            self.assign(cx, lane_ref, to);
        }
        self.trace(cx, entry_ref, Step::Delivered, Some(to), None);

        let (entry, lane, consumer) = (&mut self.entries[entry_ref], &mut self.lanes[lane_ref], &self.consumers[to]);
        let queue = &mut self.queues[lane.queue];
        let mut delivery = consumer.add_terms(entry.describe(), &queue.settings);
        queue.count_as_in_flight(lane, entry);
        queue.counts.delivered += 1;
        if queue.has_max_length() {
            cx.note_freed_space();
        }
        if is_grouped {
            if lane.cursor == Some(entry_ref) {
                lane.cursor = entry.links.next;
            }
            delivery.first_for_owner = lane.last_served != consumer.serial;
            lane.last_served = consumer.serial;
            if (is_suspect && consumer.isolation != Isolation::AllowsSuspects) || entry.has(EntryFlags::CLOSES_GROUP) {
                lane.barrier = Barrier::Settle;
            }
        }
        let envelope = entry.envelope.clone();
        let is_dead_letter = queue.takes_dead_letters();
        let keeps_status = match lane.status {
            LaneStatus::Ready(_) => lane.cursor.is_some_and(|next| !self.entries[next].is_stored()),
            _ => lane.stays_blocked(queue.settings.group_in_flight),
        };
        let is_at_most_once = queue.is_at_most_once(delivery.qos);
        if has_notes {
            (delivery.delivery_count, delivery.remark, delivery.subscription_ids) = self.notes_on(entry_ref);
        }
        if is_at_most_once {
            delivery.has_delivery_limit = false;
            self.remove_without_lane_update(cx, entry_ref);
        } else {
            let serial = cx.next_serial();
            delivery.tag = Some(self.add_unsettled(cx, to, (entry_ref, serial), is_suspect));
        }
        if is_dead_letter && let Some(envelope) = &envelope {
            self.allow_resend(cx, envelope);
        }
        self.send(cx, clients, to, delivery, envelope);
        if !keeps_status {
            self.update_lane(cx, lane_ref);
        }
    }

    #[inline(always)]
    pub(super) fn add_unsettled(
        &mut self,
        cx: &mut Context,
        to: ConsumerRef,
        (entry, serial): (EntryRef, u64),
        is_suspect: bool,
    ) -> Tag {
        let consumer = &mut self.consumers[to];
        if consumer.unsettled.is_empty() {
            consumer.progress_at = cx.now;
        }
        consumer.holds_suspect |= is_suspect;
        cx.memory.add(Category::Indexes, Unsettled::BYTES);
        let slot = consumer.unsettled.insert(Unsettled { is_suspect, ..Unsettled::new(entry, serial, cx.now) });
        // A FIFO subscription bounds what is in flight by how much it takes from its backlog.
        if consumer.unsettled.len().is_multiple_of(THROTTLE_EVERY) && cx.memory.free() == 0 {
            consumer.is_throttled = !self.queues[consumer.queue].policy.ignores_groups();
        }
        if consumer.progress_timer.is_none() {
            self.watch_progress(cx, to);
        }
        Tag { consumer: to, slot, serial }
    }

    /// Puts a waiting message in flight without a consumer. Its lane needs an [`Self::update_lane`] after this.
    pub(super) fn take_in_flight(&mut self, cx: &mut Context, entry_ref: EntryRef) {
        let lane_ref = self.entries[entry_ref].lane;
        self.clear_status(cx, lane_ref);
        self.remove_from_next(entry_ref);
        cx.timers.cancel(self.attempts_of(entry_ref).retry_at, Timer::MessageRetry(self.entries.handle(entry_ref)));
        let (entry, lane) = (&mut self.entries[entry_ref], &mut self.lanes[lane_ref]);
        let queue = &mut self.queues[lane.queue];
        queue.count_as_in_flight(lane, entry);
    }

    /// Makes sure that the message is not the next one that is chosen.
    #[inline(always)]
    pub(super) fn remove_from_next(&mut self, entry_ref: EntryRef) {
        let entry = &self.entries[entry_ref];
        if entry.state == EntryState::Returned {
            self.queues[self.lanes[entry.lane].queue].returned.remove(&(entry.priority(), entry.seq));
        } else if self.lanes[entry.lane].cursor == Some(entry_ref) {
            self.advance_cursor(entry.lane);
        }
    }

    #[inline(always)]
    pub(super) fn describe_for(&self, to: ConsumerRef, entry: EntryRef) -> Delivery {
        let consumer = &self.consumers[to];
        consumer.add_terms(self.describe(entry), &self.queues[consumer.queue].settings)
    }

    /// The part of a delivery that is the same for any consumer.
    #[inline(always)]
    pub(super) fn describe(&self, entry_ref: EntryRef) -> Delivery {
        let entry = &self.entries[entry_ref];
        let mut delivery = entry.describe();
        if entry.has_notes() {
            (delivery.delivery_count, delivery.remark, delivery.subscription_ids) = self.notes_on(entry_ref);
        }
        delivery
    }

    /// Returns how often the message has been delivered, what was said about it, and its subscription ids.
    #[cold]
    fn notes_on(&self, entry_ref: EntryRef) -> (u32, Option<Arc<Remark>>, SubscriptionIds) {
        let entry = &self.entries[entry_ref];
        let ids = self.subscription_ids.get(&entry.seq).cloned().flatten();
        match self.attempts.get(entry.seq) {
            _ if !entry.has(EntryFlags::ATTEMPTED) => (0, None, ids),
            Some(attempts) => (attempts.delivery_count, attempts.remark.clone(), ids),
            None => (self.queue_of(entry_ref).policy.has_packet_ids().into(), None, ids),
        }
    }

    #[inline(always)]
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        to: ConsumerRef,
        delivery: Delivery,
        envelope: Option<Arc<Envelope>>,
    ) {
        let client = self.consumers[to].client;
        if let Some(temporary) = envelope.as_ref().and_then(|envelope| envelope.may_answer_to()) {
            clients.allow_answer(cx, client, temporary);
        }
        clients.deliver(client, delivery, envelope);
        self.count_delivery(cx, clients, to);
    }

    #[inline(always)]
    pub(super) fn count_delivery(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef) {
        let consumer = &mut self.consumers[to];
        consumer.delivered += 1;
        consumer.is_drain_empty = false;
        cx.stats.delivered += 1;
        if let Some(pool) = consumer.credit_pool() {
            clients.use_pool_credit(consumer.client, pool, 1);
        }
        if consumer.part.is_some() {
            self.count_delivery_to_part(cx, clients, to);
        }
    }
}
