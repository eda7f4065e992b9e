//! Choosing the next message for a consumer, and delivering it.

use std::sync::Arc;

use super::Core;
use super::routing::Target;
use crate::state::{ConsumerRef, EntryRef, EntryState, Flag, Flight, Gate, Isolation, QueueRef};
use crate::view::Step;
use crate::{Affinity, Delivery, Envelope, Event, Priority, QoS, Seq, Span, Tag};

/// What a delivery takes of a client's room beyond its size, so that empty ones count too.
const CREDIT_PER_DELIVERY: u32 = 64;

impl Core {
    pub(super) fn mark_dirty(&mut self, queue: QueueRef) {
        if !std::mem::replace(&mut self.queues[queue].is_dirty, true) {
            self.dirty.push_back(queue);
        }
    }

    /// The consumer may have work, or room for more.
    pub(super) fn wake(&mut self, at: ConsumerRef) {
        let consumer = &mut self.consumers[at];
        let queue_ref = consumer.queue;
        if consumer.browser.is_none() {
            let queue = &mut self.queues[queue_ref];
            if !std::mem::replace(&mut consumer.is_able, true) {
                queue.able.push_back(at);
            }
            if !std::mem::replace(&mut consumer.is_woken, true) {
                queue.woken.push_back(at);
            }
        }
        self.mark_dirty(queue_ref);
    }

    pub(super) fn can_take_more(&self, consumer: ConsumerRef) -> bool {
        let consumer = &self.consumers[consumer];
        consumer.has_credit() && !consumer.awaits_envelopes && self.clients[consumer.client].has_room()
    }

    /// Like [`Self::can_take_more`], and a consumer that only lacks room is woken when it has some.
    pub(super) fn is_able(&mut self, at: ConsumerRef) -> bool {
        if self.can_take_more(at) {
            return true;
        }
        let consumer = &mut self.consumers[at];
        if consumer.has_credit() && !consumer.awaits_envelopes && !std::mem::replace(&mut consumer.awaits_room, true) {
            self.clients[consumer.client].awaiting_room.push_back(at);
        }
        false
    }

    pub(super) fn dispatch_queue(&mut self, at: QueueRef) {
        if !self.queues.get(at).is_some_and(|queue| queue.is_dirty) {
            return;
        }
        if self.has_due_expiry(at) || self.queue_awaits_commit(at) {
            self.queues[at].is_dirty = false;
            return;
        }
        // Serving one consumer can free work for another, so this repeats until all is still.
        loop {
            self.has_freed_work = false;
            if !self.queues[at].is_paused {
                self.serve_suspects(at);
                self.serve_in_turn(at);
            }
            while let Some(&consumer) = self.queues[at].woken.front()
                && !self.queue_awaits_commit(at)
            {
                self.serve_woken(at, consumer);
            }
            if !self.has_freed_work || self.queue_awaits_commit(at) {
                break;
            }
        }
        for index in 0..self.queues[at].browsers.len() {
            self.serve_browser(self.queues[at].browsers[index]);
        }
        if self.queues[at].settings.affinity == Affinity::Balanced && !self.queues[at].is_paused {
            self.balance(at);
        }
        self.queues[at].is_dirty = false;
        if self.queues[at].backlog.is_some() && !self.queues[at].is_deleted() {
            self.tend_backlog(at);
        }
    }

    /// While there is work that anyone may take, consumers get one message each in turn.
    fn serve_in_turn(&mut self, at: QueueRef) {
        let mut misses = 0;
        while !self.queue_awaits_commit(at) {
            let queue = &mut self.queues[at];
            if queue.ready.occupied | queue.ungrouped_ready == 0 || misses >= queue.able.len() {
                return;
            }
            let Some(consumer) = queue.able.pop_front() else { return };
            if self.is_able(consumer) {
                self.queues[at].able.push_back(consumer);
                misses = if self.serve(consumer) { 0 } else { misses + 1 };
            } else {
                self.consumers[consumer].is_able = false;
            }
        }
    }

    fn serve_woken(&mut self, at: QueueRef, consumer: ConsumerRef) {
        while !self.queues[at].is_paused && self.is_able(consumer) && self.serve(consumer) {
            if self.queue_awaits_commit(at) {
                return;
            }
        }
        self.give_up_unwanted_lanes(consumer);
        self.queues[at].woken.pop_front();
        self.consumers[consumer].is_woken = false;
        self.finish_drain(consumer);
    }

