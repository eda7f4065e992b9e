//! Building a core from what a store holds: facts first, then messages, then the rest.

use hashbrown::HashMap;

use super::fan_out::Interrupted;
use super::jobs::Job;
use super::profiles::declared_name;
use super::{BacklogWork, Core};
use crate::state::{EntryRef, QueueRef};
use crate::{
    CompileSelector, Fact, LaneNumber, Placement, QueueId, QueueKind, Record, SeenId, Seq, Settings, Time,
    names_subscription,
};

pub struct Restore {
    core: Core,
    queues: HashMap<QueueId, QueueRef>,
    /// Queues that were deleted, or ended with the last run, and have left messages behind.
    gone: HashMap<QueueId, QueueRef>,
    fan_out: Option<Interrupted>,
    scans: Vec<(QueueRef, crate::RetainedScan)>,
    has_crashed: bool,
}

impl Restore {
    /// `now` is by the wall clock.
    pub fn new(settings: Settings, compile: CompileSelector, now: Time) -> Self {
        Self {
            core: Core::new(settings, compile, now),
            queues: HashMap::default(),
            gone: HashMap::default(),
            fan_out: None,
            scans: Vec::new(),
            has_crashed: true,
        }
    }

    pub fn fact(&mut self, fact: Fact) {
        if self.apply(&fact).is_none() {
            self.core.journal.delete(fact);
        }
    }

    /// `None` if the fact holds no more, as when what it belongs to is gone.
    fn apply(&mut self, fact: &Fact) -> Option<()> {
        let core = &mut self.core;
        match fact {
            Fact::Reserved(seq) => core.journal.resume_at(*seq),
            Fact::Stopped => {
                self.has_crashed = false;
                return None;
            }
            Fact::WallOffset(offset) => (core.now, core.wall_offset) = (offset.time_at(core.now.0), *offset),
            Fact::SubscriptionSettings(name, text) => core.redeclare_subscription(name, text)?,
            Fact::RemoteSession(client) => drop(core.remote_sessions.insert(client.clone())),
            Fact::BrokerId(identity) => core.identity = Some(*identity),
            Fact::Queue(id, kind) => {
                let queue = core.add_queue(*id, kind.clone());
                core.queues[queue].durable = true;
                self.queues.insert(*id, queue);
            }
            Fact::Declared(id, text) => core.redeclare(*self.queues.get(id)?, text)?,
            Fact::Paused(id) => core.queues[*self.queues.get(id)?].is_paused = true,
            Fact::Session(id, facts) => {
                let session = core.session(*self.queues.get(id)?);
                session.facts = facts.clone();
                session.is_recorded = true;
            }
            Fact::Subscription(id, filter, options) => {
                // It compiled when it was stored. Should it fail now, too much is better than a loss.
                let selector = core.compile(options.selector.as_ref()).unwrap_or(None);
                core.bind(*self.queues.get(id)?, filter.clone(), options.clone(), selector);
            }
            Fact::Receipt(id, direction, packet, order) => {
                core.session(*self.queues.get(id)?).exchanges.insert((*direction, *packet), *order);
            }
            Fact::RetainedScan(id, scan) => self.scans.push((*self.queues.get(id)?, scan.clone())),
            Fact::Retained(envelope) => drop(core.replace_retained(envelope.address.name(), Some(envelope.clone()))),
            Fact::FanOut(envelope) => {
                self.fan_out =
                    Some(Interrupted { envelope: envelope.clone(), next: QueueId(0), exceptions: Vec::new() });
            }
            Fact::FannedOutBelow(next) => self.fan_out.as_mut()?.next = *next,
            Fact::FannedOutTo(id) => self.fan_out.as_mut()?.exceptions.push(*id),
            Fact::Attempts(seq, attempts) => core.keep_attempts(*seq, attempts.clone()),
            Fact::Parked(id, group, dead_letters) => {
                let placement = Placement { group: Some(group.clone()), ..Placement::default() };
                let lane = core.lane_for(*self.queues.get(id)?, &placement);
                core.lanes[lane].parked = true;
                core.parked.insert(lane, dead_letters.clone());
            }
        }
        Some(())
    }

