//! What a node tells the others about itself when they probe it.

use std::collections::BTreeMap;

use lanemq_runtime::cluster::Gateway;
use serde::{Deserialize, Serialize};

/// A member makes up for so many entries at once.
const MAX_LAG: u64 = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub id: u64,
    pub name: String,
    pub version: String,
    /// The data format that it writes. A node of format 1 leaves this out.
    #[serde(default)]
    pub format: u32,
    /// Only nodes that have the same can serve each other's clients.
    #[serde(default)]
    pub link_version: u32,
    /// A hash of the part of its configuration that all members should share.
    pub fingerprint: u64,
    /// It has never been part of a cluster.
    pub is_blank: bool,
    /// It ran alone before, or was restored from a backup.
    pub has_own_data: bool,
    pub is_disk_low: bool,
    pub applied: Option<u64>,
    /// This is set only while it serves as the leader.
    pub epoch: Option<u64>,
    /// The member that serves its clients.
    pub led_by: Option<String>,
    /// The members by name. A blank node lists those of its configuration.
    #[serde(rename = "seats")]
    pub members: BTreeMap<String, MemberInfo>,
    #[serde(default)]
    pub gateways: Vec<Gateway>,
    /// This entry of the log has made them the members. There is none while a change is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members_since: Option<u64>,
    /// Its copy of the default namespace is behind, so it must not lead another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_users: bool,
    /// The names of the nodes that its probes do not reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<String>,
}

impl Status {
    /// Says whether the node with this id is among the voters that this one knows.
    pub fn gives_vote_to(&self, node: &Self) -> bool {
        self.members.get(&node.name).is_some_and(|member| member.has_vote && member.ids.contains(&node.id))
    }

    pub fn is_close_behind(&self, leader: &Self) -> bool {
        self.applied.unwrap_or(0) + MAX_LAG >= leader.applied.unwrap_or(0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MemberInfo {
    pub address: String,
    pub has_vote: bool,
    /// A name has two ids while a new disk catches up.
    pub ids: Vec<u64>,
}
