//! Messages with nothing special about them go out in runs, with one look at the credit and the settings.
//!
//! All of a run are put in flight before the first is sent, so that the waits for their envelopes overlap.
//! This leaves all as it would be after [`Queues::deliver`] had been called for each.

use std::sync::Arc;

use super::dispatch::choose_level;
use super::state::{Entry, EntryFlags, EntryState, Lane, LaneStatus, Unsettled};
use super::{Queue, QueuePolicy, Queues};
use crate::clients::{Clients, Credit};
use crate::context::{Context, EntryRef, LaneRef, QueueRef};
use crate::model::{Category, ConsumerRef, Delivery, Envelope, Priority, Tag};

/// So many entries and envelopes stay in the CPU's nearest cache.
const MAX_RUN: u64 = 64;

/// A message that is in flight, and has yet to be sent.
pub(super) struct Outgoing {
    entry: EntryRef,
    serial: u64,
    first_for_owner: bool,
    envelope: Option<Arc<Envelope>>,
}

impl Queue {
    fn delivers_in_runs(&self, cx: &Context) -> bool {
        // A consumer is throttled once the memory is used up, which no run may bring about.
        !self.takes_dead_letters() && !cx.tracer.is_on() && cx.memory.free() > MAX_RUN * Unsettled::BYTES
    }

    /// Whether the message has no history, and needs no commit before it goes out.
    #[inline(always)]
    fn is_due(&self, cx: &Context, entry: &Entry) -> bool {
        entry.state == EntryState::Waiting
            && entry.is_plain()
            && (!entry.is_stored() || cx.journal.is_committed(entry.seq))
    }

    #[inline(always)]
    fn fits_in_run(&self, cx: &Context, entry: &Entry) -> bool {
        self.is_due(cx, entry)
            && entry.envelope.is_some()
            && (!entry.is_stored() || entry.has(EntryFlags::DISPATCHABLE) || self.policy.ignores_groups())
            && !self.is_at_most_once(entry.qos())
    }

    /// The entry must be the lane's cursor.
    #[inline(always)]
    fn take_for_run(&mut self, cx: &mut Context, lane: &mut Lane, (key, entry): (EntryRef, &mut Entry)) -> Outgoing {
        entry.envelope.iter().for_each(Envelope::prefetch_for_delivery);
        if entry.is_stored() && !self.policy.ignores_groups() {
            self.lookahead.get_or_insert_default().count_delivery(cx.now);
        }
        self.count_as_in_flight(lane, entry);
        lane.cursor = entry.links.next;
        Outgoing { entry: key, serial: cx.next_serial(), first_for_owner: false, envelope: None }
    }
}

impl Queues {
    /// Serves a consumer that has only its own lanes to choose from. Returns false if it has nothing left in them.
    #[inline]
    pub(super) fn deliver_from_own_lanes(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef) -> bool {
        let queue_ref = self.consumers[to].queue;
        let queue = &self.queues[queue_ref];
        let is_in_turns = queue.policy == QueuePolicy::Shared && self.consumers[to].is_in_rotation;
        let credit =
            if is_in_turns && queue.delivers_in_runs(cx) { self.credit_for_run(clients, to) } else { Credit::NONE };
        let (mut run, mut bytes, mut single) = (std::mem::take(&mut self.outgoing), 0, None);
        loop {
            let (consumer, queue) = (&mut self.consumers[to], &mut self.queues[queue_ref]);
            let Some(level) = choose_level(cx, queue, consumer, consumer.ready.levels()) else { break };
            let Some(lane_ref) = consumer.ready.first(level) else { break };
            let lane = &mut self.lanes[lane_ref];
            let Some(entry_ref) = lane.cursor else { break };
            let entry = &mut self.entries[entry_ref];
            if credit.is_spent() || !queue.fits_in_run(cx, entry) {
                single = Some(entry_ref);
                break;
            }
            bytes += u64::from(entry.size);
            let first_for_owner = std::mem::replace(&mut lane.last_served, consumer.serial) != consumer.serial;
            run.push(Outgoing { first_for_owner, ..queue.take_for_run(cx, lane, (entry_ref, entry)) });
            self.end_turn_of_lane(cx, to, lane_ref, level);
            if !credit.lasts_after(run.len() as u64, bytes) {
                break;
            }
        }
        let has_sent = !run.is_empty();
        if has_sent {
            self.close_run(cx, queue_ref, &mut run);
            self.send_run(cx, clients, to, &mut run);
            run.clear();
        }
        self.outgoing = run;
        if let Some(entry) = single {
            self.deliver_chosen(cx, clients, to, entry);
        }
        has_sent || single.is_some()
    }

