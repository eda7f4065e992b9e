//! When a session's client leaves, a long head goes back to the backlog, with all that it had not acknowledged.

use hashbrown::HashMap;

use super::state::EntryFlags;
use super::{Queue, QueuePolicy, Queues};
use crate::context::{Context, Job, QueueRef};
use crate::model::{Placement, Seq, Time};

/// A shorter head takes less memory than a backlog would.
const MAX_OFFLINE_HEAD: u64 = 32;

impl Queue {
    fn has_long_offline_head(&self) -> bool {
        let in_memory = || self.head_length() + self.backlog.as_ref().map_or(0, |backlog| backlog.read_ahead());
        self.policy == QueuePolicy::Session
            && self.consumers.is_empty()
            && !self.is_deleted()
            && in_memory() > MAX_OFFLINE_HEAD
            // At its limit, a session has to keep what its client may have seen apart from what it drops.
            && !self.is_at_limit(0)
    }
}

impl Queues {
    pub fn page_out_if_long(&self, cx: &mut Context, queue: QueueRef) {
        if self.queues[queue].has_long_offline_head() {
            cx.jobs.schedule(Job::PageOut(queue));
        }
    }

    /// A head is bounded, so this is done in one go. If a read is under way, its end brings the job back.
    pub fn page_out(&mut self, cx: &mut Context, queue_ref: QueueRef) {
        let Some(queue) = self.queues.get(queue_ref).filter(|queue| queue.has_long_offline_head()) else { return };
        let Some(lane) = queue.fifo_lane() else { return };
        if queue.backlog.as_ref().is_some_and(|backlog| backlog.is_reading) {
            return;
        }
        let expiries = queue.expiries.iter().flat_map(|expiries| expiries.iter());
        let deadlines: HashMap<Seq, Time> = expiries.map(|(deadline, handle)| (handle.seq, deadline)).collect();
        self.forget_expiries(cx, queue_ref);

        let (mut stored, mut unstored) = (Vec::new(), Vec::new());
        while let Some(first) = self.lanes[lane].entries.head {
            let (entry, subscription_ids) = self.take_entry(cx, first);
            let placement = Placement {
                seq: entry.seq,
                queue: self.queues[queue_ref].id,
                number: entry.number(),
                priority: entry.priority(),
                size: entry.size,
                expires_at: deadlines.get(&entry.seq).copied().unwrap_or(Time::NEVER),
                qos: entry.qos(),
                retain: entry.has(EntryFlags::RETAIN),
                subscription_ids,
                ..Placement::default()
            };
            self.queues[queue_ref].note_if_in_doubt(&placement);
            match entry.unstored_envelope() {
                Some(envelope) => unstored.push((placement, envelope.clone())),
                None => stored.push(placement),
            }
        }
        self.update_lane(cx, lane);
        self.queues[queue_ref].change_backlog(cx, |backlog| backlog.put_back(&mut stored, unstored));
        self.backlog_file.put_back(stored);
        self.schedule_dispatch(queue_ref);
    }
}
