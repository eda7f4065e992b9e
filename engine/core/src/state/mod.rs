//! The things that the core keeps track of. What happens to them is in [`crate::broker`].

mod client;
mod consumer;
mod entry;
mod journal;
mod lane;
mod lookahead;
mod queue;
mod ramp;
mod session;
mod starvation;

pub use client::ROOM;
pub(crate) use client::{Client, Held, Login, Ticket, Visit};
pub(crate) use consumer::{Consumer, ConsumerHandle, Flight, Isolation, Selection};
pub(crate) use entry::{Entry, EntryState, Flag, Mark};
pub(crate) use journal::Journal;
pub(crate) use lane::{Gate, Lane, Levels, Spot};
pub(crate) use lookahead::Lookahead;
pub(crate) use queue::{Original, Queue};
pub(crate) use ramp::Ramp;
pub(crate) use session::Session;
pub(crate) use starvation::Starvation;

use crate::arena::key;

key!(
    /// One connection, or one user of the broker inside the process.
    pub ClientId
);
key!(pub(crate) ConsumerRef);
key!(pub(crate) EntryRef);
key!(pub(crate) LaneRef);
key!(pub(crate) QueueRef);
