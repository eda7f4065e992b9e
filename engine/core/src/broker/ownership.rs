//! Which consumer a lane belongs to.

use super::Core;
use crate::state::{ConsumerRef, EntryRef, Gate, Lane, LaneRef, QueueRef};

impl Core {
    pub(super) fn adopt(&mut self, lane: LaneRef, consumer: ConsumerRef) {
        self.leave_spot(lane);
        self.lanes[lane].owner = Some(consumer);
        let consumer = &mut self.consumers[consumer];
        self.lanes[lane].is_lent = consumer.borrows_lanes;
        self.lanes[lane].owner_can_overtake = consumer.can_overtake;
        consumer.owned.push_back(&mut self.lanes, lane, Lane::owner_links);
        consumer.owned_count += 1;
        consumer.ramp_lanes += 1;
        if let Some(ramp) = &mut self.queues[consumer.queue].ramp {
            ramp.count_handout(self.now);
        }
    }

    /// The lane needs a [`Self::refresh`] after this.
    pub(super) fn disown(&mut self, lane: LaneRef) {
        let Some(owner) = self.lanes[lane].owner else { return };
        if self.lanes[lane].spot != crate::state::Spot::Idle {
            self.leave_spot(lane);
        }
        self.end_handover(lane);
        self.lanes[lane].owner = None;
        let owner = &mut self.consumers[owner];
        owner.owned.remove(&mut self.lanes, lane, Lane::owner_links);
        owner.owned_count -= 1;
        owner.ramp_lanes = owner.ramp_lanes.saturating_sub(1);
    }

    /// Of the consumers that could take this head of an unowned lane, the one with the fewest
    /// lanes. A tie goes to the lane's last consumer, and else to `in_turn`.
    pub(super) fn least_loaded(&mut self, in_turn: ConsumerRef, head: EntryRef) -> ConsumerRef {
        let Lane { queue, last_served, .. } = self.lanes[self.entries[head].lane];
        let rank = |core: &Self, consumer: ConsumerRef| {
            let consumer = &core.consumers[consumer];
            (consumer.owned_count, last_served != 0 && consumer.serial != last_served)
        };
        let mut best = in_turn;
        for index in 0..self.queues[queue].able.len() {
            if rank(self, best) == (0, false) {
                break;
            }
            let other = self.queues[queue].able[index];
            if rank(self, other) < rank(self, best)
                && self.can_take_more(other)
                && self.may_take(other, head) == Some(true)
            {
                best = other;
            }
        }
        best
    }

    /// Starts to move one lane from the busiest consumer to one that has credit and no work.
    pub(super) fn balance(&mut self, queue: QueueRef) {
        let load = |consumer: &ConsumerRef| self.consumers[*consumer].load();
        let queue = &self.queues[queue];
        let Some(idle) = queue.able.iter().copied().filter(|&able| self.can_take_more(able)).min_by_key(load) else {
            return;
        };
        let Some(busiest) = queue.consumers.iter().copied().max_by_key(load) else { return };
        if load(&busiest) - load(&idle) < 2 {
            return;
        }
        // The newest lane is the least likely to be stuck.
        let Some(lane) = self.consumers[busiest].owned.tail else { return };
        let owned = &mut self.consumers[busiest].owned;
        owned.remove(&mut self.lanes, lane, Lane::owner_links);
        owned.push_front(&mut self.lanes, lane, Lane::owner_links);
        let next = self.lanes[lane].cursor.or(self.lanes[lane].entries.tail);
        if self.lanes[lane].gate != Gate::Open || next.is_none_or(|next| self.may_take(idle, next) != Some(true)) {
            return;
        }
        self.hand_over(lane, busiest, idle);
    }

    /// The lane stops until it has settled, and then moves. Its gate must be open.
    pub(super) fn hand_over(&mut self, lane: LaneRef, owner: ConsumerRef, receiver: ConsumerRef) {
        self.lanes[lane].gate = Gate::Handover;
        self.handovers.insert(lane, receiver);
        self.consumers[receiver].promised += 1;
        self.consumers[owner].promised -= 1;
        self.refresh(lane);
    }

    fn end_handover(&mut self, lane: LaneRef) {
        if let Some((receiver, owner)) = self.handovers.remove(&lane).zip(self.lanes[lane].owner) {
            self.consumers[receiver].promised -= 1;
            self.consumers[owner].promised += 1;
        }
    }

    pub(super) fn call_off_handovers_to(&mut self, consumer: ConsumerRef) {
        let promised = self.handovers.iter().filter(|(_, receiver)| **receiver == consumer);
        for lane in promised.map(|(lane, _)| *lane).collect::<Vec<_>>() {
            self.end_handover(lane);
            if self.lanes[lane].gate == Gate::Handover {
                self.lanes[lane].gate = Gate::Open;
                self.refresh(lane);
            }
        }
    }
}
