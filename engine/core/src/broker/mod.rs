//! The core itself. Each file of this module adds one job to [`Core`].

mod admission;
mod backlogs;
mod bridged;
mod browse;
mod clients;
mod consumers;
mod dead_letters;
mod declarations;
mod dedup;
mod delays;
mod deletion;
mod dispatch;
mod dispatchable;
mod dropping;
mod entries;
mod envelopes;
mod expiry;
mod fan_out;
mod holding;
mod inspect;
mod jobs;
mod lanes;
mod operator;
mod ownership;
mod paging_out;
mod permissions;
mod profiles;
mod publish;
mod queues;
mod ramp;
mod recount;
mod reload;
mod replayed;
mod replies;
mod report;
mod restore;
mod retained;
mod retained_copies;
mod retained_scans;
mod returns;
mod routing;
mod selection;
mod sessions;
mod settle;
mod stalls;
mod subscriptions;
mod suspects;
mod sweeps;
mod timers;
mod trace;
mod transactions;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hashbrown::{HashMap, HashSet};

pub use backlogs::{BacklogRead, BacklogWork};
pub use envelopes::EnvelopeRequest;
use replayed::Replayed;
pub use report::Notice;
pub use restore::Restore;
pub use stalls::BATCH_ADVICE;

use crate::arena::Arena;
use crate::memory::MemoryBudget;
use crate::state::{
    Client, ClientId, Consumer, ConsumerRef, DedupIds, Entry, EntryRef, Journal, Lane, LaneRef, Login, Queue, QueueRef,
    Retained, Slice, Ticket,
};
use crate::topic_tree::TopicTree;
use crate::{
    AdminError, Attempts, Batch, BrokerId, Command, CompileSelector, DropCause, Event, Fact, LinkId, Name, ParkedBy,
    QueueKind, QueueOverrides, Seq, Settings, Stats, SubscriptionIds, Time, WallOffset,
};

/// A turn is: [`Self::advance`] to the present, any number of [`Self::handle`] and
/// [`Self::committed`], one [`Self::dispatch`], and then the `poll_` methods.
///
/// Changes take effect in memory at once, but nothing that depends on a record leaves the core
/// before that record is committed. If a commit fails, throw the core away and restore another.
pub struct Core {
    settings: Settings,
    profiles: profiles::Profiles,
    /// What the API has set for subscriptions and shares, by their names.
    subscription_settings: HashMap<Name, QueueOverrides>,
    compile: CompileSelector,
    now: Time,
    wall_offset: WallOffset,
    journal: Journal,
    identity: Option<BrokerId>,
    remote_sessions: HashSet<Name>,

    clients: Arena<ClientId, Client>,
    consumers: Arena<ConsumerRef, Consumer>,
    queues: Arena<QueueRef, Queue>,
    lanes: Arena<LaneRef, Lane>,
    entries: Arena<EntryRef, Entry>,

    named: HashMap<QueueKind, QueueRef>,
    /// The queues that an operator sees as such: not sessions or private subscriptions.
    listed: BTreeSet<(Name, QueueRef)>,
    connections: BTreeMap<u64, ClientId>,
    routes: TopicTree<routing::Routes>,
    retained: Retained,
    bridge_states: u64,
    dedup_ids: DedupIds,
    temporary_topics: HashSet<Name>,
    containers: HashMap<Name, clients::Claims>,

    // What few messages or lanes have, kept apart so that the rest stay small.
    attempts: HashMap<Seq, Attempts>,
    returns: returns::Returns,
    subscription_ids: HashMap<Seq, SubscriptionIds>,
    parked: HashMap<LaneRef, Vec<ParkedBy>>,
    replayed: Replayed,
    handovers: BTreeMap<LaneRef, ConsumerRef>,

