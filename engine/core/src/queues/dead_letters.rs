//! Moving a message to its dead-letter queue, parking its lane, and the ways back.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::lookup::MessageRef;
use super::state::EntryFlags;
use super::{Queue, Queues};
use crate::context::{Context, EntryRef, LaneRef, Notice, QueueRef};
use crate::model::view::Step;
use crate::model::{
    AdminError, Change, DeadLetter, DeadReason, Death, DropCause, Enqueued, Fact, Name, OnDeadLetter, ParkedBy,
    Placement, QueueKind, Seq, Time,
};

impl Queue {
    fn dead_letter_queue_name(&self) -> Option<Name> {
        let own_name = match (&self.settings.dead_letter, &self.kind) {
            (DeadLetter::Never | DeadLetter::Discard, _) => return None,
            (DeadLetter::Queue(name), _) => return Some(name.clone()),
            (DeadLetter::Derived, QueueKind::Named(name) | QueueKind::Share { name, .. }) => name,
            (DeadLetter::Derived, QueueKind::Subscription(subscription)) => subscription.name.as_str(),
            (DeadLetter::Derived, _) => "temporary",
        };
        Some(format_smolstr!("{own_name}.dlq"))
    }
}

impl Queues {
    pub(super) fn dead_letter(&mut self, cx: &mut Context, entry: EntryRef, reason: DeadReason) {
        let parks = self.queue_of(entry).settings.on_dead_letter == OnDeadLetter::Park && reason != DeadReason::Expired;
        if self.queue_of(entry).settings.dead_letter_exchange.is_some() {
            if parks {
                self.park_with(cx, self.entries[entry].lane, None);
            }
            return self.forward(cx, entry, reason);
        }
        let dead_letter = self.copy_to_dead_letters(cx, entry, reason);
        if parks && dead_letter.is_some() {
            self.park_with(cx, self.entries[entry].lane, dead_letter);
        }
        self.remove(cx, entry);
    }

    /// The caller then removes the message. Returns the dead letter, if it has somewhere to go.
    pub(super) fn copy_to_dead_letters(
        &mut self,
        cx: &mut Context,
        entry: EntryRef,
        reason: DeadReason,
    ) -> Option<ParkedBy> {
        let source = self.lanes[self.entries[entry].lane].queue;
        let Some(name) = self.queues[source].dead_letter_queue_name() else {
            let cause = "a message was rejected or failed too often, and has no dead-letter queue to go to";
            self.queues[source].count_drop(cx, DropCause::Rejected, cause);
            self.trace(cx, entry, Step::Dropped, None, Some(&cause));
            return None;
        };
        let target = match self.find(&QueueKind::Named(name.clone())) {
            Some(target) => target,
            None => self.create_required(cx, name.clone()),
        };
        self.queues[source].dead_letter_queue = Some((target, self.queues[target].id));
        let death = self.note_death(cx, entry, reason);
        let returns_to = self.replayed.first_seq(death.seq);
        let seq = self.copy(cx, entry, target, Change::DeadLetter(Box::new(death)), None);
        Some(ParkedBy { queue: name, seq, returns_to })
    }

    pub(super) fn note_death(&mut self, cx: &mut Context, entry: EntryRef, reason: DeadReason) -> Death {
        self.trace(cx, entry, Step::DeadLettered, None, Some(&reason.as_str()));
        let source = &mut self.queues[self.lanes[self.entries[entry].lane].queue];
        cx.stats.dead_lettered += 1;
        source.counts.dead_lettered += 1;
        Death {
            reason,
            source: source.name(),
            seq: self.entries[entry].seq,
            group_seq: self.entries[entry].number(),
            remark: self.attempts_of(entry).remark,
        }
    }

    /// Enqueues a changed copy of a message, whatever the limits say.
    fn copy(
        &mut self,
        cx: &mut Context,
        entry: EntryRef,
        target: QueueRef,
        change: Change,
        returns_to: Option<Seq>,
    ) -> Seq {
        let (entry, queue) = (&self.entries[entry], &mut self.queues[target]);
        let placement = Placement {
            queue: queue.id,
            group: self.lanes[entry.lane].group.clone(),
            priority: queue.priority_for(Some(entry.priority())),
            size: entry.size,
            expires_at: Time::NEVER,
            closes_group: entry.has(EntryFlags::CLOSES_GROUP),
            returns_to,
            qos: entry.qos(),
            ..Placement::default()
        };
        let (message, is_stored) = match &entry.envelope {
            Some(envelope) => {
                (Enqueued::Envelope(Arc::new(envelope.changed(&change))), envelope.durable && queue.is_durable)
            }
            None => (Enqueued::Copy(entry.seq, change), true),
        };
        queue.counts.enqueued += 1;
        cx.tracer.follow_copy(entry.seq, Seq(cx.journal.last_seq().0 + 1));
        let (seq, _) = self.enqueue(cx, target, placement, message, is_stored);
        seq
    }

