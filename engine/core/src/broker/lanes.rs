//! Where a lane stands: ready, unable to move, or idle and in time forgotten.

use super::Core;
use super::timers::Timer;
use crate::cost;
use crate::list::List;
use crate::memory::Category;
use crate::state::{EntryRef, EntryState, Flag, Gate, Lane, LaneRef, QueueRef, Spot};
use crate::{Affinity, Placement, Seq, Span, Time};

/// Empty lanes, oldest first, in one list for each `group_idle` in use.
#[derive(Default)]
pub(super) struct IdleLanes {
    lists: Vec<IdleList>,
    pub count: usize,
}

struct IdleList {
    keep_for: Span,
    lanes: List<LaneRef>,
    /// The timer is left to run when its lane wakes: most lanes are idle only for a moment.
    has_timer: bool,
}

impl IdleLanes {
    fn list(&mut self, keep_for: Span) -> &mut IdleList {
        let index = self.index_for(keep_for);
        &mut self.lists[index]
    }

    fn index_for(&mut self, keep_for: Span) -> usize {
        self.lists.iter().position(|list| list.keep_for == keep_for).unwrap_or_else(|| {
            self.lists.push(IdleList { keep_for, lanes: List::default(), has_timer: false });
            self.lists.len() - 1
        })
    }
}

impl Core {
    pub(super) fn lane_for(&mut self, at: QueueRef, placement: &Placement) -> LaneRef {
        let queue = &mut self.queues[at];
        let mut create = || {
            let place = queue.roster.vacant_entry();
            let mut lane = Lane::new(at, placement.group.clone());
            lane.place = place.key() as u32;
            self.memory.add(Category::Lanes, cost::lane(&lane));
            *place.insert(self.lanes.insert(lane))
        };
        match &placement.group {
            None => *queue.ungrouped[placement.priority.index()].get_or_insert_with(create),
            Some(group) => match queue.lanes.get(group) {
                Some(&lane) => lane,
                None => *queue.lanes.entry(group.clone()).or_insert(create()),
            },
        }
    }

    /// Puts a lane where its state says it belongs. Every change to a lane ends here.
    pub(super) fn refresh(&mut self, at: LaneRef) {
        let lane = &mut self.lanes[at];
        if lane.in_flight == 0 && lane.group.is_some() {
            if std::mem::take(&mut lane.rewind) {
                lane.cursor = lane.entries.head;
            }
            let gate = std::mem::replace(&mut lane.gate, Gate::Open);
            if gate == Gate::Release {
                lane.last_served = 0;
            }
            let is_balanced = self.queues[lane.queue].settings.affinity == Affinity::Balanced;
            if is_balanced || lane.is_lent || gate == Gate::Release {
                self.disown(at);
            } else if gate == Gate::Handover {
                let receiver = self.handovers.get(&at).copied();
                self.disown(at);
                receiver.into_iter().for_each(|receiver| self.adopt(at, receiver));
            }
        }
        let (spot, turn) = self.spot_for(at);
        if spot != self.lanes[at].spot || turn.is_some_and(|turn| turn != self.lanes[at].since) {
            self.leave_spot(at);
            self.take_spot(at, spot, turn);
        }
    }

    /// With its turn, if its queue goes by arrival.
    fn spot_for(&mut self, at: LaneRef) -> (Spot, Option<u64>) {
        // The lane's wait ends when the message that caused it goes, and the next may have its own.
        if let Some(next) = self.lanes[at].cursor.filter(|&next| self.entries[next].is(Flag::Attempted))
            && self.lanes[at].group.is_some()
            && !self.lanes[at].rewind
        {
            self.begin_retry_wait(at, self.attempts_of(next).retry_at);
        }
        let lane = &self.lanes[at];
        let queue = &self.queues[lane.queue];
        let Some(level) = lane.priority() else {
            let is_idle = lane.in_flight == 0 && lane.group.is_some() && !lane.parked;
            return (if is_idle { Spot::Idle } else { Spot::None }, None);
        };
        let next = if lane.group.is_none() {
            queue.first_returned(level, Seq(0)).or(lane.cursor)
        } else {
            let is_stopped = lane.rewind || lane.parked || lane.gate != Gate::Open || lane.retry_at != Time::ZERO;
            lane.cursor.filter(|&cursor| {
                !is_stopped
                    && !lane.is_at_limit(queue.settings.group_in_flight)
                    && self.entries[cursor].state == EntryState::Waiting
            })
        };
        let goes_by_arrival = queue.by_arrival.is_some();
        match next.filter(|&entry| self.is_safe(entry)) {
            Some(next) => (Spot::Ready(level), goes_by_arrival.then(|| self.entries[next].seq.0)),
            None => (Spot::None, None),
        }
    }

    /// Whether a message may be shown. If it is not yet committed, its lane hears when it is.
    pub(super) fn is_safe(&mut self, entry: EntryRef) -> bool {
        let entry = &self.entries[entry];
        let is_safe = !entry.is(Flag::Stored) || self.journal.is_committed(entry.seq);
        if !is_safe && !std::mem::replace(&mut self.lanes[entry.lane].awaits_commit, true) {
            self.lanes_awaiting_commit.push(entry.lane);
        }
        is_safe
    }

    pub(super) fn release_lanes(&mut self) {
        for lane in std::mem::take(&mut self.lanes_awaiting_commit) {
            if self.lanes.get(lane).is_some_and(|lane| lane.awaits_commit) {
                self.lanes[lane].awaits_commit = false;
                self.mark_dirty(self.lanes[lane].queue);
                self.refresh(lane);
            }
        }
    }

