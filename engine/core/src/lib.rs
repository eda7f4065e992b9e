//! The broker's logic as plain data: no sockets, disk, clock or threads.
//!
//! [`Core`] takes [`Command`]s and the time, and is polled for [`Event`]s and for batches of
//! [`Record`]s. The same input gives the same output, so it runs under seeded simulation.
//!
//! This crate is internal to lanemq and has no stable API.

mod admin_requests;
mod arena;
mod broker;
mod cost;
mod list;
mod memory;
mod model;
mod rights;
mod state;
mod topic_tree;

pub use broker::{BATCH_ADVICE, BacklogRead, BacklogWork, Core, EnvelopeRequest, Notice, Restore, Urgency};
pub use model::*;
pub use rights::{Access, Glob, Pattern, PatternError, Rights};
