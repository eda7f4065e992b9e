//! Three nodes as one broker. openraft replicates the store's batches; the leader alone runs a core,
//! and the others relay their clients to it.
//!
//! `docs/cluster.md` says how it behaves. This crate is internal to lanemq and has no stable API.

mod answers;
mod cluster;
mod forms;
mod founding;
mod log;
mod machine;
mod members;
mod network;
mod peers;
mod probes;
mod reign;
mod relay;
mod silence;
mod snapshots;
#[cfg(test)]
mod storage_tests;
mod trimming;
mod trust;
mod types;
mod view;
mod wire;

pub use cluster::{Cluster, Opened, Setup};
pub use members::MAX_MEMBERS;
pub use relay::Host;
pub use trust::Trust;
pub use wire::split_address;