    fn take_spot(&mut self, at: LaneRef, spot: Spot, turn: Option<u64>) {
        let turn = turn.unwrap_or_else(|| self.count());
        let lane = &mut self.lanes[at];
        let (queue_ref, owner) = (lane.queue, lane.owner);
        let queue = &mut self.queues[queue_ref];
        lane.spot = spot;
        match spot {
            Spot::None => {}
            Spot::Ready(level) => {
                lane.since = turn;
                if lane.group.is_none() {
                    queue.ungrouped_ready |= level.bit();
                    return self.mark_dirty(queue_ref);
                }
                let next = queue.by_arrival.as_mut().and_then(|ready| {
                    let later = ready.range((owner.is_some(), turn)..=(owner.is_some(), u64::MAX)).next();
                    let later = later.map(|(_, lane)| *lane);
                    ready.insert((owner.is_some(), turn), at);
                    later
                });
                if let Some(owner) = owner {
                    let consumer = &mut self.consumers[owner];
                    consumer.ready.insert(&mut self.lanes, level, at, next);
                    consumer.selection.iter_mut().for_each(|selection| selection.untested.push(at));
                    return self.wake(owner);
                }
                queue.ready.insert(&mut self.lanes, level, at, next);
                if next.is_some() {
                    self.move_selections_before(at, level);
                }
                self.mark_dirty(queue_ref);
            }
            Spot::Idle => {
                lane.since = self.now.0;
                self.memory.transfer(Category::Lanes, Category::IdleLanes, cost::lane(lane));
                // A lane that was closed has nothing worth keeping.
                let keep_for = if lane.last_number == 0 { Span::ZERO } else { queue.settings.group_idle };
                lane.idle_list = self.idle.index_for(keep_for) as u32;
                let list = &mut self.idle.lists[lane.idle_list as usize];
                list.lanes.push_back(&mut self.lanes, at, Lane::spot_links);
                if !std::mem::replace(&mut list.has_timer, true) {
                    self.set_timer(self.now + keep_for, Timer::Idle(keep_for));
                }
                self.idle.count += 1;
                self.end_retry_wait(at);
            }
        }
    }

    pub(super) fn leave_spot(&mut self, at: LaneRef) {
        let lane = &mut self.lanes[at];
        let queue = &mut self.queues[lane.queue];
        if let (Some(ready), Spot::Ready(_)) = (&mut queue.by_arrival, lane.spot) {
            ready.remove(&(lane.owner.is_some(), lane.since));
        }
        match (std::mem::replace(&mut lane.spot, Spot::None), lane.owner) {
            (Spot::None, _) => {}
            (Spot::Ready(level), Some(owner)) => self.consumers[owner].ready.remove(&mut self.lanes, level, at),
            (Spot::Ready(level), None) if lane.group.is_none() => queue.ungrouped_ready &= !level.bit(),
            (Spot::Ready(level), None) => {
                for &consumer in &queue.selective {
                    if let Some(selection) = &mut self.consumers[consumer].selection
                        && selection.last_lane[level.index()] == Some(at)
                    {
                        selection.last_lane[level.index()] = lane.spot_links.previous;
                    }
                }
                queue.ready.remove(&mut self.lanes, level, at);
            }
            (Spot::Idle, _) => {
                self.memory.transfer(Category::IdleLanes, Category::Lanes, cost::lane(lane));
                self.idle.lists[lane.idle_list as usize].lanes.remove(&mut self.lanes, at, Lane::spot_links);
                self.idle.count -= 1;
            }
        }
    }

    /// Holds the whole lane back until `until`, or longer if it waits already.
    pub(super) fn begin_retry_wait(&mut self, at: LaneRef, until: Time) {
        if until > self.now.max(self.lanes[at].retry_at) {
            self.end_retry_wait(at);
            self.lanes[at].retry_at = until;
            self.set_timer(until, Timer::Retry(at));
        }
    }

    pub(super) fn end_retry_wait(&mut self, at: LaneRef) {
        let until = std::mem::take(&mut self.lanes[at].retry_at);
        self.cancel((until != Time::ZERO).then_some(until), Timer::Retry(at));
    }

    pub(super) fn forget_old_lanes(&mut self, keep_for: Span) {
        while let Some(oldest) = self.idle.list(keep_for).lanes.head {
            let due = Time(self.lanes[oldest].since) + keep_for;
            if due > self.now || !self.may_go_on() {
                return self.set_timer(due, Timer::Idle(keep_for));
            }
            self.discard_lane(oldest);
        }
        self.idle.list(keep_for).has_timer = false;
    }

    pub(super) fn has_too_many_idle_lanes(&self) -> bool {
        self.idle.count > self.settings.limits.idle_groups || self.memory.must_forget_idle_lanes()
    }

    pub(super) fn trim_idle_lanes(&mut self) {
        while self.has_too_many_idle_lanes() && !self.slice.is_spent() {
            let heads = self.idle.lists.iter().filter_map(|list| list.lanes.head);
            let Some(oldest) = heads.min_by_key(|&lane| self.lanes[lane].since) else { return };
            self.discard_lane(oldest);
        }
    }

    /// Removes an empty lane.
    pub(super) fn discard_lane(&mut self, at: LaneRef) {
        self.slice.spend(1);
        self.leave_spot(at);
        self.lanes[at].last_number = 0;
        self.disown(at);
        self.end_retry_wait(at);
        self.unpark(at);
        if self.lanes[at].is_recorded {
            self.record_number(at);
        }
        let lane = self.lanes.remove(at);
        self.memory.remove(Category::Lanes, cost::lane(&lane));
        let queue = &mut self.queues[lane.queue];
        queue.roster.remove(lane.place as usize);
        if let Some(group) = lane.group {
            queue.lanes.remove(&group);
        }
    }
}
