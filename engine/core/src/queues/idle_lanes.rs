//! An empty lane is kept for `group_idle`, so that its group keeps its owner and its count. Then it is forgotten.

use super::Queues;
use super::state::{Lane, LaneStatus};
use crate::collections::{Arena, List};
use crate::context::{Context, LaneRef, Timer};
use crate::model::{Category, Span, Time};

/// There is one list for each `group_idle` in use, so each list is in the order of its deadlines.
#[derive(Default)]
pub(super) struct IdleLanes {
    lists: Vec<IdleList>,
    len: usize,
}

struct IdleList {
    keep_for: Span,
    lanes: List<LaneRef>,
    /// The timer is left to run when its lane gets a message, because most lanes are idle only for a moment.
    has_timer: bool,
}

impl IdleLanes {
    pub fn len(&self) -> usize {
        self.len
    }

    fn index_for(&mut self, keep_for: Span) -> usize {
        self.lists.iter().position(|list| list.keep_for == keep_for).unwrap_or_else(|| {
            self.lists.push(IdleList { keep_for, lanes: List::default(), has_timer: false });
            self.lists.len() - 1
        })
    }

    #[inline(always)]
    fn add(&mut self, cx: &mut Context, lanes: &mut Arena<LaneRef, Lane>, lane_ref: LaneRef, keep_for: Span) {
        let index = self.index_for(keep_for);
        let (lane, list) = (&mut lanes[lane_ref], &mut self.lists[index]);
        (lane.status, lane.since, lane.idle_list) = (LaneStatus::Idle, cx.now.0, index as u32);
        cx.memory.transfer(Category::Lanes, Category::IdleLanes, lane.memory_cost());
        lane.status_links = list.lanes.links_of_last();
        list.lanes.link_last(lanes, lane_ref, Lane::status_links);
        if !list.has_timer {
            list.has_timer = true;
            cx.timers.set(cx.now + keep_for, Timer::IdleLanes(keep_for));
        }
        self.len += 1;
    }

    #[inline]
    pub fn remove(&mut self, cx: &mut Context, lanes: &mut Arena<LaneRef, Lane>, lane: LaneRef) {
        let lane = &mut lanes[lane];
        cx.memory.transfer(Category::IdleLanes, Category::Lanes, lane.memory_cost());
        let (list, links) = (lane.idle_list as usize, std::mem::take(&mut lane.status_links));
        self.lists[list].lanes.unlink(lanes, links, Lane::status_links);
        self.len -= 1;
    }
}

impl Queues {
    #[inline]
    pub(super) fn make_idle(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        let lane = &self.lanes[lane_ref];
        // A lane whose group was closed has nothing worth keeping.
        let keep_for = if lane.last_number == 0 { Span::ZERO } else { self.queues[lane.queue].settings.group_idle };
        if lane.awaits_retry() {
            self.end_retry_wait(cx, lane_ref);
        }
        self.idle_lanes.add(cx, &mut self.lanes, lane_ref, keep_for);
    }

    /// Forgets the lanes of one list whose time is up.
    pub fn forget_old_idle_lanes(&mut self, cx: &mut Context, keep_for: Span) {
        let index = self.idle_lanes.index_for(keep_for);
        while let Some(oldest) = self.idle_lanes.lists[index].lanes.head {
            let deadline = Time(self.lanes[oldest].since) + keep_for;
            if deadline > cx.now || !cx.may_continue() {
                return cx.timers.set(deadline, Timer::IdleLanes(keep_for));
            }
            self.discard_lane(cx, oldest);
        }
        self.idle_lanes.lists[index].has_timer = false;
    }

    pub fn has_too_many_idle_lanes(&self, cx: &Context) -> bool {
        self.idle_lanes.len > cx.limits().idle_groups || cx.memory.must_forget_idle_lanes()
    }

    /// Forgets the oldest lanes early while there are too many.
    pub fn trim_idle_lanes(&mut self, cx: &mut Context) {
        while self.has_too_many_idle_lanes(cx) && !cx.slice.is_spent() {
            let heads = self.idle_lanes.lists.iter().filter_map(|list| list.lanes.head);
            let Some(oldest) = heads.min_by_key(|&lane| self.lanes[lane].since) else { return };
            self.discard_lane(cx, oldest);
        }
    }
}
