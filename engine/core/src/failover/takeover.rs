//! Once no more clients will resume, those that have get their consumers back, and what the others have left ends.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use hashbrown::HashMap;

use super::consumer_of;
use super::handover::HandedOver;
use crate::context::{EntryHandle, QueueRef};
use crate::model::{
    BranchRequest, ClientId, ClientKey, Command, Departure, Event, Fact, Held, LinkId, Name, Progress, Resume, Seq, Tag,
};
use crate::queues::{LaneClaims, QueuePolicy};
use crate::sessions::SessionManager;

/// Looking at so many slots takes about as long as a few steps.
const SLOTS_PER_STEP: usize = 64;

/// What the last core has left, and the clients that have come back.
#[derive(Default)]
pub(super) struct Inheritance {
    pub clients: Vec<(ClientId, Box<Resume>)>,
    /// This has the records of the clients that have not resumed.
    pub progress: BTreeMap<ClientKey, Bytes>,
    pub handed_over: HandedOver,
    pub lost_branches: Vec<Name>,
    pub dispatchable: Vec<EntryHandle>,
    /// Every delivery without a record is held by a client that has resumed.
    pub knows_all_deliveries: bool,
    /// Some node has outlasted the last leader. Otherwise this is a start.
    pub is_failover: bool,
}

/// The numbers say how far a stage has come.
#[derive(Clone, Copy)]
enum Stage {
    Attach(usize),
    LoadBacklogs,
    FindHeld(usize),
    AdoptLanes,
    AdoptHeld,
    EnqueueHandedOver,
    FlagRepeats,
    ForgetClients,
    FinishQueues(usize),
    AnnounceDepartures,
    GiveCredit,
    Done,
}

pub(super) struct Takeover {
    stage: Stage,
    inheritance: Inheritance,
    lanes: Vec<(ClientId, LinkId, (u8, Name), u64)>,
    held: Vec<(ClientId, Held)>,
    /// This has each message that is held, with its entry once it has one.
    entries: HashMap<Seq, Option<EntryHandle>>,
    lane_claims: LaneClaims,
    in_branches: HashMap<Seq, Tag>,
    last_adopted: Option<Seq>,
    were_connected: Vec<QueueRef>,
}

impl Takeover {
    pub fn new(inheritance: Inheritance) -> Self {
        let (lanes, held, entries, lane_claims, in_branches, last_adopted, were_connected) = Default::default();
        Self {
            stage: Stage::Attach(0),
            inheritance,
            lanes,
            held,
            entries,
            lane_claims,
            in_branches,
            last_adopted,
            were_connected,
        }
    }

    /// Returns `None` once consumers have credit.
    pub fn undelivered_inheritance(&self) -> Option<&Inheritance> {
        (!matches!(self.stage, Stage::GiveCredit | Stage::Done)).then_some(&self.inheritance)
    }

    pub fn awaits_backlogs(&self) -> bool {
        matches!(self.stage, Stage::LoadBacklogs)
    }

    /// Returns true once all is done.
    pub fn advance(&mut self, parts: &mut SessionManager, may_continue: fn(&SessionManager) -> bool) -> bool {
        while may_continue(parts) {
            parts.cx.slice.spend(1);
            self.stage = match self.stage {
                Stage::Attach(index) => self.attach(parts, index),
                Stage::LoadBacklogs if parts.queues.is_loading_held() => return false,
                Stage::LoadBacklogs => Stage::FindHeld(0),
                Stage::FindHeld(slot) => self.find_held(parts, slot),
                Stage::AdoptLanes => self.adopt_lane(parts),
                Stage::AdoptHeld => self.adopt_held(parts),
                Stage::EnqueueHandedOver if self.inheritance.handed_over.advance(parts) => Stage::EnqueueHandedOver,
                Stage::EnqueueHandedOver => Stage::FlagRepeats,
                Stage::FlagRepeats => self.flag_repeat(parts),
                Stage::ForgetClients => self.forget_client(parts),
                Stage::FinishQueues(slot) => self.finish_queue(parts, slot),
                Stage::AnnounceDepartures => self.announce_departure(parts),
                Stage::GiveCredit => self.give_credit(parts),
                Stage::Done => return true,
            };
        }
        false
    }

    fn attach(&mut self, parts: &mut SessionManager, index: usize) -> Stage {
        let Some((client, resume)) = self.inheritance.clients.get_mut(index) else {
            self.inheritance.clients.reverse();
            self.held.sort_unstable_by_key(|(_, held)| (Reverse(held.seq), held.tag.serial));
            return Stage::LoadBacklogs;
        };
        let client = *client;
        for (&link, state) in &mut resume.state.links {
            parts.cx.slice.spend(4);
            parts.resume_link(client, link, state);
            self.inheritance.knows_all_deliveries &= consumer_of(parts, client, link, 0).is_some();
            for consumer in parts.clients[client].consumers_of(link) {
                parts.queues.resume_consumer(consumer, state);
            }
            let lanes = std::mem::take(&mut state.lanes).into_iter();
            self.lanes.extend(lanes.map(|(lane, serial)| (client, link, lane, serial)));
        }
        let session = parts.clients[client].session().zip(resume.state.session.as_ref().map(|terms| terms.open.link));
        for held in std::mem::take(&mut resume.held) {
            if let Some((queue, _)) = session.filter(|(_, link)| *link == held.link) {
                parts.queues.load_held(queue, held.seq);
            }
            if held.unstored.is_none() {
                self.entries.insert(held.seq, None);
            }
            self.held.push((client, held));
        }
        Stage::Attach(index + 1)
    }

