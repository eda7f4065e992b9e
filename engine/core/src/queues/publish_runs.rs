//! Some queues can be given a run of messages whole, with one look at their limits and settings.
//!
//! An MQTT session whose client keeps up delivers them at once. Another queue with plain settings puts them in line.

use std::sync::Arc;

use super::state::{Entry, EntryFlags, EntryState, Unsettled};
use super::{Queue, QueuePolicy, Queues, Target};
use crate::clients::Clients;
use crate::context::{Context, Pressure, QueueRef};
use crate::model::{
    AutoGroup, Broadcast, CREDIT_PER_DELIVERY, Category, ConsumerRef, Delivery, Envelope, Envelopes, Event, Placement,
    Priority, QoS, Span, Tag, Time, WhenFull,
};

/// The sizes of a run's messages add up to at most this.
pub(crate) const MAX_RUN_BYTES: u64 = 64 << 10;

/// With their entries and lanes they take about this much at most. Queues change nothing while half the memory is free.
const MAX_RUN_MEMORY: u64 = 1 << 20;

/// How long a run may be, so that all queues which take it whole have space.
pub(crate) struct Room {
    pub messages: u64,
    byte_credit: u64,
    /// So many of the queues need an entry for each message.
    pub entries_each: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { messages: u64::MAX, byte_credit: u64::MAX, entries_each: 0 }
    }
}

impl Room {
    #[inline]
    pub fn has_space_after(&self, messages: usize, bytes: u64) -> bool {
        bytes + messages as u64 * u64::from(CREDIT_PER_DELIVERY) < self.byte_credit
    }
}

impl Queue {
    /// Whether no limit could be reached within a run, except for `max_messages`, and none of it would be stored.
    #[inline]
    fn has_space_for_run(&self, cx: &Context, qos: QoS, first: &Envelope) -> bool {
        cx.memory.free().saturating_sub(MAX_RUN_MEMORY) > cx.memory.limit() / 2
            && self.bytes.saturating_add(MAX_RUN_BYTES) <= self.settings.max_bytes
            && self.messages < self.settings.max_messages
            && !self.has_max_length()
            && !self.stores(cx, qos, first)
    }

    fn room_for_entries(&self) -> Room {
        Room { messages: self.settings.max_messages - self.messages, entries_each: 1, ..Room::default() }
    }

    /// Whether such messages get an entry as they are, and it has nothing else to do when they arrive.
    #[inline]
    fn puts_in_line(&self, cx: &Context, qos: QoS, first: &Envelope) -> bool {
        let settings = &self.settings;
        let keeps_all = match self.policy.ignores_groups() {
            true if qos == QoS::AtMostOnce => !self.consumers.is_empty() && cx.memory.pressure() == Pressure::None,
            true => true,
            false => settings.when_full != WhenFull::DropOldest,
        };
        keeps_all
            && self.has_space_for_run(cx, qos, first)
            && (first.group.is_some() || settings.auto_group == AutoGroup::None)
            && settings.ttl == Span::FOREVER
            && !(settings.durable || settings.last_value || self.has_backlog())
            && self.selective.is_empty()
            && self.browsers.is_empty()
    }
}

impl Queues {
    /// Tells whether the target can take a run whole that begins with `first`, and if so narrows `room` to what it takes.
    #[inline]
    pub fn has_room_for_run(
        &self,
        cx: &Context,
        clients: &Clients,
        target: &Target,
        first: &Envelope,
        room: &mut Room,
    ) -> bool {
        let queue = &self.queues[target.queue];
        let qos = queue.qos_for(target, first);
        if target.subscription_ids.is_some() || first.expires_at != Time::NEVER || cx.tracer.is_on() {
            return false;
        }
        let own = match queue.policy {
            _ if self.consumer_that_keeps_up(clients, queue).is_none() => {
                queue.puts_in_line(cx, qos, first).then(|| queue.room_for_entries())
            }
            // A client has only one session, so no two of these share its credit.
            QueuePolicy::Session => self.room_of_subscriber(cx, clients, queue, (qos, first)),
            _ => None,
        };
        let Some(own) = own.filter(|_| self.admit(cx, target, first).is_ok()) else { return false };
        room.messages = room.messages.min(own.messages);
        room.byte_credit = room.byte_credit.min(own.byte_credit);
        room.entries_each += own.entries_each;
        true
    }

    #[inline]
    fn room_of_subscriber(
        &self,
        cx: &Context,
        clients: &Clients,
        queue: &Queue,
        (qos, first): (QoS, &Envelope),
    ) -> Option<Room> {
        let to = self.consumer_that_keeps_up(clients, queue)?;
        let (consumer, client) = (&self.consumers[to], &clients[self.consumers[to].client]);
        let mut room = Room::default();
        if qos > QoS::AtMostOnce {
            self.lane_for_direct_delivery(cx, queue, to, (qos, first))?;
            room = queue.has_space_for_run(cx, qos, first).then(|| queue.room_for_entries())?;
            room.messages = room.messages.min(client.window());
        }
        let is_plain = consumer.qos >= qos && consumer.credit_pool().is_none() && consumer.part.is_none();
        is_plain.then(|| Room {
            messages: room.messages.min(consumer.credit()),
            byte_credit: client.byte_credit(),
            ..room
        })
    }

