//! The messages of one group in one queue, in the order they were accepted.
//!
//! The ungrouped messages of one priority use the same structure, without a group, so that they
//! take one turn among the lanes. They have no owner and do not wait for each other.

use super::{ConsumerRef, EntryRef, LaneRef, QueueRef};
use crate::arena::Arena;
use crate::list::{Links, List};
use crate::{GroupInFlight, Name, Priority, Time};

pub(crate) struct Lane {
    pub group: Option<Name>,
    pub queue: QueueRef,
    /// Every unsettled message, in flight or not.
    pub entries: List<EntryRef>,
    /// The next message to deliver; if ungrouped, the first that was never delivered.
    pub cursor: Option<EntryRef>,
    /// Messages not in flight, by priority.
    waiting: [u32; Priority::LEVELS],
    levels: u16,
    pub in_flight: u32,
    /// Those in flight that are accepted in open transactions.
    pub enlisted: u32,
    pub last_number: u64,
    pub owner: Option<ConsumerRef>,
    /// The serial of the consumer that had the last delivery.
    pub last_served: u32,
    pub gate: Gate,
    /// A message was given back, so the lane starts from its head once nothing is in flight.
    pub rewind: bool,
    pub parked: bool,
    /// Its owner lets go of it whenever nothing is in flight.
    pub is_lent: bool,
    pub owner_can_overtake: bool,
    /// Which of the idle lists it is in, when it is idle.
    pub idle_list: u32,
    /// Its key in its queue's `roster`.
    pub place: u32,
    pub awaits_commit: bool,
    /// The store holds a number for this lane, which must go when the lane does.
    pub is_recorded: bool,
    pub retry_at: Time,
    pub spot: Spot,
    /// When it took its spot: a turn if ready, a time if idle. In a queue that goes by arrival, the
    /// turn is the `seq` of its next message.
    pub since: u64,
    pub spot_links: Links<LaneRef>,
    pub owner_links: Links<LaneRef>,
}

/// What must happen before more of a lane is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Open,
    /// All that is in flight must settle.
    Barrier,
    /// The same, and then the lane leaves its owner.
    Release,
    /// A release for the sake of an idle consumer, called off if that one leaves.
    Handover,
}

/// The list that a lane is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spot {
    /// It cannot move, and so costs nothing.
    None,
    /// Its owner's ready list, or its queue's if it has none. Ungrouped messages need no list.
    Ready(Priority),
    Idle,
}

impl Lane {
    pub fn new(queue: QueueRef, group: Option<Name>) -> Self {
        Self {
            group,
            queue,
            entries: List::default(),
            cursor: None,
            waiting: [0; Priority::LEVELS],
            levels: 0,
            in_flight: 0,
            enlisted: 0,
            last_number: 0,
            owner: None,
            last_served: 0,
            gate: Gate::Open,
            rewind: false,
            parked: false,
            is_lent: false,
            owner_can_overtake: false,
            idle_list: 0,
            place: 0,
            awaits_commit: false,
            is_recorded: false,
            retry_at: Time::ZERO,
            spot: Spot::None,
            since: 0,
            spot_links: Links::default(),
            owner_links: Links::default(),
        }
    }

    pub fn spot_links(&mut self) -> &mut Links<LaneRef> {
        &mut self.spot_links
    }

    pub fn owner_links(&mut self) -> &mut Links<LaneRef> {
        &mut self.owner_links
    }

    /// The highest priority that waits, at which the whole lane competes.
    pub fn priority(&self) -> Option<Priority> {
        Priority::highest(self.levels)
    }

    /// Whether its owner holds as many of its messages as it may.
    pub fn is_at_limit(&self, limit: GroupInFlight) -> bool {
        match limit {
            GroupInFlight::Auto => self.owner_can_overtake && self.in_flight > self.enlisted,
            GroupInFlight::Credit => false,
            GroupInFlight::AtMost(most) => self.in_flight >= most,
        }
    }

    pub fn waiting(&self) -> u64 {
        self.waiting.iter().copied().map(u64::from).sum()
    }

    pub fn add_waiting(&mut self, priority: Priority) {
        self.waiting[priority.index()] += 1;
        self.levels |= priority.bit();
    }

    pub fn remove_waiting(&mut self, priority: Priority) {
        self.waiting[priority.index()] -= 1;
        if self.waiting[priority.index()] == 0 {
            self.levels &= !priority.bit();
        }
    }
}

/// Ready lanes by priority, each level in the order of its turns.
#[derive(Default)]
pub(crate) struct Levels {
    lists: [List<LaneRef>; Priority::LEVELS],
    pub occupied: u16,
    pub len: u32,
}

impl Levels {
    pub fn first(&self, level: Priority) -> Option<LaneRef> {
        self.lists[level.index()].head
    }

    /// The highest level first.
    pub fn iter<'a>(&'a self, lanes: &'a Arena<LaneRef, Lane>) -> impl Iterator<Item = LaneRef> {
        let lists = self.lists.iter().rev();
        lists.flat_map(|list| std::iter::successors(list.head, |&lane| lanes[lane].spot_links.next))
    }

    /// Puts the lane before `next`, or else last.
    pub fn insert(&mut self, lanes: &mut Arena<LaneRef, Lane>, level: Priority, lane: LaneRef, next: Option<LaneRef>) {
        let list = &mut self.lists[level.index()];
        match next {
            Some(next) => list.insert_before(lanes, next, lane, Lane::spot_links),
            None => list.push_back(lanes, lane, Lane::spot_links),
        }
        self.len += 1;
        self.occupied |= level.bit();
    }

    pub fn remove(&mut self, lanes: &mut Arena<LaneRef, Lane>, level: Priority, lane: LaneRef) {
        self.lists[level.index()].remove(lanes, lane, Lane::spot_links);
        self.len -= 1;
        if self.first(level).is_none() {
            self.occupied &= !level.bit();
        }
    }
}
