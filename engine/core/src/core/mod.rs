//! The core as the runtime sees it. It holds the parts, and passes each input to the one that it is for.

mod commands;
mod packing;
mod restore;
mod turn;

use std::net::SocketAddr;
use std::sync::Arc;

use packing::Packing;
pub use restore::Restore;

use crate::access::Users;
use crate::admin::Admin;
use crate::clients::Clients;
use crate::context::{Context, Notice, Observer, Urgency};
use crate::failover::{Failover, Nodes};
use crate::model::requests::{AdminReply, AdminRequest};
use crate::model::{
    AdminError, Batch, BrokerId, ClientId, CompileSelector, Ending, Envelope, Event, MemoryUse, Name, NodeId,
    NodeRequest, Observation, Placement, ReadContent, Record, Settings, Span, Time, WallOffset,
};
use crate::publish::{PublishState, Publisher};
use crate::queues::{BacklogRead, BacklogWork, EnvelopeRequest, Queues};
use crate::retained::Retained;
use crate::routing::Router;
use crate::sessions::{SessionManager, Sessions};

/// A turn is: [`Self::advance`] to the present, any number of [`Self::handle`] and
/// [`Self::committed`], one [`Self::dispatch`], and then the `poll_` methods.
///
/// Changes take effect in memory at once, but nothing that depends on a record leaves the core
/// before that record is committed. If a commit fails, throw the core away and restore another.
pub struct Core {
    cx: Context,
    users: Users,
    clients: Clients,
    retained: Retained,
    queues: Queues,
    router: Router,
    publish: PublishState,
    sessions: Sessions,
    nodes: Nodes,
    packing: Packing,
}

impl Core {
    fn new(mut settings: Settings, compile: CompileSelector, now: Time) -> Self {
        Self {
            cx: Context::new(settings.limits, now),
            users: Users::new(&settings),
            clients: Clients::default(),
            retained: Retained::default(),
            router: Router::new(
                std::mem::take(&mut settings.rules),
                settings.max_fan_out_per_turn,
                settings.read_content,
            ),
            publish: PublishState::default(),
            sessions: Sessions::new(compile, settings.session_expiry, settings.will_grace),
            packing: Packing::new(settings.pack_interval, now),
            queues: Queues::new(settings),
            nodes: Nodes::default(),
        }
    }

    fn publisher(&mut self) -> Publisher<'_> {
        let Self { cx, clients, retained, queues, router, publish, .. } = self;
        Publisher { state: publish, cx, clients, retained, queues, router, is_replay: false }
    }

    fn session_manager(&mut self) -> SessionManager<'_> {
        self.failover().parts
    }

    fn failover(&mut self) -> Failover<'_> {
        let Self { cx, users, clients, retained, queues, router, publish, sessions, nodes, .. } = self;
        Failover { nodes, parts: SessionManager { sessions, cx, users, clients, retained, queues, router, publish } }
    }

    fn admin_part(&mut self) -> Admin<'_> {
        let Self { cx, users, clients, retained, queues, router, publish, sessions, .. } = self;
        Admin { cx, users, clients, retained, queues, router, publish, sessions }
    }

    /// Carries out a management request. A trace keeps `read_content`, to find the `traceparent` of a message.
    pub fn admin(&mut self, request: AdminRequest, read_content: ReadContent) -> Result<AdminReply, AdminError> {
        self.admin_part().handle(request, read_content)
    }

    /// Checks each part's own state, and the memory budget against a recount. It goes through everything, so it is
    /// for tests.
    pub fn check_invariants(&self) -> anyhow::Result<()> {
        if !self.is_serving() {
            return Ok(());
        }
        let Self { cx, clients, queues, .. } = self;
        let mut recount = MemoryUse::default();
        cx.journal.check_invariants()?;
        clients.check_invariants()?;
        clients.answerers.recount(&mut recount);
        self.users.recount(&mut recount);
        self.retained.check_invariants(cx, &mut recount)?;
        queues.check_invariants(cx, clients, &mut recount)?;
        self.router.check_invariants(cx, queues, &mut recount)?;
        self.publish.check_invariants(cx, clients, queues, &mut recount)?;
        self.sessions.check_invariants(cx, clients, queues, &mut recount)?;
        let budget = cx.memory.used();
        anyhow::ensure!(budget == recount, "the budget has {budget:?}, and a recount {recount:?}");
        Ok(())
    }
}

