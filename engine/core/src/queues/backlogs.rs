//! A FIFO subscription has entries only for its first messages, which are its head. The rest are its backlog.
//!
//! The stored messages of a backlog take no memory, so a subscription's memory does not grow with its depth.

use std::sync::Arc;

use super::backlog_file::MAX_READ;
use super::state::{Backlog, Next};
use super::{Queue, Queues};
use crate::clients::Clients;
use crate::context::{Context, JOB_STEPS, Job, Pressure, QueueRef, cost};
use crate::model::view::Step;
use crate::model::{Category, DropCause, Envelope, Placement, Priority, QoS, Record, Seq};

const MIN_HEAD: u64 = 8;
/// So many messages that the subscriber's rights hide may keep their entries while others wait behind them.
const MAX_HIDDEN: u64 = 4096;
const HIDDEN: &str = "its user may no longer receive them";

/// Why no more messages have moved from the backlog to the head.
#[derive(PartialEq, Eq)]
enum RefillEnd {
    /// The job has had its steps, and all that it moved was stored.
    OutOfSteps,
    /// Nothing has moved, because the next messages are in the file.
    AtFile,
    /// Nothing has moved, because the next messages are retained ones.
    AtScan,
    Enough,
}

impl Queue {
    /// Creates the backlog if there is none, and keeps the memory budget in step with the change.
    #[inline]
    pub(super) fn change_backlog<T>(&mut self, cx: &mut Context, change: impl FnOnce(&mut Backlog) -> T) -> T {
        cx.memory.remove(Category::Indexes, self.backlog.as_ref().map_or(0, |backlog| backlog.bytes()));
        let backlog = self.backlog.get_or_insert_default();
        let result = change(backlog);
        cx.memory.add(Category::Indexes, backlog.bytes());
        result
    }

    /// How many waiting messages get entries. A long head spares a busy subscriber the disk.
    pub(super) fn max_head(&self, cx: &Context) -> u64 {
        match cx.memory.pressure() {
            _ if self.consumers.is_empty() => MIN_HEAD,
            Pressure::None => 65_536,
            Pressure::Low => 1024,
            Pressure::Medium => 128,
            Pressure::High | Pressure::Full => 2 * MIN_HEAD,
        }
    }

    /// A client's own window holds only while there is memory for it.
    #[inline]
    pub(super) fn has_enough_in_flight(&self, cx: &Context) -> bool {
        match cx.memory.pressure() {
            Pressure::None => false,
            Pressure::Low | Pressure::Medium => self.in_flight >= 1024,
            Pressure::High | Pressure::Full => self.in_flight >= 2 * MIN_HEAD,
        }
    }

    #[inline]
    pub(super) fn goes_to_backlog(&self, cx: &Context, is_stored: bool) -> bool {
        let is_head_full = || self.head_length() >= self.max_head(cx) || self.has_enough_in_flight(cx);
        self.policy.ignores_groups() && (self.has_backlog() || (is_stored && is_head_full()))
    }

    fn has_space_for_hidden(&self, cx: &Context) -> bool {
        self.head_length() < MAX_HIDDEN && cx.memory.pressure() < Pressure::Full
    }

    fn drop_backlog_if_empty(&mut self, cx: &mut Context) {
        if let Some(backlog) = self.backlog.take_if(|backlog| backlog.is_empty() && backlog.scan_count() == 0) {
            cx.memory.remove(Category::Indexes, backlog.bytes());
        }
    }
}

impl Queues {
    /// `unstored` is the envelope of a message that is not stored.
    pub(super) fn add_to_backlog(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        placement: Placement,
        unstored: Option<Arc<Envelope>>,
    ) {
        let queue = &mut self.queues[queue];
        queue.count_in(cx, placement.size, unstored.as_deref());
        queue.note_if_in_doubt(&placement);
        if let Some(envelope) = unstored {
            queue.change_backlog(cx, |backlog| backlog.add_unstored(placement, envelope));
        } else {
            queue.change_backlog(cx, Backlog::count_stored);
            self.backlog_file.append(placement);
        }
    }

