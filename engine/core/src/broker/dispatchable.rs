//! Knowing after a crash which messages may have been delivered, without a flush for each delivery.
//!
//! A stored message is delivered only once the store has it as dispatchable. One that is likely to go out soon
//! is stored so from the start. Those of a backlog are recorded in portions, a little ahead of the consumers.

use super::Core;
use crate::state::{ConsumerRef, EntryRef, EntryState, Flag, LaneRef, QueueRef};
use crate::{Priority, Record};

/// For the lane that ran out, however many others share the portion.
const MIN_DEPTH: usize = 4;

impl Core {
    /// Whether a new message of this priority is near the front of a queue that is being consumed.
    pub(super) fn goes_out_soon(&mut self, lane: LaneRef, priority: Priority) -> bool {
        let at = self.lanes[lane].queue;
        let queue = &mut self.queues[at];
        if queue.consumers.len() == queue.browsers.len() || queue.is_paused || queue.is_ordinary {
            return false;
        }
        let ahead: u64 = queue.by_priority[priority.index()..].iter().copied().map(u64::from).sum();
        ahead < queue.in_flight + u64::from(queue.lookahead.get_or_insert_default().messages(self.now))
            // What is ahead may be stuck. If a consumer has credit left, this lane's first message is next.
            || (self.lanes[lane].priority().is_none()
                && self.queues[at].able.front().is_some_and(|&consumer| self.can_take_more(consumer)))
    }

    /// Whether its deliveries wait for a commit.
    pub fn awaits_commit(&self, queue: &str) -> bool {
        self.find_queue(queue).is_ok_and(|queue| self.queue_awaits_commit(queue))
    }

    pub(super) fn queue_awaits_commit(&self, at: QueueRef) -> bool {
        self.queues[at].awaited_batch > self.journal.committed
    }

    /// True if the message may be delivered now. If not, its queue waits until it may.
    #[inline]
    pub(super) fn ensure_dispatchable(&mut self, to: ConsumerRef, at: EntryRef) -> bool {
        let (entry, queue) = (&self.entries[at], &mut self.queues[self.consumers[to].queue]);
        // A session knows by its window what its client may have seen, and other ordinary subscriptions end in a crash.
        if !entry.is(Flag::Stored) || queue.is_ordinary {
            return true;
        }
        if entry.is(Flag::Dispatchable) {
            queue.lookahead.get_or_insert_default().count_delivery(self.now);
            return true;
        }
        self.consumers[to].starvation.iter_mut().for_each(|starvation| starvation.take_back());
        self.record_portion(to, at);
        false
    }

    #[cold]
    fn record_portion(&mut self, to: ConsumerRef, first: EntryRef) {
        let (at, own_lane) = (self.consumers[to].queue, self.entries[first].lane);
        let portion = self.queues[at].lookahead.get_or_insert_default().messages(self.now) as usize;
        let mut lanes = self.lanes_next_in_turn(to, portion);
        lanes.retain(|&lane| lane != own_lane);
        let depth = (portion / (lanes.len() + 1)).max(1);
        self.record_run(Some(first), depth.max(MIN_DEPTH));
        for lane in lanes {
            self.record_run(self.lanes[lane].cursor, depth);
        }
        self.journal.await_all();
        self.queues[at].awaited_batch = self.journal.open_batch();
        self.queues_awaiting_commit.push(at);
    }

    /// The lanes that can move now, and then those that can once their owners have settled.
    fn lanes_next_in_turn(&self, first: ConsumerRef, most: usize) -> Vec<LaneRef> {
        let queue = &self.queues[self.consumers[first].queue];
        let others = queue.consumers.iter().copied().filter(|&other| other != first).take(most);
        let owners = std::iter::once(first).chain(others).map(|owner| &self.consumers[owner]);
        let ungrouped = queue.ungrouped.iter().rev().flatten().copied();
        let owned = owners.clone().flat_map(|owner| owner.ready.iter(&self.lanes));
        let flights = owners.flat_map(|owner| &owner.flights).take(most);
        let in_flight = flights.map(|(_, flight)| self.entries[flight.entry].lane);
        let all = ungrouped.chain(owned).chain(queue.ready.iter(&self.lanes)).chain(in_flight);
        let mut lanes: Vec<_> = all.filter(|&lane| self.lanes[lane].cursor.is_some()).take(most).collect();
        lanes.sort_unstable();
        lanes.dedup();
        lanes
    }

    fn record_run(&mut self, mut next: Option<EntryRef>, length: usize) {
        for _ in 0..length {
            let Some(at) = next else { return };
            let entry = &mut self.entries[at];
            if entry.is(Flag::Stored) && !entry.is(Flag::Dispatchable) && entry.state != EntryState::InFlight {
                entry.set(Flag::Dispatchable);
                self.journal.write_lazily(Record::Dispatchable(entry.seq));
            }
            next = entry.links.next;
        }
    }

    pub(super) fn release_queues(&mut self) {
        for at in std::mem::take(&mut self.queues_awaiting_commit) {
            if self.queues.get(at).is_none() {
                continue;
            }
            if self.queue_awaits_commit(at) {
                self.queues_awaiting_commit.push(at);
                continue;
            }
            if let Some(lookahead) = &mut self.queues[at].lookahead {
                lookahead.resume(self.now);
            }
            self.mark_dirty(at);
        }
    }
}
