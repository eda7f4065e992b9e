//! What a follower tells the leader about a client, before it forwards that client's requests.

use lanemq_runtime::Peer;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Preamble {
    pub protocol: String,
    pub peer: Peer,
    /// The follower must not be open to all, even if the leader is.
    pub expects_users: bool,
}
