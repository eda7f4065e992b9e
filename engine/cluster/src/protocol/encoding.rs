//! Our own encoding of openraft's values, for the disk and the wire.
//!
//! It is part of data format 1, so it must not change with a release of openraft.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use lanemq_store::codec::{Malformed, Put, Take};
use openraft::impls::leader_id_std::LeaderId;
use openraft::{EntryPayload, StoredMembership};
use serde::{Deserialize, Serialize};

use super::raft_types::{Entry, LogId, Member, Proposal, RaftMembership, RaftVote, SnapshotMeta};

const BLANK: u64 = 0;
const BATCH: u64 = 1;
const MEMBERS: u64 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogPosition {
    term: u64,
    index: u64,
}

impl From<LogId> for LogPosition {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<LogPosition> for LogId {
    fn from(position: LogPosition) -> Self {
        Self::new_term_index(position.term, position.index)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Vote {
    term: u64,
    candidate: u64,
    has_won: bool,
}

impl From<RaftVote> for Vote {
    fn from(vote: RaftVote) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, has_won: vote.committed }
    }
}

impl From<Vote> for RaftVote {
    fn from(vote: Vote) -> Self {
        Self { leader_id: LeaderId { term: vote.term, voted_for: vote.candidate }, committed: vote.has_won }
    }
}

#[derive(Serialize, Deserialize)]
struct EncodedMembership {
    /// There are two sets while the voters change.
    voters: Vec<BTreeSet<u64>>,
    members: BTreeMap<u64, Member>,
}

impl From<&RaftMembership> for EncodedMembership {
    fn from(membership: &RaftMembership) -> Self {
        let members = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), members }
    }
}

impl EncodedMembership {
    fn decode(self) -> io::Result<RaftMembership> {
        if self.voters.is_empty() {
            return Ok(RaftMembership::default());
        }
        RaftMembership::new(self.voters, self.members).map_err(io::Error::other)
    }
}

/// How far a store has come in the log, and who the members were by then.
#[derive(Serialize, Deserialize)]
struct AppliedState {
    applied: Option<LogPosition>,
    #[serde(rename = "roster_at")]
    membership_at: Option<LogPosition>,
    #[serde(rename = "roster")]
    membership: EncodedMembership,
}

pub fn encode_applied_state(meta: &SnapshotMeta) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&AppliedState {
        applied: meta.last_log_id.map(Into::into),
        membership_at: meta.last_membership.log_id().map(Into::into),
        membership: meta.last_membership.membership().into(),
    })?)
}

pub fn decode_applied_state(bytes: &[u8]) -> io::Result<SnapshotMeta> {
    let AppliedState { applied, membership_at, membership } = serde_json::from_slice(bytes)?;
    let last_membership = StoredMembership::new(membership_at.map(Into::into), membership.decode()?);
    Ok(SnapshotMeta { last_log_id: applied.map(Into::into), last_membership })
}

/// The index is left out, because an entry's place gives it.
pub fn encode_entry(out: &mut Vec<u8>, entry: &Entry) -> io::Result<()> {
    let rest = encode_head(out, entry)?;
    out.extend_from_slice(rest);
    Ok(())
}

/// Writes the entry up to its batch, and returns the bytes that have to follow.
pub fn encode_head<'a>(out: &mut Vec<u8>, entry: &'a Entry) -> io::Result<&'a [u8]> {
    out.number(entry.log_id.leader_id.term);
    match &entry.payload {
        EntryPayload::Blank => out.number(BLANK),
        EntryPayload::Normal(proposal) => {
            out.number(BATCH);
            out.number(proposal.term);
            out.number(proposal.records.len() as u64);
            return Ok(&proposal.records);
        }
        EntryPayload::Membership(membership) => {
            out.number(MEMBERS);
            out.bytes(&serde_json::to_vec(&EncodedMembership::from(membership))?);
        }
    }
    Ok(&[])
}

/// Decodes the entries that fill `bytes`.
pub fn decode_entries(first_index: u64, bytes: &Bytes) -> io::Result<Vec<Entry>> {
    let mut take = Take(bytes);
    let mut entries = Vec::new();
    while !take.is_empty() {
        let log_id = LogId::new_term_index(take.number()?, first_index + entries.len() as u64);
        let payload = match take.number()? {
            BLANK => EntryPayload::Blank,
            BATCH => EntryPayload::Normal(Proposal { term: take.number()?, records: bytes.slice_ref(take.bytes()?) }),
            MEMBERS => {
                let membership: EncodedMembership = serde_json::from_slice(take.bytes()?)?;
                EntryPayload::Membership(membership.decode()?)
            }
            _ => return Err(Malformed.into()),
        };
        entries.push(Entry { log_id, payload });
    }
    Ok(entries)
}

/// Estimates the memory that an entry takes.
pub fn size_of_entry(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(proposal) => size_of::<Entry>() + proposal.records.len(),
        _ => size_of::<Entry>(),
    }
}
