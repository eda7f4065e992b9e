//! An operator's work on a whole queue or lane. It is done a slice at a time, between the traffic.

use super::inspect::SLICE;
use super::{AdminError, Core, DropCause};
use crate::state::{EntryRef, EntryState, Gate, LaneRef, QueueRef, Spot};
use crate::view::Step;
use crate::{DeadLetter, DeadReason, Sweep, SweepKind};

impl Core {
    /// Does the next slice. True once all is done.
    pub fn sweep(&mut self, sweep: &mut Sweep) -> Result<bool, AdminError> {
        let at = match self.find_queue(&sweep.queue) {
            Ok(at) => at,
            // A subscription may have settings while it does not exist.
            Err(_) if sweep.kind == SweepKind::Refresh => return Ok(true),
            Err(_) if sweep.kind == SweepKind::Delete && self.forget_subscription_settings(&sweep.queue) => {
                return Ok(true);
            }
            Err(error) => return Err(error),
        };
        sweep.up_to.get_or_insert(self.journal.last_seq());
        match sweep.kind.clone() {
            SweepKind::Purge => Ok(self.purge(at, sweep)),
            SweepKind::Delete => {
                self.check_deletable(at)?;
                let is_empty = self.purge(at, sweep);
                if is_empty {
                    self.delete_queue(at);
                    self.forget_subscription_settings(&sweep.queue);
                }
                Ok(is_empty)
            }
            SweepKind::DeadLetter(group) => self.dead_letter_lane(self.find_lane(&sweep.queue, &group)?, sweep),
            SweepKind::Rebalance => self.rebalance(at, sweep),
            SweepKind::Refresh => {
                let (lanes, is_last) = self.next_lanes(at, sweep);
                lanes.into_iter().for_each(|lane| self.refresh(lane));
                Ok(is_last)
            }
        }
    }

    fn next_lanes(&self, at: QueueRef, sweep: &mut Sweep) -> (Vec<LaneRef>, bool) {
        let (lanes, next) = self.queues[at].slice(sweep.place, SLICE);
        sweep.place = next.unwrap_or(usize::MAX);
        (lanes.collect(), next.is_none())
    }

    fn oldest_waiting_in(&self, lane: LaneRef, sweep: &Sweep, most: usize) -> Vec<EntryRef> {
        let entries = self.entries_from(self.lanes[lane].entries.head);
        let waiting = entries.filter(|&entry| self.entries[entry].state != EntryState::InFlight);
        waiting.take_while(|&entry| Some(self.entries[entry].seq) <= sweep.up_to).take(most).collect()
    }

    fn purge(&mut self, at: QueueRef, sweep: &mut Sweep) -> bool {
        let (before, mut budget) = (sweep.count, SLICE);
        let (lanes, is_last) = self.next_lanes(at, sweep);
        for lane in lanes {
            for entry in self.oldest_waiting_in(lane, sweep, budget) {
                self.trace(entry, Step::Dropped, None, Some(&"the queue was purged"));
                self.remove(entry);
                (sweep.count, budget) = (sweep.count + 1, budget - 1);
            }
            if budget == 0 {
                sweep.place = self.lanes[lane].place as usize;
                break;
            }
            if sweep.kind == SweepKind::Delete && self.lanes[lane].spot == Spot::Idle {
                self.discard_lane(lane);
            }
        }
        let delayed = self.queues[at].delayed;
        let is_done = is_last && budget > 0 && self.discard_some_delayed(at, &mut sweep.next_delayed);
        sweep.count += delayed - self.queues[at].delayed;
        self.queues[at].counts.dropped += sweep.count - before;
        self.stats.drops[DropCause::Purged as usize] += sweep.count - before;
        is_done
    }

    fn dead_letter_lane(&mut self, lane: LaneRef, sweep: &mut Sweep) -> Result<bool, AdminError> {
        if self.queues[self.lanes[lane].queue].settings.dead_letter == DeadLetter::Never {
            return Err(AdminError::Conflict("nothing is dead-lettered out of a dead-letter queue"));
        }
        let entries = self.oldest_waiting_in(lane, sweep, SLICE);
        for &entry in &entries {
            self.copy_to_dead_letters(entry, DeadReason::Rejected);
            self.remove(entry);
            sweep.count += 1;
            if !self.journal.has_room() && Some(&entry) != entries.last() {
                return Ok(false);
            }
        }
        if entries.len() < SLICE {
            self.unpark(lane);
            self.end_retry_wait(lane);
            self.refresh(lane);
        }
        Ok(entries.len() < SLICE)
    }

    fn rebalance(&mut self, at: QueueRef, sweep: &mut Sweep) -> Result<bool, AdminError> {
        let owners: Vec<_> = self.owners(at)?.collect();
        let (lanes, is_last) = self.next_lanes(at, sweep);
        for lane in lanes {
            let load = |consumer| self.consumers[consumer].load();
            if let Some(owner) = self.lanes[lane].owner.filter(|_| self.lanes[lane].gate == Gate::Open)
                && let Some(least) = owners.iter().copied().min_by_key(|&consumer| load(consumer))
                && load(owner) - load(least) >= 2
            {
                self.hand_over(lane, owner, least);
                sweep.count += 1;
            }
        }
        Ok(is_last)
    }
}
