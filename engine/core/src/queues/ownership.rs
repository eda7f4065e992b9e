//! Which consumer a lane belongs to, and moving a lane to another one.

use std::cmp::Reverse;

use super::state::{Barrier, Lane, LaneStatus};
use super::{Queue, Queues};
use crate::clients::Clients;
use crate::context::{Context, EntryRef, LaneRef, QueueRef};
use crate::model::{AdminError, Affinity, ClientId, ConsumerRef, Event};

impl Queues {
    /// The lane needs an [`Self::update_lane`] after this.
    pub(super) fn assign(&mut self, cx: &mut Context, lane: LaneRef, owner: ConsumerRef) {
        self.assign_unreported(cx, lane, owner);
        let consumer = &self.consumers[owner];
        if consumer.outlasts_leader && !consumer.borrows_lanes {
            let queue = &self.queues[consumer.queue];
            if queue.settings.affinity != Affinity::Balanced && !queue.policy.has_one_subscriber() {
                self.lanes[lane].is_reported = true;
                self.report_lane(lane, owner, Some(cx.next_serial()));
            }
        }
    }

    /// Without a serial, the consumer has lost the lane.
    pub(super) fn report_lane(&mut self, lane: LaneRef, to: ConsumerRef, serial: Option<u64>) {
        let consumer = &self.consumers[to];
        if let Some(group) = self.lanes[lane].group.clone().filter(|_| consumer.outlasts_leader) {
            let news = Event::Lane { link: consumer.link, part: consumer.part_index(), group, serial };
            self.lane_news.push((consumer.client, news));
        }
    }

    /// As a client's consumers end one by one, a lane may still pass from one of them to another.
    pub fn forget_lane_news_for(&mut self, client: ClientId) {
        self.lane_news.retain(|(to, _)| *to != client);
    }

    /// Call it before a client can leave or its events are polled.
    #[inline]
    pub fn send_lane_news(&mut self, clients: &mut Clients) {
        if !self.lane_news.is_empty() {
            for (client, news) in std::mem::take(&mut self.lane_news) {
                clients.push_event(client, news);
            }
        }
    }

    pub(super) fn assign_unreported(&mut self, cx: &mut Context, lane_ref: LaneRef, owner: ConsumerRef) {
        self.clear_status(cx, lane_ref);
        let (lane, consumer) = (&mut self.lanes[lane_ref], &mut self.consumers[owner]);
        lane.owner = Some(owner);
        lane.is_borrowed = consumer.borrows_lanes;
        lane.owner_can_overtake = consumer.can_overtake;
        consumer.owned.push_back(&mut self.lanes, lane_ref, Lane::owner_links);
        consumer.owned_count += 1;
        consumer.ramp_lanes += 1;
        if let Some(ramp) = &mut self.queues[consumer.queue].ramp {
            ramp.count_handout(cx.now);
        }
    }

    /// The lane needs an [`Self::update_lane`] after this.
    pub(super) fn unassign(&mut self, cx: &mut Context, lane: LaneRef) {
        let Some(owner) = self.lanes[lane].owner else { return };
        if self.lanes[lane].status != LaneStatus::Idle {
            self.clear_status(cx, lane);
        }
        self.end_handover(lane);
        if std::mem::take(&mut self.lanes[lane].is_reported) {
            self.report_lane(lane, owner, None);
        }
        self.lanes[lane].owner = None;
        let owner = &mut self.consumers[owner];
        owner.owned.remove(&mut self.lanes, lane, Lane::owner_links);
        owner.owned_count -= 1;
        let queue = &mut self.queues[owner.queue];
        queue.fewest_lanes = queue.fewest_lanes.min(owner.owned_count);
        owner.ramp_lanes = owner.ramp_lanes.saturating_sub(1);
    }

    /// Of the consumers that could take this head of an unowned lane, returns the one with the highest priority and
    /// then the fewest lanes. A tie goes to the lane's last consumer, and else to `in_turn`.
    pub(super) fn least_loaded(
        &mut self,
        cx: &mut Context,
        clients: &Clients,
        in_turn: ConsumerRef,
        head: EntryRef,
    ) -> ConsumerRef {
        let Lane { queue, last_served, .. } = self.lanes[self.entries[head].lane];
        let rank = |queues: &Self, consumer: ConsumerRef| {
            let consumer = &queues.consumers[consumer];
            (Reverse(consumer.rank.priority), consumer.owned_count, last_served != 0 && consumer.serial != last_served)
        };
        let (mut best, mut fewest) = (in_turn, u32::MAX);
        for index in 0..self.queues[queue].rotation.len() {
            let Queue { fewest_lanes, has_priorities, .. } = self.queues[queue];
            if matches!(rank(self, best), (_, lanes, false) if lanes <= fewest_lanes) && !has_priorities {
                return best;
            }
            let other = self.queues[queue].rotation[index];
            fewest = fewest.min(self.consumers[other].owned_count);
            if rank(self, other) < rank(self, best)
                && self.can_take_more(clients, other)
                && self.may_take(cx, other, head) == Some(true)
            {
                best = other;
            }
        }
        self.queues[queue].fewest_lanes = fewest;
        best
    }

