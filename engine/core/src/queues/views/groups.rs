//! Describing lanes, and why each one waits.

use crate::clients::Clients;
use crate::context::paging::{MAX_SCANNED, cursor_number, fill_page, page};
use crate::context::{Context, LaneRef, QueueRef};
use crate::model::view::{self, GroupOrder, Page, PageRequest, WaitingFor};
use crate::model::{AdminError, ConsumerRef};
use crate::queues::state::{Barrier, EntryState};
use crate::queues::{BATCH_ADVICE, Queues};

impl Queues {
    /// With an `order`, the page holds the first of all lanes that were looked at, and the caller merges the pages.
    pub fn view_groups(
        &self,
        cx: &Context,
        clients: &Clients,
        queue: QueueRef,
        request: &PageRequest,
        waiting_for: Option<WaitingFor>,
        order: Option<GroupOrder>,
    ) -> Result<Page<view::Group>, AdminError> {
        let (lanes, next) = self.queues[queue].lanes_from(cursor_number(request)?, MAX_SCANNED);
        let unowned = self.unowned_lanes_wait_for(clients, queue);
        let cause = |lane| self.waiting_for(cx, clients, lane, unowned);
        let found = lanes
            .filter(|&lane| !self.lanes[lane].is_nameless)
            .filter(|&lane| self.lanes[lane].group.as_ref().is_some_and(|group| request.finds(group)))
            .filter(|&lane| waiting_for.is_none() || cause(lane) == waiting_for);
        let Some(order) = order else {
            let found = found.map(|lane| (self.lanes[lane].slot as usize, lane));
            return Ok(fill_page(request, found, next, |lane| self.describe_lane(cx, lane, cause(lane), 0)));
        };
        let mut ranked: Vec<_> = found.map(|lane| (self.rank(lane, order), lane)).collect();
        ranked.sort_unstable();
        let first = ranked.into_iter().take(request.limit);
        Ok(page(first.map(|(rank, lane)| self.describe_lane(cx, lane, cause(lane), rank)).collect(), next))
    }

    pub fn view_group(&self, cx: &Context, clients: &Clients, lane: LaneRef) -> view::Group {
        let unowned = self.unowned_lanes_wait_for(clients, self.lanes[lane].queue);
        self.describe_lane(cx, lane, self.waiting_for(cx, clients, lane, unowned), 0)
    }

    fn rank(&self, lane: LaneRef, order: GroupOrder) -> u64 {
        let lane = &self.lanes[lane];
        match order {
            // Only an operator ever moves a parked lane, so those come first.
            _ if lane.is_parked => 0,
            GroupOrder::Age => lane.entries.head.map_or(u64::MAX, |head| self.entries[head].seq.0),
            GroupOrder::Depth => u64::MAX - lane.waiting() - u64::from(lane.in_flight),
        }
    }

    fn describe_lane(
        &self,
        cx: &Context,
        lane_ref: LaneRef,
        waiting_for: Option<WaitingFor>,
        rank: u64,
    ) -> view::Group {
        let lane = &self.lanes[lane_ref];
        view::Group {
            group: lane.group.clone().unwrap_or_default(),
            owner: lane.owner.map(|owner| self.consumers[owner].name()),
            ready: lane.waiting(),
            in_flight: lane.in_flight,
            priority: lane.priority().map(|priority| priority.get()),
            oldest_age_ms: None,
            waiting_for,
            advice: (waiting_for == Some(WaitingFor::Batch)).then_some(BATCH_ADVICE),
            parked: lane.is_parked,
            dead_letters: self.parked.get(&lane_ref).map_or(0, Vec::len),
            retry_in_ms: lane.awaits_retry().then(|| (lane.retry_at - cx.now).0),
            failures: lane.entries.head.map_or(0, |head| self.attempts_of(head).failures),
            oldest: lane.entries.head.map(|head| self.envelope_ref(head)),
            rank,
        }
    }

    fn unowned_lanes_wait_for(&self, clients: &Clients, queue: QueueRef) -> Option<WaitingFor> {
        let queue = &self.queues[queue];
        let takers = || queue.consumers.iter().filter(|&&consumer| self.consumers[consumer].browser.is_none());
        let takes_anything = |&consumer: &ConsumerRef| self.consumers[consumer].selection.is_none();
        let has_credit = |&consumer: &ConsumerRef| self.can_take_more(clients, consumer);
        if !queue.is_consumed() {
            Some(WaitingFor::Consumer)
        } else if takers().any(|consumer| takes_anything(consumer) && has_credit(consumer)) {
            queue.ramp.as_ref().is_some_and(|ramp| ramp.timer.is_some()).then_some(WaitingFor::Handout)
        } else if takers().any(takes_anything) || !takers().any(has_credit) {
            Some(WaitingFor::Credit)
        } else {
            Some(WaitingFor::Selector)
        }
    }

    /// `unowned` is what any lane of the queue waits for that has no owner.
    fn waiting_for(
        &self,
        cx: &Context,
        clients: &Clients,
        lane: LaneRef,
        unowned: Option<WaitingFor>,
    ) -> Option<WaitingFor> {
        let lane = &self.lanes[lane];
        let queue = &self.queues[lane.queue];
        let awaits_ack =
            lane.must_rewind || lane.barrier == Barrier::Settle || lane.is_at_limit(queue.settings.group_in_flight);
        let is_set_aside = lane.cursor.is_some_and(|next| self.entries[next].state == EntryState::SetAside);
        match lane.owner {
            _ if lane.is_parked => Some(WaitingFor::Operator),
            _ if lane.entries.head.is_some_and(|head| self.is_in_prepared_branch(head)) => {
                Some(WaitingFor::Transaction)
            }
            _ if matches!(lane.barrier, Barrier::Handover | Barrier::Release) => Some(WaitingFor::Handover),
            _ if lane.priority().is_none() => (lane.in_flight > 0).then_some(WaitingFor::Ack),
            _ if queue.is_paused => Some(WaitingFor::Operator),
            _ if lane.awaits_retry() => Some(WaitingFor::Retry),
            _ if self.seems_to_await_batch(cx, lane) => Some(WaitingFor::Batch),
            _ if awaits_ack || (is_set_aside && unowned != Some(WaitingFor::Consumer)) => Some(WaitingFor::Ack),
            Some(owner) => (!self.can_take_more(clients, owner)).then_some(WaitingFor::Credit),
            None => unowned,
        }
    }
}
