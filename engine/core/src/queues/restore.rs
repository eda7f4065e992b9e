//! Putting what the store holds back into queues.

use super::{QueuePolicy, Queues};
use crate::context::{Context, EntryHandle, Job, QueueRef};
use crate::model::short_form::is_hash;
use crate::model::{Attempts, LaneNumber, Name, ParkedBy, Placement, Priority, QueueId, QueueKind, Seq, Time};

impl Queues {
    pub fn restore_queue(&mut self, cx: &mut Context, id: QueueId, kind: QueueKind) -> QueueRef {
        let queue = self.add_queue(cx, id, kind, false);
        self.queues[queue].is_durable = true;
        queue
    }

    /// Only the record of its filter says that a subscription is shared. That comes before any of its messages.
    pub fn restore_as_shared(&mut self, queue: QueueRef) {
        self.queues[queue].policy = QueuePolicy::Shared;
        self.apply_settings_for_name(queue);
    }

    pub fn restore_as_transient(&mut self, queue: QueueRef) {
        self.queues[queue].is_transient = true;
        self.restore_as_not_durable(queue);
    }

    pub fn restore_as_not_durable(&mut self, queue: QueueRef) {
        self.queues[queue].is_durable = self.queues[queue].messages > 0;
    }

    pub fn restore_paused(&mut self, queue: QueueRef) {
        self.queues[queue].is_paused = true;
    }

    pub fn restore_seen_up_to(&mut self, queue: QueueRef, seq: Seq) {
        self.queues[queue].seen_up_to = seq;
    }

    pub fn restore_attempts(&mut self, cx: &mut Context, seq: Seq, attempts: Attempts) {
        self.attempts.restore(cx, seq, attempts);
    }

    pub fn restore_parked(&mut self, cx: &mut Context, queue: QueueRef, group: &Name, dead_letters: Vec<ParkedBy>) {
        let lane = self.lane_for(cx, queue, Some(group), Priority::default());
        self.lanes[lane].is_parked = true;
        self.parked.insert(lane, dead_letters);
    }

    /// Stands in for a queue that is gone and has left messages behind, until a job has removed them.
    pub fn restore_deleted_queue(&mut self, cx: &mut Context, id: QueueId) -> QueueRef {
        let queue = self.add_queue(cx, id, QueueKind::Private, false);
        self.mark_deleted(cx, queue);
        cx.jobs.schedule(Job::DeleteQueue(queue));
        queue
    }

    /// Deliveries leave no record. So a session's client may have seen as many messages as its `open_window` allowed,
    /// and any other consumer those that are dispatchable. One of the latter is returned.
    pub fn restore_message(
        &mut self,
        cx: &mut Context,
        queue_ref: QueueRef,
        placement: &Placement,
        open_window: u32,
    ) -> Option<EntryHandle> {
        if self.queues[queue_ref].is_deleted() {
            self.add_to_backlog(cx, queue_ref, placement.clone(), None);
        } else if placement.due_at != Time::ZERO {
            self.delay(cx, queue_ref, placement.clone(), None);
        } else if self.queues[queue_ref].policy.ignores_groups() {
            self.restore_in_order(cx, queue_ref, placement, open_window);
        } else {
            let lane = self.lane_for(cx, queue_ref, placement.group.as_ref(), placement.priority);
            let entry = self.insert_stored(cx, lane, placement);
            return placement.is_dispatchable.then(|| self.entries.handle(entry));
        }
        None
    }

    /// A consumer that has not come back may have had the message.
    pub fn flag_as_repeat(&mut self, cx: &mut Context, message: EntryHandle) {
        if self.entries.find(message).is_some_and(|entry| !entry.is_in_flight()) {
            let attempts = self.attempts_of(message.entry);
            if attempts.delivery_count == 0 {
                self.record_attempts(cx, message.entry, Attempts { delivery_count: 1, ..attempts });
            }
        }
    }

    fn restore_in_order(&mut self, cx: &mut Context, queue_ref: QueueRef, placement: &Placement, open_window: u32) {
        let lane = self.lane_for(cx, queue_ref, placement.group.as_ref(), placement.priority);
        let queue = &mut self.queues[queue_ref];
        self.lanes[lane].last_number = self.lanes[lane].last_number.max(placement.number);
        let is_in_window = queue.messages - queue.delayed < open_window.into();
        if is_in_window || self.attempts.get(placement.seq).is_some() {
            queue.seen_up_to = queue.seen_up_to.max(placement.seq);
        }
        if queue.goes_to_backlog(cx, true) {
            self.add_to_backlog(cx, queue_ref, placement.clone(), None);
        } else {
            self.insert_numbered(cx, queue_ref, placement, None);
        }
    }

    /// Call it after the messages, because a newer message knows its lane's number better.
    pub fn restore_lane_number(&mut self, cx: &mut Context, queue: QueueRef, number: &LaneNumber) {
        let is_nameless = is_hash(&number.group) && self.queues[queue].lanes.get(&self.lanes, &number.group).is_none();
        let lane_ref = self.lane_for(cx, queue, Some(&number.group), Priority::default());
        let lane = &mut self.lanes[lane_ref];
        lane.is_nameless = is_nameless;
        let newest = lane.entries.tail.map(|tail| &self.entries[tail]).filter(|tail| tail.number() > 0);
        if number.as_of >= newest.map_or(Seq(0), |tail| tail.seq) {
            lane.last_number = number.number;
        }
        lane.has_number_record = true;
        self.update_lane(cx, lane_ref);
    }
}
