//! Unowned lanes are handed out gradually, so that workers which start a moment apart all get some.
//! A lane never leaves a living owner, so the first worker would otherwise keep them all.

use super::Core;
use super::timers::Timer;
use crate::state::{ConsumerRef, QueueRef, Ramp};
use crate::{Affinity, GroupInFlight, Priority};

impl Core {
    /// The levels at which this consumer may take an unowned lane now. It wants nothing at `empty_levels`.
    pub(super) fn unowned_levels_for(&mut self, at: ConsumerRef, empty_levels: u16) -> u16 {
        let consumer = &self.consumers[at];
        let (queue_ref, queue) = (consumer.queue, &self.queues[consumer.queue]);
        let waiting = queue.ready.occupied;
        let moves_after_each_message = queue.settings.affinity == Affinity::Balanced
            && queue.settings.group_in_flight == GroupInFlight::Auto
            && consumer.can_overtake;
        if waiting == 0 || consumer.borrows_lanes || moves_after_each_message || queue.is_unshared() {
            return waiting;
        }
        if queue.ramp.as_ref().is_none_or(|ramp| ramp.is_over(self.now)) {
            self.begin_ramp(queue_ref);
        }
        let (consumer, queue) = (&mut self.consumers[at], &mut self.queues[queue_ref]);
        let Some(ramp) = queue.ramp.as_mut().filter(|_| consumer.ramp_lanes >= consumer.earned_lanes) else {
            return waiting;
        };
        let Some(next_step) = ramp.holds_back_until(consumer.ramp_lanes, queue.ready.len, self.now) else {
            return waiting;
        };
        let own = consumer.ready.occupied & !empty_levels;
        // A JMS client drains before each rollback too, and does not ask for work by that.
        let asks_for_work = consumer.is_draining && consumer.is_drain_empty && consumer.enlisted == 0;
        if own == 0 && consumer.has_answered_all() {
            // One lane for each round trip would hold a fast worker back, and save few for the others.
            consumer.earned_lanes = consumer.ramp_lanes + consumer.ramp_lanes / 4;
            return waiting;
        }
        if own == 0 && asks_for_work {
            return waiting;
        }
        // Nothing less urgent may go out while a lane is held back.
        let other_work = Priority::highest(own | queue.ungrouped_ready & !empty_levels);
        let above_other_work = other_work.map_or(0, |level| !(2 * level.bit() - 1));
        if ramp.timer.is_none() {
            ramp.timer = Some(next_step);
            self.set_timer(next_step, Timer::Ramp(queue_ref));
        }
        waiting & (Priority::URGENT | above_other_work)
    }

    fn begin_ramp(&mut self, at: QueueRef) {
        self.end_ramp(at);
        let queue = &mut self.queues[at];
        queue.ramp = Some(Box::new(Ramp::new(self.settings.lane_ramp, self.now)));
        for &consumer in &queue.consumers {
            let consumer = &mut self.consumers[consumer];
            (consumer.ramp_lanes, consumer.earned_lanes) = (0, 0);
        }
    }

    pub(super) fn end_ramp(&mut self, at: QueueRef) {
        if let Some(ramp) = self.queues[at].ramp.take() {
            self.cancel(ramp.timer, Timer::Ramp(at));
        }
    }

    pub(super) fn climb_ramp(&mut self, at: QueueRef) {
        if let Some(ramp) = &mut self.queues[at].ramp {
            ramp.timer = None;
        }
        self.mark_dirty(at);
    }

    /// A consumer that has run out of work may have a lane that was held back.
    pub(super) fn wake_if_out_of_work(&mut self, at: ConsumerRef) {
        let consumer = &self.consumers[at];
        if consumer.has_answered_all() && self.queues[consumer.queue].ready.occupied != 0 {
            self.wake(at);
        }
    }
}