    /// Call it after the queue's dispatch. It schedules a refill if the head has become short.
    pub(super) fn maintain_backlog(&mut self, cx: &mut Context, clients: &Clients, queue_ref: QueueRef) {
        self.forget_settled_scans(cx, queue_ref);
        let queue = &self.queues[queue_ref];
        if queue.has_backlog() && self.is_whole_head_hidden(clients, queue) && !queue.has_space_for_hidden(cx) {
            self.drop_hidden(cx, queue_ref);
        }
        let needs_refill = self.queues[queue_ref].has_backlog() && self.needs_refill(cx, clients, queue_ref);
        let queue = &mut self.queues[queue_ref];
        match &mut queue.backlog {
            Some(backlog) if backlog.is_reading || backlog.has_refill_job => {}
            Some(backlog) if needs_refill => {
                backlog.has_refill_job = true;
                cx.jobs.schedule(Job::RefillFromBacklog(queue_ref));
            }
            _ => queue.drop_backlog_if_empty(cx),
        }
    }

    fn needs_refill(&self, cx: &Context, clients: &Clients, queue: QueueRef) -> bool {
        if self.has_held_in_backlog(queue) {
            return true;
        }
        let queue = &self.queues[queue];
        let is_head_short = self.deliverable_head(cx, clients, queue) <= MAX_READ.min(queue.max_head(cx) / 2);
        let has_none_to_drop = queue.fifo_lane().is_none_or(|lane| self.lanes[lane].cursor.is_none());
        (is_head_short && !queue.has_enough_in_flight(cx)) || (queue.must_drop_oldest() && has_none_to_drop)
    }

    /// The length of the head, less the messages that the subscriber's rights hide from it.
    pub(super) fn deliverable_head(&self, cx: &Context, clients: &Clients, queue: &Queue) -> u64 {
        if self.is_whole_head_hidden(clients, queue) && queue.has_space_for_hidden(cx) {
            0
        } else {
            queue.head_length()
        }
    }

    /// A consumer that has been served and could still take more has refused all that is left.
    fn is_whole_head_hidden(&self, clients: &Clients, queue: &Queue) -> bool {
        let Some(&consumer) = queue.consumers.first() else { return false };
        !queue.needs_dispatch && self.consumers[consumer].selection.is_some() && self.can_take_more(clients, consumer)
    }

    pub fn count_hidden(&mut self, cx: &mut Context, queue: QueueRef) {
        self.queues[queue].count_drop(cx, DropCause::Untaken, HIDDEN);
    }

    /// What a subscriber may no longer receive waits for its rights to come back, until it is in the way.
    fn drop_hidden(&mut self, cx: &mut Context, queue_ref: QueueRef) {
        let Some(&consumer) = self.queues[queue_ref].consumers.first() else { return };
        for _ in 0..JOB_STEPS {
            let queue = &self.queues[queue_ref];
            let first_new = queue.fifo_lane().and_then(|lane| self.lanes[lane].cursor);
            let Some(entry) = queue.first_returned(Priority::LOWEST, Seq(0)).or(first_new) else { return };
            if self.may_take(cx, consumer, entry) != Some(false) {
                return;
            }
            self.count_hidden(cx, queue_ref);
            self.trace(cx, entry, Step::Dropped, None, Some(&HIDDEN));
            self.remove(cx, entry);
        }
    }

    /// Gives entries to the next messages. The queue's dispatch asks for more. Returns true if the next messages are
    /// retained ones that are due now, which the caller has to look up.
    pub fn refill_from_backlog(&mut self, cx: &mut Context, clients: &Clients, queue_ref: QueueRef) -> bool {
        if self.queues.get(queue_ref).is_none_or(Queue::is_deleted) {
            return false;
        }
        let Some(backlog) = &mut self.queues[queue_ref].backlog else { return false };
        backlog.has_refill_job = false;
        let end = self.move_some_to_head(cx, queue_ref);
        if end == RefillEnd::AtFile && self.needs_refill(cx, clients, queue_ref) {
            self.ask_for_read(queue_ref);
        }
        let is_scan_due = end == RefillEnd::AtScan && self.is_scan_due(cx, clients, queue_ref);
        if end == RefillEnd::OutOfSteps || is_scan_due || !self.queues[queue_ref].has_backlog() {
            self.schedule_dispatch(queue_ref);
        }
        is_scan_due
    }

