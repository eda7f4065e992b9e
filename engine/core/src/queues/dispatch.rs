//! Choosing which consumer gets which message next.

use super::state::Consumer;
use super::{Queue, Queues};
use crate::clients::Clients;
use crate::context::{Context, EntryRef, QueueRef};
use crate::model::{Affinity, ClientId, ConsumerRef, Event, Priority, Seq, Span};

#[inline(always)]
pub(super) fn choose_level(cx: &Context, queue: &Queue, consumer: &mut Consumer, available: u16) -> Option<Priority> {
    let (max_wait, has_no_choice) = (queue.settings.max_wait, available & available.wrapping_sub(1) == 0);
    if max_wait == Span::FOREVER || (has_no_choice && consumer.starvation.is_none()) {
        return Priority::highest(available);
    }
    consumer.starvation.get_or_insert_default().choose(available, &queue.by_priority, max_wait, cx.now)
}

impl Queues {
    /// Something in the queue may have become deliverable.
    pub fn schedule_dispatch(&mut self, queue_ref: QueueRef) {
        let queue = &mut self.queues[queue_ref];
        if !queue.needs_dispatch {
            queue.needs_dispatch = true;
            self.to_dispatch.push_back(queue_ref);
        }
    }

    pub fn needs_dispatch(&self) -> bool {
        !self.to_dispatch.is_empty()
    }

    /// The consumer may have work, or credit for more.
    pub(super) fn wake(&mut self, consumer_ref: ConsumerRef) {
        let consumer = &mut self.consumers[consumer_ref];
        let queue_ref = consumer.queue;
        if consumer.browser.is_none() && !consumer.has_left {
            let queue = &mut self.queues[queue_ref];
            if !consumer.is_in_rotation {
                consumer.is_in_rotation = true;
                queue.rotation.push_back(consumer_ref);
                queue.fewest_lanes = queue.fewest_lanes.min(consumer.owned_count);
            }
            if !consumer.is_woken {
                consumer.is_woken = true;
                queue.woken.push_back(consumer_ref);
            }
        }
        self.schedule_dispatch(queue_ref);
    }

    /// Wakes the consumers that have waited for their client's credit, if it has some again.
    pub fn wake_unblocked(&mut self, clients: &mut Clients, client: ClientId) {
        let Some(unblocked) = clients.take_unblocked_consumers(client) else { return };
        for consumer in unblocked {
            self.consumers[consumer].is_blocked_by_client = false;
            self.wake(consumer);
        }
    }

    #[inline]
    pub(super) fn can_take_more(&self, clients: &Clients, consumer: ConsumerRef) -> bool {
        let consumer = &self.consumers[consumer];
        let client = &clients[consumer.client];
        consumer.has_credit()
            && !consumer.is_held_back()
            && client.has_credit()
            && consumer.credit_pool().is_none_or(|pool| client.has_credit_in(pool))
    }

    /// This is [`Self::can_take_more`], and a consumer that only lacks its client's credit is woken when that comes.
    pub(super) fn check_credit(&mut self, clients: &mut Clients, consumer_ref: ConsumerRef) -> bool {
        if self.can_take_more(clients, consumer_ref) {
            return true;
        }
        let consumer = &mut self.consumers[consumer_ref];
        if consumer.has_credit() && !consumer.is_held_back() && !consumer.is_blocked_by_client {
            consumer.is_blocked_by_client = true;
            clients.block_consumer(consumer.client, consumer_ref);
        }
        false
    }

    /// Delivers all that can be delivered, in every queue where something has changed.
    pub fn dispatch(&mut self, cx: &mut Context, clients: &mut Clients) {
        while let Some(queue) = self.to_dispatch.pop_front() {
            if self.queues.get(queue).is_some_and(|queue| queue.needs_dispatch) {
                self.dispatch_queue(cx, clients, queue);
            }
        }
    }

