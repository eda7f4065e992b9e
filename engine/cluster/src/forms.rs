//! openraft's values in forms of our own, for the disk and the wire. They are part of data format 1,
//! and must not change with a release of openraft.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;
use lanemq_store::codec::{Malformed, Put, Take};
use openraft::impls::leader_id_std::LeaderId;
use openraft::{EntryPayload, StoredMembership};
use serde::{Deserialize, Serialize};

use crate::types::{Entry, LogId, Member, Membership, Proposal, SnapshotMeta, Vote};

const BLANK: u64 = 0;
const BATCH: u64 = 1;
const MEMBERS: u64 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    term: u64,
    index: u64,
}

impl From<LogId> for Position {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<Position> for LogId {
    fn from(position: Position) -> Self {
        Self::new_term_index(position.term, position.index)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ballot {
    term: u64,
    candidate: u64,
    has_won: bool,
}

impl From<Vote> for Ballot {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, has_won: vote.committed }
    }
}

impl From<Ballot> for Vote {
    fn from(ballot: Ballot) -> Self {
        Self { leader_id: LeaderId { term: ballot.term, voted_for: ballot.candidate }, committed: ballot.has_won }
    }
}

#[derive(Serialize, Deserialize)]
struct Roster {
    /// Two sets while the voters change.
    voters: Vec<BTreeSet<u64>>,
    members: BTreeMap<u64, Member>,
}

impl From<&Membership> for Roster {
    fn from(membership: &Membership) -> Self {
        let members = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), members }
    }
}

impl Roster {
    fn into_membership(self) -> io::Result<Membership> {
        match self.voters.is_empty() {
            true => Ok(Membership::default()),
            false => Membership::new(self.voters, self.members).map_err(io::Error::other),
        }
    }
}

/// How far a store has come in the log, and who the members were by then.
#[derive(Serialize, Deserialize)]
struct Mark {
    applied: Option<Position>,
    roster_at: Option<Position>,
    roster: Roster,
}

pub fn put_mark(meta: &SnapshotMeta) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Mark {
        applied: meta.last_log_id.map(Into::into),
        roster_at: meta.last_membership.log_id().map(Into::into),
        roster: meta.last_membership.membership().into(),
    })?)
}

pub fn take_mark(bytes: &[u8]) -> io::Result<SnapshotMeta> {
    let Mark { applied, roster_at, roster } = serde_json::from_slice(bytes)?;
    let last_membership = StoredMembership::new(roster_at.map(Into::into), roster.into_membership()?);
    Ok(SnapshotMeta { last_log_id: applied.map(Into::into), last_membership })
}

/// All but the index, which an entry's place gives.
pub fn put_entry(out: &mut Vec<u8>, entry: &Entry) -> io::Result<()> {
    out.number(entry.log_id.leader_id.term);
    match &entry.payload {
        EntryPayload::Blank => out.number(BLANK),
        EntryPayload::Normal(proposal) => {
            out.number(BATCH);
            out.number(proposal.term);
            out.bytes(&proposal.records);
        }
        EntryPayload::Membership(membership) => {
            out.number(MEMBERS);
            out.bytes(&serde_json::to_vec(&Roster::from(membership))?);
        }
    }
    Ok(())
}

/// The entries that fill `bytes`, of which the first has the index `first`.
pub fn take_entries(first: u64, bytes: &Bytes) -> io::Result<Vec<Entry>> {
    let (take, mut entries) = (&mut Take(bytes), Vec::new());
    while !take.is_empty() {
        let log_id = LogId::new_term_index(take.number()?, first + entries.len() as u64);
        let payload = match take.number()? {
            BLANK => EntryPayload::Blank,
            BATCH => EntryPayload::Normal(Proposal { term: take.number()?, records: bytes.slice_ref(take.bytes()?) }),
            MEMBERS => EntryPayload::Membership(serde_json::from_slice::<Roster>(take.bytes()?)?.into_membership()?),
            _ => return Err(Malformed.into()),
        };
        entries.push(Entry { log_id, payload });
    }
    Ok(entries)
}

/// About the memory that it takes.
pub fn size_of_entry(entry: &Entry) -> usize {
    size_of::<Entry>() + if let EntryPayload::Normal(proposal) = &entry.payload { proposal.records.len() } else { 0 }
}