    timers: BTreeSet<(Time, timers::Timer)>,
    /// The queues that have messages with a deadline, by when they are looked at next.
    expiring: BTreeSet<(Time, QueueRef)>,
    delayed: BTreeMap<(Time, Seq), delays::Delayed>,
    jobs: VecDeque<jobs::Job>,
    jobs_awaiting_room: Vec<jobs::Job>,
    fan_out: Option<fan_out::FanOut>,
    slice: Slice,
    deleted_queues: usize,
    backlog_requests: backlogs::BacklogRequests,
    idle: lanes::IdleLanes,
    cache: envelopes::Cache,

    waiters: BTreeMap<Ticket, (ClientId, LinkId)>,
    may_have_room: bool,
    disk_is_low: bool,
    memory: MemoryBudget,

    dirty: VecDeque<QueueRef>,
    has_freed_work: bool,
    lanes_awaiting_commit: Vec<LaneRef>,
    queues_awaiting_commit: Vec<QueueRef>,
    clients_awaiting_commit: Vec<ClientId>,
    notified: VecDeque<ClientId>,
    envelope_requests: Vec<EnvelopeRequest>,
    notices: Vec<Notice>,
    remark_bytes: settle::RemarkBytes,
    targets: Vec<routing::Target>,
    /// Orders turns, tickets and deliveries.
    counter: u64,
    consumer_serial: u32,
    stats: Stats,
    traces: Vec<trace::Trace>,
}

impl Core {
    fn new(settings: Settings, compile: CompileSelector, now: Time) -> Self {
        Self {
            profiles: profiles::Profiles::new(&settings),
            subscription_settings: HashMap::default(),
            wall_offset: WallOffset::default(),
            memory: MemoryBudget::new(settings.limits.memory),
            dedup_ids: DedupIds::new(settings.limits.memory),
            settings,
            compile,
            now,
            journal: Journal::default(),
            identity: None,
            remote_sessions: HashSet::default(),
            clients: Arena::default(),
            consumers: Arena::default(),
            queues: Arena::default(),
            lanes: Arena::default(),
            entries: Arena::default(),
            named: HashMap::default(),
            listed: BTreeSet::new(),
            connections: BTreeMap::new(),
            routes: TopicTree::default(),
            retained: Retained::default(),
            bridge_states: 0,
            temporary_topics: HashSet::default(),
            containers: HashMap::default(),
            attempts: HashMap::default(),
            returns: returns::Returns::default(),
            subscription_ids: HashMap::default(),
            parked: HashMap::default(),
            replayed: Replayed::default(),
            handovers: BTreeMap::new(),
            timers: BTreeSet::new(),
            expiring: BTreeSet::new(),
            jobs: VecDeque::new(),
            jobs_awaiting_room: Vec::new(),
            fan_out: None,
            slice: Slice::default(),
            deleted_queues: 0,
            backlog_requests: backlogs::BacklogRequests::default(),
            delayed: BTreeMap::new(),
            idle: lanes::IdleLanes::default(),
            cache: envelopes::Cache::default(),
            waiters: BTreeMap::new(),
            may_have_room: false,
            disk_is_low: false,
            dirty: VecDeque::new(),
            has_freed_work: false,
            lanes_awaiting_commit: Vec::new(),
            queues_awaiting_commit: Vec::new(),
            clients_awaiting_commit: Vec::new(),
            notified: VecDeque::new(),
            envelope_requests: Vec::new(),
            notices: Vec::new(),
            remark_bytes: settle::RemarkBytes::default(),
            targets: Vec::new(),
            counter: 0,
            consumer_serial: 0,
            stats: Stats::default(),
            traces: Vec::new(),
        }
    }

