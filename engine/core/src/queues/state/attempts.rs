//! What is known about the deliveries of messages that have been given back.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::context::{CommitPoint, Context};
use crate::model::{Attempts, Category, Fact, Remark, Seq};

/// Remarks are kept in full while they take no more than one part in so many of `limits.memory`.
const REMARKS_ONE_IN: u64 = 16;

#[derive(Default)]
pub(crate) struct AttemptLog {
    by_seq: HashMap<Seq, Attempts>,
    remark_bytes: u64,
    /// The bytes of remarks that have gone into one batch, and which batch that is.
    batch_remark_bytes: (CommitPoint, u64),
}

fn remark_bytes(attempts: &Attempts) -> u64 {
    attempts.remark.as_ref().map_or(0, |remark| remark.size() as u64)
}

fn memory_cost(attempts: &Attempts) -> u64 {
    2 * size_of::<Attempts>() as u64 + remark_bytes(attempts)
}

impl AttemptLog {
    pub fn get(&self, seq: Seq) -> Option<&Attempts> {
        if self.by_seq.is_empty() { None } else { self.by_seq.get(&seq) }
    }

    pub fn insert(&mut self, cx: &mut Context, seq: Seq, attempts: Attempts, is_stored: bool) {
        if is_stored {
            cx.journal.put(Fact::Attempts(seq, attempts.clone()));
        }
        self.restore(cx, seq, attempts);
    }

    pub fn restore(&mut self, cx: &mut Context, seq: Seq, attempts: Attempts) {
        cx.memory.add(Category::Indexes, memory_cost(&attempts));
        self.remark_bytes += remark_bytes(&attempts);
        if let Some(earlier) = self.by_seq.insert(seq, attempts) {
            self.uncount(cx, &earlier);
        }
    }

    pub fn remove(&mut self, cx: &mut Context, seq: Seq, is_stored: bool) -> Option<Attempts> {
        let attempts = self.by_seq.remove(&seq)?;
        self.uncount(cx, &attempts);
        if is_stored {
            cx.journal.delete_lazily(Fact::Attempts(seq, Attempts::default()));
        }
        Some(attempts)
    }

    fn uncount(&mut self, cx: &mut Context, attempts: &Attempts) {
        cx.memory.remove(Category::Indexes, memory_cost(attempts));
        self.remark_bytes -= remark_bytes(attempts);
    }

    /// Shortens a remark if there is no space for it. One outcome may cover thousands of messages, and no
    /// consumer can be made to wait for space.
    pub fn fit_remark(&mut self, cx: &Context, remark: Arc<Remark>) -> Arc<Remark> {
        let (batch, in_batch) = &mut self.batch_remark_bytes;
        if *batch != cx.journal.next_commit_point() {
            (*batch, *in_batch) = (cx.journal.next_commit_point(), 0);
        }
        let fits = self.remark_bytes.max(*in_batch) + remark.size() as u64 <= cx.memory.limit() / REMARKS_ONE_IN;
        let remark = if fits { remark } else { Arc::new(remark.shortened()) };
        *in_batch += remark.size() as u64;
        remark
    }

    /// Returns its memory, counted afresh.
    pub fn check_invariants(&self) -> anyhow::Result<u64> {
        anyhow::ensure!(self.remark_bytes == self.by_seq.values().map(remark_bytes).sum::<u64>());
        Ok(self.by_seq.values().map(memory_cost).sum())
    }
}
