//! The messages of one group in one queue, in the order in which they were accepted.
//!
//! The ungrouped messages of one priority use the same structure, without a group, so that they
//! take one turn among the lanes. They have no owner and do not wait for each other.

use std::iter::successors;

use super::{Entries, Entry};
use crate::collections::{Arena, Links, List};
use crate::context::{EntryRef, LaneRef, QueueRef, cost};
use crate::model::{ConsumerRef, GroupInFlight, Name, Priority, Time};

pub(crate) struct Lane {
    pub group: Option<Name>,
    /// A restart has found only its number, and a hash in the place of its name. It is idle, and no operator sees it.
    pub is_nameless: bool,
    pub queue: QueueRef,
    /// Its key in its queue's `lane_slots`.
    pub slot: u32,

    /// Every unsettled message is here, whether it is in flight or not.
    pub entries: List<EntryRef>,
    /// The next message to deliver. Without a group, it is the first that was never delivered.
    pub cursor: Option<EntryRef>,
    /// This counts the messages that are not in flight, by priority.
    waiting: [u32; Priority::LEVELS],
    /// This has a bit for each priority at which a message waits.
    waiting_levels: u16,
    pub in_flight: u32,
    /// So many of those in flight are accepted in open transactions.
    pub enlisted: u32,
    pub last_number: u64,
    /// The store holds a number for this lane, which must go when the lane does.
    pub has_number_record: bool,

    pub owner: Option<ConsumerRef>,
    /// The serial of the consumer that had the last delivery.
    pub last_served: u32,
    /// Its owner lets go of it whenever nothing is in flight.
    pub is_borrowed: bool,
    pub owner_can_overtake: bool,
    /// Its owner's node knows of it, and claims it after a failover.
    pub is_reported: bool,
    pub owner_links: Links<LaneRef>,

    pub barrier: Barrier,
    /// A message was given back, so the lane starts from its head once nothing is in flight.
    pub must_rewind: bool,
    pub is_parked: bool,
    /// Its next message is not yet committed, and it is in the list of lanes that wait for that.
    pub awaits_commit: bool,
    /// It is held back until then. Zero means that it is not.
    pub retry_at: Time,

    pub status: LaneStatus,
    /// When it got its status. That is a serial if it is ready, and a time if it is idle. In a queue that goes by
    /// arrival, a ready lane has the `seq` of its next message instead.
    pub since: u64,
    /// Its place in the list that its status puts it in.
    pub status_links: Links<LaneRef>,
    /// Which of the idle lists it is in, when it is idle.
    pub idle_list: u32,
}

/// What must happen before more of a lane is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Barrier {
    None,
    /// All that is in flight must be settled.
    Settle,
    /// All must be settled, and then the lane leaves its owner.
    Release,
    /// All must be settled, and then the lane goes to a chosen consumer. It is called off if that one leaves.
    Handover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneStatus {
    /// Nothing of it can be delivered now. It is in no list, and so costs dispatch nothing.
    Blocked,
    /// It is in its owner's ready list, or in its queue's if it has no owner. Ungrouped messages need no list.
    Ready(Priority),
    /// It is empty, and in an idle list.
    Idle,
}

impl Lane {
    pub fn new(queue: QueueRef, slot: u32, group: Option<Name>) -> Self {
        Self {
            group,
            is_nameless: false,
            queue,
            slot,
            entries: List::default(),
            cursor: None,
            waiting: [0; Priority::LEVELS],
            waiting_levels: 0,
            in_flight: 0,
            enlisted: 0,
            last_number: 0,
            has_number_record: false,
            owner: None,
            last_served: 0,
            is_borrowed: false,
            owner_can_overtake: false,
            is_reported: false,
            owner_links: Links::default(),
            barrier: Barrier::None,
            must_rewind: false,
            is_parked: false,
            awaits_commit: false,
            retry_at: Time::ZERO,
            status: LaneStatus::Blocked,
            since: 0,
            status_links: Links::default(),
            idle_list: 0,
        }
    }

    #[inline]
    pub fn memory_cost(&self) -> u64 {
        size_of::<Self>() as u64 + 64 + cost::optional_text(self.group.as_ref())
    }

    pub fn status_links(&mut self) -> &mut Links<LaneRef> {
        &mut self.status_links
    }

    pub fn owner_links(&mut self) -> &mut Links<LaneRef> {
        &mut self.owner_links
    }

    pub fn is_grouped(&self) -> bool {
        self.group.is_some()
    }

