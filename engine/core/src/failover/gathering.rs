//! A new core waits for the nodes that had clients at the last one, and gathers what those had.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::handover::HandedOver;
use super::takeover::{Inheritance, Takeover};
use super::{Failover, Nodes, Phase};
use crate::context::{Context, EntryHandle, QueueRef};
use crate::model::{
    ClientId, ClientKey, Handover, Key, Name, NodeAdmission, NodeId, Progress, Refusal, Resume, Span, Time,
};

/// A node that has arrived has this long to bring all its clients.
const TIME_TO_RESUME: Span = Span::seconds(30);

#[derive(Default)]
pub(super) struct Gathering {
    awaited: BTreeMap<NodeId, Awaited>,
    exclusive_queues: BTreeSet<(ClientKey, QueueRef)>,
    inheritance: Inheritance,
}

#[derive(Default)]
struct Awaited {
    deadline: Time,
    has_arrived: bool,
}

impl Gathering {
    pub fn has_yet_to_arrive(&self, node: NodeId) -> bool {
        self.awaited.get(&node).is_some_and(|awaited| !awaited.has_arrived)
    }

    pub fn admit(&mut self, node: NodeId, now: Time) -> Option<NodeAdmission> {
        let awaited = self.awaited.get_mut(&node).filter(|awaited| !awaited.has_arrived)?;
        *awaited = Awaited { deadline: now + TIME_TO_RESUME, has_arrived: true };
        self.inheritance.is_failover = true;
        let own = self.inheritance.progress.range(ClientKey { node, number: 0 }..=ClientKey { node, number: u64::MAX });
        Some(NodeAdmission { id: node, progress: own.map(|(key, progress)| (key.number, progress.clone())).collect() })
    }

    pub fn note_all_resumed(&mut self, node: NodeId) {
        self.awaited.remove(&node);
    }

    pub fn give_up(&mut self, node: NodeId) {
        if self.awaited.remove(&node).is_some() {
            self.inheritance.knows_all_deliveries = false;
        }
    }
}

impl Nodes {
    fn gathering(&mut self) -> Option<&mut Gathering> {
        if let Phase::Gathering(gathering) = &mut self.phase { Some(gathering) } else { None }
    }

    /// Each delivery of the last core is recorded, or else a client of a recorded node holds it.
    pub fn restore_clean_stop(&mut self) {
        if let Some(gathering) = self.gathering() {
            gathering.inheritance.knows_all_deliveries = true;
        }
    }

    pub fn restore_node(&mut self, id: NodeId, name: Name) {
        self.names.insert(id, name);
        if let Some(gathering) = self.gathering() {
            gathering.awaited.insert(id, Awaited::default());
        }
    }

    pub fn restore_progress(&mut self, client: ClientKey, progress: Bytes) {
        if let Some(gathering) = self.gathering() {
            gathering.inheritance.progress.insert(client, progress);
        }
    }

    pub fn restore_handover(&mut self, encoded: &Bytes) {
        if let Some((gathering, handover)) = self.gathering().zip(Handover::decode(encoded)) {
            gathering.inheritance.handed_over = HandedOver::new(handover, encoded.clone());
        }
    }

    /// Gives what the last leader has handed over, as long as none of it can have been delivered.
    pub(super) fn unused_handover(&self) -> Option<Bytes> {
        let inheritance = match &self.phase {
            Phase::Gathering(gathering) => &gathering.inheritance,
            Phase::TakingOver(takeover) => takeover.undelivered_inheritance()?,
            Phase::Serving => return None,
        };
        inheritance.handed_over.encoded()
    }

    pub fn restore_exclusive_queue(&mut self, owner: ClientKey, queue: QueueRef) {
        if let Some(gathering) = self.gathering() {
            gathering.exclusive_queues.insert((owner, queue));
        }
    }

    pub fn restore_dispatchable(&mut self, message: EntryHandle) {
        if let Some(gathering) = self.gathering() {
            gathering.inheritance.dispatchable.push(message);
        }
    }