    /// A ready lane has just put a plain message in flight. Nothing else held it back, so mostly it now waits for that
    /// one or goes to the end of the line, which saves an [`Self::update_lane`].
    #[inline(always)]
    fn end_turn_of_lane(&mut self, cx: &mut Context, owner: ConsumerRef, lane_ref: LaneRef, level: Priority) {
        self.prefetch_lanes_after(&self.lanes[lane_ref]);
        let (lane, consumer) = (&mut self.lanes[lane_ref], &mut self.consumers[owner]);
        let (queue, links) = (&self.queues[lane.queue], std::mem::take(&mut lane.status_links));
        lane.status = LaneStatus::Blocked;
        let stays_blocked = lane.stays_blocked(queue.settings.group_in_flight);
        let is_ready = !stays_blocked && lane.cursor.is_some_and(|next| queue.is_due(cx, &self.entries[next]));
        let next_level = lane.priority().filter(|_| is_ready);
        if let Some(level) = next_level {
            (lane.status, lane.since) = (LaneStatus::Ready(level), cx.next_serial());
        }
        consumer.ready.remove(&mut self.lanes, level, links);
        match next_level {
            Some(level) => consumer.ready.insert(&mut self.lanes, level, lane_ref, None),
            None if stays_blocked => {}
            None => self.update_lane(cx, lane_ref),
        }
    }

    /// While all that is ready is ungrouped and of one priority, this deals it to the consumers in turn.
    /// Returns false, having done nothing, if the next message has to go out singly.
    #[inline]
    pub(super) fn deliver_ungrouped_run(&mut self, cx: &mut Context, clients: &mut Clients, from: QueueRef) -> bool {
        let Some((lane_ref, credit)) = self.plan_ungrouped_run(cx, clients, from) else { return false };
        let (queue, lane) = (&mut self.queues[from], &mut self.lanes[lane_ref]);
        let (mut run, mut bytes) = (std::mem::take(&mut self.outgoing), 0);
        while credit.lasts_after(run.len() as u64, bytes)
            && let Some(next) = lane.cursor
            && let entry = &mut self.entries[next]
            && queue.fits_in_run(cx, entry)
        {
            bytes += u64::from(entry.size);
            run.push(queue.take_for_run(cx, lane, (next, entry)));
        }
        let per_turn = if queue.rotation.len() == 1 { run.len() } else { 1 };
        self.close_run(cx, from, &mut run);
        for turn in run.chunks_mut(per_turn) {
            let rotation = &mut self.queues[from].rotation;
            let to = rotation.pop_front().expect("the run was planned for its consumers");
            rotation.push_back(to);
            self.send_run(cx, clients, to, turn);
        }
        run.clear();
        self.outgoing = run;
        self.finish_ungrouped_run(cx, lane_ref);
        true
    }