    /// This tells cheaply, for the commonest cases, that an update would change nothing.
    #[inline]
    pub fn stays_blocked(&self, limit: GroupInFlight) -> bool {
        let is_drained = self.waiting_levels == 0 && self.cursor.is_none();
        self.status == LaneStatus::Blocked
            && if self.is_grouped() {
                self.in_flight > 0 && (is_drained || self.is_at_limit(limit))
            } else {
                is_drained
            }
    }

    /// Whether a new message at its tail has left its status as it was.
    #[inline]
    pub fn keeps_status(&self, added: Priority, limit: GroupInFlight) -> bool {
        match self.status {
            LaneStatus::Ready(level) => level >= added,
            LaneStatus::Blocked | LaneStatus::Idle => self.stays_blocked(limit),
        }
    }

    /// Whether the end of a message that was in flight has left its status as it was.
    #[inline]
    pub fn keeps_status_after_accept(&self, limit: GroupInFlight) -> bool {
        match self.status {
            LaneStatus::Ready(_) => self.in_flight > 0,
            LaneStatus::Blocked | LaneStatus::Idle => self.stays_blocked(limit),
        }
    }

    /// Whether a group's lane delivers nothing for now, however little of it is in flight.
    #[inline(always)]
    pub fn is_held(&self) -> bool {
        self.must_rewind || self.is_parked || self.barrier != Barrier::None || self.awaits_retry()
    }

    pub fn awaits_retry(&self) -> bool {
        self.retry_at != Time::ZERO
    }

    /// The highest priority that waits, at which the whole lane competes.
    pub fn priority(&self) -> Option<Priority> {
        Priority::highest(self.waiting_levels)
    }

    /// Whether its owner holds as many of its messages as it may.
    pub fn is_at_limit(&self, limit: GroupInFlight) -> bool {
        match limit {
            GroupInFlight::Auto => self.owner_can_overtake && self.in_flight > self.enlisted,
            GroupInFlight::Credit => false,
            GroupInFlight::AtMost(max) => self.in_flight >= max,
        }
    }

    pub fn waiting(&self) -> u64 {
        self.waiting.iter().copied().map(u64::from).sum()
    }

    /// Puts a new message at its tail.
    #[inline(always)]
    pub fn push_waiting(&mut self, entries: &mut Entries, mut entry: Entry) {
        self.add_waiting(entry.priority());
        entry.links = self.entries.links_of_last();
        let entry = entries.insert(entry);
        self.entries.link_last(entries, entry, Entry::links);
        self.cursor.get_or_insert(entry);
    }

    pub fn add_waiting(&mut self, priority: Priority) {
        self.waiting[priority.index()] += 1;
        self.waiting_levels |= priority.bit();
    }

    pub fn remove_waiting(&mut self, priority: Priority) {
        self.waiting[priority.index()] -= 1;
        if self.waiting[priority.index()] == 0 {
            self.waiting_levels &= !priority.bit();
        }
    }
}

/// Ready lanes by priority. Each level is in the order of the lanes' turns.
#[derive(Default)]
pub(crate) struct ReadyLanes {
    lists: [List<LaneRef>; Priority::LEVELS],
    levels: u16,
    len: u32,
}

impl ReadyLanes {
    /// This has a bit for each priority at which a lane is ready.
    pub fn levels(&self) -> u16 {
        self.levels
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn first(&self, level: Priority) -> Option<LaneRef> {
        self.lists[level.index()].head
    }

    /// The highest level comes first.
    pub fn iter<'a>(&'a self, lanes: &'a Arena<LaneRef, Lane>) -> impl Iterator<Item = LaneRef> {
        let lists = self.lists.iter().rev();
        lists.flat_map(|list| successors(list.head, |&lane| lanes[lane].status_links.next))
    }

    /// Puts the lane before `next`, or else last.
    #[inline(always)]
    pub fn insert(&mut self, lanes: &mut Arena<LaneRef, Lane>, level: Priority, lane: LaneRef, next: Option<LaneRef>) {
        let list = &mut self.lists[level.index()];
        match next {
            Some(next) => list.insert_before(lanes, next, lane, Lane::status_links),
            None => list.push_back(lanes, lane, Lane::status_links),
        }
        self.len += 1;
        self.levels |= level.bit();
    }

    /// `links` have been taken from the lane.
    #[inline(always)]
    pub fn remove(&mut self, lanes: &mut Arena<LaneRef, Lane>, level: Priority, links: Links<LaneRef>) {
        self.lists[level.index()].unlink(lanes, links, Lane::status_links);
        self.len -= 1;
        if self.first(level).is_none() {
            self.levels &= !level.bit();
        }
    }
}