    /// Entries are smaller than placements, so what has been read does not wait for a job's turn.
    pub(super) fn move_read_messages_to_head(&mut self, cx: &mut Context, queue: QueueRef) {
        while self.move_some_to_head(cx, queue) == RefillEnd::OutOfSteps {}
    }

    fn move_some_to_head(&mut self, cx: &mut Context, queue_ref: QueueRef) -> RefillEnd {
        let mut was_all_stored = true;
        for moved in 0..JOB_STEPS {
            let queue = &mut self.queues[queue_ref];
            if queue.consumers.is_empty() && queue.head_length() >= 2 * MIN_HEAD && !queue.must_drop_oldest() {
                return RefillEnd::Enough;
            }
            match queue.change_backlog(cx, Backlog::pop) {
                Next::Message(placement, unstored) => {
                    was_all_stored &= unstored.is_none();
                    queue.count_out(cx, placement.size, unstored.as_deref());
                    self.schedule_dispatch(queue_ref);
                    self.insert_numbered(cx, queue_ref, &placement, unstored);
                    // The oldest message was in the file when a newer one needed its space.
                    self.drop_excess(cx, queue_ref);
                }
                Next::InFile if moved == 0 => return RefillEnd::AtFile,
                Next::Scan if moved == 0 => return RefillEnd::AtScan,
                _ => return RefillEnd::Enough,
            }
        }
        if was_all_stored { RefillEnd::OutOfSteps } else { RefillEnd::Enough }
    }

    /// Gives an entry to a message that got its number earlier. It is stored unless it has an envelope.
    pub(super) fn insert_numbered(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        placement: &Placement,
        unstored: Option<Arc<Envelope>>,
    ) {
        let lane = self.lane_for(cx, queue, placement.group.as_ref(), placement.priority);
        let last_number = self.lanes[lane].last_number;
        let entry = match unstored {
            Some(envelope) => self.insert(cx, lane, placement, Some(envelope), false),
            None => self.insert_stored(cx, lane, placement),
        };
        self.lanes[lane].last_number = last_number;
        self.resend_if_seen(queue, entry);
        cx.slice.spend(1);
    }

    pub(super) fn discard_from_backlog(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        placement: &Placement,
        unstored: Option<&Envelope>,
    ) {
        cx.slice.spend(1);
        self.queues[queue].count_out(cx, placement.size, unstored);
        if unstored.is_none() {
            cx.journal.write_lazily(Record::Remove(placement.seq));
            self.attempts.remove(cx, placement.seq, true);
        }
    }

    /// Drops the backlog's oldest message in memory if it has QoS 0, and returns the memory that this frees.
    pub(super) fn drop_qos0_from_backlog(&mut self, cx: &mut Context, queue: QueueRef) -> Option<u64> {
        self.queues[queue].backlog.as_ref()?;
        let is_qos0 = |placement: &Placement| placement.qos == QoS::AtMostOnce;
        let (placement, envelope) =
            self.queues[queue].change_backlog(cx, |backlog| backlog.pop_unstored_if(is_qos0))?;
        self.discard_from_backlog(cx, queue, &placement, Some(&envelope));
        Some(cost::envelope(&envelope))
    }

    /// This is for a deleted queue. Returns true if there is more to do now. If it has to wait for a read, the end
    /// of that read brings the job back.
    pub(super) fn discard_some_backlog(&mut self, cx: &mut Context, queue_ref: QueueRef) -> bool {
        if self.queues[queue_ref].backlog.is_none() {
            return false;
        }
        for _ in 0..JOB_STEPS {
            let queue = &mut self.queues[queue_ref];
            match queue.change_backlog(cx, Backlog::pop) {
                Next::Message(placement, unstored) => {
                    self.discard_from_backlog(cx, queue_ref, &placement, unstored.as_deref());
                }
                Next::Scan => queue.change_backlog(cx, Backlog::end_first_scan),
                Next::InFile => {
                    self.ask_for_read(queue_ref);
                    return false;
                }
                Next::Nothing => {
                    queue.forget_scans_before(cx, Seq(u64::MAX), JOB_STEPS);
                    queue.drop_backlog_if_empty(cx);
                    return queue.backlog.is_some();
                }
            }
        }
        true
    }
}
