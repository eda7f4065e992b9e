//! The things that the core keeps track of. What happens to them is in [`crate::broker`].

mod backlog;
mod client;
mod consumer;
mod dedup_ids;
mod entry;
mod expiries;
mod journal;
mod lane;
mod lookahead;
mod queue;
mod ramp;
mod retained;
mod session;
mod slice;
mod starvation;

pub(crate) use backlog::{Backlog, Next, Scan};
pub(crate) use client::{Client, Held, Line, Login, Ticket, Visit};
pub(crate) use consumer::{Consumer, ConsumerHandle, Flight, Isolation, Selection};
pub(crate) use dedup_ids::{DedupIds, DedupKey, Original, short_form};
pub(crate) use entry::{Entry, EntryState, Flag, Mark};
pub(crate) use expiries::Expiries;
pub(crate) use journal::Journal;
pub(crate) use lane::{Gate, Lane, Levels, Spot};
pub(crate) use lookahead::Lookahead;
pub(crate) use queue::Queue;
pub(crate) use ramp::Ramp;
pub(crate) use retained::{Found, Retained, Search};
pub(crate) use session::Session;
pub(crate) use slice::Slice;
pub(crate) use starvation::Starvation;

use crate::arena::key;
pub(crate) use crate::model::{ClientId, ConsumerRef};

key!(pub(crate) EntryRef);
key!(pub(crate) LaneRef);
key!(pub(crate) QueueRef);