    /// All targets must have room for the envelopes, whose sizes add up to `bytes`.
    pub fn place_run(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        targets: &[Target],
        envelopes: Vec<Arc<Envelope>>,
        bytes: u64,
    ) {
        match targets {
            [] => return,
            [only] if self.subscriber_for_run(clients, only).is_none() => {
                let qos = self.queues[only.queue].qos_for(only, &envelopes[0]);
                return self.append_run(cx, only.queue, qos, envelopes.into_iter());
            }
            _ => {}
        }
        let (count, envelopes) = (envelopes.len() as u64, Arc::new(envelopes));
        for target in targets {
            let qos = self.queues[target.queue].qos_for(target, &envelopes[0]);
            let Some(to) = self.subscriber_for_run(clients, target) else {
                self.append_run(cx, target.queue, qos, envelopes.iter().cloned());
                continue;
            };
            if qos > QoS::AtMostOnce {
                self.insert_run_in_flight(cx, clients, to, qos, &envelopes, bytes);
            } else {
                let ((client, link), envelopes) = (self.link_of(to), Envelopes::Shared(envelopes.clone()));
                clients.broadcast_run(client, Broadcast { link, envelopes }, bytes);
            }
            let consumer = &mut self.consumers[to];
            consumer.delivered += count;
            consumer.is_drain_empty = false;
            cx.stats.delivered += count;
        }
    }

    #[inline]
    fn subscriber_for_run(&self, clients: &Clients, target: &Target) -> Option<ConsumerRef> {
        let queue = &self.queues[target.queue];
        self.consumer_that_keeps_up(clients, queue).filter(|_| queue.policy == QueuePolicy::Session)
    }

    /// This leaves all as it would be after each message had been enqueued.
    fn append_run(
        &mut self,
        cx: &mut Context,
        queue_ref: QueueRef,
        qos: QoS,
        envelopes: impl ExactSizeIterator<Item = Arc<Envelope>>,
    ) {
        let count = envelopes.len() as u64;
        cx.slice.spend(count);
        cx.memory.add(Category::Indexes, count * Entry::BYTES);
        let queue = &mut self.queues[queue_ref];
        queue.counts.enqueued += count;
        let (has_groups, has_packet_ids) =
            (!queue.policy.ignores_groups(), queue.policy.has_packet_ids() && qos > QoS::AtMostOnce);
        for envelope in envelopes {
            let priority = self.queues[queue_ref].priority_for(envelope.priority);
            let lane_ref = self.lane_for(cx, queue_ref, envelope.group.as_ref().filter(|_| has_groups), priority);
            let (queue, lane) = (&mut self.queues[queue_ref], &mut self.lanes[lane_ref]);
            let (seq, size, closes_group) = (cx.journal.next_seq(), envelope.size(), envelope.closes_group);
            queue.count_in(cx, size, Some(&envelope));
            queue.by_priority[priority.index()] += 1;
            queue.newest = seq;
            let mut number = 0;
            if lane.is_grouped() || has_packet_ids {
                number = lane.last_number + 1;
                lane.last_number = if closes_group && lane.is_grouped() { 0 } else { number };
            }
            let placement = Placement { seq, number, priority, size, qos, closes_group, ..Placement::default() };
            let mut entry = Entry::new(&placement, lane_ref, Some(envelope), false);
            entry.links = lane.entries.links_of_last();
            let entry = self.entries.insert(entry);
            lane.entries.link_last(&mut self.entries, entry, Entry::links);
            lane.cursor.get_or_insert(entry);
            lane.add_waiting(priority);
            if !lane.keeps_status(priority, queue.settings.group_in_flight) {
                self.update_lane(cx, lane_ref);
            }
        }
    }

    /// This leaves all as it would be after each message had been delivered directly.
    fn insert_run_in_flight(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        to: ConsumerRef,
        qos: QoS,
        envelopes: &[Arc<Envelope>],
        bytes: u64,
    ) {
        let (consumer, count) = (&mut self.consumers[to], envelopes.len() as u64);
        let queue = &mut self.queues[consumer.queue];
        let Some(lane_ref) = queue.fifo_lane() else { return };
        let (lane, entries) = (&mut self.lanes[lane_ref], &mut self.entries);
        cx.slice.spend(count);
        cx.memory.add(Category::Indexes, count * (Entry::BYTES + Unsettled::BYTES));
        lane.in_flight += count as u32;
        queue.by_priority[Priority::LOWEST.index()] += count as u32;
        queue.in_flight += count;
        queue.in_flight_bytes += bytes;
        queue.counts.enqueued += count;
        queue.counts.delivered += count;
        if consumer.unsettled.is_empty() {
            consumer.progress_at = cx.now;
        }
        let (client, link) = (consumer.client, consumer.link);
        let (stamp_group, has_delivery_limit) =
            (queue.settings.stamp_groups, queue.settings.max_deliveries != u32::MAX);

        let deliveries = envelopes.iter().map(|envelope| {
            let (seq, serial, size) = (cx.journal.next_seq(), cx.next_serial(), envelope.size());
            lane.last_number += 1;
            let number = lane.last_number;
            queue.count_in(cx, size, Some(envelope));
            queue.newest = seq;
            let placement = Placement { seq, number, priority: Priority::LOWEST, size, qos, ..Placement::default() };
            let mut entry = Entry::new(&placement, lane_ref, Some(envelope.clone()), false);
            entry.flags.set(EntryFlags::CLOSES_GROUP, envelope.closes_group);
            (entry.state, entry.links) = (EntryState::InFlight, lane.entries.links_of_last());
            let entry = entries.insert(entry);
            lane.entries.link_last(entries, entry, Entry::links);
            let slot = consumer.unsettled.insert(Unsettled::new(entry, serial, cx.now)) as u32;
            let tag = Some(Tag { consumer: to, slot, serial });
            let plain = Broadcast::delivery(link, size);
            let delivery = Delivery { tag, seq, shown_seq: seq, number, qos, stamp_group, has_delivery_limit, ..plain };
            Event::Deliver(delivery, envelope.clone())
        });
        clients.deliver_run(client, deliveries, bytes);
    }
}
