//! The records on their way to a commit, and the sequence numbers that they use up.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Batch, Enqueued, Envelope, Fact, Record, Seq};

/// Numbers are reserved this far ahead, so that a message that is never stored can still have one
/// that no later run repeats.
const RESERVATION: u64 = 1 << 32;
/// A record costs about this much apart from its envelope or its group's name.
const RECORD_BYTES: u64 = 128;
/// The store holds a batch's copies in memory, so work that can wait stops at this many bytes of them.
const MAX_COPIED_BYTES: u64 = 8 << 20;
/// Work that can wait stops at this many records, so that others' commits stay short.
const MAX_RECORDS: usize = 8192;
/// Past this, the clients that send much wait for the next batch, for the same reason.
const MAX_BYTES: u64 = 3 << 20;

/// The number of the batch that something has to wait for. Batches are numbered from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CommitPoint(u64);

impl CommitPoint {
    /// There is nothing to wait for.
    pub const NONE: Self = Self(0);
}

/// Taken before a piece of work, to learn afterwards what that work's answer has to wait for.
#[derive(Clone, Copy)]
pub(crate) struct JournalPosition(u64);

/// Whether anyone waits for the records that are not yet in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Awaited,
    Lazy,
}

#[derive(Default)]
pub(crate) struct Journal {
    /// The records of the next batch.
    open: Vec<Record>,
    open_bytes: u64,
    copied_bytes: u64,
    is_open_awaited: bool,
    is_store_behind: bool,
    /// For each batch that is being committed, the first `Seq` after it and its bytes.
    committing: VecDeque<(Seq, u64)>,
    committed_batches: u64,
    /// How often a commit has been asked for.
    commit_requests: u64,
    first_uncommitted: Seq,
    last_seq: Seq,
    reserved: Seq,
}

impl Journal {
    pub fn resume_at(&mut self, reserved: Seq) {
        self.last_seq = reserved;
        self.first_uncommitted = Seq(reserved.0 + 1);
    }

    pub fn next_seq(&mut self) -> Seq {
        self.last_seq.0 += 1;
        self.reserve_past(self.last_seq.0);
        self.last_seq
    }

    /// Sees to it that a later run begins far above `number`.
    #[inline]
    pub fn reserve_past(&mut self, number: u64) {
        if number + RESERVATION / 2 > self.reserved.0 {
            self.reserve_up_to(Seq(number + RESERVATION));
        }
    }

    /// Returns the first of `count` numbers, for messages that will not be stored.
    pub fn next_seqs(&mut self, count: u64) -> Seq {
        let first = self.next_seq();
        self.last_seq.0 += count;
        self.next_seq();
        first
    }

    pub fn last_seq(&self) -> Seq {
        self.last_seq
    }

    /// Records a clean stop. It gives back the unused numbers, so that they stay short.
    pub fn record_stop(&mut self) {
        self.put(Fact::Stopped);
        self.reserve_up_to(self.last_seq);
    }

    #[cold]
    fn reserve_up_to(&mut self, seq: Seq) {
        self.reserved = seq;
        self.put(Fact::Reserved(self.reserved));
    }

    pub fn is_committed(&self, seq: Seq) -> bool {
        seq < self.first_uncommitted
    }

    /// Adds a record that the current command's answer depends on.
    pub fn write(&mut self, record: Record) {
        self.write_lazily(record);
        self.request_commit();
    }

    /// Adds a record whose loss would at worst repeat a delivery. It may wait to share a later flush.
    pub fn write_lazily(&mut self, record: Record) {
        let content_bytes = match &record {
            Record::Enqueue(placement, enqueued) => {
                // A group's name is stored in the index, and again with the envelope.
                let name_bytes = placement.group.as_ref().map_or(0, |group| group.len() as u32);
                match enqueued {
                    Enqueued::Envelope(envelope) if self.ends_with(envelope) => name_bytes,
                    _ => placement.size.saturating_add(2 * name_bytes),
                }
            }
            Record::Number(lane) => lane.group.len() as u32,
            Record::Put(fact) => match &**fact {
                Fact::Retained(envelope) | Fact::FanOut(envelope) => envelope.size(),
                Fact::Session(_, facts) => facts.will.as_ref().map_or(0, |will| will.envelope.size()),
                Fact::Handover(encoded) => encoded.len() as u32,
                Fact::Account(.., account) => account.keys.len() as u32,
                Fact::Attempts(_, attempts) => attempts.remark.as_ref().map_or(0, |remark| remark.size() as u32),
                Fact::Branch(_, branch) => {
                    branch.sends.iter().map(|envelope| envelope.size()).fold(0, u32::saturating_add)
                }
                _ => 0,
            },
            _ => 0,
        };
        let bytes = RECORD_BYTES + u64::from(content_bytes);
        self.open_bytes += bytes;
        if let Record::Enqueue(_, Enqueued::Copy(..)) = record {
            self.copied_bytes += bytes;
        }
        self.open.push(record);
    }