    pub fn handle(&mut self, client: ClientId, command: Command) {
        let Client { is_evicted, has_finished, .. } = self.clients[client];
        if is_evicted || (has_finished && matches!(command, Command::Publish(..) | Command::Commit(..))) {
            return;
        }
        self.journal.awaited = 0;
        self.slice.spend(1);
        let answer = match command {
            Command::Publish(link, publish) => return self.publish(client, link, publish),
            Command::Settle(tag, outcome) => return self.settle(tag, outcome),
            Command::Remark(tag, remark) => return self.remark(tag, remark),
            Command::Enlist(tag) => return self.enlist(tag),
            Command::Rollback(tags) => return self.roll_back(tags),
            Command::Finish => {
                self.finish(client);
                Event::Finished
            }
            Command::CountDrop => {
                return self.count_unrouted_drop(DropCause::TooLarge, &"it is larger than its subscriber takes");
            }
            Command::Grant { byte_credit, window } => return self.grant(client, byte_credit, window),
            Command::Credit { link, limit, drain } => return self.credit(client, link, limit, drain),
            Command::LogIn(user) => return self.log_in(client, Login::User(user)),
            Command::Attach(link, attach) => Event::Attached(link, self.attach(client, link, *attach)),
            Command::Detach(link, ending) => return self.detach(client, link, ending),
            Command::Sync(link) => {
                self.journal.await_all();
                Event::Synced(link)
            }
            Command::Commit(link, transaction) => Event::Committed(link, self.commit_transaction(client, *transaction)),
            Command::Claim { container, sole } => Event::Claimed(self.claim(client, container, sole)),
            Command::CreateTemporary { link, topic } => {
                Event::Created(link, self.create_temporary(client, link, topic))
            }
            Command::Check(link, address) => {
                Event::Checked(link, self.may_send_to(client, &address).and_then(|()| self.resolve(&address).map(drop)))
            }
            Command::FindSubscription(link, name) => Event::Found(link, self.find_subscription(client, *name)),
            Command::DeleteSubscription(link, name) => Event::Deleted(link, self.delete_subscription(client, *name)),
            Command::OpenSession(open) => Event::SessionOpened(self.open_session(client, *open)),
            Command::Subscribe { filter, options, retained_if_new, retained_if_known } => {
                Event::Subscribed(self.subscribe(client, filter, *options, retained_if_new, retained_if_known))
            }
            Command::Unsubscribe(filter) => Event::Unsubscribed { existed: self.unsubscribe(client, &filter) },
            Command::FinishInbound(packet) => {
                self.finish_inbound(client, packet);
                Event::InboundDone(packet)
            }
            Command::ReceiveOutbound(tag, packet) => {
                self.receive_outbound(client, tag, packet);
                Event::OutboundReceived(packet)
            }
            Command::FinishOutbound(packet) => return self.finish_outbound(client, packet),
            Command::CloseSession { expiry, send_will } => return self.close_session(client, expiry, send_will),
        };
        self.reply(client, answer);
    }

    /// Delivers all that can be delivered, and does a slice of the work that this makes possible.
    pub fn dispatch(&mut self) {
        self.slice.begin();
        loop {
            self.retry_held();
            self.expire_due_messages();
            while let Some(queue) = self.dirty.pop_front() {
                self.dispatch_queue(queue);
            }
            self.run_jobs();
            if self.dirty.is_empty() && (!self.may_have_room || self.slice.is_spent()) {
                break;
            }
        }
        self.trim_cache();
        self.slice.begin();
        self.trim_idle_lanes();
    }

    /// Whether records wait, and if so whether anyone waits for them.
    pub fn pending_records(&self) -> Option<Urgency> {
        let urgency = if self.journal.is_urgent() { Urgency::Awaited } else { Urgency::Lazy };
        self.journal.has_records().then_some(urgency)
    }

    /// The records so far. Call [`Self::committed`] once for each batch, in order.
    pub fn take_batch(&mut self) -> Batch {
        self.remark_bytes.in_batch = 0;
        self.journal.take()
    }

    pub fn uncommitted_bytes(&self) -> u64 {
        self.journal.uncommitted_bytes()
    }

    /// The oldest batch taken is safe.
    pub fn committed(&mut self) {
        self.journal.commit_oldest();
        self.release_replies();
        self.release_lanes();
        self.release_queues();
    }

    /// Gives back the unused numbers, so that they stay short. Call it last, once all clients are disconnected.
    pub fn stop(&mut self) {
        self.journal.put(Fact::Stopped);
        self.journal.reserve(0);
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Awaited,
    Lazy,
}