    /// Stops a lane until an operator lets it go on.
    pub fn park(&mut self, cx: &mut Context, lane: LaneRef) {
        self.park_with(cx, lane, None);
        self.update_lane(cx, lane);
    }

    fn park_with(&mut self, cx: &mut Context, lane_ref: LaneRef, dead_letter: Option<ParkedBy>) {
        let lane = &mut self.lanes[lane_ref];
        let Some(group) = lane.group.clone() else { return };
        let queue = &self.queues[lane.queue];
        let dead_letters = self.parked.entry(lane_ref).or_default();
        dead_letters.extend(dead_letter);
        if queue.is_durable {
            cx.journal.put(Fact::Parked(queue.id, group.clone(), dead_letters.clone()));
        }
        if !lane.is_parked {
            lane.is_parked = true;
            cx.notices.push(Notice::Parked { queue: queue.name(), group });
        }
    }

    pub(super) fn unpark(&mut self, cx: &mut Context, lane_ref: LaneRef) {
        let lane = &mut self.lanes[lane_ref];
        if !lane.is_parked {
            return;
        }
        lane.is_parked = false;
        self.parked.remove(&lane_ref);
        let queue = &self.queues[lane.queue];
        if queue.is_durable
            && let Some(group) = lane.group.clone()
        {
            cx.journal.delete(Fact::Parked(queue.id, group, Vec::new()));
        }
    }

    fn find_parked_lane(&self, queue: &str, group: &str) -> Result<LaneRef, AdminError> {
        let lane = self.find_lane(queue, group)?;
        if self.lanes[lane].is_parked { Ok(lane) } else { Err(AdminError::NotParked(group.into())) }
    }

    /// Lets a parked lane go on, and leaves its dead letters where they are.
    pub fn resume(&mut self, cx: &mut Context, queue: &str, group: &str) -> Result<(), AdminError> {
        let lane = self.find_parked_lane(queue, group)?;
        self.unpark(cx, lane);
        self.update_lane(cx, lane);
        Ok(())
    }

    /// Returns the dead letters that have parked a lane to their own places, and lets the lane go on.
    pub fn replay(&mut self, cx: &mut Context, queue: &str, group: &str) -> Result<usize, AdminError> {
        let lane = self.find_parked_lane(queue, group)?;
        let wanted = self.parked.get(&lane).map_or(&[][..], Vec::as_slice);
        let mut found = Vec::new();
        for in_one_queue in wanted.chunk_by(|a, b| a.queue == b.queue) {
            found.extend(self.find_dead_letters(in_one_queue, group));
        }
        if found.len() < wanted.len() {
            return Err(AdminError::Taken);
        }
        found.sort_unstable();
        for &(returns_to, entry) in &found {
            self.copy(cx, entry, self.lanes[lane].queue, Change::Replay, Some(returns_to));
            self.remove(cx, entry);
        }
        self.resume(cx, queue, group)?;
        Ok(found.len())
    }

    /// Finds those of the `wanted` that still wait in their dead-letter queue, each with the place that it returns to.
    fn find_dead_letters(&self, wanted: &[ParkedBy], group: &str) -> impl Iterator<Item = (Seq, EntryRef)> {
        let lane = wanted.first().and_then(|first| self.find_lane(&first.queue, group).ok());
        let newest_first = self.entries.walk_back_from(lane.and_then(|lane| self.lanes[lane].entries.tail));
        let waiting = newest_first.filter(|&entry| !self.entries[entry].is_in_flight());
        let found = waiting.filter_map(move |entry| {
            let index = wanted.binary_search_by_key(&self.entries[entry].seq, |by| by.seq).ok()?;
            Some((wanted[index].returns_to, entry))
        });
        found.take(wanted.len())
    }

    /// Returns a dead letter to `source`. If it has parked its lane it goes to its own place, with any others that
    /// did, and else it goes to the tail. Returns how many went back.
    pub fn replay_message(
        &mut self,
        cx: &mut Context,
        queue: &str,
        id: &str,
        source: &str,
    ) -> Result<usize, AdminError> {
        let MessageRef::InLane(entry) = self.find_message(self.find_listed(queue)?, id)? else {
            return Err(AdminError::Conflict("the message is delayed"));
        };
        if self.entries[entry].is_in_flight() {
            return Err(AdminError::InFlight);
        }
        let target = self.find_listed(source)?;
        if let Some(group) = self.lanes[self.entries[entry].lane].group.clone()
            && let Some(lane) = self.queues[target].lanes.get(&self.lanes, &group)
        {
            if self.parked.get(&lane).is_some_and(|all| all.iter().any(|by| by.seq == self.entries[entry].seq)) {
                return self.replay(cx, source, &group);
            }
            if self.queues[target].settings.last_value && self.lanes[lane].entries.head.is_some() {
                return Err(AdminError::Conflict("it would replace its group's last value"));
            }
        }
        self.copy(cx, entry, target, Change::ReplayToTail, None);
        self.remove(cx, entry);
        Ok(1)
    }
}