    /// Ends a drain, unless the consumer only waits for room or for the disk.
    pub(super) fn finish_drain(&mut self, at: ConsumerRef) {
        let consumer = &self.consumers[at];
        if consumer.is_draining && (!consumer.has_credit() || self.can_take_more(at)) {
            let consumer = &mut self.consumers[at];
            consumer.is_draining = false;
            consumer.delivered = consumer.delivered.max(consumer.limit);
            let (client, drained) = (consumer.client, Event::Drained(consumer.link, consumer.delivered));
            self.emit(client, drained);
        }
    }

    /// False if there is nothing for this consumer.
    fn serve(&mut self, consumer: ConsumerRef) -> bool {
        let Some(entry) = self.choose(consumer) else { return false };
        let lane = &self.lanes[self.entries[entry].lane];
        if lane.owner.is_none() && lane.group.is_some() {
            // The better owner takes what is most urgent for itself, which need not be this lane.
            let better = self.least_loaded(consumer, entry);
            if better != consumer {
                if let Some(entry) = self.choose(better) {
                    self.deliver_choice(better, entry);
                    return true;
                }
                // Looking may have moved lanes, so the first choice is made again.
                return self.choose(consumer).map(|entry| self.deliver_choice(consumer, entry)).is_some();
            }
        }
        self.deliver_choice(consumer, entry);
        true
    }

    fn deliver_choice(&mut self, consumer: ConsumerRef, entry: EntryRef) {
        if self.is_suspect(entry) {
            self.deliver_suspect(consumer, entry)
        } else {
            self.deliver(consumer, entry, false)
        }
    }

    fn choose(&mut self, at: ConsumerRef) -> Option<EntryRef> {
        let mut empty_levels = 0;
        loop {
            let unowned = self.unowned_levels_for(at, empty_levels);
            let consumer = &mut self.consumers[at];
            let queue = &self.queues[consumer.queue];
            let available = (consumer.ready.occupied | unowned | queue.ungrouped_ready) & !empty_levels;
            let max_wait = queue.settings.max_wait;
            let level = if max_wait == Span::FOREVER || (available.count_ones() <= 1 && consumer.starvation.is_none()) {
                Priority::highest(available)?
            } else {
                let waiting = |level: usize| queue.by_priority[level] > 0;
                consumer.starvation.get_or_insert_default().choose(available, waiting, max_wait, self.now)?
            };
            let may_adopt = unowned & level.bit() != 0;
            if consumer.selection.is_none() {
                let lanes = [consumer.ready.first(level), queue.ready.first(level).filter(|_| may_adopt)];
                let ungrouped = queue.ungrouped[level.index()].filter(|_| queue.ungrouped_ready & level.bit() != 0);
                let lane = lanes.into_iter().chain([ungrouped]).flatten().map(|lane| &self.lanes[lane]);
                let lane = lane.min_by_key(|lane| lane.since)?;
                let returned = lane.group.is_none().then(|| queue.first_returned(level, Seq(0)));
                return returned.flatten().into_iter().chain(lane.cursor).min_by_key(|&entry| self.entries[entry].seq);
            }
            match self.choose_selectively(at, level, may_adopt) {
                None if !self.consumers[at].awaits_envelopes => empty_levels |= level.bit(),
                chosen => return chosen,
            }
        }
    }

    /// Takes a message from where the next one to deliver is looked for.
    pub(super) fn take_from_line(&mut self, at: EntryRef) {
        let entry = &self.entries[at];
        if entry.state == EntryState::Returned {
            self.queues[self.lanes[entry.lane].queue].returned.remove(&(entry.priority(), entry.seq));
        } else if self.lanes[entry.lane].cursor == Some(at) {
            self.advance_cursor(entry.lane);
        }
    }

