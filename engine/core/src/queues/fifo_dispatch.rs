//! The one subscriber of a FIFO subscription mostly has nothing to choose, and gets what waits in its order.

use super::state::{Entry, EntryState};
use super::{QueuePolicy, Queues};
use crate::clients::Clients;
use crate::context::{Context, LaneRef, QueueRef};
use crate::model::{Broadcast, Category, ConsumerRef, Envelope, Envelopes, Priority, QoS};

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
            } else if !self.deliver_ungrouped_run(cx, clients, queue_ref) {
                self.deliver_chosen(cx, clients, to, entry);
            }
        }
    }

    /// Sends the messages at QoS 0 that come next as one event, as far as the credit goes.
    fn broadcast_waiting(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef, lane_ref: LaneRef) {
        let (consumer, lane) = (&mut self.consumers[to], &mut self.lanes[lane_ref]);
        let (queue, entries) = (&mut self.queues[consumer.queue], &mut self.entries);
        let credit = clients[consumer.client].credit_at_qos_0().at_most(consumer.credit());
        let (mut envelopes, mut count, mut bytes) = (Vec::new(), 0, 0);
        while credit.lasts_after(count, bytes)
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
        self.finish_ungrouped_run(cx, lane_ref);
    }
}

/// One with extras may pass on a right to answer.
#[inline(always)]
fn is_for_broadcast(entry: &Entry) -> bool {
    let is_plain = |envelope: &Envelope| envelope.extras.is_none() && envelope.size() == entry.size;
    entry.qos() == QoS::AtMostOnce
        && entry.flags.is_empty()
        && entry.state == EntryState::Waiting
        && entry.envelope.as_deref().is_some_and(is_plain)
}
