//! The records on their way to a commit, and the numbers that they use up.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::{Batch, Enqueued, Envelope, Fact, Record, Seq};

/// Numbers are reserved this far ahead, so that a message that is never stored can still have one
/// that no later run repeats.
const RESERVATION: u64 = 1 << 32;
/// About what a record costs apart from its envelope.
const RECORD_BYTES: u64 = 128;
/// The store holds a batch's copies in memory, so those that the clock or a sweep causes come in portions of this.
const MAX_COPIED: u64 = 8 << 20;
/// Work that can wait stops at this many records, so that others' commits stay short.
const MAX_RECORDS: usize = 8192;

#[derive(Default)]
pub(crate) struct Journal {
    open: Vec<Record>,
    open_bytes: u64,
    copied_bytes: u64,
    is_urgent: bool,
    /// For each batch being committed: the first `Seq` after it, and its bytes.
    taken: VecDeque<(Seq, u64)>,
    /// Batches are numbered from 1.
    pub committed: u64,
    /// The batch that the answer to the current command must wait for.
    pub awaited: u64,
    committed_below: Seq,
    last: Seq,
    reserved: Seq,
}

impl Journal {
    pub fn resume_at(&mut self, reserved: Seq) {
        self.last = reserved;
        self.committed_below = Seq(reserved.0 + 1);
    }

    pub fn next_seq(&mut self) -> Seq {
        self.last.0 += 1;
        if self.last.0 + RESERVATION / 2 > self.reserved.0 {
            self.reserve(RESERVATION);
        }
        self.last
    }

    /// The first of `count` numbers, for messages that will not be stored.
    pub fn next_seqs(&mut self, count: u64) -> Seq {
        let first = self.next_seq();
        self.last.0 += count;
        self.next_seq();
        first
    }

    pub fn last_seq(&self) -> Seq {
        self.last
    }

    pub fn reserve(&mut self, ahead: u64) {
        self.reserved = Seq(self.last.0 + ahead);
        self.put(Fact::Reserved(self.reserved));
    }

    pub fn is_committed(&self, seq: Seq) -> bool {
        seq < self.committed_below
    }

    /// Adds a record that the current command's answer depends on.
    pub fn write(&mut self, record: Record) {
        self.write_lazily(record);
        self.await_all();
    }

    /// Adds a record whose loss would at worst repeat a delivery. It may wait for company.
    pub fn write_lazily(&mut self, record: Record) {
        let envelope_bytes = match &record {
            Record::Enqueue(_, Enqueued::Envelope(envelope)) if self.ends_with(envelope) => 0,
            Record::Enqueue(placement, _) => placement.size,
            Record::Put(fact) => match &**fact {
                Fact::Retained(envelope) | Fact::FanOut(envelope) => envelope.size(),
                Fact::Session(_, facts) => facts.will.as_ref().map_or(0, |will| will.envelope.size()),
                Fact::Attempts(_, attempts) => attempts.remark.as_ref().map_or(0, |remark| remark.size() as u32),
                _ => 0,
            },
            _ => 0,
        };
        let bytes = RECORD_BYTES + u64::from(envelope_bytes);
        self.open_bytes += bytes;
        if let Record::Enqueue(_, Enqueued::Copy(..)) = record {
            self.copied_bytes += bytes;
        }
        self.open.push(record);
    }

    /// A message for many queues is stored once.
    fn ends_with(&self, envelope: &Arc<Envelope>) -> bool {
        matches!(self.open.last(), Some(Record::Enqueue(_, Enqueued::Envelope(last))) if Arc::ptr_eq(last, envelope))
    }

    pub fn put(&mut self, fact: Fact) {
        self.write(Record::Put(Box::new(fact)));
    }

    pub fn delete(&mut self, fact: Fact) {
        self.write(Record::Delete(Box::new(fact)));
    }

    /// Makes the current command's answer wait for every record so far.
    pub fn await_all(&mut self) {
        self.is_urgent = !self.open.is_empty();
        self.awaited = self.committed + self.taken.len() as u64 + u64::from(self.is_urgent);
    }

    /// The number that the records so far will have as a batch.
    pub fn open_batch(&self) -> u64 {
        self.committed + self.taken.len() as u64 + 1
    }

    pub fn has_records(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether work that can wait may add to the open batch.
    pub fn has_room(&self) -> bool {
        self.copied_bytes < MAX_COPIED && self.open.len() < MAX_RECORDS
    }

    /// For a copy that is recorded with its whole envelope.
    pub fn count_copy(&mut self, size: u32) {
        self.copied_bytes += u64::from(size);
    }

    /// Clients get further than the broker's own jobs, which have their turn first.
    pub fn can_serve_busy_clients(&self) -> bool {
        self.open.len() < 2 * MAX_RECORDS
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent || !self.has_room()
    }

    pub fn uncommitted_bytes(&self) -> u64 {
        self.open_bytes + self.taken.iter().map(|(_, bytes)| bytes).sum::<u64>()
    }

    pub fn take(&mut self) -> Batch {
        (self.is_urgent, self.copied_bytes) = (false, 0);
        self.taken.push_back((Seq(self.last.0 + 1), std::mem::take(&mut self.open_bytes)));
        let next = Vec::with_capacity(self.open.len().min(4096));
        Batch { records: std::mem::replace(&mut self.open, next) }
    }

    pub fn commit_oldest(&mut self) {
        if let Some((below, _)) = self.taken.pop_front() {
            self.committed += 1;
            self.committed_below = below;
        }
    }
}