/// Clients come and go.
impl Core {
    /// `read_ahead` is the bytes of the client's publishes that may be kept while they wait for space.
    pub fn connect(&mut self, read_ahead: u64) -> ClientId {
        self.clients.add(&self.users, read_ahead)
    }

    /// Makes the client one of the connections that an operator sees.
    pub fn set_connection_info(&mut self, client: ClientId, protocol: &'static str, address: SocketAddr) {
        self.clients.set_connection_info(&mut self.cx, client, protocol, address);
    }

    /// Names a client that is no connection.
    pub fn label(&mut self, client: ClientId, label: Name) {
        self.clients.set_name(client, label);
    }

    /// Gives every right to a bridge, or to the program that embeds the broker.
    pub fn trust(&mut self, client: ClientId, label: Name) {
        self.clients.trust(&mut self.cx, client);
        self.label(client, label);
    }

    /// The client's publishes wait for space even where others' are refused. It has to bound them itself.
    pub fn always_block_when_full(&mut self, client: ClientId) {
        self.clients.always_block_when_full(client);
    }

    /// The client is being delivered a request that was only on disk, and that names this temporary queue or topic.
    pub fn allow_answer(&mut self, client: ClientId, temporary: &str) {
        self.clients.allow_answer(&mut self.cx, client, temporary);
    }

    /// After this the id may be given to another client.
    pub fn disconnect(&mut self, client: ClientId, ending: Ending) {
        self.queues.send_lane_news(&mut self.clients);
        self.failover().note_disconnect(client);
        self.session_manager().disconnect(client, ending);
        self.queues.forget_lane_news_for(client);
    }

    /// The deliveries that the client would give back if it left.
    pub fn unsettled_count(&self, client: ClientId) -> usize {
        self.clients[client].consumers().map(|(_, consumer)| self.queues.unsettled_count(consumer)).sum()
    }

    /// Takes the events of one client that has some.
    pub fn poll_events(&mut self) -> Option<(ClientId, Vec<Event>)> {
        self.queues.send_lane_news(&mut self.clients);
        self.clients.poll_events()
    }

    /// These are most likely the next that [`Self::poll_events`] names.
    pub fn clients_with_events(&self) -> impl ExactSizeIterator<Item = ClientId> {
        self.clients.with_events()
    }
}

/// In a cluster, clients outlast their leader.
impl Core {
    /// Call it as the core begins to lead. `patience` says by its name how long to wait for a node of the last leader.
    pub fn await_nodes(&mut self, now: Time, patience: impl Fn(&str) -> Span) {
        self.cx.now = now;
        self.nodes.await_nodes(&self.cx, patience);
    }

    /// Until then it takes no command and no management request, and no disconnect but that of a node.
    #[inline]
    pub fn is_serving(&self) -> bool {
        self.nodes.is_serving()
    }

    pub fn handle_for_node(&mut self, client: ClientId, request: NodeRequest) {
        self.failover().handle(client, request);
    }

    pub fn stands_for_node(&self, client: ClientId) -> bool {
        self.nodes.node_of(client).is_some()
    }

    /// Returns the node with which the client goes on to the next leader, unless it ends with this one.
    pub fn resuming_node_of(&self, client: ClientId) -> Option<NodeId> {
        self.clients[client].key().map(|key| key.node).or(self.nodes.node_of(client))
    }

    /// Call it last, in the place of [`Self::stop`], if another core follows. The `stopping` node will not resume.
    pub fn hand_over(&mut self, stopping: Option<NodeId>) {
        self.failover().hand_over(stopping);
    }
}

