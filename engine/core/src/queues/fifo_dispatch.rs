//! The one subscriber of a FIFO subscription mostly has nothing to choose, and gets what waits in its order.

use super::state::{Entry, EntryState, Unsettled};
use super::{QueuePolicy, Queues};
use crate::clients::Clients;
use crate::context::{Context, LaneRef, QueueRef};
use crate::model::{
    Broadcast, Category, ConsumerRef, Delivery, Envelope, Envelopes, Event, Priority, QoS, Tag, credit_for,
};

impl Queues {
    /// Whatever this leaves is served as in any other queue.
    #[inline]
    pub(super) fn serve_fifo(&mut self, cx: &mut Context, clients: &mut Clients, queue_ref: QueueRef) {
        let queue = &self.queues[queue_ref];
        let (Some(lane), Some(&to)) = (queue.fifo_lane(), queue.rotation.front()) else { return };
        let consumer = &self.consumers[to];
        if !queue.policy.ignores_groups() || queue.consumers.len() > 1 || consumer.selection.is_some() {
            return;
        }
        let is_plain_session = queue.policy == QueuePolicy::Session
            && consumer.qos == QoS::ExactlyOnce
            && !queue.has_max_length()
            && queue.expiries.is_none()
            && consumer.credit_pool().is_none()
            && consumer.part.is_none()
            && !cx.tracer.is_on();
        while self.queues[queue_ref].ungrouped_ready != 0
            && self.queues[queue_ref].returned.is_empty()
            && self.can_take_more(clients, to)
            && let Some(entry) = self.lanes[lane].cursor
        {
            if is_plain_session && is_for_broadcast(&self.entries[entry]) {
                self.broadcast_waiting(cx, clients, to, lane);
            } else if is_plain_session && is_for_flight(&self.entries[entry]) {
                self.deliver_waiting(cx, clients, to, lane);
            } else {
                self.deliver_chosen(cx, clients, to, entry);
            }
        }
    }

    /// Sends the messages at QoS 0 that come next as one event, as far as the credit goes.
    fn broadcast_waiting(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef, lane_ref: LaneRef) {
        let (consumer, lane) = (&mut self.consumers[to], &mut self.lanes[lane_ref]);
        let (queue, entries) = (&mut self.queues[consumer.queue], &mut self.entries);
        let (credit, byte_credit) = (consumer.credit(), clients[consumer.client].byte_credit());
        let (mut envelopes, mut count, mut bytes) = (Vec::new(), 0, 0);
        while count < credit
            && credit_for(count, bytes) < byte_credit
            && let Some(next) = lane.cursor.filter(|&next| is_for_broadcast(&entries[next]))
        {
            let entry = entries.remove(next);
            lane.cursor = entry.links.next;
            lane.entries.unlink(entries, entry.links, Entry::links);
            lane.remove_waiting(Priority::LOWEST);
            queue.count_out(cx, entry.size, entry.envelope.as_deref());
            (count, bytes) = (count + 1, bytes + u64::from(entry.size));
            envelopes.extend(entry.envelope);
        }
        cx.slice.spend(count);
        cx.memory.remove(Category::Indexes, count * Entry::BYTES);
        cx.stats.delivered += count;
        queue.by_priority[Priority::LOWEST.index()] -= count as u32;
        queue.counts.delivered += count;
        consumer.delivered += count;
        consumer.is_drain_empty = false;
        let broadcast = Broadcast { link: consumer.link, envelopes: Envelopes::Own(envelopes) };
        clients.broadcast_run(consumer.client, broadcast, bytes);
        self.finish_lane_run(cx, lane_ref);
    }

    /// Delivers the messages above QoS 0 that come next, as far as the credit goes.
    fn deliver_waiting(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef, lane_ref: LaneRef) {
        let (consumer, lane) = (&mut self.consumers[to], &mut self.lanes[lane_ref]);
        let (queue, entries) = (&mut self.queues[consumer.queue], &mut self.entries);
        let client = consumer.client;
        let (credit, byte_credit) = (consumer.credit().min(clients[client].window()), clients[client].byte_credit());
        if consumer.unsettled.is_empty() {
            consumer.progress_at = cx.now;
        }
        let (first, mut count, mut bytes) = (lane.cursor, 0, 0);
        while count < credit
            && credit_for(count, bytes) < byte_credit
            && let Some(entry) = lane.cursor.map(|next| &mut entries[next]).filter(|entry| is_for_flight(entry))
        {
            entry.state = EntryState::InFlight;
            lane.cursor = entry.links.next;
            lane.remove_waiting(Priority::LOWEST);
            (count, bytes) = (count + 1, bytes + u64::from(entry.size));
        }
        cx.memory.add(Category::Indexes, count * Unsettled::BYTES);
        cx.stats.delivered += count;
        lane.in_flight += count as u32;
        queue.in_flight += count;
        queue.in_flight_bytes += bytes;
        queue.counts.delivered += count;
        consumer.delivered += count;
        consumer.is_drain_empty = false;

        let mut next = first;
        let deliveries = (0..count as usize).map(|_| {
            let entry_ref = next.expect("so many have been counted");
            let (entry, serial) = (&entries[entry_ref], cx.next_serial());
            next = entry.links.next;
            let slot = consumer.unsettled.insert(Unsettled::new(entry_ref, serial, cx.now)) as u32;
            let tag = Some(Tag { consumer: to, slot, serial });
            let delivery = Delivery { tag, ..consumer.add_terms(entry.describe(), &queue.settings) };
            let envelope = entry.envelope.clone().expect("it is not stored");
            Event::deliver(delivery, envelope)
        });
        clients.deliver_run(client, deliveries, bytes);
        self.finish_lane_run(cx, lane_ref);
    }

    fn finish_lane_run(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        if self.lanes[lane_ref].cursor.is_some_and(|next| self.entries[next].state != EntryState::Waiting) {
            self.advance_cursor(lane_ref);
        }
        self.update_lane(cx, lane_ref);
    }
}

/// One with extras may pass on a right to answer.
#[inline(always)]
fn is_for_flight(entry: &Entry) -> bool {
    entry.qos() > QoS::AtMostOnce && plain_envelope(entry).is_some()
}

#[inline(always)]
fn is_for_broadcast(entry: &Entry) -> bool {
    entry.qos() == QoS::AtMostOnce && plain_envelope(entry).is_some_and(|envelope| envelope.size() == entry.size)
}

/// Returns `None` unless the message waits in memory for its first delivery, and has nothing special about it.
#[inline(always)]
fn plain_envelope(entry: &Entry) -> Option<&Envelope> {
    let is_waiting = entry.flags.is_empty() && entry.state == EntryState::Waiting;
    entry.envelope.as_deref().filter(|envelope| is_waiting && envelope.extras.is_none())
}
