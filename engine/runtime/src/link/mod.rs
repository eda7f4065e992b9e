//! Carries the commands and events of all of one node's clients to and from the cluster's leader.
//!
//! The link has no flow control of its own. Each client has the same credit on it as it has on one node.

mod ack_delay;
mod envelopes;
mod follower_end;
mod leader_end;
mod messages;
mod wire;

pub use follower_end::follow;
pub use leader_end::serve;
pub use messages::VERSION;
