//! Takes a node's clients from one leader of its cluster to the next.

mod driver;
mod resumable;

pub use driver::resume_clients;
pub(crate) use resumable::{Resumable, Resumables};
