//! One message in one queue. A backlog costs one of these for each message, so it is packed.

use std::iter::successors;
use std::sync::Arc;

use crate::collections::{Arena, Links};
use crate::context::{EntryHandle, EntryRef, LaneRef};
use crate::model::{CREDIT_PER_DELIVERY, Delivery, Envelope, Placement, Priority, QoS, Seq};

pub(crate) struct Entry {
    pub seq: Seq,
    /// This is `None` when the message is only on disk.
    pub envelope: Option<Arc<Envelope>>,
    pub links: Links<EntryRef>,
    pub lane: LaneRef,
    pub size: u32,
    /// The priority is in the lower half, and the QoS in the upper.
    priority_and_qos: u8,
    pub state: EntryState,
    /// The number in its lane. Forty bits are enough for a trillion messages.
    number: [u8; 5],
    pub flags: EntryFlags,
}

const _: () = assert!(size_of::<Entry>() == 40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryState {
    Waiting,
    InFlight,
    /// It is ungrouped and was given back, so it is in its queue's `returned`.
    Returned,
    /// It is ungrouped and waits out a retry delay.
    AwaitingRetry,
    /// It is a suspect, and waits for a consumer that holds no other.
    SetAside,
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(crate) struct EntryFlags: u8 {
        /// See [`Placement::is_dispatchable`].
        const DISPATCHABLE = 1;
        const STORED = 1 << 1;
        const CLOSES_GROUP = 1 << 2;
        const RETAIN = 1 << 3;
        /// It has been given back, so there may be notes on it, such as its attempts.
        const ATTEMPTED = 1 << 4;
        const HAS_SUBSCRIPTION_IDS = 1 << 5;
        /// Its deadline passed while it was in flight.
        const OVERDUE = 1 << 6;
    }
}

impl Entry {
    pub const BYTES: u64 = size_of::<Self>() as u64;

    pub fn new(placement: &Placement, lane: LaneRef, envelope: Option<Arc<Envelope>>, is_stored: bool) -> Self {
        let [a, b, c, d, e, ..] = placement.number.to_le_bytes();
        let mut flags = EntryFlags::empty();
        flags.set(EntryFlags::DISPATCHABLE, placement.is_dispatchable);
        flags.set(EntryFlags::STORED, is_stored);
        flags.set(EntryFlags::CLOSES_GROUP, placement.closes_group);
        flags.set(EntryFlags::RETAIN, placement.retain);
        flags.set(EntryFlags::HAS_SUBSCRIPTION_IDS, placement.subscription_ids.is_some());
        Self {
            seq: placement.seq,
            envelope,
            links: Links::default(),
            lane,
            size: placement.size,
            priority_and_qos: placement.priority.get() | (placement.qos as u8) << 4,
            state: EntryState::Waiting,
            number: [a, b, c, d, e],
            flags,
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

    pub fn has(&self, flag: EntryFlags) -> bool {
        self.flags.contains(flag)
    }

    pub fn is_stored(&self) -> bool {
        self.has(EntryFlags::STORED)
    }

    pub fn is_in_flight(&self) -> bool {
        self.state == EntryState::InFlight
    }

    /// The part of a delivery that is the same for any consumer, without the notes that few messages have.
    #[inline(always)]
    pub fn describe(&self) -> Delivery {
        Delivery {
            seq: self.seq,
            number: self.number(),
            byte_credit: self.size.saturating_add(CREDIT_PER_DELIVERY),
            qos: self.qos(),
            retain: self.has(EntryFlags::RETAIN),
            is_stored: self.is_stored(),
            ..Delivery::default()
        }
    }

    /// It has no history, and does nothing to its lane.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        (EntryFlags::STORED | EntryFlags::DISPATCHABLE | EntryFlags::RETAIN).contains(self.flags)
    }

    pub fn has_notes(&self) -> bool {
        self.flags.intersects(EntryFlags::ATTEMPTED | EntryFlags::HAS_SUBSCRIPTION_IDS)
    }

    /// The envelope, if this is the only place that has the message.
    pub fn unstored_envelope(&self) -> Option<&Arc<Envelope>> {
        if self.is_stored() { None } else { self.envelope.as_ref() }
    }
}

pub(crate) type Entries = Arena<EntryRef, Entry>;

impl Entries {
    pub fn handle(&self, entry: EntryRef) -> EntryHandle {
        EntryHandle { seq: self[entry].seq, entry }
    }

    /// `None` if the message has left its queue.
    pub fn find(&self, handle: EntryHandle) -> Option<&Entry> {
        self.get(handle.entry).filter(|entry| entry.seq == handle.seq)
    }

    /// Walks from `first` to the tail of its lane.
    pub fn walk_from(&self, first: Option<EntryRef>) -> impl Iterator<Item = EntryRef> {
        successors(first, |&entry| self[entry].links.next)
    }

    /// Walks from `last` to the head of its lane.
    pub fn walk_back_from(&self, last: Option<EntryRef>) -> impl Iterator<Item = EntryRef> {
        successors(last, |&entry| self[entry].links.previous)
    }
}
