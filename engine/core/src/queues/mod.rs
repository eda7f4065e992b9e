//! Queues, with their lanes, entries and consumers. The four are linked to each other, so one type owns them all.
//!
//! Whatever holds messages is a queue here: a named queue, a share, a subscription or an MQTT session's messages.
//! Its [`QueuePolicy`] says how they differ.

// What a queue is, and where its settings come from.
mod config;
mod declarations;
mod lifecycle;
mod packed_queue;
mod policy;
mod queue;
mod state;

// A message comes in.
mod admission;
mod dedup;
mod delays;
mod dropping;
mod entries;
mod max_length;
mod placing;
mod publish_runs;

// It waits.
mod backlog_file;
mod backlogs;
mod envelope_cache;
mod expiry;
mod idle_lanes;
mod lanes;
mod paging_out;
mod retained_scans;

// It goes out to a consumer.
mod browsing;
mod composites;
mod consumers;
mod delivery;
mod delivery_runs;
mod direct_delivery;
mod dispatch;
mod dispatchable;
mod fifo_dispatch;
mod ownership;
mod ramp;
mod ranks;
mod selection;

// The consumer settles it, or fails to.
mod accept_runs;
mod branches;
mod dead_letters;
mod declines;
mod forwarding;
mod packet_ids;
mod replayed;
mod retries;
mod settle;
mod stalls;
mod suspects;
mod transactions;

// The start, a failover, operators and tests.
mod adoption;
mod handing_over;
mod invariants;
mod lookup;
mod moves;
mod prefetch;
mod restore;
mod sweeps;
mod tracing;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Index;

use hashbrown::HashMap;

pub(crate) use adoption::LaneClaims;
pub use backlog_file::{BacklogRead, BacklogWork};
pub(crate) use branches::BranchDelivery;
pub(crate) use config::QueueConfig;
pub use envelope_cache::EnvelopeRequest;
pub(crate) use forwarding::DeadLetterToForward;
pub(crate) use placing::Target;
pub(crate) use policy::QueuePolicy;
pub(crate) use publish_runs::{MAX_RUN_BYTES, RunLimit, RunTarget};
pub(crate) use queue::Queue;
pub use stalls::BATCH_ADVICE;
use state::{AttemptLog, Consumer, DedupIds, Entries, Lane};

use crate::collections::{Arena, Table};
use crate::context::{EntryRef, LaneRef, QueueRef};
use crate::model::{ClientId, ConsumerRef, Event, ParkedBy, QueueKind, Seq, Settings, SubscriptionIds, Time};

pub(crate) struct Queues {
    queues: Table<QueueRef, Queue>,
    lanes: Arena<LaneRef, Lane>,
    entries: Entries,
    consumers: Table<ConsumerRef, Consumer>,
    last_consumer_serial: u32,

    config: QueueConfig,
    directory: lifecycle::Directory,

    // Few messages or lanes have these, so they are kept apart and the rest stay small.
    attempts: AttemptLog,
    declines: declines::Declines,
    replayed: replayed::Replayed,
    subscription_ids: HashMap<Seq, SubscriptionIds>,
    /// The dead letters that have parked each parked lane.
    parked: HashMap<LaneRef, Vec<ParkedBy>>,
    /// The consumer that each lane goes to once it has been settled.
    handovers: BTreeMap<LaneRef, ConsumerRef>,
    /// These messages are in flight without a consumer, because a prepared branch has outlived theirs.
    in_doubt: HashMap<Seq, EntryRef>,

    adopted: adoption::Adopted,
    /// The nodes of these clients have yet to hear that their consumers have got or lost a lane.
    lane_news: Vec<(ClientId, Event)>,
    forwarding: forwarding::Forwarding,
    dedup_ids: DedupIds,
    delayed: BTreeMap<(Time, Seq), delays::Delayed>,
    /// The queues that have messages with a deadline, by when they are looked at next.
    expiring: BTreeSet<(Time, QueueRef)>,
    idle_lanes: idle_lanes::IdleLanes,
    cache: envelope_cache::EnvelopeCache,
    backlog_file: backlog_file::BacklogRequests,

