//! The data that queues are made of. These types know nothing of `Queues`, which links them together.

mod ack_rate;
mod attempts;
mod backlog;
mod consumer;
mod dedup_ids;
mod entry;
mod expiries;
mod lane;
mod lanes_by_group;
mod lookahead;
mod packed_consumer;
mod ramp;
mod starvation;

pub(super) use ack_rate::AckRate;
pub(super) use attempts::AttemptLog;
pub(super) use backlog::{Backlog, Next, Scan};
pub(super) use consumer::{
    Browser, Consumer, ConsumerHandle, InBranch, Isolation, PageSearch, Part, Selection, Unsettled,
};
pub(super) use dedup_ids::{DedupIds, DedupKey, Original};
pub(super) use entry::{Entries, Entry, EntryFlags, EntryState};
pub(super) use expiries::Expiries;
pub(super) use lane::{Barrier, Lane, LaneStatus, ReadyLanes};
pub(super) use lanes_by_group::LanesByGroup;
pub(super) use lookahead::Lookahead;
pub(super) use ramp::Ramp;
pub(super) use starvation::Starvation;
