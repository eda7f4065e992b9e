//! An operator's work on a whole queue or lane.
//!
//! Each function works for one slice, keeps its place in the `Sweep`, and returns true once all is done.

use super::Queues;
use super::state::{Barrier, LaneStatus};
use crate::context::{Context, EntryRef, JOB_STEPS, LaneRef, QueueRef};
use crate::model::view::Step;
use crate::model::{AdminError, DeadLetter, DeadReason, DropCause, Sweep, SweepKind};

impl Queues {
    /// Calls `step` for each lane, again and again until it returns true.
    fn sweep_lanes(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        sweep: &mut Sweep,
        mut step: impl FnMut(&mut Self, &mut Context, LaneRef, &mut Sweep) -> bool,
    ) -> bool {
        while sweep.lane_slot < self.queues[queue].lane_slots.capacity() {
            let lane = self.queues[queue].lane_slots.get(sweep.lane_slot).copied();
            if lane.is_none_or(|lane| step(self, cx, lane, sweep)) {
                sweep.lane_slot += 1;
            }
            cx.slice.spend(1);
            if !cx.may_continue() {
                return false;
            }
        }
        true
    }

    /// The next waiting messages of a lane, as far as they were there when the sweep began.
    fn next_to_sweep(&self, lane: LaneRef, sweep: &Sweep) -> Vec<EntryRef> {
        let entries = self.entries.walk_from(self.lanes[lane].entries.head);
        let waiting = entries.filter(|&entry| !self.entries[entry].is_in_flight());
        waiting.take_while(|&entry| Some(self.entries[entry].seq) <= sweep.up_to).take(JOB_STEPS).collect()
    }

    /// Drops the messages that wait.
    pub fn purge(&mut self, cx: &mut Context, queue: QueueRef, sweep: &mut Sweep) -> bool {
        let count_before = sweep.count;
        let mut is_done = self.sweep_lanes(cx, queue, sweep, Self::purge_some_of_lane);
        if is_done {
            let delayed_before = self.queues[queue].delayed;
            is_done = self.discard_some_delayed(cx, queue, &mut sweep.next_delayed);
            sweep.count += delayed_before - self.queues[queue].delayed;
        }
        self.queues[queue].counts.dropped += sweep.count - count_before;
        cx.stats.drops[DropCause::Purged as usize] += sweep.count - count_before;
        is_done
    }

    fn purge_some_of_lane(&mut self, cx: &mut Context, lane: LaneRef, sweep: &mut Sweep) -> bool {
        let entries = self.next_to_sweep(lane, sweep);
        for &entry in &entries {
            self.trace(cx, entry, Step::Dropped, None, Some(&"the queue was purged"));
            self.remove(cx, entry);
            sweep.count += 1;
        }
        if sweep.kind == SweepKind::Delete && self.lanes[lane].status == LaneStatus::Idle {
            self.discard_lane(cx, lane);
        }
        entries.len() < JOB_STEPS
    }

    /// Moves the waiting messages of a lane to the dead-letter queue, and then lets the lane go on.
    pub fn dead_letter_lane(&mut self, cx: &mut Context, lane: LaneRef, sweep: &mut Sweep) -> Result<bool, AdminError> {
        let settings = &self.queues[self.lanes[lane].queue].settings;
        let has_exchange = settings.dead_letter_exchange.is_some();
        match settings.dead_letter {
            _ if has_exchange => {}
            DeadLetter::Never => {
                return Err(AdminError::Conflict("nothing is dead-lettered out of a dead-letter queue"));
            }
            DeadLetter::Discard => return Err(AdminError::Conflict("the queue has nowhere to send dead letters")),
            DeadLetter::Derived | DeadLetter::Queue(_) => {}
        }
        loop {
            let entries = self.next_to_sweep(lane, sweep);
            if entries.is_empty() {
                self.unpark(cx, lane);
                self.retry_lane(cx, lane);
                return Ok(true);
            }
            for entry in entries {
                if has_exchange {
                    self.forward(cx, entry, DeadReason::Rejected);
                } else {
                    self.copy_to_dead_letters(cx, entry, DeadReason::Rejected);
                    self.remove(cx, entry);
                }
                sweep.count += 1;
                // An empty lane may be forgotten before the next slice, so the sweep has to end in this one.
                if !cx.may_continue() && self.lanes[lane].entries.head.is_some() {
                    return Ok(false);
                }
            }
        }
    }

    /// Evens out the lanes of a sticky queue.
    pub fn rebalance(&mut self, cx: &mut Context, queue: QueueRef, sweep: &mut Sweep) -> Result<bool, AdminError> {
        let owners = self.possible_owners(queue)?;
        Ok(self.sweep_lanes(cx, queue, sweep, |queues, cx, lane, sweep| {
            let load = |consumer| queues.consumers[consumer].load();
            if queues.lanes[lane].barrier == Barrier::None
                && let Some(owner) = queues.lanes[lane].owner
                && let Some(least_loaded) = owners.iter().copied().min_by_key(|&consumer| load(consumer))
                && load(owner) - load(least_loaded) >= 2
            {
                queues.hand_over(cx, lane, owner, least_loaded);
                sweep.count += 1;
            }
            true
        }))
    }

    /// Brings the lanes up to date with new settings.
    pub fn update_all_lanes(&mut self, cx: &mut Context, queue: QueueRef, sweep: &mut Sweep) -> bool {
        self.sweep_lanes(cx, queue, sweep, |queues, cx, lane, _| {
            queues.update_lane(cx, lane);
            true
        })
    }
}