    /// The credit is the least among those who get some of the run, so it holds even if they share a connection.
    #[inline]
    fn plan_ungrouped_run(&self, cx: &Context, clients: &Clients, from: QueueRef) -> Option<(LaneRef, Credit)> {
        let queue = &self.queues[from];
        let has_no_choice = queue.ungrouped_ready.is_power_of_two()
            && queue.ready.levels() == 0
            && queue.returned.is_empty()
            && !queue.has_priorities;
        if !has_no_choice || queue.rotation.is_empty() || !queue.delivers_in_runs(cx) {
            return None;
        }
        let lane = queue.ungrouped[Priority::highest(queue.ungrouped_ready)?.index()]?;
        let first = Some(&self.entries[self.lanes[lane].cursor?]).filter(|first| queue.fits_in_run(cx, first))?;
        let mut credit = Credit::UNLIMITED.at_most(queue.waiting());
        for (turn, &to) in (0..).zip(&queue.rotation) {
            let (consumer, own) = (&self.consumers[to], self.credit_for_run(clients, to));
            let has_choice = consumer.ready.levels() != 0
                || consumer.starvation.as_ref().is_some_and(|levels| levels.has_passed_over_any());
            if has_choice || !credit.min(own).lasts_after(turn, turn * u64::from(first.size)) {
                credit = credit.at_most(turn);
                break;
            }
            credit = credit.min(own);
        }
        (!credit.is_spent()).then_some((lane, credit))
    }

    #[inline]
    fn credit_for_run(&self, clients: &Clients, to: ConsumerRef) -> Credit {
        let consumer = &self.consumers[to];
        let is_plain = consumer.selection.is_none()
            && consumer.part.is_none()
            && !self.queues[consumer.queue].is_at_most_once(consumer.qos);
        if !is_plain || !consumer.has_credit() || consumer.is_held_back() {
            return Credit::NONE;
        }
        clients[consumer.client].credit(consumer.credit_pool()).at_most(consumer.credit().min(MAX_RUN))
    }

    /// Counts the run as delivered, and gets the envelopes.
    fn close_run(&mut self, cx: &mut Context, queue: QueueRef, run: &mut [Outgoing]) {
        let (queue, count) = (&mut self.queues[queue], run.len() as u64);
        cx.memory.add(Category::Indexes, count * Unsettled::BYTES);
        cx.stats.delivered += count;
        queue.counts.delivered += count;
        if queue.has_max_length() {
            cx.note_freed_space();
        }
        // Counting a reference waits for all earlier writes, so all are counted before any event is written.
        for outgoing in run {
            outgoing.envelope = self.entries[outgoing.entry].envelope.clone();
        }
    }

    #[inline(always)]
    fn send_run(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef, run: &mut [Outgoing]) {
        let consumer = &mut self.consumers[to];
        let (settings, client) = (&self.queues[consumer.queue].settings, consumer.client);
        for temporary in run.iter().filter_map(|outgoing| outgoing.envelope.as_ref()?.may_answer_to()) {
            clients.allow_answer(cx, client, temporary);
        }
        if let Some(pool) = consumer.credit_pool() {
            clients.use_pool_credit(client, pool, run.len() as u64);
        }
        if consumer.unsettled.is_empty() {
            consumer.progress_at = cx.now;
        }
        consumer.delivered += run.len() as u64;
        consumer.is_drain_empty = false;
        let deliveries = run.iter_mut().map(|&mut Outgoing { entry, serial, first_for_owner, ref mut envelope }| {
            let slot = consumer.unsettled.insert(Unsettled::new(entry, serial, cx.now));
            let (tag, delivery) = (Some(Tag { consumer: to, slot, serial }), self.entries[entry].describe());
            let delivery = Delivery { tag, first_for_owner, ..consumer.add_terms(delivery, settings) };
            (delivery, envelope.take().expect("only a message in memory is part of a run"))
        });
        clients.deliver_run(client, deliveries);
        if consumer.progress_timer.is_none() {
            self.watch_progress(cx, to);
        }
    }

    /// Moves the cursor past any messages that a selector has taken out of turn, and gives the lane its next turn.
    pub(super) fn finish_ungrouped_run(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        if self.lanes[lane_ref].cursor.is_some_and(|next| self.entries[next].state != EntryState::Waiting) {
            self.advance_cursor(lane_ref);
        }
        self.clear_status(cx, lane_ref);
        self.update_lane(cx, lane_ref);
    }
}
