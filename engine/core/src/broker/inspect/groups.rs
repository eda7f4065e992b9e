//! Lanes, and why each one waits.

use super::{SLICE, fill, number_in, page};
use crate::Time;
use crate::broker::{AdminError, BATCH_ADVICE, Core};
use crate::state::{EntryState, Gate, LaneRef, QueueRef};
use crate::view::{self, GroupOrder, Page, PageRequest, WaitingFor};

impl Core {
    /// With an `order`, the page holds the first of the whole slice, for the caller to merge.
    pub fn groups(
        &self,
        queue: &str,
        window: &PageRequest,
        waiting_for: Option<WaitingFor>,
        order: Option<GroupOrder>,
    ) -> Result<Page<view::Group>, AdminError> {
        let at = self.find_queue(queue)?;
        let ((lanes, next), unowned) =
            (self.queues[at].slice(number_in(window)?, SLICE), self.unowned_lanes_wait_for(at));
        let found = lanes
            .filter(|&lane| self.lanes[lane].group.as_ref().is_some_and(|group| group.contains(&window.search)))
            .filter(|&lane| waiting_for.is_none() || self.waiting_for(lane, unowned) == waiting_for);
        let Some(order) = order else {
            let found = found.map(|lane| (self.lanes[lane].place as usize, lane));
            return Ok(fill(window, found, next, |lane| self.view_group(lane, unowned, 0)));
        };
        let mut ranked: Vec<_> = found.map(|lane| (self.rank(lane, order), lane)).collect();
        ranked.sort_unstable();
        let first = ranked.into_iter().take(window.limit);
        Ok(page(first.map(|(rank, lane)| self.view_group(lane, unowned, rank)).collect(), next))
    }

    pub fn group(&self, queue: &str, group: &str) -> Result<view::Group, AdminError> {
        let lane = self.find_lane(queue, group)?;
        Ok(self.view_group(lane, self.unowned_lanes_wait_for(self.lanes[lane].queue), 0))
    }

    fn rank(&self, lane: LaneRef, order: GroupOrder) -> u64 {
        let lane = &self.lanes[lane];
        match order {
            // Nothing but an operator ever moves a parked lane.
            _ if lane.parked => 0,
            GroupOrder::Age => lane.entries.head.map_or(u64::MAX, |head| self.entries[head].seq.0),
            GroupOrder::Depth => u64::MAX - lane.waiting() - u64::from(lane.in_flight),
        }
    }

    fn view_group(&self, at: LaneRef, unowned: Option<WaitingFor>, rank: u64) -> view::Group {
        let (lane, waiting_for) = (&self.lanes[at], self.waiting_for(at, unowned));
        view::Group {
            group: lane.group.clone().unwrap_or_default(),
            owner: lane.owner.map(|owner| self.consumer_name(owner)),
            ready: lane.waiting(),
            in_flight: lane.in_flight,
            priority: lane.priority().map(|priority| priority.get()),
            oldest_age_ms: None,
            waiting_for,
            advice: (waiting_for == Some(WaitingFor::Batch)).then_some(BATCH_ADVICE),
            parked: lane.parked,
            dead_letters: self.parked.get(&at).map_or(0, Vec::len),
            retry_in_ms: (lane.retry_at != Time::ZERO).then(|| (lane.retry_at - self.now).0),
            failures: lane.entries.head.map_or(0, |head| self.attempts_of(head).failures),
            oldest: lane.entries.head.map(|head| self.handle_of(head)),
            rank,
        }
    }

    fn unowned_lanes_wait_for(&self, queue: QueueRef) -> Option<WaitingFor> {
        let takers = || self.queues[queue].consumers.iter().copied().filter(|&at| self.consumers[at].browser.is_none());
        let is_plain = |&at: &_| self.consumers[at].selection.is_none();
        match takers().find(|&at| self.can_take_more(at)) {
            None if takers().next().is_none() => Some(WaitingFor::Consumer),
            None => Some(WaitingFor::Credit),
            Some(_) if takers().filter(is_plain).any(|at| self.can_take_more(at)) => {
                self.queues[queue].ramp.as_ref().and_then(|ramp| ramp.timer).map(|_| WaitingFor::Handout)
            }
            // A consumer without a selector would take the lane, if it had credit.
            Some(_) if takers().any(|at| is_plain(&at)) => Some(WaitingFor::Credit),
            Some(_) => Some(WaitingFor::Selector),
        }
    }

    fn waiting_for(&self, at: LaneRef, unowned: Option<WaitingFor>) -> Option<WaitingFor> {
        let lane = &self.lanes[at];
        let queue = &self.queues[lane.queue];
        let is_held = lane.rewind || lane.gate == Gate::Barrier || lane.is_at_limit(queue.settings.group_in_flight);
        let is_aside = lane.cursor.is_some_and(|next| self.entries[next].state == EntryState::Aside);
        match lane.owner {
            _ if lane.parked => Some(WaitingFor::Operator),
            _ if matches!(lane.gate, Gate::Handover | Gate::Release) => Some(WaitingFor::Handover),
            _ if lane.priority().is_none() => (lane.in_flight > 0).then_some(WaitingFor::Ack),
            _ if queue.is_paused => Some(WaitingFor::Operator),
            _ if lane.retry_at != Time::ZERO => Some(WaitingFor::Retry),
            _ if self.seems_to_await_batch(lane) => Some(WaitingFor::Batch),
            _ if is_held || (is_aside && unowned != Some(WaitingFor::Consumer)) => Some(WaitingFor::Ack),
            Some(owner) => (!self.can_take_more(owner)).then_some(WaitingFor::Credit),
            None => unowned,
        }
    }
}
