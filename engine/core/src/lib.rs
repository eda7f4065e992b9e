//! The broker's logic as plain data: no sockets, disk, clock or threads.
//!
//! [`Core`] takes [`Command`]s and the time, and is polled for [`Event`]s and for batches of
//! [`Record`]s. The same input gives the same output, so it runs under seeded simulation.
//!
//! It is made of parts, one in each folder. A part owns its state, and may use only the parts before it:
//! `model`, `collections`, `context`, `access`, `clients`, `retained`, `queues`, `routing`, `publish`,
//! `sessions`, `failover`, `admin` and `core`. The [`Resumer`] runs on a client's own node, and uses only `model`.
//!
//! This crate is internal to lanemq and has no stable API.

mod access;
mod admin;
mod clients;
mod collections;
mod context;
mod core;
mod failover;
mod model;
mod publish;
mod queues;
mod resumer;
mod retained;
mod routing;
mod sessions;

pub use self::context::{Notice, Urgency};
pub use self::core::{Core, Restore};
pub use self::model::*;
pub use self::queues::{BATCH_ADVICE, BacklogRead, BacklogWork, EnvelopeRequest};
pub use self::resumer::{Resumer, Resumption};
