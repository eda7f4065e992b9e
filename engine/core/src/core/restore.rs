//! Building a core from what a store holds: facts first, then messages, then the rest.

use hashbrown::{HashMap, HashSet};

use super::Core;
use crate::context::QueueRef;
use crate::model::view::DeclaredBy;
use crate::model::{
    BindTarget, CompileSelector, Fact, LaneNumber, Name, Placement, QueueId, QueueKind, Record, RetainedScan, SeenId,
    Seq, Settings, Time,
};
use crate::queues::{BacklogWork, QueuePolicy};
use crate::routing::InterruptedFanOut;

pub struct Restore {
    core: Core,
    queues: HashMap<QueueId, QueueRef>,
    /// These were deleted, or ended with the last run, and have left messages behind.
    deleted_queues: HashMap<QueueId, QueueRef>,
    fan_out: Option<InterruptedFanOut>,
    scans: Vec<(QueueRef, RetainedScan)>,
    /// Prepared branches hold these messages.
    prepared: HashSet<Seq>,
}

impl Restore {
    /// `now` is by the wall clock.
    pub fn new(settings: Settings, compile: CompileSelector, now: Time) -> Self {
        Self {
            core: Core::new(settings, compile, now),
            queues: HashMap::default(),
            deleted_queues: HashMap::default(),
            fan_out: None,
            scans: Vec::new(),
            prepared: HashSet::default(),
        }
    }

    /// A fact that no longer holds is deleted from the store.
    pub fn fact(&mut self, fact: Fact) {
        if self.apply(&fact).is_none() {
            self.core.cx.journal.delete(fact);
        }
    }

    /// Returns `None` if the fact no longer holds, as when the queue that it belongs to is gone.
    fn apply(&mut self, fact: &Fact) -> Option<()> {
        let core = &mut self.core;
        let queue_with = |id: &QueueId| self.queues.get(id).copied();
        match fact {
            Fact::Reserved(seq) => core.cx.journal.resume_at(*seq),
            Fact::Stopped => {
                core.nodes.restore_clean_stop();
                return None;
            }
            Fact::WallOffset(offset) => core.cx.restore_wall_offset(*offset),
            Fact::Account(kind, name, stored) => {
                return core.users.restore(&mut core.cx, *kind, name, stored).then_some(());
            }
            Fact::BrokerId(id) => core.publish.bridges.restore_id(*id),
            Fact::RemoteSession(client) => core.publish.bridges.restore_remote_session(client.clone()),
            Fact::SubscriptionSettings(name, json) => {
                return core.admin_part().restore_subscription_settings(name, json).then_some(());
            }
            Fact::Queue(id, kind) => {
                let queue = core.queues.restore_queue(&mut core.cx, *id, kind.clone());
                core.bind_fixed_topics(queue);
                self.queues.insert(*id, queue);
            }
            Fact::Transient(id, owner) => {
                let queue = queue_with(id)?;
                core.queues.restore_as_transient(queue);
                if let Some(owner) = owner {
                    core.nodes.restore_exclusive_queue(*owner, queue);
                }
            }
            Fact::Node(id, name) => core.nodes.restore_node(*id, name.clone()),
            Fact::Progress(client, progress) => core.nodes.restore_progress(*client, progress.clone()),
            Fact::Handover(encoded) => {
                core.nodes.restore_handover(encoded);
                // A deletion is replicated with its value.
                core.cx.journal.delete(Fact::Handover(Default::default()));
            }
            Fact::Exchange(id, name, terms) => {
                core.router.exchanges.restore(&mut core.cx, *id, name.clone(), terms.clone())
            }
            Fact::Terms(id, terms) => {
                let queue = queue_with(id).filter(|&queue| core.queues[queue].declared_by() != DeclaredBy::File)?;
                core.queues.restore_terms(&mut core.cx, queue, terms.clone());
            }
            Fact::Binding(id, binding) => {
                let destination = match binding.destination {
                    BindTarget::Queue(queue) => BindTarget::Queue(queue_with(&queue)?),
                    BindTarget::Exchange(exchange) => BindTarget::Exchange(exchange),
                };
                return core.router.exchanges.restore_binding(&mut core.cx, *id, destination, binding.clone());
            }
            Fact::Declared(id, json) => {
                return core.admin_part().restore_declaration(queue_with(id)?, json).then_some(());
            }
            Fact::Paused(id) => core.queues.restore_paused(queue_with(id)?),
            Fact::Session(id, facts) => core.session_manager().restore_session(queue_with(id)?, facts.clone()),
            Fact::Subscription(id, filter, options) => {
                let queue = queue_with(id)?;
                if options.shared && core.queues[queue].policy() == QueuePolicy::ByArrival {
                    core.queues.restore_as_shared(queue);
                }
                core.session_manager().bind_again(queue, filter.clone(), options.clone());
            }
            Fact::Receipt(id, direction, packet, order) => {
                core.publish.receipts.restore(&mut core.cx, queue_with(id)?, *direction, *packet, *order);
            }
            Fact::RetainedScan(id, scan) => self.scans.push((queue_with(id)?, scan.clone())),
            Fact::Retained(envelope) => core.retained.restore(&mut core.cx, envelope),
            Fact::FanOut(envelope) => {
                self.fan_out =
                    Some(InterruptedFanOut { envelope: envelope.clone(), next: QueueId(0), exceptions: Vec::new() });
            }
            Fact::FannedOutBelow(next) => self.fan_out.as_mut()?.next = *next,
            Fact::FannedOutTo(id) => self.fan_out.as_mut()?.exceptions.push(*id),
            Fact::Attempts(seq, attempts) => core.queues.restore_attempts(&mut core.cx, *seq, attempts.clone()),
            Fact::Parked(id, group, dead_letters) => {
                core.queues.restore_parked(&mut core.cx, queue_with(id)?, group, dead_letters.clone());
            }
            Fact::Branch(id, branch) => {
                self.prepared.extend(&branch.received);
                core.publish.branches.restore(&mut core.cx, id.clone(), branch.clone());
            }
        }
        Some(())
    }