/// The disk is the runtime's job.
impl Core {
    /// Whether records wait for a batch, and if so whether anyone waits for them.
    pub fn pending_records(&self) -> Option<Urgency> {
        self.cx.journal.urgency()
    }

    /// Takes the records so far. Call [`Self::committed`] once for each batch, in order.
    pub fn take_batch(&mut self) -> Batch {
        let mut batch = self.cx.journal.take_batch();
        for client in self.clients.take_with_progress_record() {
            let checkpoint = self.failover().checkpoint_of(client);
            if let Some((index, progress)) = self.clients.take_progress_record(client, checkpoint) {
                batch.records[index] = Record::Put(Box::new(progress));
            }
        }
        batch
    }

    pub fn uncommitted_bytes(&self) -> u64 {
        self.cx.journal.uncommitted_bytes()
    }

    pub fn is_batch_large(&self) -> bool {
        self.cx.journal.is_batch_large()
    }

    /// The oldest batch that was taken is safe, so what has waited for it may go out.
    pub fn committed(&mut self) {
        self.cx.journal.commit_oldest();
        for client in self.clients.release_replies(&self.cx) {
            self.queues.wake_unblocked(&mut self.clients, client);
        }
        self.queues.committed(&mut self.cx);
    }

    /// Whether a queue's deliveries wait for a commit.
    pub fn awaits_commit(&self, queue: &str) -> bool {
        self.queues.find_listed(queue).is_ok_and(|queue| self.queues[queue].awaits_commit(&self.cx))
    }

    /// Records a clean stop. Call it last, once all clients are disconnected.
    pub fn stop(&mut self) {
        self.cx.journal.record_stop();
    }

    /// While the disk is below `limits.disk_free`, messages that would be stored wait.
    pub fn set_disk_low(&mut self, is_low: bool) {
        self.cx.set_disk_low(is_low);
    }

    /// While a member's store has yet to catch up with its log, work that can wait does, so that others' commits go on.
    pub fn set_store_behind(&mut self, is_behind: bool) {
        self.cx.journal.set_store_behind(is_behind);
    }

    pub fn poll_envelope_request(&mut self) -> Option<EnvelopeRequest> {
        self.queues.poll_envelope_request()
    }

    /// `envelopes` goes with the request's `seqs`. `None` is a message that has gone.
    pub fn envelopes_read(&mut self, request: EnvelopeRequest, envelopes: Vec<Option<Arc<Envelope>>>) {
        self.queues.supply_envelopes(&mut self.cx, request, envelopes);
    }

    pub fn poll_backlog_work(&mut self) -> Option<BacklogWork> {
        self.queues.poll_backlog_work()
    }

    pub fn supply_backlog(&mut self, read: BacklogRead, placements: Vec<Placement>) {
        self.queues.supply_backlog(&mut self.cx, read, placements);
    }
}

/// So are the log, the clock and randomness.
impl Core {
    pub fn poll_notices(&mut self) -> Vec<Notice> {
        self.cx.notices.take()
    }

    /// From now on the core reports what happens to messages that may be part of a distributed trace.
    pub fn observe(&mut self) {
        self.cx.tracer.observer.get_or_insert_default();
    }

    pub fn poll_observations(&mut self) -> Vec<Observation> {
        self.cx.tracer.observer.as_mut().map(Observer::take).unwrap_or_default()
    }

    /// Returns how many messages have been published and delivered, and how many there are now.
    pub fn totals(&self) -> (u64, u64, usize) {
        (self.cx.stats.published, self.cx.stats.delivered, self.cx.stats.messages)
    }

    pub fn wall_offset(&self) -> WallOffset {
        self.cx.wall_offset()
    }

    /// Call it when the wall clock may have been stepped.
    pub fn set_wall_offset(&mut self, offset: WallOffset) {
        self.cx.set_wall_offset(offset);
    }

    /// Returns the broker's id. It takes `fresh` if it has none yet.
    pub fn identify(&mut self, fresh: BrokerId) -> BrokerId {
        self.publish.bridges.identify(&mut self.cx, fresh)
    }
}
