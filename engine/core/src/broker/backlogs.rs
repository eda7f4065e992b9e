//! An ordinary subscription has entries only for its first messages. The places of the stored ones behind
//! them are in a scratch file, so its memory does not grow with its depth.
//!
//! The file holds nothing that the store does not, and each start builds it anew.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Core;
use super::jobs::{Job, PORTION};
use crate::memory::{Category, Pressure};
use crate::state::{Backlog, EntryState, Flag, Next, QueueRef};
use crate::{Envelope, Fact, Placement, QoS, QueueId, Record, Seq};

const SHORTEST_HEAD: u64 = 8;
const MAX_READ: u64 = 2048;
/// Entries for messages that the subscriber's rights hide, at a time when others wait behind them.
const MAX_HIDDEN: u64 = 4096;
/// The placements that may be on their way from the file, for all subscriptions together.
const MAX_BEING_READ: usize = 4096;

/// What the backlog file has to do: in the order of these fields.
#[derive(Debug, Default)]
pub struct BacklogWork {
    pub appends: Vec<Placement>,
    /// Each goes before all that its queue has.
    pub put_back: Vec<Vec<Placement>>,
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

impl BacklogWork {
    /// The placements to write.
    pub fn written(&self) -> usize {
        self.appends.len() + self.put_back.iter().map(Vec::len).sum::<usize>()
    }
}

impl BacklogRequests {
    pub fn put_back(&mut self, placements: Vec<Placement>) {
        self.work.put_back.extend(Some(placements).filter(|placements| !placements.is_empty()));
    }

    pub fn can_read(&self) -> bool {
        !self.in_line.is_empty() && self.being_read < MAX_BEING_READ
    }
}

impl Core {
    pub fn poll_backlog_work(&mut self) -> Option<BacklogWork> {
        let work = &mut self.backlog_requests.work;
        (work.written() > 0 || !work.reads.is_empty()).then(|| std::mem::take(work))
    }

