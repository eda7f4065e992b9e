//! A lane's status: ready to be delivered from, blocked, or idle.

use super::state::{Barrier, EntryFlags, EntryState, Lane, LaneStatus};
use super::{QueuePolicy, Queues};
use crate::context::{Context, EntryRef, LaneRef, QueueRef};
use crate::model::{Affinity, Category, LaneNumber, Name, Priority, Record, Seq, lane_key};

impl Queues {
    /// Finds or creates the lane of a group. Without a group, there is a lane for each priority.
    #[inline(always)]
    pub(super) fn lane_for(
        &mut self,
        cx: &mut Context,
        queue_ref: QueueRef,
        group: Option<&Name>,
        priority: Priority,
    ) -> LaneRef {
        let queue = &self.queues[queue_ref];
        let existing = match group {
            Some(group) => queue.lanes.get(&self.lanes, group),
            None => queue.ungrouped[priority.index()],
        };
        let Some(lane) = existing else { return self.add_lane(cx, queue_ref, group, priority) };
        if self.lanes[lane].is_nameless {
            self.name_lane(cx, lane, group);
        }
        lane
    }

    #[inline(never)]
    fn add_lane(&mut self, cx: &mut Context, queue_ref: QueueRef, group: Option<&Name>, priority: Priority) -> LaneRef {
        let queue = &mut self.queues[queue_ref];
        let slot = queue.lane_slots.vacant_entry();
        let lane = Lane::new(queue_ref, slot.key() as u32, group.cloned());
        cx.memory.add(Category::Lanes, lane.memory_cost());
        let lane = *slot.insert(self.lanes.insert(lane));
        if let Some(group) = group {
            queue.lanes.insert(group, lane);
        } else {
            queue.ungrouped[priority.index()] = Some(lane);
        }
        lane
    }

    #[cold]
    fn name_lane(&mut self, cx: &mut Context, lane: LaneRef, group: Option<&Name>) {
        let lane = &mut self.lanes[lane];
        cx.memory.remove(Category::IdleLanes, lane.memory_cost());
        (lane.group, lane.is_nameless) = (group.cloned(), false);
        cx.memory.add(Category::IdleLanes, lane.memory_cost());
    }

    /// Gives a lane the status that follows from its state. A change to a lane ends here, unless its outcome is known.
    pub(super) fn update_lane(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        let mut lane = &self.lanes[lane_ref];
        let mut queue = &self.queues[lane.queue];
        let mut cursor = lane.cursor.map(|cursor| &self.entries[cursor]);
        let may_move = lane.must_rewind
            || lane.barrier != Barrier::None
            || lane.is_borrowed
            || queue.settings.affinity == Affinity::Balanced;
        if lane.is_grouped() && (may_move || cursor.is_some_and(|next| next.has(EntryFlags::ATTEMPTED))) {
            self.apply_barrier_and_retry(cx, lane_ref);
            lane = &self.lanes[lane_ref];
            (queue, cursor) = (&self.queues[lane.queue], lane.cursor.map(|cursor| &self.entries[cursor]));
        }
        let before = lane.status;
        let Some(level) = lane.priority() else {
            let is_idle = lane.in_flight == 0 && lane.is_grouped() && !lane.is_parked;
            if before != LaneStatus::Blocked && !(is_idle && before == LaneStatus::Idle) {
                self.clear_status(cx, lane_ref);
            }
            if is_idle && before != LaneStatus::Idle {
                self.make_idle(cx, lane_ref);
            }
            return;
        };
        let next = if lane.is_grouped() {
            let is_stopped = lane.is_held() || lane.is_at_limit(queue.settings.group_in_flight);
            cursor.filter(|next| !is_stopped && next.state == EntryState::Waiting)
        } else {
            queue.first_returned(level, Seq(0)).map(|returned| &self.entries[returned]).or(cursor)
        };
        let Some(next) = next else { return self.clear_status(cx, lane_ref) };
        if next.is_stored() && !cx.journal.is_committed(next.seq) {
            self.await_commit(lane_ref);
            return self.clear_status(cx, lane_ref);
        }
        let turn = (queue.policy == QueuePolicy::ByArrival).then_some(next.seq.0);
        if before != LaneStatus::Ready(level) || turn.is_some_and(|turn| turn != lane.since) {
            if before != LaneStatus::Blocked {
                self.clear_status_inline(cx, lane_ref);
            }
            self.make_ready(lane_ref, level, turn.unwrap_or_else(|| cx.next_serial()));
        }
    }

