//! A scan keeps the place in a session's backlog of many retained messages, which are looked up as the client reads.
//!
//! It reserves numbers for them, so what is published meanwhile waits behind them.

use std::sync::Arc;

use super::state::{Backlog, Scan};
use super::{Queue, Queues, Target};
use crate::clients::Clients;
use crate::context::{Context, LaneRef, QueueRef};
use crate::model::{Envelope, Fact, Name, Placement, Priority, QoS, RetainedScan, Seq};
use crate::retained::{Found, Retained};

impl Queue {
    /// The filter whose retained messages are next to be sent.
    pub fn scanned_filter(&self) -> Option<&Name> {
        Some(&self.backlog.as_ref()?.first_scan()?.record.filter)
    }

    pub fn is_head_full(&self, cx: &Context) -> bool {
        self.head_length() >= self.max_head(cx)
    }

    /// Forgets at most `max` ended scans, as far as all their messages come before `oldest`.
    pub(super) fn forget_scans_before(&mut self, cx: &mut Context, oldest: Seq, max: usize) {
        for _ in 0..max {
            let Some(scan) = self.change_backlog(cx, |backlog| backlog.pop_settled_scan(oldest)) else { return };
            if self.is_durable {
                cx.journal.delete_lazily(Fact::RetainedScan(self.id, scan));
            }
        }
    }
}

impl Queues {
    fn fifo_lane_for(&mut self, cx: &mut Context, queue: QueueRef) -> LaneRef {
        self.lane_for(cx, queue, None, Priority::LOWEST)
    }

    /// Adds a scan of the topics that match `filter`, beginning with the topic `from`.
    pub fn begin_scan(
        &mut self,
        cx: &mut Context,
        retained: &Retained,
        queue_ref: QueueRef,
        filter: &Name,
        from: Name,
    ) {
        let count = retained.len() as u64;
        let lane = self.fifo_lane_for(cx, queue_ref);
        let (first_seq, first_number) = (cx.journal.next_seqs(count), self.lanes[lane].last_number + 1);
        self.lanes[lane].last_number += count;
        let search = retained.search(filter).starting_at(from.clone());
        let record = RetainedScan { filter: filter.clone(), from, first_seq, first_number, count };
        let queue = &mut self.queues[queue_ref];
        if queue.is_durable {
            cx.journal.put(Fact::RetainedScan(queue.id, record.clone()));
        }
        queue.change_backlog(cx, |backlog| backlog.add_scan(Scan { record, search, sent: 0 }));
        self.schedule_dispatch(queue_ref);
    }

    /// After a restart, a scan goes behind the stored messages, because the client may have seen some of those. It
    /// has new numbers, because the client may still hold the old ones.
    pub fn restart_scan(&mut self, cx: &mut Context, retained: &Retained, queue: QueueRef, old: RetainedScan) {
        let lane = self.fifo_lane_for(cx, queue);
        self.lanes[lane].last_number = self.lanes[lane].last_number.max(old.first_number + old.count);
        self.begin_scan(cx, retained, queue, &old.filter, old.from.clone());
        cx.journal.delete(Fact::RetainedScan(self.queues[queue].id, old));
    }

    /// A scan goes on once the client has been sent all that comes before its next message.
    pub(super) fn is_scan_due(&self, cx: &Context, clients: &Clients, queue: QueueRef) -> bool {
        let queue = &self.queues[queue];
        !queue.consumers.is_empty() && self.deliverable_head(cx, clients, queue) == 0 && !queue.has_enough_in_flight(cx)
    }

    /// Moves the first scan on by one topic. A match uses up one of the scan's numbers.
    pub fn step_scan(&mut self, retained: &Retained, queue: QueueRef) -> Found {
        let Some(scan) = self.queues[queue].backlog.as_mut().and_then(|backlog| backlog.first_scan_mut()) else {
            return Found::End;
        };
        let found = retained.step(&mut scan.search);
        scan.sent += u64::from(matches!(found, Found::Match(_)));
        found
    }

    /// Gives an entry to the message that [`Self::step_scan`] has just found.
    pub fn insert_scanned(&mut self, cx: &mut Context, target: Target, envelope: Arc<Envelope>) {
        let queue = &mut self.queues[target.queue];
        let Some(scan) = queue.backlog.as_ref().and_then(|backlog| backlog.first_scan()) else { return };
        let (offset, qos) = (scan.sent - 1, queue.qos_for(&target, &envelope));
        let placement = Placement {
            seq: Seq(scan.record.first_seq.0 + offset),
            queue: queue.id,
            number: if qos > QoS::AtMostOnce { scan.record.first_number + offset } else { 0 },
            priority: Priority::LOWEST,
            size: envelope.size(),
            expires_at: envelope.expires_at,
            qos,
            retain: true,
            subscription_ids: target.subscription_ids,
            ..Placement::default()
        };
        queue.counts.enqueued += 1;
        self.insert_numbered(cx, target.queue, &placement, Some(envelope));
    }

    pub fn end_scan(&mut self, cx: &mut Context, queue: QueueRef) {
        self.queues[queue].change_backlog(cx, Backlog::end_first_scan);
    }

    /// Records the topic of the scan's oldest unsettled message, from which a restart goes on.
    pub fn record_scan_progress(&self, cx: &mut Context, queue: QueueRef) {
        let queue = &self.queues[queue];
        if queue.is_durable
            && let Some(scan) = queue.backlog.as_ref().and_then(|backlog| backlog.first_scan())
            && let Some(oldest) = queue.fifo_lane().and_then(|lane| self.lanes[lane].entries.head)
            && self.entries[oldest].seq >= scan.record.first_seq
            && let Some(envelope) = &self.entries[oldest].envelope
        {
            let record = RetainedScan { from: envelope.address.name().clone(), ..scan.record.clone() };
            cx.journal.put_lazily(Fact::RetainedScan(queue.id, record));
        }
    }

    pub(super) fn forget_settled_scans(&mut self, cx: &mut Context, queue: QueueRef) {
        let queue = &mut self.queues[queue];
        let oldest = match (queue.fifo_lane().and_then(|lane| self.lanes[lane].entries.head), &queue.backlog) {
            (Some(head), _) => self.entries[head].seq,
            (None, Some(backlog)) => backlog.oldest_unstored(),
            (None, None) => return,
        };
        queue.forget_scans_before(cx, oldest, usize::MAX);
    }
}