    fn dispatch_queue(&mut self, cx: &mut Context, clients: &mut Clients, queue_ref: QueueRef) {
        let queue = &mut self.queues[queue_ref];
        // Each of these schedules the queue again when it ends.
        if (queue.has_due_expiry(cx.now) && !cx.awaits_clients())
            || queue.awaits_commit(cx)
            || queue.leaving_consumers > 0
        {
            queue.needs_dispatch = false;
            return;
        }
        // Serving one consumer can free work for another, so this repeats until nothing moves.
        loop {
            self.has_freed_work = false;
            if !self.queues[queue_ref].is_paused {
                self.serve_suspects(cx, clients, queue_ref);
                self.serve_fifo(cx, clients, queue_ref);
                self.serve_in_rotation(cx, clients, queue_ref);
            }
            while let Some(&consumer) = self.queues[queue_ref].woken.front()
                && !self.queues[queue_ref].awaits_commit(cx)
            {
                self.serve_woken(cx, clients, queue_ref, consumer);
            }
            if !self.has_freed_work || self.queues[queue_ref].awaits_commit(cx) {
                break;
            }
        }
        for index in 0..self.queues[queue_ref].browsers.len() {
            self.serve_browser(cx, clients, self.queues[queue_ref].browsers[index]);
        }
        let queue = &self.queues[queue_ref];
        if queue.settings.affinity == Affinity::Balanced && !queue.is_paused {
            self.balance(cx, clients, queue_ref);
        }
        let queue = &mut self.queues[queue_ref];
        queue.needs_dispatch = false;
        if queue.backlog.is_some() && !queue.is_deleted() {
            self.maintain_backlog(cx, clients, queue_ref);
        }
        self.keep_length(cx, queue_ref);
    }

    /// While there is work that anyone may take, the consumers get one message each in turn.
    fn serve_in_rotation(&mut self, cx: &mut Context, clients: &mut Clients, queue_ref: QueueRef) {
        let mut misses = 0;
        loop {
            let queue = &self.queues[queue_ref];
            let has_unowned_work = queue.ready.levels() | queue.ungrouped_ready != 0;
            if !has_unowned_work || misses >= queue.rotation.len() || queue.awaits_commit(cx) {
                return;
            }
            if self.deliver_ungrouped_run(cx, clients, queue_ref) {
                misses = 0;
                continue;
            }
            let Some(consumer) = self.queues[queue_ref].rotation.pop_front() else { return };
            if self.check_credit(clients, consumer) {
                self.queues[queue_ref].rotation.push_back(consumer);
                misses = if self.serve_one(cx, clients, consumer) { 0 } else { misses + 1 };
            } else {
                self.consumers[consumer].is_in_rotation = false;
            }
        }
    }

    fn serve_woken(&mut self, cx: &mut Context, clients: &mut Clients, queue: QueueRef, consumer: ConsumerRef) {
        self.serve_own_lanes(cx, clients, consumer);
        if self.queues[queue].awaits_commit(cx) {
            return;
        }
        while !self.queues[queue].is_paused
            && self.check_credit(clients, consumer)
            && self.serve_one(cx, clients, consumer)
        {
            if self.queues[queue].awaits_commit(cx) {
                return;
            }
        }
        if self.consumers[consumer].is_standby {
            self.release_ready_lanes(cx, consumer);
        }
        self.release_unwanted_lanes(cx, consumer);
        self.queues[queue].woken.pop_front();
        self.consumers[consumer].is_woken = false;
        self.finish_drain(clients, consumer);
    }

    /// While all ready lanes have owners, a consumer without a selector has only its own to choose from.
    #[inline]
    fn serve_own_lanes(&mut self, cx: &mut Context, clients: &mut Clients, to: ConsumerRef) {
        while self.can_take_more(clients, to) {
            let consumer = &self.consumers[to];
            let queue = &self.queues[consumer.queue];
            let has_only_own = queue.ready.levels() | queue.ungrouped_ready == 0 && consumer.selection.is_none();
            let may_deliver = has_only_own && !queue.is_paused && !queue.awaits_commit(cx);
            if !may_deliver || consumer.ready.levels() == 0 || !self.deliver_from_own_lanes(cx, clients, to) {
                return;
            }
        }
    }