    /// Does for a group's lane what few need before their status can be told.
    #[inline(never)]
    fn apply_barrier_and_retry(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        if self.lanes[lane_ref].in_flight == 0 {
            self.pass_barrier(cx, lane_ref);
        }
        // A lane's wait ends when the message that caused it goes, and the next message may have a wait of its own.
        let lane = &self.lanes[lane_ref];
        if let Some(next) = lane.cursor
            && self.entries[next].has(EntryFlags::ATTEMPTED)
            && !lane.must_rewind
        {
            self.begin_retry_wait(cx, lane_ref, self.attempts_of(next).retry_at);
        }
    }

    /// Nothing of the lane is in flight, so it may now rewind and change its owner.
    fn pass_barrier(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        let lane = &mut self.lanes[lane_ref];
        if lane.must_rewind {
            lane.must_rewind = false;
            lane.cursor = lane.entries.head;
        }
        let barrier = std::mem::replace(&mut lane.barrier, Barrier::None);
        if barrier == Barrier::Release {
            lane.last_served = 0;
        }
        let is_balanced = self.queues[lane.queue].settings.affinity == Affinity::Balanced;
        if is_balanced || lane.is_borrowed || barrier == Barrier::Release {
            self.unassign(cx, lane_ref);
        } else if barrier == Barrier::Handover {
            let receiver = self.handovers.get(&lane_ref).copied();
            self.unassign(cx, lane_ref);
            if let Some(receiver) = receiver {
                self.assign(cx, lane_ref, receiver);
            }
        }
    }

    /// Whether a message may be shown to a client. If it is not yet committed, its lane is updated when it is.
    pub(super) fn check_committed(&mut self, cx: &Context, entry: EntryRef) -> bool {
        let entry = &self.entries[entry];
        let is_committed = !entry.is_stored() || cx.journal.is_committed(entry.seq);
        if !is_committed {
            self.await_commit(entry.lane);
        }
        is_committed
    }

    fn await_commit(&mut self, lane: LaneRef) {
        if !std::mem::replace(&mut self.lanes[lane].awaits_commit, true) {
            self.lanes_awaiting_commit.push(lane);
        }
    }

    /// Updates the lanes and queues that have waited for the commit that has just ended.
    pub fn committed(&mut self, cx: &mut Context) {
        for lane in std::mem::take(&mut self.lanes_awaiting_commit) {
            if self.lanes.get(lane).is_some_and(|lane| lane.awaits_commit) {
                self.lanes[lane].awaits_commit = false;
                self.schedule_dispatch(self.lanes[lane].queue);
                self.update_lane(cx, lane);
            }
        }
        self.release_queues_awaiting_commit(cx);
        self.resume_forwarding_after_commit(cx);
    }

    #[inline]
    fn make_ready(&mut self, lane_ref: LaneRef, level: Priority, turn: u64) {
        let lane = &mut self.lanes[lane_ref];
        let (queue_ref, owner) = (lane.queue, lane.owner);
        let queue = &mut self.queues[queue_ref];
        lane.status = LaneStatus::Ready(level);
        lane.since = turn;
        if !lane.is_grouped() {
            queue.ungrouped_ready |= level.bit();
            return self.schedule_dispatch(queue_ref);
        }
        let mut next = None;
        if queue.policy == QueuePolicy::ByArrival {
            next = queue.ready_by_arrival.range((owner, turn)..=(owner, u64::MAX)).next().map(|(_, lane)| *lane);
            queue.ready_by_arrival.insert((owner, turn), lane_ref);
        }
        if let Some(owner) = owner {
            let consumer = &mut self.consumers[owner];
            consumer.ready.insert(&mut self.lanes, level, lane_ref, next);
            if let Some(selection) = &mut consumer.selection {
                selection.untested.push(lane_ref);
            }
            if !(consumer.is_woken && consumer.is_in_rotation && queue.needs_dispatch) {
                self.wake(owner);
            }
            return;
        }
        queue.ready.insert(&mut self.lanes, level, lane_ref, next);
        if next.is_some() {
            self.move_selections_before(lane_ref, level);
        }
        self.schedule_dispatch(queue_ref);
    }

