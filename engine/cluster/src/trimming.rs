//! When the log is cut: as far as every member has applied it, unless keeping it for one that is away
//! costs more than the snapshot that would replace it.

use std::sync::atomic::Ordering::Relaxed;

use crate::Cluster;

const LEAST_KEPT: u64 = 256 << 20;

impl Cluster {
    /// `asked` is how far the last trim was to go.
    pub(crate) async fn trim_log(&self, asked: &mut u64) {
        let metrics = self.metrics();
        let Some(applied) = metrics.last_applied.map(|id| id.index) else { return };
        let Ok(stored_bytes) = self.writer.call(|store| Ok(store.images().stored_bytes())).await else { return };
        let purged = metrics.purged.map(|id| id.index);
        // A snapshot is of no use without the entries that follow it.
        let is_snapshot_due = self.statuses().iter().any(|status| status.applied < purged);
        let is_too_large = self.log.disk_bytes() > LEAST_KEPT.max(stored_bytes)
            || (self.is_disk_low.load(Relaxed) && !is_snapshot_due);
        // openraft waits until every stream has passed the goal, so a goal that kept moving would never be met.
        if purged >= Some(*asked) {
            *asked = if is_too_large { applied } else { self.applied_by_others().min(applied) };
        }
        // The first entry always goes, which makes every new member start from a snapshot.
        let last = *asked;
        if purged < Some(last) {
            let _ = self.raft.trigger().snapshot().await;
            let is_taken = |now: &crate::types::Metrics| now.snapshot.is_some_and(|taken| taken.index >= last);
            let _ = self.raft.wait(Some(crate::peers::PATIENCE)).metrics(is_taken, "snapshot").await;
            let _ = self.raft.trigger().purge_log(last).await;
        }
    }

    fn applied_by_others(&self) -> u64 {
        let (seats, heard) = (self.status().seats, self.heard.lock());
        let applied = |name| heard.get(name)?.last.as_ref()?.applied;
        seats.keys().filter(|name| **name != self.name).map(|name| applied(name).unwrap_or(0)).min().unwrap_or(u64::MAX)
    }
}
