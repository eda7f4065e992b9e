//! One queue's own state.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use slab::Slab;

use super::QueuePolicy;
use super::state::{Backlog, Expiries, LanesByGroup, Lookahead, Ramp, ReadyLanes, Starvation};
use crate::context::{CommitPoint, Context, EntryHandle, EntryRef, LaneRef, NOTICE_INTERVAL, Notice, QueueRef, cost};
use crate::model::view::{Counts, DeclaredBy};
use crate::model::{
    Category, ConsumerRef, DeadLetter, DropCause, Name, Priority, QueueId, QueueKind, QueueSettings, QueueTerms, Seq,
    Time, WhenFull,
};

pub(crate) struct Queue {
    pub(super) id: QueueId,
    pub(super) kind: QueueKind,
    pub(super) policy: QueuePolicy,
    pub(super) settings: Arc<QueueSettings>,
    pub(super) declared_by: DeclaredBy,
    /// A client has declared it with these.
    pub(super) terms: Option<Box<QueueTerms>>,
    pub(super) is_durable: bool,
    /// It is not durable, and has a record only to outlast a failover.
    pub(super) is_transient: bool,
    pub(super) is_paused: bool,
    /// It has been deleted, and a job is removing what it held.
    pub(super) deletion: Option<Box<Deletion>>,
    /// Its last dead letter went there. The id tells whether that queue still exists.
    pub(super) dead_letter_queue: Option<(QueueRef, QueueId)>,

    // These hold its messages.
    pub(super) lanes: LanesByGroup,
    pub(super) ungrouped: [Option<LaneRef>; Priority::LEVELS],
    /// Every lane has a slot that it keeps, so that a long walk over the lanes can pause.
    pub(super) lane_slots: Slab<LaneRef>,
    pub(super) backlog: Option<Box<Backlog>>,
    pub(super) expiries: Option<Box<Expiries>>,
    /// The waiting messages by age. This is kept only for `drop-oldest` across lanes.
    pub(super) by_age: VecDeque<EntryHandle>,
    pub(super) newest: Seq,

    // These say what can be delivered.
    /// The ready lanes that have no owner.
    pub(super) ready: ReadyLanes,
    /// This has a bit for each priority at which an ungrouped message is ready.
    pub(super) ungrouped_ready: u16,
    /// Under [`QueuePolicy::ByArrival`], this finds a ready lane's place by its owner and its turn.
    pub(super) ready_by_arrival: BTreeMap<(Option<ConsumerRef>, u64), LaneRef>,
    /// The ungrouped messages that were given back.
    pub(super) returned: BTreeMap<(Priority, Seq), EntryRef>,
    pub(super) suspects_set_aside: VecDeque<EntryHandle>,
    pub(super) needs_dispatch: bool,
    /// Nothing is delivered before this commit, which makes more messages dispatchable.
    pub(super) awaited_commit: CommitPoint,
    pub(super) lookahead: Option<Box<Lookahead>>,
    /// So many of its messages are recorded as dispatchable, with those in flight.
    pub(super) dispatchable: u32,

    // These are its consumers.
    pub(super) consumers: Vec<ConsumerRef>,
    /// The consumers that could take a message when they were last looked at, in the order of their turns.
    pub(super) rotation: VecDeque<ConsumerRef>,
    /// None in `rotation` owns fewer lanes, which mostly saves looking for the one with the fewest.
    pub(super) fewest_lanes: u32,
    /// The consumers whose own lanes may be ready, or that are owed the end of a drain.
    pub(super) woken: VecDeque<ConsumerRef>,
    pub(super) selective: Vec<ConsumerRef>,
    pub(super) browsers: Vec<ConsumerRef>,
    /// This counts the consumers that neither browse nor poll, and have not been cancelled.
    pub(super) subscribers: u32,
    /// Some consumer is exclusive, or has a priority.
    pub(super) has_ranks: bool,
    /// Not all its consumers have the same priority.
    pub(super) has_priorities: bool,
    /// So many consumers have left and still own lanes. Nothing is delivered meanwhile, or it could overtake those.
    pub(super) leaving_consumers: u32,
    /// What the last consumer to leave knew, so that short-lived consumers also end starvation.
    pub(super) starvation: Option<Box<Starvation>>,
    pub(super) ramp: Option<Box<Ramp>>,

