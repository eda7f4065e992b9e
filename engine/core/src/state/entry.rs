//! One message in one queue. A backlog costs one of these per message, so it is packed.

use std::sync::Arc;

use super::{EntryRef, LaneRef};
use crate::arena::Arena;
use crate::list::Links;
use crate::{Envelope, Placement, Priority, QoS, Seq};

pub(crate) struct Entry {
    pub seq: Seq,
    /// `None` when it is only on disk.
    pub envelope: Option<Arc<Envelope>>,
    pub links: Links<EntryRef>,
    pub lane: LaneRef,
    pub size: u32,
    /// The priority in the lower half, and the QoS in the upper.
    priority_and_qos: u8,
    pub state: EntryState,
    /// Forty bits: a trillion messages in one lane.
    number: [u8; 5],
    flags: u8,
}

const _: () = assert!(size_of::<Entry>() == 40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryState {
    Waiting,
    InFlight,
    /// Ungrouped and given back; it is in its queue's `returned`.
    Returned,
    /// Ungrouped and waiting out a retry delay.
    Resting,
    /// A suspect that waits for a consumer who holds no other.
    Aside,
}

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    /// See [`Placement::is_dispatchable`].
    Dispatchable = 1 << 1,
    Stored = 1 << 2,
    ClosesGroup = 1 << 3,
    Retain = 1 << 4,
    /// It has been given back, so the core may have notes on it, such as its `attempts`.
    Attempted = 1 << 5,
    /// The core's `subscription_ids` has it.
    Identified = 1 << 6,
    /// Its deadline passed while it was in flight.
    Overdue = 1 << 7,
}

/// A reference that may outlive its entry: the `seq` tells whether the slot was used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub seq: Seq,
    pub entry: EntryRef,
}

impl Mark {
    pub fn find(self, entries: &Arena<EntryRef, Entry>) -> Option<&Entry> {
        entries.get(self.entry).filter(|entry| entry.seq == self.seq)
    }
}

impl Entry {
    pub fn new(placement: &Placement, lane: LaneRef, envelope: Option<Arc<Envelope>>, stored: bool) -> Self {
        let [a, b, c, d, e, ..] = placement.number.to_le_bytes();
        let flag = |is_set: bool, flag: Flag| if is_set { flag as u8 } else { 0 };
        Self {
            seq: placement.seq,
            envelope,
            links: Links::default(),
            lane,
            size: placement.size,
            priority_and_qos: placement.priority.get() | (placement.qos as u8) << 4,
            state: EntryState::Waiting,
            number: [a, b, c, d, e],
            flags: flag(placement.is_dispatchable, Flag::Dispatchable)
                | flag(stored, Flag::Stored)
                | flag(placement.closes_group, Flag::ClosesGroup)
                | flag(placement.retain, Flag::Retain)
                | flag(placement.subscription_ids.is_some(), Flag::Identified),
        }
    }

    pub fn links(&mut self) -> &mut Links<EntryRef> {
        &mut self.links
    }

    pub fn number(&self) -> u64 {
        let [a, b, c, d, e] = self.number;
        u64::from_le_bytes([a, b, c, d, e, 0, 0, 0])
    }

    pub fn priority(&self) -> Priority {
        Priority::new((self.priority_and_qos & 0xF).into())
    }

    pub fn qos(&self) -> QoS {
        QoS::from_bits(self.priority_and_qos >> 4).unwrap_or_default()
    }

    pub fn is(&self, flag: Flag) -> bool {
        self.flags & flag as u8 != 0
    }

    pub fn set(&mut self, flag: Flag) {
        self.flags |= flag as u8;
    }
}
