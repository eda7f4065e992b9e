//! An ordinary subscription has entries only for its first messages. The places of the stored ones behind
//! them are in a scratch file, so its memory does not grow with its depth.
//!
//! The file holds nothing that the store does not, and each start builds it anew.

use std::collections::VecDeque;
use std::sync::Arc;

use super::jobs::{Job, PORTION};
use super::{Core, DropCause};
use crate::memory::{Category, Pressure};
use crate::state::{Backlog, Next, QueueRef};
use crate::{Envelope, Fact, Placement, QoS, QueueId, Record, Seq, WhenFull};

const SHORTEST_HEAD: u64 = 8;
const MAX_READ: u64 = 2048;
/// The placements that may be on their way from the file, for all subscriptions together.
const MAX_BEING_READ: usize = 4096;

/// What the backlog file has to do: first the appends, then the reads.
#[derive(Debug, Default)]
pub struct BacklogWork {
    pub appends: Vec<Placement>,
    pub reads: Vec<BacklogRead>,
}

/// Take the queue's first `count` placements from the file, and hand them to [`Core::supply_backlog`].
#[derive(Debug)]
pub struct BacklogRead {
    at: QueueRef,
    pub queue: QueueId,
    pub count: usize,
}

#[derive(Default)]
pub(super) struct BacklogRequests {
    work: BacklogWork,
    in_line: VecDeque<QueueRef>,
    being_read: usize,
}

impl BacklogRequests {
    pub fn can_read(&self) -> bool {
        !self.in_line.is_empty() && self.being_read < MAX_BEING_READ
    }
}

impl Core {
    pub fn poll_backlog_work(&mut self) -> Option<BacklogWork> {
        let work = &mut self.backlog_requests.work;
        (!work.appends.is_empty() || !work.reads.is_empty()).then(|| std::mem::take(work))
    }

    pub fn supply_backlog(&mut self, read: BacklogRead, placements: Vec<Placement>) {
        let at = read.at;
        self.backlog_requests.being_read -= read.count;
        self.slice.spend(placements.len() as u64);
        self.change_backlog(at, |backlog| backlog.add_read(placements));
        if !self.queues[at].is_deleted() {
            // Entries are smaller than placements, so these do not wait for a turn.
            while self.refill_messages(at) {}
            return self.mark_dirty(at);
        }
        while let Some(placement) = self.change_backlog(at, |backlog| backlog.pop_read_before(Seq(u64::MAX))) {
            self.discard_from_backlog(at, &placement, None);
        }
        self.jobs.push_back(Job::Delete(at));
    }

    /// Creates the backlog if there is none, and keeps the memory budget in step with it.
    #[inline]
    pub(super) fn change_backlog<T>(&mut self, at: QueueRef, change: impl FnOnce(&mut Backlog) -> T) -> T {
        let backlog = &mut self.queues[at].backlog;
        self.memory.remove(Category::Indexes, backlog.as_ref().map_or(0, |backlog| backlog.bytes()));
        let backlog = backlog.get_or_insert_default();
        let result = change(backlog);
        self.memory.add(Category::Indexes, backlog.bytes());
        result
    }

    /// How many waiting messages of a subscription get entries. A long head spares a busy subscriber the disk.
    pub(super) fn longest_head(&self, at: QueueRef) -> u64 {
        match self.memory.pressure() {
            _ if self.queues[at].consumers.is_empty() => SHORTEST_HEAD,
            Pressure::None => 65_536,
            Pressure::Low => 1024,
            Pressure::Medium => 128,
            Pressure::High | Pressure::Full => 2 * SHORTEST_HEAD,
        }
    }

    #[inline]
    pub(super) fn goes_to_backlog(&self, at: QueueRef, is_stored: bool) -> bool {
        let queue = &self.queues[at];
        queue.is_ordinary && (queue.has_backlog() || (is_stored && queue.head_length() >= self.longest_head(at)))
    }

