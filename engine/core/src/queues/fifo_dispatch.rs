//! The one subscriber of a FIFO subscription mostly has nothing to choose, and gets what waits in its order.

use super::Queues;
use super::state::{Entry, EntryState};
use crate::clients::Clients;
use crate::context::{Context, LaneRef, QueueRef};
use crate::model::{Broadcast, CREDIT_PER_DELIVERY, Category, ConsumerRef, Envelopes, Priority, QoS};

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
        let may_broadcast = queue.is_at_most_once(QoS::AtMostOnce)
            && queue.expiries.is_none()
            && consumer.credit_pool().is_none()
            && consumer.part.is_none()
            && !cx.tracer.is_on();
        while self.queues[queue_ref].ungrouped_ready != 0
            && self.queues[queue_ref].returned.is_empty()
            && self.can_take_more(clients, to)
            && let Some(entry) = self.lanes[lane].cursor
        {
            if may_broadcast && is_for_broadcast(&self.entries[entry]) {
                self.broadcast_waiting(cx, clients, to, lane);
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
            && bytes + count * u64::from(CREDIT_PER_DELIVERY) < byte_credit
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
        if lane.cursor.is_some_and(|next| entries[next].state != EntryState::Waiting) {
            self.advance_cursor(lane_ref);
        }
        self.update_lane(cx, lane_ref);
    }
}

#[inline(always)]
fn is_for_broadcast(entry: &Entry) -> bool {
    entry.qos() == QoS::AtMostOnce
        && entry.flags.is_empty()
        && entry.state == EntryState::Waiting
        && entry.envelope.as_ref().is_some_and(|envelope| envelope.extras.is_none() && envelope.size() == entry.size)
}
