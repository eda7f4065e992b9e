//! A receiver that is attached to one queue.

use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use super::{AckRate, ReadyLanes, Starvation};
use crate::collections::{FifoSlab, List};
use crate::context::{EntryHandle, EntryRef, LaneRef, QueueRef};
use crate::model::{
    ClientId, ConsumerRef, Delivery, LinkId, Name, Priority, QoS, QueueSettings, Rank, Selector, Seq, Time,
};

pub(crate) struct Consumer {
    /// This tells the consumer from an earlier one in the same slot.
    pub serial: u32,
    pub client: ClientId,
    pub client_name: Name,
    pub link: LinkId,
    /// It has one if its link has a composite source.
    pub part: Option<Part>,
    pub queue: QueueRef,
    pub qos: QoS,
    pub rank: Rank,
    /// It ranks above some other consumer of its queue, or is the exclusive one.
    pub is_preferred: bool,
    /// Another consumer is the exclusive one, or it has been cancelled.
    pub is_standby: bool,
    /// It neither browses nor polls, and has not been cancelled.
    pub is_subscriber: bool,
    pub is_sole: bool,
    pub channel: Option<LinkId>,
    pub is_polling: bool,
    /// It can give one message back while it goes on with the next.
    pub can_overtake: bool,
    /// It keeps a lane only while it has some of it in flight.
    pub borrows_lanes: bool,
    pub outlasts_leader: bool,
    /// This is the serial of its last delivery from an earlier leader.
    pub served_before_at: u64,
    /// Its link has ended, and it is kept only until a job has freed all its lanes.
    pub has_left: bool,

    // These say how much more it may be sent.
    pub delivered: u64,
    pub delivery_limit: u64,
    pub prefetch: u32,
    /// The prefetch that it began with, while that may still be raised.
    pub guessed_prefetch: Option<u32>,
    /// The memory is used up and it holds much, so it gets no more until it settles something.
    pub is_throttled: bool,
    pub is_draining: bool,
    /// It has been sent nothing since its drain began.
    pub is_drain_empty: bool,

    // These are about what it holds.
    pub unsettled: FifoSlab<Unsettled>,
    /// So many of its unsettled deliveries are accepted in open transactions.
    pub enlisted: u32,
    pub holds_suspect: bool,
    pub isolation: Isolation,
    /// The messages that its last rollback of several has made suspects.
    pub rolled_back: Vec<EntryHandle>,
    /// It last settled then, or began to hold deliveries.
    pub progress_at: Time,
    pub settled_since_check: u32,
    pub progress_timer: Option<Time>,
    pub acks: AckRate,

    // These are about its lanes.
    pub owned: List<LaneRef>,
    pub owned_count: u32,
    /// The lanes on their way here by handover, less those on their way out.
    pub handover_balance: i32,
    /// It has been given so many lanes since its queue's ramp began, and still has them.
    pub ramp_lanes: u32,
    /// It may take so many lanes whatever its share, because it has run out of work.
    pub earned_lanes: u32,
    /// Its own lanes that are ready.
    pub ready: ReadyLanes,
    pub starvation: Option<Box<Starvation>>,
    pub selection: Option<Box<Selection>>,
    pub browser: Option<Box<Browser>>,

    // These say which lists it is in, and what it waits for.
    pub is_in_rotation: bool,
    pub is_woken: bool,
    pub is_blocked_by_client: bool,
    /// Its search for a message waits for envelopes from the disk, or for a later turn.
    pub is_suspended: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub index: u8,
    /// This is the serial of its last delivery.
    pub served_at: u64,
}

/// Whether a branch of a distributed transaction has a delivery.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InBranch {
    No,
    Open,
    /// Only the branch can settle it now.
    Prepared,
}

/// A delivery that its consumer has yet to settle.
pub(crate) struct Unsettled {
    pub entry: EntryRef,
    pub serial: u64,
    pub since: Time,
    pub is_suspect: bool,
    pub is_enlisted: bool,
    pub branch: InBranch,
}

impl Unsettled {
    /// This covers what the connection keeps for the delivery too.
    pub const BYTES: u64 = 80;

    #[inline]
    pub fn new(entry: EntryRef, serial: u64, since: Time) -> Self {
        Self { entry, serial, since, is_suspect: false, is_enlisted: false, branch: InBranch::No }
    }
}

/// Where a consumer stands with a message that has to be tried alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    Off,
    /// It gets nothing until it has settled all that it holds.
    On,
    /// It does not settle without more messages, so it gets ordinary ones until it has settled all, or its suspect.
    AllowsOthers,
    /// There were not enough ordinary messages, so it gets further suspects too.
    AllowsSuspects,
}

/// A reference that may outlive its consumer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConsumerHandle {
    pub consumer: ConsumerRef,
    pub serial: u32,
}