    /// Messages must come in rising order of `seq`.
    pub fn message(&mut self, placement: &Placement) {
        let Core { cx, queues, sessions, nodes, .. } = &mut self.core;
        let id = placement.queue;
        let queue = match self.queues.get(&id) {
            Some(&queue) => queue,
            None => *self.deleted_queues.entry(id).or_insert_with(|| queues.restore_deleted_queue(cx, id)),
        };
        if !self.prepared.is_empty() && self.prepared.remove(&placement.seq) && !queues[queue].is_deleted() {
            return queues.restore_prepared_message(cx, queue, placement);
        }
        let open_window = sessions.get(queue).map_or(0, |session| session.open_window());
        if let Some(dispatchable) = queues.restore_message(cx, queue, placement, open_window) {
            nodes.restore_dispatchable(dispatchable);
        }
    }

    /// Ask now and then while the messages come, so that their placements do not pile up.
    pub fn poll_backlog_work(&mut self) -> Option<BacklogWork> {
        self.core.poll_backlog_work()
    }

    /// Give only the latest number of each lane, and only if it is above zero.
    pub fn number(&mut self, number: LaneNumber) {
        let Core { cx, queues, .. } = &mut self.core;
        match self.queues.get(&number.queue) {
            Some(&queue) => queues.restore_lane_number(cx, queue, &number),
            None => cx.journal.write(Record::Number(LaneNumber { number: 0, ..number })),
        }
    }

    /// Dedup ids must come oldest first.
    pub fn seen(&mut self, seen: SeenId) {
        let Core { cx, queues, .. } = &mut self.core;
        if (seen.queue == QueueId::OF_BRANCHES || self.queues.contains_key(&seen.queue)) && seen.until > cx.now {
            queues.restore_dedup_id(cx, &seen);
        }
    }

    /// Commit the core's first batch before any client connects, because it reserves sequence numbers.
    pub fn finish(self) -> Core {
        let mut core = self.build();
        core.failover().begin_alone();
        core.advance(core.cx.now);
        core
    }

    /// The core serves once the last leader's nodes have resumed: see [`Core::await_nodes`].
    pub fn finish_as_leader(mut self) -> Core {
        self.core.cx.is_leader = true;
        self.core.cx.begin_serials();
        self.core.cx.await_clients(true);
        self.build()
    }

    fn build(self) -> Core {
        let mut core = self.core;
        core.cx.journal.next_seq();
        for (queue, scan) in self.scans {
            if core.queues[queue].policy() == QueuePolicy::Session {
                core.queues.restart_scan(&mut core.cx, &core.retained, queue, scan);
            } else {
                core.session_manager().begin_retained_copy(queue, scan.filter);
            }
        }
        core.create_queues_of_the_file();
        core.session_manager().declare_topology_of_the_file();
        if let Some(interrupted) = self.fan_out {
            core.router.resume_fan_out(&mut core.cx, &core.queues, interrupted);
        }
        core
    }
}

impl Core {
    /// Binds the topics that have no record of their own: a share's filter, and a queue's topics in the file.
    fn bind_fixed_topics(&mut self, queue: QueueRef) {
        let topics = match self.queues[queue].kind() {
            QueueKind::Share { filter, .. } => vec![filter.clone()],
            QueueKind::Named(name) => {
                self.queues.config().entry_in_file(name).map_or(Vec::new(), |entry| entry.topics.clone())
            }
            _ => return,
        };
        self.router.set_topics(&mut self.cx, &mut self.clients, &mut self.queues, queue, topics);
    }

    fn create_queues_of_the_file(&mut self) {
        let names: Vec<Name> = self.queues.config().file().queues.iter().map(|entry| entry.name.clone()).collect();
        for name in names {
            let kind = QueueKind::Named(name.clone());
            if self.queues.find(&kind).is_none() && !kind.has_reserved_name() {
                let queue = self.queues.create_required(&mut self.cx, name);
                self.bind_fixed_topics(queue);
            }
        }
    }
}
