//! Anything that holds messages: a queue, a share, a subscription or an MQTT session.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;
use smol_str::format_smolstr;

use super::{ConsumerRef, EntryRef, LaneRef, Levels, Mark, Session, Starvation};
use crate::view::{Counts, DeclaredBy};
use crate::{Name, Priority, QueueId, QueueKind, QueueSettings, Seq, SubscriptionName, SubscriptionOptions, Time};

pub(crate) struct Queue {
    pub id: QueueId,
    pub kind: QueueKind,
    pub settings: Arc<QueueSettings>,
    pub declared_by: DeclaredBy,
    pub durable: bool,
    pub is_paused: bool,
    /// An ordinary subscription has neither lanes nor priorities.
    pub is_ordinary: bool,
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
    pub is_dirty: bool,
    /// The last publish that was routed here and its place among the targets, to merge overlaps.
    pub routed: (u64, usize),
}

#[derive(Default)]
pub(crate) struct Dedup {
    pub ids: HashMap<Name, Time>,
    pub by_age: VecDeque<(Time, Name)>,
    pub timer: Option<Time>,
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
            is_dirty: false,
            routed: (0, 0),
        }
    }

    pub fn is_session(&self) -> bool {
        self.session.is_some()
    }

    /// What users call it.
    pub fn name(&self) -> Name {
        match &self.kind {
            QueueKind::Named(name) | QueueKind::Temporary(name) => name.clone(),
            QueueKind::Share { name, filter } => format_smolstr!("$share/{name}/{filter}"),
            QueueKind::Subscription(SubscriptionName { scope: None, name, .. }) => {
                format_smolstr!("$subscription/{name}")
            }
            QueueKind::Subscription(SubscriptionName { scope: Some(scope), name, .. }) => {
                format_smolstr!("$subscription/{scope}/{name}")
            }
            QueueKind::Session(client) => format_smolstr!("session {client}"),
            QueueKind::Private => Name::new_static("topic subscription"),
        }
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
