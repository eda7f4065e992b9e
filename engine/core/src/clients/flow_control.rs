//! Sending deliveries no faster than a connection writes them.

use std::collections::vec_deque::Drain;
use std::sync::Arc;

use super::{Client, Clients};
use crate::model::{Broadcast, ClientId, ConsumerRef, Delivery, Envelope, Envelopes, Event, LinkId, QoS, credit_for};

impl Clients {
    /// Without an envelope, the runtime reads the message from the disk before it goes on.
    #[inline(always)]
    pub fn deliver(&mut self, id: ClientId, delivery: Delivery, envelope: Option<Arc<Envelope>>) {
        let client = self.with_space_for_event(id);
        client.byte_credit -= i64::from(delivery.byte_credit);
        client.window -= i64::from(delivery.qos > QoS::AtMostOnce);
        match envelope {
            // This makes the event in its place, where a push would make it first and stall on copying it.
            Some(envelope) => client.events.extend(std::iter::once_with(|| Event::deliver(delivery, envelope))),
            None => client.events.push(Event::Fetch(delivery)),
        }
    }

    #[inline(always)]
    pub fn broadcast(&mut self, id: ClientId, link: LinkId, envelope: &Arc<Envelope>) {
        let client = &mut self.clients[id];
        client.byte_credit -= i64::from(Broadcast::delivery(link, envelope.size()).byte_credit);
        if let Some(Event::Broadcast(last)) = client.events.last_mut()
            && last.link == link
            && last.envelopes.try_push(envelope)
        {
            return;
        }
        self.push_event(id, Event::Broadcast(Broadcast { link, envelopes: Envelopes::One(envelope.clone()) }));
    }

    /// The sizes of its envelopes add up to `bytes`.
    #[inline]
    pub fn broadcast_run(&mut self, id: ClientId, run: Broadcast, bytes: u64) {
        let client = self.with_space_for_event(id);
        client.byte_credit -= credit_for(run.envelopes.len() as u64, bytes) as i64;
        client.events.push(Event::Broadcast(run));
    }

    #[inline(always)]
    pub fn deliver_run(&mut self, id: ClientId, deliveries: impl Iterator<Item = (Delivery, Arc<Envelope>)>) {
        let Client { events, byte_credit, window, .. } = self.with_space_for_event(id);
        events.extend(deliveries.map(|(delivery, envelope)| {
            *byte_credit -= i64::from(delivery.byte_credit);
            *window -= i64::from(delivery.qos > QoS::AtMostOnce);
            Event::deliver(delivery, envelope)
        }));
    }

    pub fn grant(&mut self, id: ClientId, byte_credit: u32, window: u32) {
        let client = &mut self.clients[id];
        client.byte_credit += i64::from(byte_credit);
        client.window += i64::from(window);
    }

    pub fn set_pool_credit(&mut self, id: ClientId, pool: LinkId, limit: u64) {
        self.clients[id].credit_pools.entry(pool).or_default().limit = limit;
    }

    pub fn use_pool_credit(&mut self, id: ClientId, pool: LinkId, count: u64) {
        self.clients[id].credit_pools.entry(pool).or_default().delivered += count;
    }

    pub fn remove_pool(&mut self, id: ClientId, pool: LinkId) {
        self.clients[id].credit_pools.remove(&pool);
    }

    pub fn block_consumer(&mut self, id: ClientId, consumer: ConsumerRef) {
        self.clients[id].blocked_consumers.push_back(consumer);
    }

    /// Takes the consumers that waited for the client's credit, if it has some again.
    pub fn take_unblocked_consumers(&mut self, id: ClientId) -> Option<Drain<'_, ConsumerRef>> {
        let client = &mut self.clients[id];
        if client.blocked_consumers.is_empty() || !client.has_credit() {
            return None;
        }
        // The consumer that used up the credit was the first to wait for more. It goes last, to be fair.
        client.blocked_consumers.rotate_left(1);
        Some(client.blocked_consumers.drain(..))
    }

    /// Keeps deliveries back while an answer is being prepared that has to come before them.
    pub fn hold_deliveries(&mut self, id: ClientId) {
        self.clients[id].delivery_holds += 1;
    }

    pub fn release_deliveries(&mut self, id: ClientId) {
        self.clients[id].delivery_holds -= 1;
    }
}
