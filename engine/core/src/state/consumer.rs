//! A receiver attached to one queue.

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;

use super::{ClientId, ConsumerRef, EntryRef, LaneRef, Levels, Mark, QueueRef, Starvation};
use crate::list::List;
use crate::{LinkId, Priority, QoS, Selector, Seq, Time};

pub(crate) struct Consumer {
    /// Tells this consumer from an earlier one in the same slot.
    pub serial: u32,
    pub client: ClientId,
    pub link: LinkId,
    pub queue: QueueRef,
    pub qos: QoS,
    pub delivered: u64,
    pub limit: u64,
    pub prefetch: u32,
    /// The prefetch that it began with, while that may still be raised.
    pub guessed_prefetch: Option<u32>,
    /// Since its progress was last looked at.
    pub settled: u32,
    /// The messages that its last rollback of several has made suspects.
    pub rolled_back: Vec<super::Mark>,
    pub can_overtake: bool,
    pub flights: Slab<Flight>,
    /// The flights that it has accepted in open transactions.
    pub enlisted: u32,
    pub holds_suspect: bool,
    pub isolation: Isolation,

    pub owned: List<LaneRef>,
    pub owned_count: u32,
    /// Lanes on their way here by handover, less those on their way out.
    pub promised: i32,
    /// The lanes that it has been given since its queue's ramp began, and still has.
    pub ramp_lanes: u32,
    /// It may take that many whatever its share, because it has run out of work.
    pub earned_lanes: u32,
    /// Its own ready lanes.
    pub ready: Levels,
    pub starvation: Option<Box<Starvation>>,
    pub selection: Option<Box<Selection>>,
    pub browser: Option<Box<Browser>>,

    /// When it last settled, or began to hold deliveries.
    pub progress_at: Time,
    pub ack_timer: Option<Time>,
    pub is_able: bool,
    pub is_woken: bool,
    pub awaits_room: bool,
    /// Its selector needs envelopes that are being read from disk.
    pub awaits_envelopes: bool,
    pub is_draining: bool,
    /// It has been sent nothing since its drain began.
    pub is_drain_empty: bool,
    pub borrows_lanes: bool,
}

pub(crate) struct Flight {
    pub entry: EntryRef,
    pub serial: u64,
    pub is_suspect: bool,
    pub is_enlisted: bool,
}

/// Where a consumer stands with a message that has to be tried alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    Off,
    /// It gets nothing until it has settled all that it holds.
    On,
    /// It does not settle without more messages, so it gets them until it has settled all or its suspect.
    Waived,
    /// There were not enough others, so it gets further suspects too.
    Lifted,
}

/// A reference that may outlive its consumer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConsumerHandle {
    pub consumer: ConsumerRef,
    pub serial: u32,
}

/// A selector and how far it has looked, so that no message is tested twice.
pub(crate) struct Selection {
    /// `None` for a consumer that has only declined some messages.
    pub selector: Option<Arc<dyn Selector>>,
    /// By level: the last unowned lane that it passed.
    pub last_lane: [Option<LaneRef>; Priority::LEVELS],
    /// By level: the last new ungrouped message that it passed.
    pub last_entry: [Option<EntryRef>; Priority::LEVELS],
    /// By level: given-back ungrouped messages before this one have been passed.
    pub returned_from: [Seq; Priority::LEVELS],
    /// Its own lanes that have a new head.
    pub untested: Vec<LaneRef>,
}

#[derive(Default)]
pub(crate) struct Browser {
    pub page: VecDeque<Mark>,
    pub seen_up_to: Seq,
}

impl Consumer {
    pub fn new(serial: u32, client: ClientId, link: LinkId, queue: QueueRef) -> Self {
        Self {
            serial,
            client,
            link,
            queue,
            qos: QoS::AtMostOnce,
            delivered: 0,
            limit: 0,
            prefetch: u32::MAX,
            guessed_prefetch: None,
            settled: 0,
            rolled_back: Vec::new(),
            can_overtake: false,
            flights: Slab::new(),
            enlisted: 0,
            holds_suspect: false,
            isolation: Isolation::Off,
            owned: List::default(),
            owned_count: 0,
            promised: 0,
            ramp_lanes: 0,
            earned_lanes: 0,
            ready: Levels::default(),
            starvation: None,
            selection: None,
            browser: None,
            progress_at: Time::ZERO,
            ack_timer: None,
            is_able: false,
            is_woken: false,
            awaits_room: false,
            awaits_envelopes: false,
            is_draining: false,
            is_drain_empty: false,
            borrows_lanes: false,
        }
    }

    pub fn has_credit(&self) -> bool {
        self.delivered < self.limit && self.flights.len() < self.prefetch as usize && self.isolation != Isolation::On
    }

    /// It holds no message that it has yet to answer for.
    pub fn has_answered_all(&self) -> bool {
        self.flights.len() == self.enlisted as usize
    }

    /// The lanes that it will own once handovers are done.
    pub fn load(&self) -> i64 {
        i64::from(self.owned_count) + i64::from(self.promised)
    }
}

impl Selection {
    pub fn new(selector: Option<Arc<dyn Selector>>) -> Self {
        Self {
            selector,
            last_lane: Default::default(),
            last_entry: Default::default(),
            returned_from: Default::default(),
            untested: Vec::new(),
        }
    }
}