    /// Does nothing if the queue has to wait for a commit first.
    pub(super) fn deliver(&mut self, to: ConsumerRef, at: EntryRef, is_suspect: bool) {
        if !self.ensure_dispatchable(to, at) {
            return;
        }
        let lane_ref = self.entries[at].lane;
        self.leave_spot(lane_ref);
        if self.lanes[lane_ref].owner.is_none() && self.lanes[lane_ref].group.is_some() {
            self.adopt(lane_ref, to);
        }
        self.take_from_line(at);
        self.trace(at, Step::Delivered, Some(to), None);
        let mut delivery = self.describe(to, at);
        let serial = self.count();

        let (entry, lane, consumer) = (&mut self.entries[at], &mut self.lanes[lane_ref], &mut self.consumers[to]);
        let queue = &mut self.queues[lane.queue];
        entry.state = EntryState::InFlight;
        lane.remove_waiting(entry.priority());
        lane.in_flight += 1;
        queue.in_flight += 1;
        queue.counts.delivered += 1;
        if lane.group.is_some() {
            delivery.first_for_owner = std::mem::replace(&mut lane.last_served, consumer.serial) != consumer.serial;
            if (is_suspect && consumer.isolation != Isolation::Lifted) || entry.is(Flag::ClosesGroup) {
                lane.gate = Gate::Barrier;
            }
        }
        let envelope = entry.envelope.clone();
        let is_from_dead_letters = queue.takes_dead_letters();
        if queue.is_session() && delivery.qos == QoS::AtMostOnce {
            self.unlink(at);
        } else {
            if consumer.flights.is_empty() {
                consumer.progress_at = self.now;
            }
            consumer.holds_suspect |= is_suspect;
            self.memory.add(crate::memory::Category::Indexes, crate::cost::FLIGHT);
            let flight = consumer.flights.insert(Flight { entry: at, serial, is_suspect, is_enlisted: false }) as u32;
            delivery.tag = Some(Tag { consumer: to, flight, serial });
            if consumer.ack_timer.is_none() {
                self.watch_progress(to);
            }
        }
        if is_from_dead_letters && let Some(envelope) = &envelope {
            self.allow_resend(envelope);
        }
        self.send(to, delivery, envelope);
        self.refresh(lane_ref);
    }

    #[inline]
    pub(super) fn describe(&self, to: ConsumerRef, entry: EntryRef) -> Delivery {
        let (delivery, consumer) = (self.describe_entry(entry), &self.consumers[to]);
        let stamp_group = self.queues[consumer.queue].settings.stamp_groups;
        Delivery { link: consumer.link, stamp_group, qos: delivery.qos.min(consumer.qos), ..delivery }
    }

    #[inline]
    pub(super) fn describe_entry(&self, entry: EntryRef) -> Delivery {
        let entry = &self.entries[entry];
        let attempts = entry.is(Flag::Attempted).then(|| self.attempts.get(&entry.seq)).flatten();
        let ids = entry.is(Flag::Identified).then(|| self.subscription_ids.get(&entry.seq)).flatten();
        let was_seen = entry.is(Flag::Attempted) && self.queues[self.lanes[entry.lane].queue].is_session();
        Delivery {
            seq: entry.seq,
            number: entry.number(),
            delivery_count: attempts.map_or(was_seen.into(), |attempts| attempts.delivery_count),
            byte_credit: entry.size.saturating_add(CREDIT_PER_DELIVERY),
            qos: entry.qos(),
            retain: entry.is(Flag::Retain),
            subscription_ids: ids.cloned().flatten(),
            remark: attempts.and_then(|attempts| attempts.remark.clone()),
            ..Delivery::default()
        }
    }

    /// Delivers at QoS 0 to a session in which nothing waits, which needs no place in its queue.
    pub(super) fn hand_straight_to(&mut self, to: ConsumerRef, target: &Target, envelope: &Arc<Envelope>) -> bool {
        if !self.can_take_more(to) {
            return false;
        }
        let delivery = Delivery {
            link: self.consumers[to].link,
            byte_credit: envelope.size().saturating_add(CREDIT_PER_DELIVERY),
            retain: target.retain,
            subscription_ids: target.ids.clone(),
            ..Delivery::default()
        };
        self.send(to, delivery, Some(envelope.clone()));
        true
    }

    pub(super) fn send(&mut self, to: ConsumerRef, delivery: Delivery, envelope: Option<Arc<Envelope>>) {
        let consumer = &mut self.consumers[to];
        consumer.delivered += 1;
        consumer.is_drain_empty = false;
        let id = consumer.client;
        let client = &mut self.clients[id];
        client.byte_credit -= i64::from(delivery.byte_credit);
        client.window -= i64::from(delivery.qos > QoS::AtMostOnce);
        self.stats.delivered += 1;
        let event = match envelope {
            Some(envelope) => Event::deliver(delivery, envelope),
            None => Event::Fetch(delivery),
        };
        self.emit(id, event);
    }
}