    /// Ends a drain, unless the consumer only waits for its client's credit or the broker holds it back.
    pub(super) fn finish_drain(&mut self, clients: &mut Clients, consumer_ref: ConsumerRef) {
        let consumer = &self.consumers[consumer_ref];
        let is_served = || !consumer.has_credit() || consumer.is_standby || self.can_take_more(clients, consumer_ref);
        if !consumer.is_draining || !is_served() {
            return;
        }
        self.consumers[consumer_ref].is_draining = false;
        if self.is_any_part_draining(clients, consumer_ref) {
            return;
        }
        let consumer = &mut self.consumers[consumer_ref];
        consumer.delivered = consumer.delivered.max(consumer.delivery_limit);
        clients.push_event(consumer.client, Event::Drained(consumer.link, consumer.delivered));
        self.share_delivery_count(clients, consumer_ref);
    }

    /// Returns false if there is nothing for this consumer.
    fn serve_one(&mut self, cx: &mut Context, clients: &mut Clients, mut consumer: ConsumerRef) -> bool {
        let Some(mut entry) = self.choose(cx, consumer) else { return false };
        let lane = &self.lanes[self.entries[entry].lane];
        let better = match lane.owner {
            None if lane.is_grouped() => self.least_loaded(cx, clients, consumer, entry),
            None if self.queues[lane.queue].has_priorities => self.most_preferred(cx, clients, consumer, entry),
            _ => consumer,
        };
        if better != consumer {
            // The better one takes what is most urgent for itself, which need not be this lane. Looking may
            // move lanes, so if it finds nothing the first choice is made again.
            if let Some(its_choice) = self.choose(cx, better) {
                (consumer, entry) = (better, its_choice);
            } else if let Some(again) = self.choose(cx, consumer) {
                entry = again;
            } else {
                return false;
            }
        }
        self.deliver_chosen(cx, clients, consumer, entry);
        true
    }

    #[inline(always)]
    pub(super) fn deliver_chosen(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        consumer: ConsumerRef,
        entry: EntryRef,
    ) {
        if self.is_suspect(entry) {
            self.deliver_suspect(cx, clients, consumer, entry);
        } else {
            self.deliver(cx, clients, consumer, entry, false);
        }
    }

    /// Picks a priority, and at that priority the lane that has been ready longest.
    fn choose(&mut self, cx: &mut Context, consumer_ref: ConsumerRef) -> Option<EntryRef> {
        // A selector may want nothing at a level, and then the next level is tried.
        let mut unwanted_levels = 0;
        loop {
            let unowned = self.unowned_levels_for(cx, consumer_ref, unwanted_levels);
            let consumer = &mut self.consumers[consumer_ref];
            let queue = &self.queues[consumer.queue];
            let available = (consumer.ready.levels() | unowned | queue.ungrouped_ready) & !unwanted_levels;
            let level = choose_level(cx, queue, consumer, available)?;
            let may_take_unowned = unowned & level.bit() != 0;
            if consumer.selection.is_none() {
                return self.choose_at_level(consumer_ref, level, may_take_unowned);
            }
            let chosen = self.choose_selectively(cx, consumer_ref, level, may_take_unowned);
            if chosen.is_some() || self.consumers[consumer_ref].is_suspended {
                return chosen;
            }
            unwanted_levels |= level.bit();
        }
    }

    #[inline]
    fn choose_at_level(&self, consumer: ConsumerRef, level: Priority, may_take_unowned: bool) -> Option<EntryRef> {
        let consumer = &self.consumers[consumer];
        let queue = &self.queues[consumer.queue];
        let own = consumer.ready.first(level);
        let unowned = if may_take_unowned { queue.ready.first(level) } else { None };
        let ungrouped = if queue.ungrouped_ready & level.bit() != 0 { queue.ungrouped[level.index()] } else { None };
        let candidates = [own, unowned, ungrouped].into_iter().flatten();
        let lane = candidates.map(|lane| &self.lanes[lane]).min_by_key(|lane| lane.since)?;
        if lane.is_grouped() {
            return lane.cursor;
        }
        let returned = queue.first_returned(level, Seq(0));
        returned.into_iter().chain(lane.cursor).min_by_key(|&entry| self.entries[entry].seq)
    }
}