    fn find_held(&mut self, parts: &mut SessionManager, slot: usize) -> Stage {
        if self.entries.is_empty() {
            return Stage::AdoptLanes;
        }
        let next = parts.queues.list_messages(slot, SLOTS_PER_STEP, |message| {
            if let Some(entry) = self.entries.get_mut(&message.seq) {
                *entry = Some(message);
            }
        });
        next.map_or(Stage::AdoptLanes, Stage::FindHeld)
    }

    fn adopt_lane(&mut self, parts: &mut SessionManager) -> Stage {
        let Some((client, link, (part, group), serial)) = self.lanes.pop() else { return Stage::AdoptHeld };
        if let Some(consumer) = consumer_of(parts, client, link, part) {
            parts.queues.adopt_lane(parts.cx, &mut self.lane_claims, consumer, &group, serial);
        }
        Stage::AdoptLanes
    }

    fn adopt_held(&mut self, parts: &mut SessionManager) -> Stage {
        let Some((client, held)) = self.held.pop() else {
            parts.publish.branches.adopt_deliveries(&self.in_branches);
            parts.cx.await_clients(false);
            return Stage::EnqueueHandedOver;
        };
        let entry = self.entries.get(&held.seq).copied().flatten();
        let consumer = consumer_of(parts, client, held.link, held.part).filter(|_| self.last_adopted != Some(held.seq));
        match consumer.and_then(|to| parts.queues.adopt_delivery(parts.cx, &mut self.lane_claims, to, &held, entry)) {
            Some(tag) => {
                self.last_adopted = Some(held.seq);
                if held.is_in_branch {
                    self.in_branches.insert(held.seq, tag);
                }
            }
            None if held.is_in_branch => parts.clients.push_event(client, Event::Consumed(held.link, vec![held.seq])),
            None => {}
        }
        Stage::AdoptHeld
    }

    fn flag_repeat(&mut self, parts: &mut SessionManager) -> Stage {
        match self.inheritance.dispatchable.pop() {
            Some(message) if !self.inheritance.knows_all_deliveries => parts.queues.flag_as_repeat(parts.cx, message),
            _ => return Stage::ForgetClients,
        }
        Stage::FlagRepeats
    }

    fn forget_client(&mut self, parts: &mut SessionManager) -> Stage {
        if let Some(branch) = self.inheritance.lost_branches.pop() {
            parts.publisher().fail_lost_branch(branch);
        } else if let Some((key, progress)) = self.inheritance.progress.pop_first() {
            let checkpoint = Progress::decode(&progress).unwrap_or_default().checkpoint;
            self.inheritance
                .lost_branches
                .extend(checkpoint.open_branches.into_iter().chain(checkpoint.failed_branches));
            parts.cx.journal.delete_lazily(Fact::Progress(key, Bytes::new()));
        } else {
            return Stage::FinishQueues(0);
        }
        Stage::ForgetClients
    }

    fn finish_queue(&mut self, parts: &mut SessionManager, slot: usize) -> Stage {
        let (queues, next) = parts.queues.keys_from(slot, 1);
        let queue = { queues }.next().filter(|&queue| !parts.queues[queue].is_deleted());
        match queue {
            Some(queue) if parts.queues[queue].policy() == QueuePolicy::Session => {
                self.were_connected.extend(parts.finish_restoring_session(queue).then_some(queue));
            }
            Some(queue) => {
                // Only now is it known how long the queue is.
                parts.queues.schedule_dispatch(queue);
                parts.finish_restoring_queue(queue, self.inheritance.is_failover);
            }
            None => {}
        }
        if next.is_none() && !self.inheritance.is_failover {
            parts.router.exchanges.delete_transient(parts.cx);
        }
        next.map_or(Stage::AnnounceDepartures, Stage::FinishQueues)
    }

    fn announce_departure(&mut self, parts: &mut SessionManager) -> Stage {
        let Some(session) = self.were_connected.pop() else { return Stage::GiveCredit };
        parts.announce_departure(session, Departure::Restart);
        Stage::AnnounceDepartures
    }

    fn give_credit(&mut self, parts: &mut SessionManager) -> Stage {
        let Some((client, resume)) = self.inheritance.clients.pop() else { return Stage::Done };
        let Resume { state, branches, .. } = *resume;
        for temporary in &state.may_answer_to {
            parts.clients.allow_answer(parts.cx, client, temporary);
        }
        for (id, work) in branches {
            let mut command = Command::Branch(Box::new(BranchRequest::AddWork(id, work)));
            parts.queues.renew_tags(client, &mut command);
            if let Command::Branch(request) = command {
                // The client has had its answer. A failure is kept for the first phase to report.
                let _ = parts.publisher().handle_branch(client, *request);
            }
        }
        for (link, state) in state.links {
            parts.queues.set_credit_of_link(&parts.clients[client], link, state.limit, state.is_draining);
        }
        Stage::GiveCredit
    }
}
