//! Knowing after a crash which messages may have been delivered, without a flush for each delivery.
//!
//! A stored message is delivered only once the store has it as dispatchable. One that is likely to go out soon
//! is stored so from the start. Those of a backlog are recorded in groups, a little ahead of the consumers.

use super::state::{EntryFlags, Lookahead};
use super::{Queue, Queues};
use crate::context::{Context, EntryRef, LaneRef};
use crate::model::{ConsumerRef, Priority, Record};

/// At least so many messages are recorded in the lane that ran out, however many other lanes are recorded with it.
const MIN_DEPTH: u32 = 4;

impl Queue {
    /// Whether its deliveries wait for a commit.
    #[inline]
    pub fn awaits_commit(&self, cx: &Context) -> bool {
        !cx.journal.has_reached(self.awaited_commit)
    }
}

impl Queues {
    /// Whether a new message of this priority is near the front of a queue that is being consumed, or of its lane.
    pub(super) fn goes_out_soon(&mut self, cx: &Context, lane: LaneRef, priority: Priority) -> bool {
        let lane = &self.lanes[lane];
        let queue = &mut self.queues[lane.queue];
        if !queue.is_consumed() || queue.is_paused || queue.policy.ignores_groups() {
            return false;
        }
        let ahead: u64 = queue.by_priority[priority.index()..].iter().copied().map(u64::from).sum();
        let lookahead = queue.lookahead.get_or_insert_default();
        let messages = u64::from(lookahead.messages(cx.now));
        if ahead < queue.in_flight + messages {
            return true;
        }
        // Lanes take turns, so a short one beside deep ones would run out at once, and hold them all up.
        let recorded = u64::from(queue.dispatchable).saturating_sub(queue.in_flight);
        if recorded < messages && lane.waiting() < lookahead.lane_depth.into() {
            return true;
        }
        // What is ahead may be stuck. If a consumer has credit left, the first message of a lane is next.
        let next_consumer = queue.rotation.front().map(|&consumer| &self.consumers[consumer]);
        recorded < Lookahead::MAX_MESSAGES.into()
            && lane.priority().is_none()
            && next_consumer.is_some_and(|next| next.has_credit() && !next.is_held_back() && !next.is_blocked_by_client)
    }

    /// Returns true if the message may be delivered now. If not, its queue waits until it may.
    #[inline]
    pub(super) fn ensure_recorded_as_dispatchable(
        &mut self,
        cx: &mut Context,
        to: ConsumerRef,
        entry_ref: EntryRef,
    ) -> bool {
        let (entry, queue) = (&self.entries[entry_ref], &mut self.queues[self.consumers[to].queue]);
        // A session knows by its window what its client may have seen, and other FIFO subscriptions end in a crash.
        if !entry.is_stored() || queue.policy.ignores_groups() {
            return true;
        }
        if entry.has(EntryFlags::DISPATCHABLE) {
            queue.lookahead.get_or_insert_default().count_delivery(cx.now);
            return true;
        }
        if let Some(starvation) = &mut self.consumers[to].starvation {
            starvation.undo_choice();
        }
        self.record_next_as_dispatchable(cx, to, entry_ref);
        false
    }

    #[cold]
    fn record_next_as_dispatchable(&mut self, cx: &mut Context, to: ConsumerRef, first: EntryRef) {
        let (queue, own_lane) = (self.consumers[to].queue, self.entries[first].lane);
        let messages = self.queues[queue].lookahead.get_or_insert_default().messages(cx.now);
        let mut lanes = self.lanes_next_in_turn(to, messages as usize);
        lanes.retain(|&lane| lane != own_lane);
        let depth = (messages / (lanes.len() as u32 + 1)).max(1);
        let mut recorded = self.record_in_lane(cx, Some(first), depth.max(MIN_DEPTH));
        for lane in lanes {
            recorded += self.record_in_lane(cx, self.lanes[lane].cursor, depth);
        }
        self.queues[queue].dispatchable += recorded;
        let lookahead = self.queues[queue].lookahead.get_or_insert_default();
        lookahead.lane_depth = depth;
        lookahead.pause(cx.now);
        cx.journal.request_commit();
        self.queues[queue].awaited_commit = cx.journal.next_commit_point();
        self.queues_awaiting_commit.push(queue);
    }

    /// The lanes that can move now, and then those that can once their owners have settled.
    fn lanes_next_in_turn(&self, first: ConsumerRef, max: usize) -> Vec<LaneRef> {
        let queue = &self.queues[self.consumers[first].queue];
        let others = queue.consumers.iter().copied().filter(|&other| other != first).take(max);
        let owners = std::iter::once(first).chain(others).map(|owner| &self.consumers[owner]);
        let ungrouped = queue.ungrouped.iter().rev().flatten().copied();
        let owned = owners.clone().flat_map(|owner| owner.ready.iter(&self.lanes));
        let unsettled = owners.flat_map(|owner| owner.unsettled.values()).take(max);
        let in_flight = unsettled.map(|unsettled| self.entries[unsettled.entry].lane);
        let all = ungrouped.chain(owned).chain(queue.ready.iter(&self.lanes)).chain(in_flight);
        let mut lanes: Vec<_> = all.filter(|&lane| self.lanes[lane].cursor.is_some()).take(max).collect();
        lanes.sort_unstable();
        lanes.dedup();
        lanes
    }

    /// Returns how many messages it has recorded.
    fn record_in_lane(&mut self, cx: &mut Context, mut next: Option<EntryRef>, depth: u32) -> u32 {
        let mut recorded = 0;
        for _ in 0..depth {
            let Some(entry) = next else { break };
            let entry = &mut self.entries[entry];
            if entry.is_stored() && !entry.has(EntryFlags::DISPATCHABLE) && !entry.is_in_flight() {
                entry.flags.insert(EntryFlags::DISPATCHABLE);
                cx.journal.write_lazily(Record::Dispatchable(entry.seq));
                recorded += 1;
            }
            next = entry.links.next;
        }
        recorded
    }

    pub(super) fn release_queues_awaiting_commit(&mut self, cx: &Context) {
        for queue_ref in std::mem::take(&mut self.queues_awaiting_commit) {
            let Some(queue) = self.queues.get(queue_ref) else { continue };
            if queue.awaits_commit(cx) {
                self.queues_awaiting_commit.push(queue_ref);
                continue;
            }
            if let Some(lookahead) = &mut self.queues[queue_ref].lookahead {
                lookahead.resume(cx.now);
            }
            self.schedule_dispatch(queue_ref);
        }
    }
}