    /// The queues in which something may have become deliverable.
    to_dispatch: VecDeque<QueueRef>,
    /// The selectors and browsers whose searches go on in a later turn.
    paused_searches: VecDeque<ConsumerRef>,
    /// Serving one consumer has made a lane or a message free for another.
    has_freed_work: bool,
    lanes_awaiting_commit: Vec<LaneRef>,
    queues_awaiting_commit: Vec<QueueRef>,
    /// This is the first of the subscribers that were last prefetched, and when that was.
    last_prefetched: Option<(QueueRef, Time)>,

    // These are empty between runs, and save each one an allocation.
    lanes_of_run: Vec<LaneRef>,
    outgoing: Vec<delivery_runs::Outgoing>,
    accepted: Vec<accept_runs::Accepted>,
}

/// Other parts may read a queue, and change it only through the methods of `Queues`.
impl Index<QueueRef> for Queues {
    type Output = Queue;

    fn index(&self, queue: QueueRef) -> &Queue {
        &self.queues[queue]
    }
}

impl Queues {
    pub fn new(settings: Settings) -> Self {
        Self {
            queues: Table::default(),
            lanes: Arena::default(),
            entries: Entries::default(),
            consumers: Table::default(),
            last_consumer_serial: 0,
            dedup_ids: DedupIds::new(settings.limits.memory),
            config: QueueConfig::new(settings),
            directory: lifecycle::Directory::default(),
            attempts: AttemptLog::default(),
            declines: declines::Declines::default(),
            replayed: replayed::Replayed::default(),
            subscription_ids: HashMap::default(),
            parked: HashMap::default(),
            handovers: BTreeMap::new(),
            in_doubt: HashMap::default(),
            adopted: adoption::Adopted::default(),
            lane_news: Vec::new(),
            forwarding: forwarding::Forwarding::default(),
            delayed: BTreeMap::new(),
            expiring: BTreeSet::new(),
            idle_lanes: idle_lanes::IdleLanes::default(),
            cache: envelope_cache::EnvelopeCache::default(),
            backlog_file: backlog_file::BacklogRequests::default(),
            to_dispatch: VecDeque::new(),
            paused_searches: VecDeque::new(),
            has_freed_work: false,
            lanes_of_run: Vec::new(),
            outgoing: Vec::new(),
            accepted: Vec::new(),
            lanes_awaiting_commit: Vec::new(),
            queues_awaiting_commit: Vec::new(),
            last_prefetched: None,
        }
    }

    pub fn get(&self, queue: QueueRef) -> Option<&Queue> {
        self.queues.get(queue)
    }

    pub fn find(&self, kind: &QueueKind) -> Option<QueueRef> {
        self.directory.find(kind)
    }

    /// All queues, with those that are being deleted.
    pub fn keys(&self) -> impl Iterator<Item = QueueRef> {
        self.queues.keys()
    }

    /// The queues among `count` slots from `from`, and the next slot if there is one.
    pub fn keys_from(&self, from: usize, count: usize) -> (impl Iterator<Item = QueueRef>, Option<usize>) {
        self.queues.keys_from(from, count)
    }

    pub fn pack_from(&mut self, from: usize, count: usize) -> bool {
        self.queues.pack_from(from, count) | self.consumers.pack_from(from, count)
    }

    pub fn packed_count(&self) -> usize {
        self.queues.packed_count() + self.consumers.packed_count()
    }

    pub fn config(&self) -> &QueueConfig {
        &self.config
    }

    /// The next time at which a message expires or a delay ends.
    pub fn next_message_deadline(&self) -> Option<Time> {
        let expiry = self.expiring.first().map(|(time, _)| *time);
        let delay = self.delayed.first_key_value().map(|((time, _), _)| *time);
        expiry.into_iter().chain(delay).min()
    }
}
