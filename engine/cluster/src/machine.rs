//! openraft's state machine is the store. A snapshot is its live state, so taking one costs nothing
//! until it is read.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use lanemq_core::Batch;
use lanemq_runtime::Writer;
use lanemq_store::{Image, Store, codec};
use openraft::alias::StoredMembershipOf;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};

use crate::forms;
use crate::log::PORTION_BYTES;
use crate::reign::Throne;
use crate::types::{LogId, Snapshot, SnapshotMeta, Types};

pub enum SnapshotData {
    Stored(Image),
    /// It is whole in the store's place for an incoming image.
    Received,
}

pub struct Machine {
    writer: Writer,
    throne: Arc<Throne>,
    applied: SnapshotMeta,
}

impl Machine {
    pub async fn open(writer: Writer, throne: Arc<Throne>) -> io::Result<Self> {
        let mark = writer.call(|store| store.mark()).await?;
        let applied = mark.as_deref().map(forms::take_mark).transpose()?.unwrap_or_default();
        Ok(Self { writer, throne, applied })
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

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Taken;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    /// Entries that come together share a flush.
    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        loop {
            let (mut batches, mut answers, mut bytes) = (Vec::new(), Vec::new(), 0);
            while bytes < PORTION_BYTES
                && let Some((entry, responder)) = entries.try_next().await?
            {
                bytes += forms::size_of_entry(&entry);
                self.applied.last_log_id = Some(entry.log_id);
                let mut has_counted = true;
                match entry.payload {
                    EntryPayload::Blank => {}
                    EntryPayload::Normal(batch) if batch.term == entry.log_id.leader_id.term => {
                        batches.push(batch.records)
                    }
                    EntryPayload::Normal(_) => has_counted = false,
                    EntryPayload::Membership(membership) => {
                        self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                    }
                }
                answers.extend(responder.map(|responder| (responder, has_counted)));
            }
            if bytes == 0 {
                return Ok(());
            }
            let mark = forms::put_mark(&self.applied)?;
            let commit = move |store: &mut Store| {
                let mut batch = Batch::default();
                batches.iter().try_for_each(|records| codec::batch::take(records, &mut batch))?;
                store.commit_marked(&batch, &mark)
            };
            self.writer.call(commit).await?;
            answers.into_iter().for_each(|(responder, has_counted)| responder.send(has_counted));
        }
    }

    async fn get_snapshot_builder(&mut self) -> Taken {
        Taken(Some(self.snapshot().await))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        if self.applied.last_log_id.is_some() { self.snapshot().await.map(Some) } else { Ok(None) }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        if let SnapshotData::Stored(image) = data {
            self.writer.call(move |store| store.incoming().fill(image)).await?;
        }
        // A core that has just been deposed may still be reading from the store.
        let _vacant = self.throne.vacate().await;
        self.writer.replace();
        self.writer.call(|_| Ok(())).await?;
        self.applied = meta.clone();
        Ok(())
    }
}

/// A snapshot that was taken between two applies, so that its image and its position agree.
pub struct Taken(Option<io::Result<Snapshot>>);

impl RaftSnapshotBuilder<Types> for Taken {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.0.take().unwrap_or_else(|| Err(io::Error::other("a snapshot was asked for twice")))
    }
}
