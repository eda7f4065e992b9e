//! Several nodes as one broker. Each namespace is a group in which openraft replicates the store's batches. Its leader alone runs a core,
//! and the others reach it over a link.
//!
//! Each part may use only those above it:
//!
//! | Part | Job |
//! |---|---|
//! | `protocol/` | What members store and send, as plain data |
//! | `peers/` | This node's connections to the others |
//! | `replica/` | This node's copy of a namespace: Raft, its log and the store |
//! | `monitor` | Probes the other nodes, and knows who serves |
//! | `placement` | Works out where each namespace should be |
//! | `bootstrap`, `membership/` | Start a new group, and change its members |
//! | `leadership` | Runs a core while this node leads |
//! | `relay`, `links` | Reach the leader for the API's clients, and for all others |
//! | `view`, `trimming`, `maintenance` | The state for operators, and the periodic work |
//! | `groups`, `server` | All namespaces of this node, and the port on which they answer |
//! | `member` | Runs a copy, and deletes it once it has moved |
//! | `cluster` | Starts and stops all of them |
//!
//! `docs/cluster.md` says how it behaves. This crate is internal to lanemq and has no stable API.

mod bootstrap;
mod cluster;
mod groups;
mod leadership;
mod links;
mod maintenance;
mod member;
mod membership;
mod monitor;
mod peers;
mod placement;
mod protocol;
mod quorum_loss;
mod raft_thread;
mod relay;
mod replica;
mod server;
mod trimming;
mod view;

pub use cluster::{Cluster, Opened, Setup};
pub use membership::MAX_MEMBERS;
pub use peers::{Trust, split_address};
pub use server::Host;
