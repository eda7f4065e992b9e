//! Building a core from what a store holds: facts first, then messages, then the rest.

use hashbrown::HashMap;

use super::jobs::Job;
use super::profiles::declared_name;
use super::{BacklogWork, Core};
use crate::state::{EntryRef, Flag, QueueRef, Scan};
use crate::{
    CompileSelector, Fact, LaneNumber, Placement, QueueId, QueueKind, Record, SeenId, Seq, Settings, Span, Time,
    names_subscription,
};

pub struct Restore {
    core: Core,
    queues: HashMap<QueueId, QueueRef>,
    /// Queues that were deleted, or ended with the last run, and have left messages behind.
    gone: HashMap<QueueId, QueueRef>,
    fan_out: Option<(std::sync::Arc<crate::Envelope>, QueueId)>,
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
            Fact::Identity(identity) => core.identity = Some(*identity),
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
            Fact::Exchange(id, direction, packet, order) => {
                core.session(*self.queues.get(id)?).exchanges.insert((*direction, *packet), *order);
            }
            Fact::RetainedScan(id, place) => {
                let queue = *self.queues.get(id)?;
                match core.queues[queue].is_session() {
                    true => core.add_scan(queue, Scan { place: place.clone(), search: None, sent: 0 }),
                    false => core.begin_retained_copy(queue, place.filter.clone()),
                }
            }
            Fact::Retained(envelope) => drop(core.replace_retained(envelope.address.name(), Some(envelope.clone()))),
            Fact::FanOut(envelope) => self.fan_out = Some((envelope.clone(), QueueId::default())),
            Fact::FannedOutBelow(next) => self.fan_out.as_mut()?.1 = *next,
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
            return match core.belongs_to_head(queue, placement.seq) {
                true => core.insert_numbered(queue, placement, None),
                false => core.add_to_backlog(queue, placement.clone(), None),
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
        if let Some((envelope, from)) = &self.fan_out {
            core.resume_fan_out(envelope, *from);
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
                core.return_begun_deliveries(queue);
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
    /// A session's head has to hold all that its client may have seen.
    fn belongs_to_head(&self, at: QueueRef, seq: Seq) -> bool {
        let queue = &self.queues[at];
        let facts = queue.session.as_ref().map(|session| &session.facts);
        let window = facts.filter(|facts| facts.offline_since.is_none()).map_or(0, |facts| facts.window);
        queue.backlog.as_ref().is_none_or(|backlog| !backlog.has_messages() && seq < backlog.first_scan_seq())
            && (queue.head_length() < self.longest_head(at).max(window.into()) || self.attempts.contains_key(&seq))
    }

    fn flag_as_repeat(&mut self, entry: EntryRef) {
        let mut attempts = self.attempts_of(entry);
        if attempts.delivery_count == 0 {
            attempts.delivery_count = 1;
            self.record_attempts(entry, attempts);
        }
    }

    /// A full session drops only what the client cannot have seen.
    fn return_begun_deliveries(&mut self, at: QueueRef) {
        let Some(lane) = self.queues[at].ungrouped[0] else { return };
        while let Some(entry) = self.lanes[lane].cursor.filter(|&entry| self.entries[entry].is(Flag::Attempted)) {
            self.take_from_line(entry);
            self.line_up_again(entry);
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
        // Deliveries leave no record, so the client may have seen as many as its window allows.
        let in_doubt = if facts.expiry > Span::ZERO { facts.window as usize } else { 0 };
        let head = self.queues[at].ungrouped[0].and_then(|lane| self.lanes[lane].entries.head);
        let entries: Vec<_> = self.entries_from(head).take(in_doubt).collect();
        self.session(at).spared_until = now + self.settings.will_grace;
        for entry in entries {
            self.flag_as_repeat(entry);
        }
        self.session_changed(at);
    }
}
