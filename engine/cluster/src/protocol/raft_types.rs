//! The types that openraft is given to work with.

use std::fmt;

use bytes::Bytes;
use openraft::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub Types:
        D = Proposal,
        R = bool,
        Node = Member,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, u64>,
);

pub type Metrics = openraft::RaftMetrics<Types>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type RaftVote = VoteOf<Types>;
pub type RaftMembership = openraft::Membership<u64, Member>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;

/// An encoded batch. It counts only in an entry of the term whose core made it, because another leader may
/// have changed the state in between. The response says whether it counted.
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

/// A member's id belongs to its disk, not to its name. So a node that has lost its disk gets a new id,
/// and cannot vote or confirm entries as the member whose promises it has forgotten.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: String,
    /// The member that is removed when this one gets its vote.
    pub replaces: Option<String>,
}