    /// `unstored` is the envelope of a message that is not stored.
    pub(super) fn add_to_backlog(&mut self, at: QueueRef, placement: Placement, unstored: Option<Arc<Envelope>>) {
        self.count_in(at, placement.size, unstored.as_deref());
        match unstored {
            Some(envelope) => self.change_backlog(at, |backlog| backlog.add_unstored(placement, envelope)),
            None => {
                self.change_backlog(at, Backlog::count_stored);
                self.backlog_requests.work.appends.push(placement);
            }
        }
    }

    /// Call it after the queue's dispatch.
    pub(super) fn tend_backlog(&mut self, at: QueueRef) {
        let head = self.queues[at].ungrouped[0].and_then(|lane| self.lanes[lane].entries.head);
        self.forget_scans_before(at, head.map_or(Seq(u64::MAX), |head| self.entries[head].seq), usize::MAX);
        let needs_more =
            self.queues[at].has_backlog() && self.unread_head(at) <= self.longest_head(at).min(2 * MAX_READ) / 2;
        match &mut self.queues[at].backlog {
            Some(backlog) if backlog.is_reading || backlog.has_job => {}
            Some(backlog) if needs_more => {
                backlog.has_job = true;
                self.jobs.push_back(Job::Refill(at));
            }
            _ => self.drop_backlog_if_empty(at),
        }
    }

    /// The waiting entries, less those that the subscriber's rights hide from it.
    pub(super) fn unread_head(&self, at: QueueRef) -> u64 {
        let queue = &self.queues[at];
        let has_seen_all = |&consumer: &_| self.consumers[consumer].selection.is_some() && self.can_take_more(consumer);
        let may_read_on = !queue.is_dirty && self.memory.pressure() < Pressure::Full;
        if may_read_on && queue.consumers.first().is_some_and(has_seen_all) { 0 } else { queue.head_length() }
    }

    /// Gives entries to the next portion. The queue's dispatch asks for another, so this is never true.
    pub(super) fn refill(&mut self, at: QueueRef) -> bool {
        if self.queues.get(at).is_some_and(|queue| queue.backlog.is_some() && !queue.is_deleted()) {
            self.change_backlog(at, |backlog| backlog.has_job = false);
            if self.refill_messages(at) || !self.queues[at].has_backlog() {
                self.mark_dirty(at);
            }
        }
        false
    }

    /// True if a whole portion has moved, and all of it was stored.
    fn refill_messages(&mut self, at: QueueRef) -> bool {
        let mut was_all_stored = true;
        for moved in 0..PORTION {
            match self.change_backlog(at, Backlog::pop) {
                Next::Message(placement, envelope) => {
                    was_all_stored &= envelope.is_none();
                    self.move_to_head(at, &placement, envelope);
                    continue;
                }
                Next::InFile if moved == 0 && self.unread_head(at) <= MAX_READ.min(self.longest_head(at) / 2) => {
                    self.ask_for_read(at);
                }
                Next::Scan if moved == 0 => self.continue_scan(at),
                _ => {}
            }
            return false;
        }
        was_all_stored
    }

    fn move_to_head(&mut self, at: QueueRef, placement: &Placement, unstored: Option<Arc<Envelope>>) {
        self.mark_dirty(at);
        let queue = &self.queues[at];
        // The oldest message was in the file when a newer one needed its room.
        let is_over = queue.messages > queue.settings.max_messages
            || (queue.messages > 1 && queue.bytes > queue.settings.max_bytes);
        if is_over && queue.settings.when_full == WhenFull::DropOldest {
            self.count_drop(at, DropCause::Full, "it is full");
            return self.discard_from_backlog(at, placement, unstored.as_deref());
        }
        self.count_out(at, placement.size, unstored.as_deref());
        self.insert_numbered(at, placement, unstored);
    }

