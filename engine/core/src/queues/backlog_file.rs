//! What the core asks of the backlog file, which has the placements of the stored messages in backlogs.
//!
//! The file holds nothing that the store does not, and each start builds it anew.

use std::collections::VecDeque;

use super::Queues;
use crate::context::{Context, Job, QueueRef};
use crate::model::{Placement, QueueId, Seq};

pub(super) const MAX_READ: u64 = 2048;
/// So many placements may be on their way from the file, for all subscriptions together.
const MAX_BEING_READ: usize = 4096;

/// What the backlog file has to do, in the order of these fields.
#[derive(Debug, Default)]
pub struct BacklogWork {
    pub appends: Vec<Placement>,
    /// Each of these lists goes before all that its queue has in the file.
    pub put_back: Vec<Vec<Placement>>,
    pub reads: Vec<BacklogRead>,
}

impl BacklogWork {
    /// The number of placements to write.
    pub fn written(&self) -> usize {
        self.appends.len() + self.put_back.iter().map(Vec::len).sum::<usize>()
    }
}

/// Take the queue's first `count` placements from the file, and hand them to `Core::envelopes_read_backlog`.
#[derive(Debug)]
pub struct BacklogRead {
    queue_ref: QueueRef,
    pub queue: QueueId,
    pub count: usize,
}

#[derive(Default)]
pub(super) struct BacklogRequests {
    work: BacklogWork,
    awaiting_read: VecDeque<QueueRef>,
    being_read: usize,
}

impl BacklogRequests {
    pub fn append(&mut self, placement: Placement) {
        self.work.appends.push(placement);
    }

    pub fn put_back(&mut self, placements: Vec<Placement>) {
        if !placements.is_empty() {
            self.work.put_back.push(placements);
        }
    }
}

impl Queues {
    pub fn poll_backlog_work(&mut self) -> Option<BacklogWork> {
        let work = &mut self.backlog_file.work;
        (work.written() > 0 || !work.reads.is_empty()).then(|| std::mem::take(work))
    }

    /// Puts the queue in line for a read, unless it is in line or being read already.
    pub(super) fn ask_for_read(&mut self, queue: QueueRef) {
        if let Some(backlog) = &mut self.queues[queue].backlog
            && !backlog.is_reading
        {
            backlog.is_reading = true;
            self.backlog_file.awaiting_read.push_back(queue);
        }
    }

    pub fn can_start_backlog_read(&self) -> bool {
        !self.backlog_file.awaiting_read.is_empty() && self.backlog_file.being_read < MAX_BEING_READ
    }

    pub fn start_backlog_reads(&mut self, cx: &Context) {
        while self.can_start_backlog_read()
            && cx.journal.has_space()
            && let Some(queue_ref) = self.backlog_file.awaiting_read.pop_front()
        {
            let queue = &self.queues[queue_ref];
            let excess = queue.messages.saturating_sub(queue.settings.max_messages);
            let wanted = if queue.is_deleted() { MAX_READ } else { MAX_READ.min(queue.max_head(cx) + excess) };
            let count = queue.backlog.as_ref().map_or(0, |backlog| backlog.in_file()).min(wanted) as usize;
            self.backlog_file.being_read += count;
            self.backlog_file.work.reads.push(BacklogRead { queue_ref, queue: queue.id, count });
        }
    }

    pub fn supply_backlog(&mut self, cx: &mut Context, read: BacklogRead, placements: Vec<Placement>) {
        let queue_ref = read.queue_ref;
        self.backlog_file.being_read -= read.count;
        cx.slice.spend(placements.len() as u64);
        let queue = &mut self.queues[queue_ref];
        queue.change_backlog(cx, |backlog| backlog.add_read(placements));
        if queue.is_deleted() {
            while let Some(placement) =
                self.queues[queue_ref].change_backlog(cx, |backlog| backlog.pop_read_before(Seq(u64::MAX)))
            {
                self.discard_from_backlog(cx, queue_ref, &placement, None);
            }
            cx.jobs.schedule(Job::DeleteQueue(queue_ref));
        } else {
            self.move_read_messages_to_head(cx, queue_ref);
            self.page_out_if_long(cx, queue_ref);
            self.schedule_dispatch(queue_ref);
        }
    }
}