    pub fn supply_backlog(&mut self, read: BacklogRead, placements: Vec<Placement>) {
        let at = read.at;
        self.backlog_requests.being_read -= read.count;
        self.slice.spend(placements.len() as u64);
        self.change_backlog(at, |backlog| backlog.add_read(placements));
        if !self.queues[at].is_deleted() {
            // Entries are smaller than placements, so these do not wait for a turn.
            while self.refill_messages(at) {}
            self.page_out_if_long(at);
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

    /// A client's own window holds while there is memory for it.
    #[inline]
    pub(super) fn has_enough_in_flight(&self, at: QueueRef) -> bool {
        let most = match self.memory.pressure() {
            Pressure::None => return false,
            Pressure::Low | Pressure::Medium => 1024,
            Pressure::High | Pressure::Full => 2 * SHORTEST_HEAD,
        };
        self.queues[at].in_flight >= most
    }

    #[inline]
    pub(super) fn goes_to_backlog(&self, at: QueueRef, is_stored: bool) -> bool {
        let queue = &self.queues[at];
        let is_full = || queue.head_length() >= self.longest_head(at) || self.has_enough_in_flight(at);
        queue.is_ordinary && (queue.has_backlog() || (is_stored && is_full()))
    }

    /// `unstored` is the envelope of a message that is not stored.
    pub(super) fn add_to_backlog(&mut self, at: QueueRef, placement: Placement, unstored: Option<Arc<Envelope>>) {
        self.count_in(at, placement.size, unstored.as_deref());
        self.note_paged_doubt(at, &placement);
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
        let paged = self.queues[at].backlog.as_ref().map_or(Seq(u64::MAX), |backlog| backlog.oldest_unstored());
        self.forget_scans_before(at, head.map_or(paged, |head| self.entries[head].seq), usize::MAX);
        if self.queues[at].has_backlog() && self.has_seen_whole_head(at) && !self.has_room_for_hidden(at) {
            self.drop_hidden(at);
        }
        let needs_more = self.queues[at].has_backlog() && self.needs_more(at);
        match &mut self.queues[at].backlog {
            Some(backlog) if backlog.is_reading || backlog.has_job => {}
            Some(backlog) if needs_more => {
                backlog.has_job = true;
                self.jobs.push_back(Job::Refill(at));
            }
            _ => self.drop_backlog_if_empty(at),
        }
    }

    fn needs_more(&self, at: QueueRef) -> bool {
        let queue = &self.queues[at];
        let has_none_to_drop = || queue.ungrouped[0].is_none_or(|lane| self.lanes[lane].cursor.is_none());
        (self.unread_head(at) <= MAX_READ.min(self.longest_head(at) / 2) && !self.has_enough_in_flight(at))
            || (queue.must_drop_oldest() && has_none_to_drop())
    }

    /// The waiting entries, less those that the subscriber's rights hide from it.
    pub(super) fn unread_head(&self, at: QueueRef) -> u64 {
        if self.has_seen_whole_head(at) && self.has_room_for_hidden(at) { 0 } else { self.queues[at].head_length() }
    }

    fn has_seen_whole_head(&self, at: QueueRef) -> bool {
        let wants_more = |&consumer: &_| self.consumers[consumer].selection.is_some() && self.can_take_more(consumer);
        !self.queues[at].is_dirty && self.queues[at].consumers.first().is_some_and(wants_more)
    }

    fn has_room_for_hidden(&self, at: QueueRef) -> bool {
        self.queues[at].head_length() < MAX_HIDDEN && self.memory.pressure() < Pressure::Full
    }

    /// Gives entries to the next portion. The queue's dispatch asks for another.
    pub(super) fn refill(&mut self, at: QueueRef) {
        if self.queues.get(at).is_some_and(|queue| queue.backlog.is_some() && !queue.is_deleted()) {
            self.change_backlog(at, |backlog| backlog.has_job = false);
            if self.refill_messages(at) || !self.queues[at].has_backlog() {
                self.mark_dirty(at);
            }
        }
    }

    /// True if a whole portion has moved, and all of it was stored.
    fn refill_messages(&mut self, at: QueueRef) -> bool {
        let mut was_all_stored = true;
        for moved in 0..PORTION {
            let queue = &self.queues[at];
            if queue.consumers.is_empty() && queue.head_length() >= 2 * SHORTEST_HEAD && !queue.must_drop_oldest() {
                return false;
            }
            match self.change_backlog(at, Backlog::pop) {
                Next::Message(placement, envelope) => {
                    was_all_stored &= envelope.is_none();
                    self.move_to_head(at, &placement, envelope);
                    continue;
                }
                Next::InFile if moved == 0 && self.needs_more(at) => {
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
        self.count_out(at, placement.size, unstored.as_deref());
        self.insert_numbered(at, placement, unstored);
        // The oldest message was in the file when a newer one needed its room.
        self.drop_excess(at);
    }

    /// For a message whose number was given earlier. It is stored unless it has an envelope.
    pub(super) fn insert_numbered(&mut self, at: QueueRef, placement: &Placement, unstored: Option<Arc<Envelope>>) {
        let lane = self.lane_for(at, placement);
        let last_number = self.lanes[lane].last_number;
        // An MQTT client that may have seen a packet id must see its exchange through.
        let session = self.queues[at].session.as_mut().filter(|session| placement.seq <= session.facts.seen_up_to);
        let was_seen = session.is_some();
        if let Some(session) = session {
            session.paged_doubts.start = session.paged_doubts.start.max(placement.number + 1);
        }
        let entry = match unstored {
            Some(envelope) => self.insert(lane, placement, Some(envelope), false),
            None => self.insert_stored(lane, placement),
        };
        self.lanes[lane].last_number = last_number;
        if was_seen && self.entries[entry].state == EntryState::Waiting {
            self.entries[entry].set(Flag::Attempted);
            self.take_from_line(entry);
            self.line_up_again(entry);
        }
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
