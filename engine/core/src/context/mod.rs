//! What every part works with: the time, the journal, the memory budget, timers, jobs and reports.

mod admit_error;
pub(crate) mod cost;
mod jobs;
mod journal;
mod keys;
mod limits;
mod memory;
mod notices;
mod observer;
pub(crate) mod paging;
mod slice;
mod timers;
mod tracer;

use std::fmt::Display;

pub(crate) use admit_error::{AdmitError, WaitReason};
pub(crate) use jobs::{JOB_STEPS, Job, Jobs};
pub use journal::Urgency;
pub(crate) use journal::{CommitPoint, Journal};
pub(crate) use keys::{EntryHandle, EntryRef, LaneRef, QueueRef};
pub(crate) use memory::{MemoryBudget, Pressure};
pub use notices::Notice;
pub(crate) use notices::{NOTICE_INTERVAL, Notices};
pub(crate) use observer::Observer;
pub(crate) use slice::Slice;
pub(crate) use timers::{Timer, Timers};
pub(crate) use tracer::{TracePoint, Tracer};

use crate::model::view::Step;
use crate::model::{DropCause, Envelope, Fact, Limits, Stats, Time, WallOffset};

/// Each public field is a type that keeps its own rules. Functions take the whole as `cx`.
pub(crate) struct Context {
    pub now: Time,
    pub journal: Journal,
    pub memory: MemoryBudget,
    pub timers: Timers,
    pub jobs: Jobs,
    pub slice: Slice,
    pub stats: Stats,
    pub notices: Notices,
    pub tracer: Tracer,
    /// The core leads a cluster, so it also records what only has to outlast a failover.
    pub is_leader: bool,
    limits: Limits,
    wall_offset: WallOffset,
    is_disk_low: bool,
    has_freed_space: bool,
    last_serial: u64,
}

impl Context {
    pub fn new(limits: Limits, now: Time) -> Self {
        Self {
            now,
            journal: Journal::default(),
            memory: MemoryBudget::new(limits.memory),
            timers: Timers::default(),
            jobs: Jobs::default(),
            slice: Slice::default(),
            stats: Stats::default(),
            notices: Notices::default(),
            tracer: Tracer::default(),
            is_leader: false,
            limits,
            wall_offset: WallOffset::default(),
            is_disk_low: false,
            has_freed_space: false,
            last_serial: 0,
        }
    }

    /// A number that is higher than all before it in this run. It puts turns, waiters and deliveries in order.
    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// A leader's serials follow those of all leaders before it, because two clients' claims may come from different
    /// ones. So they begin at the last reservation of sequence numbers, and [`Self::reserve_serials`] keeps them below the next.
    pub fn begin_serials(&mut self) {
        self.pass_serial(self.journal.last_seq().0);
    }

    #[inline]
    pub fn reserve_serials(&mut self) {
        if self.is_leader {
            self.journal.reserve_past(self.last_serial);
        }
    }

    /// A client still has this serial of an earlier core, which may have given its reservation back at a clean stop.
    pub fn pass_serial(&mut self, serial: u64) {
        self.last_serial = self.last_serial.max(serial);
    }

    /// Until a new leader knows what its clients hold, it drops no message and refuses them nothing that they had.
    pub fn await_clients(&mut self, awaits: bool) {
        self.memory.admits_all = awaits;
    }

    #[inline]
    pub fn awaits_clients(&self) -> bool {
        self.memory.admits_all
    }

    /// Whether work that can wait may take another step in this turn. Every long job asks this.
    pub fn may_continue(&self) -> bool {
        !self.slice.is_spent() && self.journal.has_space()
    }

    /// Something has made space, so publishes and jobs that wait for it get another try.
    pub fn note_freed_space(&mut self) {
        self.has_freed_space = true;
    }

    pub fn has_freed_space(&self) -> bool {
        self.has_freed_space
    }

    pub fn take_freed_space(&mut self) -> bool {
        std::mem::take(&mut self.has_freed_space)
    }

    pub fn is_disk_low(&self) -> bool {
        self.is_disk_low
    }

    pub fn set_disk_low(&mut self, is_low: bool) {
        if self.is_disk_low && !is_low {
            self.note_freed_space();
        }
        self.is_disk_low = is_low;
    }

    pub fn wall_offset(&self) -> WallOffset {
        self.wall_offset
    }

    pub fn set_wall_offset(&mut self, offset: WallOffset) {
        if self.wall_offset != offset {
            self.wall_offset = offset;
            self.journal.put(Fact::WallOffset(offset));
        }
    }

    /// Turns the start's time, which is by the wall clock, into the broker's time.
    pub fn restore_wall_offset(&mut self, offset: WallOffset) {
        self.now = offset.time_at(self.now.0);
        self.wall_offset = offset;
    }

    /// Counts a message that expects no answer and was dropped outside any queue.
    pub fn count_drop(&mut self, cause: DropCause, reason: &dyn Display) {
        self.stats.drops[cause as usize] += 1;
        self.notices.dropped_outside_queues(self.now, self.stats.dropped(), reason);
    }

    /// Tells the running traces about a message that has reached no queue.
    #[inline]
    pub fn trace_unqueued(&mut self, envelope: &Envelope, step: Step, detail: Option<&dyn Display>) {
        if self.tracer.is_on() {
            self.trace(TracePoint { envelope: Some(envelope), detail, ..TracePoint::at(step) });
        }
    }

    #[cold]
    pub fn trace(&mut self, point: TracePoint) {
        self.tracer.record(self.now, self.wall_offset, point);
    }

    #[inline]
    pub fn note_arrival(&mut self, envelope: &Envelope) {
        if let Some(observer) = &mut self.tracer.observer {
            observer.note_arrival(self.now, self.wall_offset, envelope, None);
        }
    }
}
