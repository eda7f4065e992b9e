//! Anything that holds messages: a queue, a share, a subscription or an MQTT session.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

use super::{ConsumerRef, EntryRef, LaneRef, Levels, Lookahead, Mark, Ramp, Session, Starvation};
use crate::view::{Counts, DeclaredBy};
use crate::{DeadLetter, Name, Priority, QueueId, QueueKind, QueueSettings, Seq, SubscriptionOptions, Time};

pub(crate) struct Queue {
    pub id: QueueId,
    pub kind: QueueKind,
    pub settings: Arc<QueueSettings>,
    pub declared_by: DeclaredBy,
    pub durable: bool,
    pub is_paused: bool,
    /// An ordinary subscription has neither lanes nor priorities.
    pub is_ordinary: bool,
    /// A durable subscription that is not shared has lanes but no priorities, and the lane with the
    /// oldest message goes first. This finds a ready lane's place, by whether it has an owner and its turn.
    pub by_arrival: Option<BTreeMap<(bool, u64), LaneRef>>,
    pub subscriptions: HashMap<Name, Box<SubscriptionOptions>>,
    /// The MQTT sessions that subscribe to this share.
    pub members: u32,
    pub session: Option<Box<Session>>,

    pub lanes: HashMap<Name, LaneRef>,
    pub ungrouped: [Option<LaneRef>; Priority::LEVELS],
    /// Every lane, at a place that it keeps, so that they can be gone through a slice at a time.
    pub roster: Slab<LaneRef>,
    /// The levels at which an ungrouped message is ready.
    pub ungrouped_ready: u16,
    /// Ready lanes that have no owner.
    pub ready: Levels,
    pub returned: BTreeMap<(Priority, Seq), EntryRef>,
    pub aside: VecDeque<Mark>,
    /// Waiting messages by age, kept only for `drop-oldest` across lanes.
    pub arrivals: VecDeque<Mark>,
    /// Expired messages that wait to be copied to the dead-letter queue. Until then nothing is delivered.
    pub overdue: VecDeque<Mark>,
    pub dedup: Option<Box<Dedup>>,
    pub newest: Seq,

    /// All messages, whether waiting, delayed or in flight.
    pub messages: u64,
    pub bytes: u64,
    /// The memory taken by messages that are not stored.
    pub volatile_bytes: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub by_priority: [u32; Priority::LEVELS],
    pub counts: Counts,
    pub drop_noticed_at: Time,

    pub consumers: Vec<ConsumerRef>,
    /// Consumers that could take a message when last seen, in the order of their turns.
    pub able: VecDeque<ConsumerRef>,
    /// Consumers whose own lanes may be ready, or that are owed the end of a drain.
    pub woken: VecDeque<ConsumerRef>,
    pub selective: Vec<ConsumerRef>,
    pub browsers: Vec<ConsumerRef>,
    /// What the last consumer to leave knew, so that short-lived consumers also end starvation.
    pub starvation: Option<Box<Starvation>>,
    pub ramp: Option<Box<Ramp>>,
    pub lookahead: Option<Box<Lookahead>>,
    /// Nothing is delivered until this batch, which makes more messages dispatchable, is committed.
    pub awaited_batch: u64,
    pub batch_noticed_at: Time,
    pub is_dirty: bool,
    /// The last publish that was routed here and its place among the targets, to merge overlaps.
    pub routed: (u64, usize),
}

#[derive(Default)]
pub(crate) struct Dedup {
    pub ids: HashMap<Name, (Time, Original)>,
    pub by_age: VecDeque<(Time, Name)>,
    pub timer: Option<Time>,
}

/// The first message with a dedup id.
#[derive(Clone, Copy)]
pub(crate) enum Original {
    Stored,
    InMemory(Mark),
    /// In memory, and delayed when it came.
    Delayed,
}

impl Queue {
    pub fn new(id: QueueId, kind: QueueKind, settings: Arc<QueueSettings>, is_ordinary: bool) -> Self {
        Self {
            id,
            kind,
            settings,
            declared_by: DeclaredBy::Use,
            durable: false,
            is_paused: false,
            is_ordinary,
            by_arrival: None,
            subscriptions: HashMap::default(),
            members: 0,
            session: None,
            lanes: HashMap::default(),
            ungrouped: [None; Priority::LEVELS],
            roster: Slab::new(),
            ungrouped_ready: 0,
            ready: Levels::default(),
            returned: BTreeMap::new(),
            aside: VecDeque::new(),
            arrivals: VecDeque::new(),
            overdue: VecDeque::new(),
            dedup: None,
            newest: Seq(0),
            messages: 0,
            bytes: 0,
            volatile_bytes: 0,
            in_flight: 0,
            delayed: 0,
            by_priority: [0; Priority::LEVELS],
            counts: Counts::default(),
            drop_noticed_at: Time::ZERO,
            consumers: Vec::new(),
            able: VecDeque::new(),
            woken: VecDeque::new(),
            selective: Vec::new(),
            browsers: Vec::new(),
            starvation: None,
            ramp: None,
            lookahead: None,
            awaited_batch: 0,
            batch_noticed_at: Time::ZERO,
            is_dirty: false,
            routed: (0, 0),
        }
    }

    pub fn is_session(&self) -> bool {
        self.session.is_some()
    }

    /// A subscription with one subscriber, which gets its messages in the order of their arrival.
    pub fn is_unshared(&self) -> bool {
        self.is_ordinary || self.by_arrival.is_some()
    }

    pub fn takes_dead_letters(&self) -> bool {
        self.settings.dead_letter == DeadLetter::Never && !self.is_ordinary
    }

    pub fn name(&self) -> Name {
        self.kind.name()
    }

    /// The lanes among `count` places from `from`, and the next place if there is one.
    pub fn slice(&self, from: usize, count: usize) -> (impl Iterator<Item = LaneRef>, Option<usize>) {
        let end = from.saturating_add(count).min(self.roster.capacity());
        let lanes = (from..end).filter_map(|place| self.roster.get(place).copied());
        (lanes, Some(end).filter(|&end| end < self.roster.capacity()))
    }

    pub fn first_returned(&self, level: Priority, from: Seq) -> Option<EntryRef> {
        if self.returned.is_empty() {
            return None;
        }
        self.returned.range((level, from)..=(level, Seq(u64::MAX))).next().map(|(_, entry)| *entry)
    }
}