    // These are for a queue with packet ids.
    /// The client may have seen the messages up to this one.
    pub(super) seen_up_to: Seq,
    /// This spans the numbers of the QoS 2 messages in the backlog that the client may have.
    pub(super) backlog_in_doubt: Range<u64>,

    // These are its figures.
    /// All messages count here, whether they are waiting, delayed or in flight.
    pub(super) messages: u64,
    pub(super) bytes: u64,
    /// The memory that the messages take which are not stored.
    pub(super) unstored_bytes: u64,
    pub(super) in_flight: u64,
    pub(super) in_flight_bytes: u64,
    pub(super) delayed: u64,
    /// This counts the messages that have an entry.
    pub(super) by_priority: [u32; Priority::LEVELS],
    pub(super) counts: Counts,
    pub(super) drop_noticed_at: Time,
    pub(super) batch_noticed_at: Time,
}

/// How far the removal of a deleted queue has come.
#[derive(Default)]
pub(super) struct Deletion {
    pub next_delayed: (Time, Seq),
    pub next_lane_slot: usize,
}

impl Queue {
    pub(super) fn new(id: QueueId, kind: QueueKind, policy: QueuePolicy, settings: Arc<QueueSettings>) -> Self {
        Self {
            id,
            kind,
            policy,
            settings,
            declared_by: DeclaredBy::Use,
            terms: None,
            is_durable: false,
            is_transient: false,
            is_paused: false,
            deletion: None,
            dead_letter_queue: None,
            lanes: LanesByGroup::default(),
            ungrouped: [None; Priority::LEVELS],
            lane_slots: Slab::new(),
            backlog: None,
            expiries: None,
            by_age: VecDeque::new(),
            newest: Seq(0),
            ready: ReadyLanes::default(),
            ungrouped_ready: 0,
            ready_by_arrival: BTreeMap::new(),
            returned: BTreeMap::new(),
            suspects_set_aside: VecDeque::new(),
            needs_dispatch: false,
            awaited_commit: CommitPoint::NONE,
            lookahead: None,
            dispatchable: 0,
            consumers: Vec::new(),
            rotation: VecDeque::new(),
            fewest_lanes: 0,
            woken: VecDeque::new(),
            selective: Vec::new(),
            browsers: Vec::new(),
            subscribers: 0,
            has_ranks: false,
            has_priorities: false,
            leaving_consumers: 0,
            starvation: None,
            ramp: None,
            seen_up_to: Seq(0),
            backlog_in_doubt: 0..0,
            messages: 0,
            bytes: 0,
            unstored_bytes: 0,
            in_flight: 0,
            in_flight_bytes: 0,
            delayed: 0,
            by_priority: [0; Priority::LEVELS],
            counts: Counts::default(),
            drop_noticed_at: Time::ZERO,
            batch_noticed_at: Time::ZERO,
        }
    }

    /// What an empty queue of this kind costs, and the category that it counts in.
    pub fn memory_cost(kind: &QueueKind) -> (Category, u64) {
        let category = if let QueueKind::Session(_) = kind { Category::Sessions } else { Category::Queues };
        (category, size_of::<Self>() as u64 + 320 + 2 * cost::text(&kind.name()))
    }

    pub(super) fn terms_cost(&self) -> u64 {
        let Some(terms) = &self.terms else { return 0 };
        let names = [&terms.arguments.dead_letter_exchange, &terms.arguments.dead_letter_routing_key];
        let fixed = (size_of::<QueueTerms>() + size_of::<QueueSettings>()) as u64 + cost::TIMER;
        fixed + names.into_iter().map(|name| cost::optional_text(name.as_ref())).sum::<u64>()
    }

    pub fn terms(&self) -> Option<&QueueTerms> {
        self.terms.as_deref()
    }

    pub fn subscribers(&self) -> u32 {
        self.subscribers
    }

