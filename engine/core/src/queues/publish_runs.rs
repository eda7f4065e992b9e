//! Some queues can be given a run of messages whole, with one look at their limits and settings.
//!
//! An MQTT session whose client keeps up delivers them at once. Another queue with plain settings puts them in line.

use std::sync::Arc;

use super::state::{Entry, EntryFlags, EntryState, Unsettled};
use super::{Queue, QueuePolicy, Queues, Target};
use crate::clients::{Clients, Credit};
use crate::context::{Context, Pressure, QueueRef};
use crate::model::{
    AutoGroup, Broadcast, Category, ConsumerRef, Delivery, Envelope, Envelopes, Placement, Priority, QoS, Span, Tag,
    Time, WhenFull,
};

/// A run's envelopes take at most this much memory.
pub(crate) const MAX_RUN_BYTES: u64 = 128 << 10;
/// With their entries and lanes they take about this much at most.
const MAX_RUN_MEMORY: u64 = 1 << 20;

/// A queue that takes a run whole.
pub(crate) struct RunTarget {
    queue: QueueRef,
    qos: QoS,
    /// It is an MQTT session, and delivers the run at once to this consumer. Otherwise the messages wait in line.
    subscriber: Option<ConsumerRef>,
}

/// How long a run may be, for one queue or for all that take it whole.
pub(crate) struct RunLimit {
    pub credit: Credit,
    /// Each message needs so many entries.
    pub entries_each: usize,
}

impl RunLimit {
    pub const NONE: Self = Self { credit: Credit::UNLIMITED, entries_each: 0 };

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.credit = self.credit.min(other.credit);
        self.entries_each += other.entries_each;
    }
}

impl Queue {
    /// Returns `None` if some of a run could be stored, or could reach a limit other than `max_messages`.
    #[inline]
    fn limit_for_entries(&self, cx: &Context, qos: QoS, first: &Envelope) -> Option<RunLimit> {
        // No queue is over its share, or stores what is not durable, while half of the memory is free.
        let has_space = cx.memory.free().saturating_sub(MAX_RUN_MEMORY) > cx.memory.limit() / 2
            && self.bytes.saturating_add(MAX_RUN_BYTES) <= self.settings.max_bytes
            && self.messages < self.settings.max_messages
            && !self.has_max_length()
            && !self.stores(cx, qos, first);
        has_space.then(|| RunLimit {
            credit: Credit::UNLIMITED.at_most(self.settings.max_messages - self.messages),
            entries_each: 1,
        })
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
            && (first.group.is_some() || settings.auto_group == AutoGroup::None)
            && settings.ttl == Span::FOREVER
            && !(settings.durable || settings.last_value || self.has_backlog())
            && self.selective.is_empty()
            && self.browsers.is_empty()
    }
}

impl Queues {
    /// Returns `None` if the target has to take the messages of the run that begins with `first` one by one.
    #[inline]
    pub fn plan_run(
        &self,
        cx: &Context,
        clients: &Clients,
        target: &Target,
        first: &Envelope,
    ) -> Option<(RunTarget, RunLimit)> {
        if target.subscription_ids.is_some() || first.expires_at != Time::NEVER || cx.tracer.is_on() {
            return None;
        }
        let queue = &self.queues[target.queue];
        let (qos, subscriber) = (queue.qos_for(target, first), self.consumer_that_keeps_up(clients, queue));
        let limit = match subscriber {
            None if queue.puts_in_line(cx, qos, first) => queue.limit_for_entries(cx, qos, first)?,
            // A client has only one session, so no two of these share its credit.
            Some(to) if queue.policy == QueuePolicy::Session => {
                self.limit_of_subscriber(cx, clients, to, (qos, first))?
            }
            _ => return None,
        };
        self.admit(cx, target, first).is_ok().then_some((RunTarget { queue: target.queue, qos, subscriber }, limit))
    }

    #[inline]
    fn limit_of_subscriber(
        &self,
        cx: &Context,
        clients: &Clients,
        to: ConsumerRef,
        (qos, first): (QoS, &Envelope),
    ) -> Option<RunLimit> {
        let consumer = &self.consumers[to];
        let (queue, client) = (&self.queues[consumer.queue], &clients[consumer.client]);
        let mut limit = RunLimit { credit: client.credit_at_qos_0().at_most(consumer.credit()), entries_each: 0 };
        if qos > QoS::AtMostOnce {
            self.lane_for_direct_delivery(cx, queue, to, (qos, first))?;
            limit.add(queue.limit_for_entries(cx, qos, first)?);
            limit.credit = limit.credit.min(client.credit(None));
        }
        (consumer.qos >= qos && consumer.credit_pool().is_none() && consumer.part.is_none()).then_some(limit)
    }

