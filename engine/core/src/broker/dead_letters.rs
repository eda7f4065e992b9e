//! Moving a message to its dead-letter queue, parking its lane, and the ways back.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::{AdminError, Core, DropCause, Notice};
use crate::state::{EntryRef, EntryState, Flag, LaneRef, QueueRef};
use crate::view::Step;
use crate::{
    Change, DeadLetter, DeadReason, Death, Enqueued, Fact, Name, OnDeadLetter, ParkedBy, Placement, Priority,
    QueueKind, Seq, Time,
};

impl Core {
    fn dead_letter_queue_of(&mut self, source: QueueRef) -> Option<QueueRef> {
        let source = &self.queues[source];
        let name = match (&source.settings.dead_letter, &source.kind) {
            (DeadLetter::Never, _) => return None,
            (DeadLetter::Queue(name), _) => name.clone(),
            (DeadLetter::Derived, QueueKind::Named(name) | QueueKind::Share { name, .. }) => {
                format_smolstr!("{name}.dlq")
            }
            (DeadLetter::Derived, QueueKind::Subscription(subscription)) => {
                format_smolstr!("{}.dlq", subscription.name)
            }
            (DeadLetter::Derived, _) => Name::new_static("temporary.dlq"),
        };
        let kind = QueueKind::Named(name);
        Some(self.named.get(&kind).copied().unwrap_or_else(|| self.create_queue(kind)))
    }

    pub(super) fn dead_letter(&mut self, at: EntryRef, reason: DeadReason) {
        let lane = self.entries[at].lane;
        let parks = self.queues[self.lanes[lane].queue].settings.on_dead_letter == OnDeadLetter::Park;
        if let Some(by) = self.copy_to_dead_letters(at, reason).filter(|_| parks && reason != DeadReason::Expired) {
            self.park_lane(lane, Some(by));
        }
        self.remove(at);
    }

    /// The message is then to be removed. Gives the dead letter, if it has somewhere to go.
    pub(super) fn copy_to_dead_letters(&mut self, at: EntryRef, reason: DeadReason) -> Option<ParkedBy> {
        let source = self.lanes[self.entries[at].lane].queue;
        let Some(target) = self.dead_letter_queue_of(source) else {
            let cause = "a message was rejected or failed too often, and has no dead-letter queue to go to";
            self.count_drop(source, DropCause::Rejected, cause);
            self.trace(at, Step::Dropped, None, Some(&cause));
            return None;
        };
        self.queues[source].dead_letters = Some((target, self.queues[target].id));
        let entry = &self.entries[at];
        let (seq, group_seq, remark) = (entry.seq, entry.number(), self.attempts_of(at).remark);
        let death = Death { reason, source: self.queues[source].name(), seq, group_seq, remark };
        self.stats.dead_lettered += 1;
        self.queues[source].counts.dead_lettered += 1;
        self.trace(at, Step::DeadLettered, None, Some(&reason.as_str()));
        let returns_to = self.replayed.first_seq(death.seq);
        let seq = self.copy(at, target, Change::DeadLetter(Box::new(death)), None);
        Some(ParkedBy { queue: self.queues[target].name(), seq, returns_to })
    }

    pub(super) fn park_lane(&mut self, lane: LaneRef, dead_letter: Option<ParkedBy>) {
        let Some(group) = self.lanes[lane].group.clone() else { return };
        let queue = &self.queues[self.lanes[lane].queue];
        let dead_letters = self.parked.entry(lane).or_default();
        dead_letters.extend(dead_letter);
        if queue.durable {
            self.journal.put(Fact::Parked(queue.id, group.clone(), dead_letters.clone()));
        }
        if !std::mem::replace(&mut self.lanes[lane].parked, true) {
            self.notices.push(Notice::Parked { queue: queue.name(), group });
        }
    }