/// A selector and how far it has looked, so that no message is tested twice. Each array goes by priority.
#[derive(Default)]
pub(crate) struct Selection {
    /// This is `None` for a consumer that has only declined some messages.
    pub selector: Option<Arc<dyn Selector>>,
    /// The last unowned lane that it passed.
    pub last_lane: [Option<LaneRef>; Priority::LEVELS],
    /// The last new ungrouped message that it passed.
    pub last_entry: [Option<EntryRef>; Priority::LEVELS],
    /// It has passed the returned ungrouped messages before this one.
    pub returned_from: [Seq; Priority::LEVELS],
    /// Its own lanes that have a new head.
    pub untested: Vec<LaneRef>,
    /// The last message has failed the selector, so the search may be a long one.
    pub has_just_missed: bool,
}

#[derive(Default)]
pub(crate) struct Browser {
    /// The next messages to show, oldest first.
    pub page: VecDeque<EntryHandle>,
    pub seen_up_to: Seq,
    pub search: Option<PageSearch>,
    /// The memory budget has so many bytes for the page, or for the search that makes it.
    pub page_bytes: u64,
}

/// A walk over a queue's lanes that gathers the oldest messages which a browser has not seen.
pub(crate) struct PageSearch {
    /// Later messages are left to the next page, because the walk may have passed their lanes.
    pub up_to: Seq,
    pub length: usize,
    pub oldest: BinaryHeap<EntryHandle>,
    pub lane_slot: usize,
    pub resume_at: Option<EntryHandle>,
}

impl Consumer {
    pub const BYTES: u64 = size_of::<Self>() as u64 + 96;

    pub fn new(serial: u32, client: ClientId, client_name: Name, link: LinkId, queue: QueueRef) -> Self {
        Self {
            serial,
            client,
            client_name,
            link,
            part: None,
            queue,
            qos: QoS::AtMostOnce,
            rank: Rank::default(),
            is_preferred: false,
            is_standby: false,
            is_subscriber: false,
            is_sole: false,
            channel: None,
            is_polling: false,
            can_overtake: false,
            borrows_lanes: false,
            outlasts_leader: false,
            served_before_at: 0,
            has_left: false,
            delivered: 0,
            delivery_limit: 0,
            prefetch: u32::MAX,
            guessed_prefetch: None,
            is_throttled: false,
            is_draining: false,
            is_drain_empty: false,
            unsettled: FifoSlab::default(),
            enlisted: 0,
            holds_suspect: false,
            isolation: Isolation::Off,
            rolled_back: Vec::new(),
            progress_at: Time::ZERO,
            settled_since_check: 0,
            progress_timer: None,
            acks: AckRate::new(Time::ZERO),
            owned: List::default(),
            owned_count: 0,
            handover_balance: 0,
            ramp_lanes: 0,
            earned_lanes: 0,
            ready: ReadyLanes::default(),
            starvation: None,
            selection: None,
            browser: None,
            is_in_rotation: false,
            is_woken: false,
            is_blocked_by_client: false,
            is_suspended: false,
        }
    }

    /// The name by which an operator knows it.
    pub fn name(&self) -> String {
        format!("{}#{}", self.client_name, self.serial)
    }

    pub fn part_index(&self) -> u8 {
        self.part.map_or(0, |part| part.index)
    }

    /// Adds the part of a delivery that comes from the consumer and its queue.
    #[inline(always)]
    pub fn add_terms(&self, delivery: Delivery, settings: &QueueSettings) -> Delivery {
        Delivery {
            link: self.link,
            part: self.part_index(),
            stamp_group: settings.stamp_groups,
            has_delivery_limit: settings.max_deliveries != u32::MAX,
            qos: delivery.qos.min(self.qos),
            ..delivery
        }
    }

    /// How many more messages it could take.
    pub fn credit(&self) -> u64 {
        let by_prefetch = u64::from(self.prefetch).saturating_sub(self.unsettled.len() as u64);
        self.delivery_limit.saturating_sub(self.delivered).min(by_prefetch)
    }

    pub fn has_credit(&self) -> bool {
        self.delivered < self.delivery_limit
            && self.unsettled.len() < self.prefetch as usize
            && self.isolation != Isolation::On
    }

    #[inline]
    pub fn note_settled(&mut self, now: Time, count: u32) {
        self.is_throttled = false;
        self.progress_at = now;
        self.settled_since_check = self.settled_since_check.saturating_add(count);
    }

    /// Whether the broker holds it back, although it may have credit.
    pub fn is_held_back(&self) -> bool {
        self.is_suspended || self.is_throttled || self.is_standby
    }

    #[inline]
    pub fn credit_pool(&self) -> Option<LinkId> {
        self.channel.filter(|_| !self.is_polling)
    }

    pub fn memory_cost(&self) -> u64 {
        Self::BYTES + self.browser.as_ref().map_or(0, |browser| browser.page_bytes)
    }

    /// Whether all that it holds is accepted in open transactions.
    pub fn has_answered_all(&self) -> bool {
        self.unsettled.len() == self.enlisted as usize
    }

    /// The number of lanes that it will own once all handovers are done.
    pub fn load(&self) -> i64 {
        i64::from(self.owned_count) + i64::from(self.handover_balance)
    }

    pub fn selector(&self) -> Option<&Arc<dyn Selector>> {
        self.selection.as_ref()?.selector.as_ref()
    }
}