    /// The run must be within the limits of its targets. The sizes of its envelopes add up to `bytes`.
    pub fn place_run(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        targets: &[RunTarget],
        envelopes: Vec<Arc<Envelope>>,
        bytes: u64,
    ) {
        match targets {
            [] => return,
            &[RunTarget { queue, qos, subscriber: None }] => {
                return self.append_run(cx, queue, qos, envelopes);
            }
            _ => {}
        }
        let (count, envelopes) = (envelopes.len() as u64, Arc::new(envelopes));
        for &RunTarget { queue, qos, subscriber } in targets {
            let Some(to) = subscriber else {
                self.append_run(cx, queue, qos, envelopes.to_vec());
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

    /// This leaves all as it would be after each message had been enqueued.
    fn append_run(&mut self, cx: &mut Context, queue_ref: QueueRef, qos: QoS, envelopes: Vec<Arc<Envelope>>) {
        let count = envelopes.len() as u64;
        cx.slice.spend(count);
        cx.memory.add(Category::Indexes, count * Entry::BYTES);
        let queue = &mut self.queues[queue_ref];
        queue.counts.enqueued += count;
        if queue.policy.ignores_groups() {
            return self.append_run_to_fifo(cx, queue_ref, qos, envelopes);
        }
        // All lanes are found first, so that the waits for them overlap.
        let mut lanes = std::mem::take(&mut self.lanes_of_run);
        lanes.extend(envelopes.iter().map(|envelope| {
            let priority = self.queues[queue_ref].priority_for(envelope.priority);
            self.lane_for(cx, queue_ref, envelope.group.as_ref(), priority)
        }));
        self.prefetch_tails(&lanes);
        for (envelope, lane_ref) in envelopes.into_iter().zip(lanes.drain(..)) {
            let (queue, lane) = (&mut self.queues[queue_ref], &mut self.lanes[lane_ref]);
            let priority = queue.priority_for(envelope.priority);
            let (seq, size, closes_group) = (cx.journal.next_seq(), envelope.size(), envelope.closes_group);
            queue.count_in(cx, size, Some(&envelope));
            queue.by_priority[priority.index()] += 1;
            queue.newest = seq;
            let number = if lane.is_grouped() { lane.last_number + 1 } else { 0 };
            lane.last_number = if closes_group { 0 } else { number };
            let placement = Placement { seq, number, priority, size, qos, closes_group, ..Placement::default() };
            lane.push_waiting(&mut self.entries, Entry::new(&placement, lane_ref, Some(envelope), false));
            if !lane.keeps_status(priority, queue.settings.group_in_flight) {
                self.update_lane(cx, lane_ref);
            }
        }
        self.lanes_of_run = lanes;
    }

    fn append_run_to_fifo(&mut self, cx: &mut Context, queue: QueueRef, qos: QoS, envelopes: Vec<Arc<Envelope>>) {
        let priority = Priority::LOWEST;
        let lane_ref = self.lane_for(cx, queue, None, priority);
        let (queue, lane) = (&mut self.queues[queue], &mut self.lanes[lane_ref]);
        let is_numbered = queue.policy.has_packet_ids() && qos > QoS::AtMostOnce;
        for envelope in envelopes {
            let (seq, size, closes_group) = (cx.journal.next_seq(), envelope.size(), envelope.closes_group);
            queue.count_in(cx, size, Some(&envelope));
            queue.by_priority[priority.index()] += 1;
            lane.last_number += u64::from(is_numbered);
            let number = if is_numbered { lane.last_number } else { 0 };
            let placement = Placement { seq, number, priority, size, qos, closes_group, ..Placement::default() };
            lane.push_waiting(&mut self.entries, Entry::new(&placement, lane_ref, Some(envelope), false));
        }
        queue.newest = cx.journal.last_seq();
        self.update_lane(cx, lane_ref);
    }

    /// This leaves all as it would be after each message had been delivered directly. A session is neither throttled nor
    /// watched for stalls, so that is left out.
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
        let lane_ref = queue.fifo_lane().expect("the run was planned for this lane");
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
        let (client, window) = (consumer.client, clients[consumer.client].window());

        let deliveries = (0..count).zip(envelopes).map(|(index, envelope)| {
            let (seq, serial, size) = (cx.journal.next_seq(), cx.next_serial(), envelope.size());
            lane.last_number += 1;
            let number = lane.last_number;
            queue.count_in(cx, size, Some(envelope));
            queue.newest = seq;
            let placement = Placement { seq, number, priority: Priority::LOWEST, size, qos, ..Placement::default() };
            let mut entry = Entry::new(&placement, lane_ref, Some(envelope.clone()), false);
            entry.flags.set(EntryFlags::CLOSES_GROUP, envelope.closes_group);
            (entry.state, entry.links) = (EntryState::InFlight, lane.entries.links_of_last());
            let delivery = consumer.add_terms(entry.describe(), &queue.settings);
            let entry = entries.insert(entry);
            lane.entries.link_last(entries, entry, Entry::links);
            let slot = consumer.unsettled.insert(Unsettled::new(entry, serial, cx.now));
            let tag = Some(Tag { consumer: to, slot, serial });
            let can_settle_late = queue.can_settle_late(cx, window - index);
            (Delivery { tag, can_settle_late, ..delivery }, envelope.clone())
        });
        clients.deliver_run(client, deliveries);
    }
}
