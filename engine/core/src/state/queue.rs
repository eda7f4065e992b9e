//! Anything that holds messages: a queue, a share, a subscription or an MQTT session.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hashbrown::HashMap;
use slab::Slab;

use super::{
    Backlog, ConsumerRef, EntryRef, Expiries, LaneRef, Levels, Lookahead, Mark, QueueRef, Ramp, Session, Starvation,
};
use crate::memory::Category;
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
    /// While one of them is due, nothing is delivered.
    pub expiries: Option<Box<Expiries>>,
    pub backlog: Option<Box<Backlog>>,
    pub retained_copy: Option<Box<super::Search>>,
    /// Where its last dead letter went. The id tells whether that queue still exists.
    pub dead_letters: Option<(QueueRef, QueueId)>,
    /// It is deleted, and what it held is being removed.
    pub deletion: Option<Box<Deletion>>,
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
    /// The fan-out that is under way has yet to reach it.
    pub is_owed: bool,
    /// The last publish that was routed here and its place among the targets, to merge overlaps.
    pub routed: (u64, usize),
}

/// How far the removing has come.
#[derive(Default)]
pub(crate) struct Deletion {
    pub next_delayed: (Time, Seq),
    pub next_lane: usize,
}

impl QueueKind {
    pub(crate) fn category(&self) -> Category {
        if let Self::Session(_) = self { Category::Sessions } else { Category::Queues }
    }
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
            expiries: None,
            backlog: None,
            retained_copy: None,
            dead_letters: None,
            deletion: None,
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
            is_owed: false,
            routed: (0, 0),
        }
    }

    pub fn is_session(&self) -> bool {
        self.session.is_some()
    }

    /// Whose session or subscription it is.
    pub fn user(&self) -> Option<&Name> {
        match &self.session {
            Some(session) => session.facts.user.as_ref(),
            None => self.subscriptions.values().next().and_then(|options| options.user.as_ref()),
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.deletion.is_some()
    }

    /// Of an ordinary subscription: the messages that have an entry and are not in flight.
    pub fn head_length(&self) -> u64 {
        u64::from(self.by_priority[Priority::LOWEST.index()]) - self.in_flight
    }

    /// Whether a new message would overtake others if it were given an entry.
    pub fn has_backlog(&self) -> bool {
        self.backlog.as_ref().is_some_and(|backlog| !backlog.is_empty())
    }

    /// Whether `max_messages` or `max_bytes` leaves no room for one more.
    pub fn is_at_limit(&self, size: u32) -> bool {
        self.messages >= self.settings.max_messages
            || (self.messages > 0 && self.bytes + u64::from(size) > self.settings.max_bytes)
    }

    pub fn must_drop_oldest(&self) -> bool {
        let is_over =
            self.messages > self.settings.max_messages || (self.messages > 1 && self.bytes > self.settings.max_bytes);
        is_over && self.settings.when_full == crate::WhenFull::DropOldest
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
