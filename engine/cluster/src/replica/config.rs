//! Raft's timing and options.

use std::time::Duration;

use openraft::{Config, SnapshotPolicy, StepDownPolicy};

/// A leader may serve for this long after it sent a request that a majority has answered.
pub const LEASE: Duration = Duration::from_millis(600);

/// A follower stands for election 1 to 1.3 seconds after it last heard from the leader.
pub fn raft_config() -> Config {
    Config {
        cluster_name: "lanemq".into(),
        heartbeat_interval: 150,
        election_timeout_min: 350,
        election_timeout_max: 650,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        removed_leader_step_down: StepDownPolicy::After(150),
        // Otherwise a member that was put back to an older copy of its disk makes the leader panic.
        allow_log_reversion: Some(true),
        backoff: "50ms 100ms 200ms 200ms 200ms".into(),
        broadcast_submitted_on_append: Some(true),
        // The `LogTrimmer` decides when the log is cut.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}
