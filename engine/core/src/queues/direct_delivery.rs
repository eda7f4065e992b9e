//! A message for a subscriber that keeps up goes out as it arrives, without waiting in line for dispatch.
//!
//! This is only for FIFO subscriptions, where no later message could have gone first.

use std::sync::Arc;

use super::state::{Entry, EntryFlags, EntryState};
use super::{Queue, Queues, Target};
use crate::clients::Clients;
use crate::context::{Context, LaneRef, QueueRef};
use crate::model::view::Step;
use crate::model::{Broadcast, Category, ConsumerRef, Delivery, Envelope, Placement, Priority, QoS, Time, WhenFull};

impl Queues {
    /// Returns false, having done nothing, if the message has to take the usual way.
    #[inline(always)]
    pub(super) fn try_deliver_directly(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        target: &mut Target,
        envelope: &Arc<Envelope>,
    ) -> bool {
        let queue = &self.queues[target.queue];
        let Some(to) = self.consumer_that_keeps_up(clients, queue) else { return false };
        if envelope.expires_at <= cx.now || envelope.due_at() > cx.now {
            return false;
        }
        let qos = queue.qos_for(target, envelope);
        if queue.is_at_most_once(qos) {
            self.deliver_without_entry(cx, clients, to, target, envelope);
            return true;
        }
        let lane = self.lane_for_direct_delivery(cx, queue, to, (qos, envelope));
        let Some(lane) = lane.filter(|_| target.subscription_ids.is_none()) else { return false };
        self.insert_in_flight(cx, clients, to, (target.queue, lane), (qos, target.retain), envelope);
        true
    }

    /// Returns the consumer of a FIFO subscription, if nothing waits for it and it can take more.
    #[inline(always)]
    pub(super) fn consumer_that_keeps_up(&self, clients: &Clients, queue: &Queue) -> Option<ConsumerRef> {
        let is_next = queue.policy.ignores_groups() && queue.messages == queue.in_flight && !queue.has_backlog();
        queue.consumers.first().copied().filter(|&to| is_next && self.can_take_more(clients, to))
    }

    /// Returns `None` if a message that will be settled cannot go out at once, although its consumer keeps up.
    #[inline(always)]
    pub(super) fn lane_for_direct_delivery(
        &self,
        cx: &Context,
        queue: &Queue,
        to: ConsumerRef,
        (qos, envelope): (QoS, &Envelope),
    ) -> Option<LaneRef> {
        let consumer = &self.consumers[to];
        let is_plain = envelope.extras.is_none() && envelope.expires_at == Time::NEVER;
        let is_served = queue.consumers.len() == 1
            && consumer.selection.is_none()
            && consumer.browser.is_none()
            && !consumer.is_draining
            && queue.leaving_consumers == 0
            && !cx.awaits_clients();
        let has_to_drop = queue.settings.when_full == WhenFull::DropOldest && queue.is_at_limit(envelope.size());
        queue.fifo_lane().filter(|_| is_plain && is_served && !has_to_drop && !queue.stores(cx, qos, envelope))
    }

    /// Such a message needs no entry.
    #[inline(always)]
    fn deliver_without_entry(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        to: ConsumerRef,
        target: &mut Target,
        envelope: &Arc<Envelope>,
    ) {
        self.trace_arrival(cx, envelope, target.queue, Step::Delivered, Some(&"at QoS 0"));
        let (client, link) = self.link_of(to);
        if envelope.extras.is_none() && !target.retain && target.subscription_ids.is_none() {
            clients.broadcast(client, link, envelope);
            return self.count_delivery(cx, clients, to);
        }
        let delivery = Delivery {
            retain: target.retain,
            subscription_ids: target.subscription_ids.take(),
            ..Broadcast::delivery(link, envelope.size())
        };
        self.send(cx, clients, to, delivery, Some(envelope.clone()));
    }

    /// This leaves all as it would be after the message had been enqueued and delivered. Its lane stays blocked.
    #[inline(never)]
    fn insert_in_flight(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        to: ConsumerRef,
        (queue_ref, lane_ref): (QueueRef, LaneRef),
        (qos, retain): (QoS, bool),
        envelope: &Arc<Envelope>,
    ) {
        cx.slice.spend(1);
        cx.memory.add(Category::Indexes, Entry::BYTES);
        let (queue, lane) = (&mut self.queues[queue_ref], &mut self.lanes[lane_ref]);
        let is_numbered = queue.policy.has_packet_ids();
        lane.last_number += u64::from(is_numbered);
        lane.in_flight += 1;
        let (seq, size) = (cx.journal.next_seq(), envelope.size());
        let number = if is_numbered { lane.last_number } else { 0 };
        queue.count_in(cx, size, Some(envelope));
        queue.by_priority[Priority::LOWEST.index()] += 1;
        queue.newest = seq;
        queue.in_flight += 1;
        queue.in_flight_bytes += u64::from(size);
        queue.counts.enqueued += 1;
        queue.counts.delivered += 1;
        let can_settle_late = queue.can_settle_late(cx, clients[self.consumers[to].client].window());

        let placement =
            Placement { seq, number, priority: Priority::LOWEST, size, qos, retain, ..Placement::default() };
        let mut entry = Entry::new(&placement, lane_ref, Some(envelope.clone()), false);
        entry.flags.set(EntryFlags::CLOSES_GROUP, envelope.closes_group);
        let entry = self.entries.insert(entry);
        lane.entries.push_back(&mut self.entries, entry, Entry::links);
        self.trace(cx, entry, Step::Enqueued, None, None);
        self.trace(cx, entry, Step::Delivered, Some(to), None);
        self.entries[entry].state = EntryState::InFlight;

        let serial = cx.next_serial();
        let (tag, shared) = (self.add_unsettled(cx, to, (entry, serial), false), envelope.clone());
        let delivery = Delivery { tag: Some(tag), can_settle_late, ..self.describe_for(to, entry) };
        self.send(cx, clients, to, delivery, Some(shared));
    }
}