    /// In rising order of `seq`.
    pub fn message(&mut self, placement: &Placement) {
        let core = &mut self.core;
        let Some(&queue) = self.queues.get(&placement.queue) else {
            let gone = *self.gone.entry(placement.queue).or_insert_with(|| {
                let gone = core.add_queue(placement.queue, QueueKind::Private);
                core.mark_deleted(gone);
                core.jobs.push_back(Job::Delete(gone));
                gone
            });
            return core.add_to_backlog(gone, placement.clone(), None);
        };
        if placement.due_at != Time::ZERO {
            return core.delay(queue, placement.clone(), None);
        }
        let lane = core.lane_for(queue, placement);
        if core.queues[queue].is_ordinary {
            core.lanes[lane].last_number = core.lanes[lane].last_number.max(placement.number);
            core.note_if_seen(queue, placement.seq);
            return match core.goes_to_backlog(queue, true) {
                true => core.add_to_backlog(queue, placement.clone(), None),
                false => core.insert_numbered(queue, placement, None),
            };
        }
        let entry = core.insert_stored(lane, placement);
        if self.has_crashed && placement.is_dispatchable {
            core.flag_as_repeat(entry);
        }
    }

    /// Ask now and then while the messages come, so that their placements do not pile up.
    pub fn poll_backlog_work(&mut self) -> Option<BacklogWork> {
        self.core.poll_backlog_work()
    }

    /// The latest for each lane, and only those above zero.
    pub fn number(&mut self, number: LaneNumber) {
        let core = &mut self.core;
        let Some(&queue) = self.queues.get(&number.queue) else {
            return core.journal.write(Record::Number(LaneNumber { number: 0, ..number }));
        };
        let at = core.lane_for(queue, &Placement { group: Some(number.group), ..Placement::default() });
        let lane = &mut core.lanes[at];
        let newest = lane.entries.tail.map(|tail| &core.entries[tail]).filter(|tail| tail.number() > 0);
        if number.as_of >= newest.map_or(Seq(0), |tail| tail.seq) {
            lane.last_number = number.number;
        }
        lane.is_recorded = true;
        core.refresh(at);
    }

    /// Oldest first.
    pub fn seen(&mut self, seen: SeenId) {
        if self.queues.contains_key(&seen.queue) && seen.until > self.core.now {
            self.core.restore_dedup_id(&seen);
        }
    }

    /// Commit the core's first batch before any client connects: it reserves sequence numbers.
    pub fn finish(self) -> Core {
        let mut core = self.core;
        core.journal.next_seq();
        for (queue, scan) in self.scans {
            match core.queues[queue].is_session() {
                true => core.restart_scan(queue, scan),
                false => core.begin_retained_copy(queue, scan.filter),
            }
        }
        if let Some(interrupted) = self.fan_out {
            core.resume_fan_out(interrupted);
        }
        for name in core.settings.queues.iter().map(|queue| queue.name.clone()).collect::<Vec<_>>() {
            let kind = QueueKind::Named(name.clone());
            if !core.named.contains_key(&kind) && !names_subscription(&name) {
                core.create_queue(kind);
            }
        }
        for queue in core.queues.keys().collect::<Vec<_>>() {
            if core.queues[queue].is_deleted() {
                continue;
            }
            if core.queues[queue].is_session() {
                core.count_session(queue);
                core.resume_session_clock(queue);
            } else if core.queues[queue].messages == 0 && declared_name(&core.queues[queue].kind).is_none() {
                core.delete_queue(queue);
            } else {
                core.delete_if_unused(queue);
            }
        }
        core.advance(core.now);
        core
    }
}

impl Core {
    /// Deliveries leave no record, so a client that was connected may have seen as many as its window allows.
    fn note_if_seen(&mut self, at: QueueRef, seq: Seq) {
        let queue = &mut self.queues[at];
        let Some(facts) = queue.session.as_mut().map(|session| &mut session.facts) else { return };
        let is_in_window = facts.offline_since.is_none() && queue.messages - queue.delayed < facts.window.into();
        if is_in_window || self.attempts.contains_key(&seq) {
            facts.seen_up_to = facts.seen_up_to.max(seq);
        }
    }

    fn flag_as_repeat(&mut self, entry: EntryRef) {
        let mut attempts = self.attempts_of(entry);
        if attempts.delivery_count == 0 {
            attempts.delivery_count = 1;
            self.record_attempts(entry, attempts);
        }
    }

    fn resume_session_clock(&mut self, at: QueueRef) {
        let (now, longest) = (self.now, self.settings.session_expiry);
        let facts = &mut self.session(at).facts;
        facts.expiry = facts.expiry.min(longest);
        if facts.offline_since.is_some() {
            return self.set_session_timer(at);
        }
        facts.offline_since = Some(now);
        self.session(at).spared_until = now + self.settings.will_grace;
        self.session_changed(at);
    }
}