    /// Starts to move one lane from the busiest consumer to one that has credit and no work.
    pub(super) fn balance(&mut self, cx: &mut Context, clients: &Clients, queue: QueueRef) {
        let load = |consumer: &ConsumerRef| self.consumers[*consumer].load();
        let queue = &self.queues[queue];
        let with_credit = queue.rotation.iter().copied().filter(|&consumer| self.can_take_more(clients, consumer));
        let Some(idle) = with_credit.min_by_key(load) else { return };
        let Some(busiest) = queue.consumers.iter().copied().max_by_key(load) else { return };
        let is_outranked = self.consumers[idle].rank.priority < self.consumers[busiest].rank.priority;
        if load(&busiest) - load(&idle) < 2 || (is_outranked && self.can_take_more(clients, busiest)) {
            return;
        }
        // The newest lane is the least likely to be stuck. It goes to the front, so that the next try takes another.
        let owned = &mut self.consumers[busiest].owned;
        let Some(lane) = owned.tail else { return };
        owned.remove(&mut self.lanes, lane, Lane::owner_links);
        owned.push_front(&mut self.lanes, lane, Lane::owner_links);
        if self.lanes[lane].barrier == Barrier::None
            && let Some(next) = self.lanes[lane].cursor.or(self.lanes[lane].entries.tail)
            && self.may_take(cx, idle, next) == Some(true)
        {
            self.hand_over(cx, lane, busiest, idle);
        }
    }

    /// The lane stops until it has been settled, and then moves. It must have no barrier yet.
    pub(super) fn hand_over(&mut self, cx: &mut Context, lane: LaneRef, owner: ConsumerRef, receiver: ConsumerRef) {
        self.lanes[lane].barrier = Barrier::Handover;
        self.handovers.insert(lane, receiver);
        self.consumers[receiver].handover_balance += 1;
        self.consumers[owner].handover_balance -= 1;
        self.update_lane(cx, lane);
    }

    fn end_handover(&mut self, lane: LaneRef) {
        if let Some(receiver) = self.handovers.remove(&lane)
            && let Some(owner) = self.lanes[lane].owner
        {
            self.consumers[receiver].handover_balance -= 1;
            self.consumers[owner].handover_balance += 1;
        }
    }

    pub(super) fn cancel_handovers_to(&mut self, cx: &mut Context, consumer: ConsumerRef) {
        let coming = self.handovers.iter().filter(|(_, receiver)| **receiver == consumer);
        for lane in coming.map(|(lane, _)| *lane).collect::<Vec<_>>() {
            self.end_handover(lane);
            if self.lanes[lane].barrier == Barrier::Handover {
                self.lanes[lane].barrier = Barrier::None;
                self.update_lane(cx, lane);
            }
        }
    }

    /// The consumers that an operator could give a lane to.
    pub(super) fn possible_owners(&self, queue: QueueRef) -> Result<Vec<ConsumerRef>, AdminError> {
        let queue = &self.queues[queue];
        if queue.settings.affinity == Affinity::Balanced {
            return Err(AdminError::Conflict("a balanced queue moves its groups by itself"));
        }
        let keeps_lanes = |&consumer: &ConsumerRef| {
            let consumer = &self.consumers[consumer];
            consumer.browser.is_none() && !consumer.borrows_lanes && !consumer.is_standby
        };
        Ok(queue.consumers.iter().copied().filter(keeps_lanes).collect())
    }

    /// Gives a lane to the named consumer, or else to the other one with the fewest lanes, once all of it that is
    /// in flight has been settled. Returns that consumer's name.
    pub fn move_lane(&mut self, cx: &mut Context, lane: LaneRef, to: Option<&str>) -> Result<String, AdminError> {
        let owner = self.lanes[lane].owner;
        let mut candidates = self.possible_owners(self.lanes[lane].queue)?.into_iter();
        let receiver = if let Some(name) = to {
            let named = candidates.find(|&consumer| self.consumers[consumer].name() == name);
            named.ok_or_else(|| AdminError::Missing("consumer", name.into()))?
        } else {
            let others = candidates.filter(|&consumer| Some(consumer) != owner);
            let least_loaded = others.min_by_key(|&consumer| self.consumers[consumer].load());
            least_loaded.ok_or(AdminError::Conflict("the queue has no other consumer"))?
        };
        if self.lanes[lane].barrier != Barrier::None {
            return Err(AdminError::Conflict("the group is waiting to settle already: try again once it has"));
        }
        match owner {
            Some(owner) if owner == receiver => {}
            Some(owner) => self.hand_over(cx, lane, owner, receiver),
            None => {
                self.assign(cx, lane, receiver);
                self.update_lane(cx, lane);
            }
        }
        Ok(self.consumers[receiver].name())
    }
}