    /// A message for many queues is stored once, so only its first record counts its size.
    fn ends_with(&self, envelope: &Arc<Envelope>) -> bool {
        matches!(self.open.last(), Some(Record::Enqueue(_, Enqueued::Envelope(last))) if Arc::ptr_eq(last, envelope))
    }

    pub fn put(&mut self, fact: Fact) {
        self.write(Record::Put(Box::new(fact)));
    }

    pub fn put_lazily(&mut self, fact: Fact) {
        self.write_lazily(Record::Put(Box::new(fact)));
    }

    pub fn delete(&mut self, fact: Fact) {
        self.write(Record::Delete(Box::new(fact)));
    }

    pub fn delete_lazily(&mut self, fact: Fact) {
        self.write_lazily(Record::Delete(Box::new(fact)));
    }

    /// Asks for all records so far to be committed soon, and makes the current command's answer wait for that.
    pub fn request_commit(&mut self) {
        self.is_open_awaited = !self.open.is_empty();
        self.commit_requests += 1;
    }

    pub fn position(&self) -> JournalPosition {
        JournalPosition(self.commit_requests)
    }

    /// What the answer to the work since `start` has to wait for.
    pub fn commit_point_since(&self, start: JournalPosition) -> CommitPoint {
        if self.commit_requests == start.0 {
            return CommitPoint::NONE;
        }
        CommitPoint(self.committed_batches + self.committing.len() as u64 + u64::from(self.is_open_awaited))
    }

    /// The commit that will include the records that are written now.
    pub fn next_commit_point(&self) -> CommitPoint {
        CommitPoint(self.committed_batches + self.committing.len() as u64 + 1)
    }

    /// The commit after which all that has been written so far is safe.
    pub fn last_commit_point(&self) -> CommitPoint {
        CommitPoint(self.committed_batches + self.committing.len() as u64 + u64::from(!self.open.is_empty()))
    }

    pub fn open_records(&self) -> usize {
        self.open.len()
    }

    pub fn has_reached(&self, point: CommitPoint) -> bool {
        point.0 <= self.committed_batches
    }

    /// Whether work that can wait may add to the open batch.
    pub fn has_space(&self) -> bool {
        self.copied_bytes < MAX_COPIED_BYTES && self.open.len() < MAX_RECORDS && !self.is_store_behind
    }

    /// Clients may fill a batch further than the broker's own jobs, because those have their turn first.
    pub fn has_space_for_busy_clients(&self) -> bool {
        self.open.len() < 2 * MAX_RECORDS && !self.is_batch_large() && !self.is_store_behind
    }

    pub fn set_store_behind(&mut self, is_behind: bool) {
        self.is_store_behind = is_behind;
    }

    pub fn is_batch_large(&self) -> bool {
        self.open_bytes >= MAX_BYTES
    }

    /// Counts a copy that is recorded with its whole envelope.
    pub fn count_copy(&mut self, size: u32) {
        self.copied_bytes += u64::from(size);
    }

    /// `None` if no record is waiting for a batch.
    pub fn urgency(&self) -> Option<Urgency> {
        if self.open.is_empty() {
            None
        } else if self.is_open_awaited || !self.has_space() || self.is_batch_large() {
            Some(Urgency::Awaited)
        } else {
            Some(Urgency::Lazy)
        }
    }

    pub fn uncommitted_bytes(&self) -> u64 {
        self.open_bytes + self.committing.iter().map(|(_, bytes)| bytes).sum::<u64>()
    }

    pub fn take_batch(&mut self) -> Batch {
        self.is_open_awaited = false;
        self.copied_bytes = 0;
        self.committing.push_back((Seq(self.last_seq.0 + 1), std::mem::take(&mut self.open_bytes)));
        let next = Vec::with_capacity(self.open.len().min(4096));
        Batch { records: std::mem::replace(&mut self.open, next) }
    }

    pub fn commit_oldest(&mut self) {
        if let Some((first_after, _)) = self.committing.pop_front() {
            self.committed_batches += 1;
            self.first_uncommitted = first_after;
        }
    }

    pub fn check_invariants(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.last_seq <= self.reserved, "a number was used that no record has reserved");
        let enqueued = self.open.iter().filter_map(|record| match record {
            Record::Enqueue(placement, _) => Some(placement.seq),
            _ => None,
        });
        anyhow::ensure!(enqueued.is_sorted(), "the store needs a batch's messages in the order of their numbers");
        Ok(())
    }
}