    /// Takes a lane out of the list that its status has put it in, which leaves it blocked.
    pub(super) fn clear_status(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        self.clear_status_inline(cx, lane_ref);
    }

    /// This is for the busy callers, which have just looked the lane up.
    #[inline(always)]
    pub(super) fn clear_status_inline(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        let lane = &mut self.lanes[lane_ref];
        let level = match std::mem::replace(&mut lane.status, LaneStatus::Blocked) {
            LaneStatus::Blocked => return,
            LaneStatus::Idle => return self.idle_lanes.remove(cx, &mut self.lanes, lane_ref),
            LaneStatus::Ready(level) => level,
        };
        let links = std::mem::take(&mut lane.status_links);
        let queue = &mut self.queues[lane.queue];
        if queue.policy == QueuePolicy::ByArrival {
            queue.ready_by_arrival.remove(&(lane.owner, lane.since));
        }
        if let Some(owner) = lane.owner {
            self.consumers[owner].ready.remove(&mut self.lanes, level, links);
        } else if lane.is_grouped() {
            for &consumer in &queue.selective {
                if let Some(selection) = &mut self.consumers[consumer].selection
                    && selection.last_lane[level.index()] == Some(lane_ref)
                {
                    selection.last_lane[level.index()] = links.previous;
                }
            }
            queue.ready.remove(&mut self.lanes, level, links);
        } else {
            queue.ungrouped_ready &= !level.bit();
        }
    }

    /// Moves past the cursor's message, and past any that a selector has taken out of turn.
    #[inline(always)]
    pub(super) fn advance_cursor(&mut self, lane: LaneRef) {
        let lane = &mut self.lanes[lane];
        let mut next = lane.cursor.and_then(|cursor| self.entries[cursor].links.next);
        while !lane.is_grouped()
            && let Some(entry) = next.map(|next| &self.entries[next])
            && entry.state != EntryState::Waiting
        {
            next = entry.links.next;
        }
        lane.cursor = next;
    }

    pub(super) fn record_lane_number(&mut self, cx: &mut Context, lane: LaneRef) {
        let lane = &mut self.lanes[lane];
        let Some(group) = lane.group.as_ref().map(|group| lane_key(group).into_owned()) else { return };
        lane.has_number_record = lane.last_number > 0;
        let (queue, as_of) = (self.queues[lane.queue].id, cx.journal.last_seq());
        cx.journal.write_lazily(Record::Number(LaneNumber { queue, group, number: lane.last_number, as_of }));
    }

    /// Removes an empty lane.
    pub(super) fn discard_lane(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        cx.slice.spend(1);
        self.clear_status(cx, lane_ref);
        self.lanes[lane_ref].last_number = 0;
        self.unassign(cx, lane_ref);
        self.end_retry_wait(cx, lane_ref);
        self.unpark(cx, lane_ref);
        if self.lanes[lane_ref].has_number_record {
            self.record_lane_number(cx, lane_ref);
        }
        let lane = self.lanes.remove(lane_ref);
        cx.memory.remove(Category::Lanes, lane.memory_cost());
        let queue = &mut self.queues[lane.queue];
        queue.lane_slots.remove(lane.slot as usize);
        match lane.group {
            Some(group) => queue.lanes.remove(&group, lane_ref),
            None => queue.ungrouped = queue.ungrouped.map(|other| other.filter(|&other| other != lane_ref)),
        }
    }
}