    /// For a message whose number was given earlier. It is stored unless it has an envelope.
    pub(super) fn insert_numbered(&mut self, at: QueueRef, placement: &Placement, unstored: Option<Arc<Envelope>>) {
        let lane = self.lane_for(at, placement);
        let last_number = self.lanes[lane].last_number;
        match unstored {
            Some(envelope) => self.insert(lane, placement, Some(envelope), false),
            None => self.insert_stored(lane, placement),
        };
        self.lanes[lane].last_number = last_number;
        self.slice.spend(1);
    }

    fn discard_from_backlog(&mut self, at: QueueRef, placement: &Placement, unstored: Option<&Envelope>) {
        self.slice.spend(1);
        self.count_out(at, placement.size, unstored);
        if unstored.is_none() {
            self.journal.write_lazily(Record::Remove(placement.seq));
            self.forget_attempts(placement.seq, true);
        }
    }

    /// Tells the memory that this frees, if the oldest message in memory is one that nobody was promised.
    pub(super) fn drop_unpromised_from_backlog(&mut self, at: QueueRef) -> Option<u64> {
        self.queues[at].backlog.as_ref()?;
        let is_unpromised = |placement: &Placement| placement.qos == QoS::AtMostOnce;
        let (placement, envelope) = self.change_backlog(at, |backlog| backlog.pop_unstored_if(is_unpromised))?;
        self.discard_from_backlog(at, &placement, Some(&envelope));
        Some(crate::cost::envelope(&envelope))
    }

    /// For a deleted queue. True if there is more to do now; a read that is under way brings the job back.
    pub(super) fn discard_some_backlog(&mut self, at: QueueRef) -> bool {
        if self.queues[at].backlog.is_none() {
            return false;
        }
        for _ in 0..PORTION {
            match self.change_backlog(at, Backlog::pop) {
                Next::Message(placement, envelope) => self.discard_from_backlog(at, &placement, envelope.as_deref()),
                Next::Scan => self.change_backlog(at, Backlog::end_first_scan),
                Next::InFile => {
                    self.ask_for_read(at);
                    return false;
                }
                Next::Nothing => {
                    self.forget_scans_before(at, Seq(u64::MAX), PORTION);
                    self.drop_backlog_if_empty(at);
                    return self.queues[at].backlog.is_some();
                }
            }
        }
        true
    }

    fn forget_scans_before(&mut self, at: QueueRef, oldest: Seq, most: usize) {
        for _ in 0..most {
            let Some(scan) = self.change_backlog(at, |backlog| backlog.pop_settled_scan(oldest)) else { return };
            if self.queues[at].durable {
                self.journal.write_lazily(Record::Delete(Box::new(Fact::RetainedScan(self.queues[at].id, scan))));
            }
        }
    }

    fn drop_backlog_if_empty(&mut self, at: QueueRef) {
        if let Some(backlog) = self.queues[at].backlog.take_if(|all| all.is_empty() && all.scan_count() == 0) {
            self.memory.remove(Category::Indexes, backlog.bytes());
        }
    }

    fn ask_for_read(&mut self, at: QueueRef) {
        if !self.change_backlog(at, |backlog| std::mem::replace(&mut backlog.is_reading, true)) {
            self.backlog_requests.in_line.push_back(at);
        }
    }

    pub(super) fn request_backlog_reads(&mut self) {
        while self.backlog_requests.can_read()
            && self.journal.has_room()
            && let Some(at) = self.backlog_requests.in_line.pop_front()
        {
            let queue = &self.queues[at];
            let excess = queue.messages.saturating_sub(queue.settings.max_messages);
            let wanted = if queue.is_deleted() { MAX_READ } else { MAX_READ.min(self.longest_head(at) + excess) };
            let count = queue.backlog.as_ref().map_or(0, |backlog| backlog.in_file()).min(wanted) as usize;
            self.backlog_requests.being_read += count;
            self.backlog_requests.work.reads.push(BacklogRead { at, queue: queue.id, count });
        }
    }
}
