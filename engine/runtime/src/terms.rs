//! What a follower takes over from the leader, at the start of a link and with each heartbeat.

use lanemq_core::{BrokerId, Time, WallOffset};
use serde::{Deserialize, Serialize};

use crate::Limits;

#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub epoch: Option<u64>,
    pub identity: BrokerId,
    pub limits: Limits,
    pub now: Time,
    pub wall_offset: WallOffset,
    pub has_users: bool,
}