    /// Enqueues a changed copy of a message, whatever the limits say.
    fn copy(&mut self, at: EntryRef, target: QueueRef, change: Change, returns_to: Option<Seq>) -> Seq {
        let (entry, queue) = (&self.entries[at], &self.queues[target]);
        let placement = Placement {
            queue: queue.id,
            group: self.lanes[entry.lane].group.clone(),
            priority: if queue.is_unshared() { Priority::LOWEST } else { entry.priority() },
            size: entry.size,
            expires_at: Time::NEVER,
            closes_group: entry.is(Flag::ClosesGroup),
            returns_to,
            qos: entry.qos(),
            ..Placement::default()
        };
        let (message, is_stored) = match &entry.envelope {
            Some(envelope) => {
                (Enqueued::Envelope(Arc::new(envelope.changed(&change))), envelope.durable && queue.durable)
            }
            None => (Enqueued::Copy(entry.seq, change), true),
        };
        self.queues[target].counts.enqueued += 1;
        self.trace_copy(self.entries[at].seq);
        self.enqueue(target, placement, message, is_stored).0
    }

    pub(super) fn unpark(&mut self, at: LaneRef) {
        let lane = &mut self.lanes[at];
        if std::mem::take(&mut lane.parked) {
            self.parked.remove(&at);
            let queue = &self.queues[lane.queue];
            if let Some(group) = lane.group.clone().filter(|_| queue.durable) {
                self.journal.delete(Fact::Parked(queue.id, group, Vec::new()));
            }
        }
    }

    fn parked_lane(&self, queue: &str, group: &str) -> Result<LaneRef, AdminError> {
        let lane = self.find_lane(queue, group)?;
        if self.lanes[lane].parked { Ok(lane) } else { Err(AdminError::NotParked(group.into())) }
    }

    /// Lets a parked lane go on, and leaves its dead letters where they are.
    pub fn resume(&mut self, queue: &str, group: &str) -> Result<(), AdminError> {
        let lane = self.parked_lane(queue, group)?;
        self.unpark(lane);
        self.refresh(lane);
        Ok(())
    }

    /// Returns the dead letters that parked a lane to their own places, and lets it go on.
    pub fn replay(&mut self, queue: &str, group: &str) -> Result<usize, AdminError> {
        let lane = self.parked_lane(queue, group)?;
        let source = self.lanes[lane].queue;
        let wanted = self.parked.get(&lane).cloned().unwrap_or_default();
        let mut found = Vec::new();
        for wanted in wanted.chunk_by(|a, b| a.queue == b.queue) {
            let newest = self.find_lane(&wanted[0].queue, group).ok().and_then(|dead| self.lanes[dead].entries.tail);
            let waiting =
                self.entries_back_from(newest).filter(|&entry| self.entries[entry].state != EntryState::InFlight);
            let place = |entry| wanted.binary_search_by_key(&self.entries[entry].seq, |by| by.seq).ok();
            found
                .extend(waiting.filter_map(|entry| Some((wanted[place(entry)?].returns_to, entry))).take(wanted.len()));
        }
        if found.len() < wanted.len() {
            return Err(AdminError::Taken);
        }
        found.sort_unstable();
        for &(returns_to, entry) in &found {
            self.copy(entry, source, Change::Replay, Some(returns_to));
            self.remove(entry);
        }
        self.resume(queue, group)?;
        Ok(found.len())
    }

    /// Returns a dead letter to `source`: to its own place if it parked its lane, with any others
    /// that did, and else to the tail. Tells how many went back.
    pub fn replay_message(&mut self, queue: &str, id: &str, source: &str) -> Result<usize, AdminError> {
        let at = self.find_message(queue, id)?;
        if self.entries[at].state == EntryState::InFlight {
            return Err(AdminError::InFlight);
        }
        let target = self.find_queue(source)?;
        if let Some(group) = self.lanes[self.entries[at].lane].group.clone()
            && let Some(&lane) = self.queues[target].lanes.get(&group)
        {
            if self.parked.get(&lane).is_some_and(|all| all.iter().any(|by| by.seq == self.entries[at].seq)) {
                return self.replay(source, &group);
            }
            if self.queues[target].settings.last_value && self.lanes[lane].entries.head.is_some() {
                return Err(AdminError::Conflict("it would replace its group's last value"));
            }
        }
        self.copy(at, target, Change::ReplayToTail, None);
        self.remove(at);
        Ok(1)
    }
}
