//! openraft's state machine, which is the store.
//!
//! A snapshot is the store's live state, so taking one costs nothing until it is read.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use lanemq_store::Image;
use openraft::alias::{SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};

use super::leader_lock::LeaderLock;
use super::log::PORTION_BYTES;
use super::store_writer::StoreWriter;
use crate::protocol::encoding;
use crate::protocol::raft_types::{LogId, SnapshotMeta, Types};

pub type Snapshot = SnapshotOf<Types, SnapshotData>;

pub enum SnapshotData {
    Stored(Image),
    /// The data is already on the disk, as the store's incoming image.
    Received,
}

pub struct StateMachine {
    writer: StoreWriter,
    leader_lock: Arc<LeaderLock>,
    applied: SnapshotMeta,
}

impl StateMachine {
    pub async fn open(writer: StoreWriter, leader_lock: Arc<LeaderLock>) -> io::Result<Self> {
        let applied = match writer.call(|store| store.applied_state()).await? {
            Some(bytes) => encoding::decode_applied_state(&bytes)?,
            None => SnapshotMeta::default(),
        };
        Ok(Self { writer, leader_lock, applied })
    }

    pub fn last_applied(&self) -> Option<LogId> {
        self.applied.last_log_id
    }

    pub fn name_of(&self, id: u64) -> Option<&str> {
        self.applied.last_membership.get_node(&id).map(|member| member.name.as_str())
    }

    async fn snapshot(&self) -> io::Result<Snapshot> {
        let image = self.writer.call(|store| store.images().take()).await?;
        Ok(Snapshot { meta: self.applied.clone(), snapshot: SnapshotData::Stored(image) })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = ReadySnapshot;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        loop {
            let mut batches = Vec::new();
            let mut responses = Vec::new();
            let (mut bytes, members_at) = (0, *self.applied.last_membership.log_id());
            while bytes < PORTION_BYTES
                && let Some((entry, responder)) = entries.try_next().await?
            {
                bytes += encoding::size_of_entry(&entry);
                self.applied.last_log_id = Some(entry.log_id);
                let mut has_counted = true;
                match entry.payload {
                    EntryPayload::Blank => {}
                    EntryPayload::Normal(proposal) if proposal.term == entry.log_id.leader_id.term => {
                        batches.push(proposal.records);
                    }
                    EntryPayload::Normal(_) => has_counted = false,
                    EntryPayload::Membership(membership) => {
                        self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                    }
                }
                if let Some(responder) = responder {
                    responses.push((responder, has_counted));
                }
            }
            if bytes == 0 {
                return Ok(());
            }
            self.writer.add(batches, encoding::encode_applied_state(&self.applied)?).await?;
            // A member that restarts goes by these until it hears from a leader.
            if members_at != *self.applied.last_membership.log_id() {
                self.writer.catch_up().await?;
            }
            for (responder, has_counted) in responses {
                responder.send(has_counted);
            }
        }
    }

    async fn get_snapshot_builder(&mut self) -> ReadySnapshot {
        ReadySnapshot(Some(self.snapshot().await))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        if self.applied.last_log_id.is_none() {
            return Ok(None);
        }
        Ok(Some(self.snapshot().await?))
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        if let SnapshotData::Stored(image) = data {
            self.writer.call(move |store| store.incoming().fill(image)).await?;
        }
        // A core that has just been deposed may still be reading from the store.
        let _no_leader = self.leader_lock.acquire().await;
        self.writer.replace_store().await?;
        self.applied = meta.clone();
        Ok(())
    }
}

/// A snapshot that was taken between two applies, so that its image and its position agree.
pub struct ReadySnapshot(Option<io::Result<Snapshot>>);

impl RaftSnapshotBuilder<Types> for ReadySnapshot {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.0.take().unwrap_or_else(|| Err(io::Error::other("a snapshot was asked for twice")))
    }
}