    /// `patience` says by its name how long to wait for a node. Without this call, none is waited for.
    pub fn await_nodes(&mut self, cx: &Context, patience: impl Fn(&str) -> Span) {
        if let Phase::Gathering(gathering) = &mut self.phase {
            for (id, awaited) in &mut gathering.awaited {
                awaited.deadline = cx.now + patience(&self.names[id]);
            }
        }
    }

    /// When this part next has something to do, while the core does not serve yet.
    pub fn next_deadline(&self, cx: &Context, is_loading: bool) -> Option<Time> {
        match &self.phase {
            Phase::Gathering(gathering) => gathering.awaited.values().map(|each| each.deadline).min().or(Some(cx.now)),
            Phase::TakingOver(takeover) => {
                (cx.journal.has_space() && !(takeover.awaits_backlogs() && is_loading)).then_some(cx.now)
            }
            Phase::Serving => None,
        }
    }
}

impl Failover<'_> {
    pub(super) fn resume(&mut self, client: ClientId, mut resume: Box<Resume>) {
        let Self { nodes, parts } = self;
        parts.cx.slice.spend(8 + resume.held.len() as u64 / 8);
        let key = resume.key;
        let Some(gathering) = nodes.gathering().filter(|gathering| gathering.awaited.contains_key(&key.node)) else {
            parts.clients.rejoin(client, &resume, false);
            return parts.evict(client, Refusal::NoLeader);
        };
        let inheritance = &mut gathering.inheritance;
        let progress = inheritance.progress.remove(&key);
        inheritance.handed_over.narrow_replays(&mut resume);
        parts.clients.rejoin(client, &resume, progress.is_some());
        parts.cx.pass_serial(resume.state.last_serial);
        let checkpoint = progress.and_then(|progress| Progress::decode(&progress)).unwrap_or_default().checkpoint;
        for branch in checkpoint.failed_branches {
            parts.clients.note_branch(client, branch.clone());
            inheritance.lost_branches.push(branch);
        }
        if let Err(refusal) = parts.resume_client(client, &resume.state) {
            inheritance.knows_all_deliveries = false;
            inheritance.lost_branches.extend(checkpoint.open_branches);
            return parts.evict(client, refusal);
        }
        let own = gathering.exclusive_queues.range((key, QueueRef::from_index(0))..);
        for &(_, queue) in own.take_while(|(owner, _)| *owner == key) {
            if parts.queues.get(queue).is_some_and(|queue| queue.is_transient() && !queue.is_deleted()) {
                parts.make_exclusive(client, queue);
            }
        }
        inheritance.handed_over.note_resumed(client, &resume);
        inheritance.clients.push((client, resume));
    }

    /// Does a slice of what has to be done before the core serves.
    pub fn advance(&mut self) {
        let now = self.parts.cx.now;
        if let Some(gathering) = self.nodes.gathering() {
            let overdue = gathering.awaited.iter().filter(|(_, awaited)| awaited.deadline <= now);
            for node in overdue.map(|(node, _)| *node).collect::<Vec<_>>() {
                self.give_up(node);
            }
        }
        if let Some(gathering) = self.nodes.gathering().filter(|gathering| gathering.awaited.is_empty()) {
            self.nodes.phase = Phase::TakingOver(Box::new(Takeover::new(std::mem::take(&mut gathering.inheritance))));
        }
        if let Phase::TakingOver(takeover) = &mut self.nodes.phase
            && takeover.advance(&mut self.parts, |parts| parts.cx.may_continue())
        {
            self.nodes.phase = Phase::Serving;
        }
    }

    /// A broker that runs alone waits for nobody, and has no traffic yet to make way for.
    pub fn begin_alone(&mut self) {
        for node in self.nodes.names.keys().copied().collect::<Vec<_>>() {
            self.give_up(node);
        }
        if let Phase::Gathering(gathering) = std::mem::replace(&mut self.nodes.phase, Phase::Serving) {
            Takeover::new(gathering.inheritance).advance(&mut self.parts, |_| true);
        }
    }
}
