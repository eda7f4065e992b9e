//! Decides how far the log is cut.
//!
//! Entries go once every member has applied them. They are kept for a member that is away, but only while that
//! costs less than the snapshot which would replace them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::monitor::Monitor;
use crate::replica::Replica;

const TRIM_INTERVAL: Duration = Duration::from_secs(2);
/// The log may always grow to this, however small the store is.
const MIN_LOG_LIMIT_BYTES: u64 = 256 << 20;

pub struct LogTrimmer {
    replica: Arc<Replica>,
    monitor: Arc<Monitor>,
    last_trim: Instant,
    /// The last index to cut. It starts at the first entry, which makes every new member start from a snapshot.
    target: u64,
}

impl LogTrimmer {
    pub fn new(replica: Arc<Replica>, monitor: Arc<Monitor>) -> Self {
        Self { replica, monitor, last_trim: Instant::now(), target: 0 }
    }

    pub async fn trim_if_due(&mut self) {
        let metrics = self.replica.metrics();
        let purged = metrics.purged.map(|id| id.index);
        // New members wait for the first trim, so that one is always due.
        if purged.is_some() && self.last_trim.elapsed() < TRIM_INTERVAL {
            return;
        }
        self.last_trim = Instant::now();
        let Some(applied) = metrics.last_applied.map(|id| id.index) else { return };
        let Ok(stored_bytes) = self.replica.stored_bytes().await else { return };
        // A snapshot is of no use without the entries that follow it, so a low disk does not cut those.
        let is_snapshot_due = self.monitor.statuses().iter().any(|status| status.applied < purged);
        let is_too_large = self.replica.log_bytes() > MIN_LOG_LIMIT_BYTES.max(stored_bytes)
            || (self.replica.is_disk_low() && !is_snapshot_due);
        // openraft waits until every member's stream has passed the target, so one that kept moving would never be met.
        if purged >= Some(self.target) {
            self.target = if is_too_large { applied } else { self.applied_by_all_others().min(applied) };
        }
        if purged < Some(self.target) {
            self.replica.purge_log_up_to(self.target).await;
        }
    }

    fn applied_by_all_others(&self) -> u64 {
        let own = self.monitor.own_status();
        let peer_states = self.monitor.peer_states();
        let applied_by = |name| peer_states.get(name)?.last_status.as_ref()?.applied;
        let others = own.members.keys().filter(|name| **name != own.name);
        others.map(|name| applied_by(name).unwrap_or(0)).min().unwrap_or(u64::MAX)
    }
}
