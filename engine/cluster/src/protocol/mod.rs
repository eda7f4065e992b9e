//! What members store and send, as plain data. Its bytes and its JSON names must stay as they are.

pub mod encoding;
pub mod frame;
pub mod raft_types;
pub mod rpc;
pub mod status;
