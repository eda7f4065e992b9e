//! What openraft is told about us: our types, and our timing.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use openraft::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{Config, SnapshotPolicy, StepDownPolicy};
use serde::{Deserialize, Serialize};

use crate::machine::{Machine, SnapshotData};

/// How long a leader may serve after it sent what a majority has answered.
pub const LEASE: Duration = Duration::from_millis(600);

openraft::declare_raft_types!(
    pub Types:
        D = Proposal,
        R = bool,
        Node = Member,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, u64>,
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Membership = openraft::Membership<u64, Member>;
pub type Snapshot = SnapshotOf<Types, SnapshotData>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;

/// An encoded batch. It counts only in an entry of the term whose core made it: another leader may
/// have changed the state in between. The answer says whether it counted.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub term: u64,
    pub records: Bytes,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of term {}", self.records.len(), self.term)
    }
}

/// A member's id belongs to its disk, not to its name. So a node that has lost its disk is a
/// stranger, who cannot vote or confirm in the name of what it has forgotten.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: String,
    /// The member that goes when this one gets its vote.
    pub replaces: Option<String>,
}

/// A follower stands for election 1.25 to 1.5 seconds after it last heard from the leader.
pub fn config() -> Config {
    Config {
        cluster_name: "lanemq".into(),
        heartbeat_interval: 150,
        election_timeout_min: 500,
        election_timeout_max: 750,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        removed_leader_step_down: StepDownPolicy::After(150),
        // Otherwise a member that was put back to an older copy of its disk makes the leader panic.
        allow_log_reversion: Some(true),
        backoff: "50ms 100ms 200ms 200ms 200ms".into(),
        broadcast_submitted_on_append: Some(true),
        // `trimming` decides when the log is cut.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}
