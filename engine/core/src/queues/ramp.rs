//! Unowned lanes are handed out gradually, so that workers which start a moment apart all get some.
//!
//! A lane never leaves a living owner, so the first worker would otherwise keep them all.

use super::Queues;
use super::state::Ramp;
use crate::context::{Context, QueueRef, Timer};
use crate::model::{Affinity, ConsumerRef, GroupInFlight, Priority};

impl Queues {
    /// The priorities at which this consumer may take an unowned lane now, as a set of bits.
    pub(super) fn unowned_levels_for(
        &mut self,
        cx: &mut Context,
        consumer_ref: ConsumerRef,
        unwanted_levels: u16,
    ) -> u16 {
        let consumer = &self.consumers[consumer_ref];
        let (queue_ref, queue) = (consumer.queue, &self.queues[consumer.queue]);
        let all = queue.ready.levels();
        let moves_after_each_message = queue.settings.affinity == Affinity::Balanced
            && queue.settings.group_in_flight == GroupInFlight::Auto
            && consumer.can_overtake;
        if all == 0
            || consumer.borrows_lanes
            || consumer.is_preferred
            || moves_after_each_message
            || queue.policy.has_one_subscriber()
        {
            return all;
        }
        if queue.ramp.as_ref().is_none_or(|ramp| ramp.is_over(cx.now)) {
            self.begin_ramp(cx, queue_ref);
        }
        let (consumer, queue) = (&mut self.consumers[consumer_ref], &mut self.queues[queue_ref]);
        if consumer.ramp_lanes < consumer.earned_lanes {
            return all;
        }
        let Some(ramp) = &mut queue.ramp else { return all };
        let Some(next_step) = ramp.holds_back_until(consumer.ramp_lanes, queue.ready.len(), cx.now) else {
            return all;
        };
        let own = consumer.ready.levels() & !unwanted_levels;
        if own == 0 && consumer.has_answered_all() {
            // One lane for each round trip would hold a fast worker back, and save few for the others.
            consumer.earned_lanes = consumer.ramp_lanes + consumer.ramp_lanes / 4;
            return all;
        }
        // A JMS client drains before each rollback too, and does not ask for work by that.
        let asks_for_work = consumer.is_draining && consumer.is_drain_empty && consumer.enlisted == 0;
        if own == 0 && asks_for_work {
            return all;
        }
        if ramp.timer.is_none() {
            ramp.timer = Some(next_step);
            cx.timers.set(next_step, Timer::RampStep(queue_ref));
        }
        // A lane is held back only if nothing less urgent would go out in its place.
        let other_work = Priority::highest(own | queue.ungrouped_ready & !unwanted_levels);
        let above_other_work = other_work.map_or(0, |level| !(2 * level.bit() - 1));
        all & (Priority::URGENT | above_other_work)
    }

    fn begin_ramp(&mut self, cx: &mut Context, queue_ref: QueueRef) {
        self.end_ramp(cx, queue_ref);
        let queue = &mut self.queues[queue_ref];
        queue.ramp = Some(Box::new(Ramp::new(self.config.file().lane_ramp, cx.now)));
        for &consumer in &queue.consumers {
            let consumer = &mut self.consumers[consumer];
            consumer.ramp_lanes = 0;
            consumer.earned_lanes = 0;
        }
    }

    pub(super) fn end_ramp(&mut self, cx: &mut Context, queue: QueueRef) {
        if let Some(time) = self.queues[queue].ramp.take().and_then(|ramp| ramp.timer) {
            cx.timers.cancel(time, Timer::RampStep(queue));
        }
    }

    /// The ramp has reached its next step, so consumers may take more lanes.
    pub fn step_ramp(&mut self, queue: QueueRef) {
        if let Some(ramp) = &mut self.queues[queue].ramp {
            ramp.timer = None;
        }
        self.schedule_dispatch(queue);
    }

    /// A consumer that has run out of work may have a lane that was held back.
    pub(super) fn wake_if_out_of_work(&mut self, consumer_ref: ConsumerRef) {
        let consumer = &self.consumers[consumer_ref];
        if consumer.has_answered_all() && self.queues[consumer.queue].ready.levels() != 0 {
            self.wake(consumer_ref);
        }
    }
}