    /// This counts the messages that could be delivered now or later in their lanes.
    pub fn waiting(&self) -> u64 {
        self.messages - self.in_flight - self.delayed
    }

    pub fn id(&self) -> QueueId {
        self.id
    }

    pub fn kind(&self) -> &QueueKind {
        &self.kind
    }

    pub fn name(&self) -> Name {
        self.kind.name()
    }

    pub fn policy(&self) -> QueuePolicy {
        self.policy
    }

    pub fn settings(&self) -> &Arc<QueueSettings> {
        &self.settings
    }

    pub fn declared_by(&self) -> DeclaredBy {
        self.declared_by
    }

    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    pub fn is_recorded(&self) -> bool {
        self.is_durable || self.is_transient
    }

    pub fn is_deleted(&self) -> bool {
        self.deletion.is_some()
    }

    pub fn consumers(&self) -> &[ConsumerRef] {
        &self.consumers
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn seen_up_to(&self) -> Seq {
        self.seen_up_to
    }

    pub fn retained_scans(&self) -> usize {
        self.backlog.as_ref().map_or(0, |backlog| backlog.scan_count())
    }

    /// The one lane of a FIFO subscription.
    pub(super) fn fifo_lane(&self) -> Option<LaneRef> {
        self.ungrouped[Priority::LOWEST.index()]
    }

    /// The head of a FIFO subscription is its messages that have an entry and are not in flight.
    pub(super) fn head_length(&self) -> u64 {
        u64::from(self.by_priority[Priority::LOWEST.index()]) - self.in_flight
    }

    /// Whether a new message would overtake others if it were given an entry.
    pub(super) fn has_backlog(&self) -> bool {
        self.backlog.as_ref().is_some_and(|backlog| !backlog.is_empty())
    }

    /// Whether it has a consumer that is no browser.
    pub(super) fn is_consumed(&self) -> bool {
        self.consumers.len() > self.browsers.len()
    }

    /// Whether `max_messages` or `max_bytes` leaves no space for one more message of this size.
    pub(super) fn is_at_limit(&self, size: u32) -> bool {
        self.messages >= self.settings.max_messages
            || (self.messages > 0 && self.bytes + u64::from(size) > self.settings.max_bytes)
    }

    pub(super) fn must_drop_oldest(&self) -> bool {
        let is_over =
            self.messages > self.settings.max_messages || (self.messages > 1 && self.bytes > self.settings.max_bytes);
        is_over && self.settings.when_full == WhenFull::DropOldest
    }

    pub(super) fn takes_dead_letters(&self) -> bool {
        self.settings.dead_letter == DeadLetter::Never && !self.policy.ignores_groups()
    }

    /// The lanes among `count` slots from `from`, and the next slot if there is one.
    pub(super) fn lanes_from(&self, from: usize, count: usize) -> (impl Iterator<Item = LaneRef>, Option<usize>) {
        let end = from.saturating_add(count).min(self.lane_slots.capacity());
        let lanes = (from..end).filter_map(|slot| self.lane_slots.get(slot).copied());
        (lanes, (end < self.lane_slots.capacity()).then_some(end))
    }

    pub(super) fn first_returned(&self, level: Priority, from: Seq) -> Option<EntryRef> {
        if self.returned.is_empty() {
            return None;
        }
        self.returned.range((level, from)..=(level, Seq(u64::MAX))).next().map(|(_, entry)| *entry)
    }

    pub(super) fn count_drop(&mut self, cx: &mut Context, cause: DropCause, reason: &str) {
        self.count_drops(cx, cause, 1, reason);
    }

    pub(super) fn count_drops(&mut self, cx: &mut Context, cause: DropCause, count: u64, reason: &str) {
        cx.stats.drops[cause as usize] += count;
        self.counts.dropped += count;
        let total = self.counts.dropped;
        if total == count || cx.now - self.drop_noticed_at >= NOTICE_INTERVAL {
            self.drop_noticed_at = cx.now;
            cx.notices.push(Notice::Dropped { queue: Some(self.name()), total, reason: reason.into() });
        }
    }
}
