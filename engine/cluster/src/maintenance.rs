//! The periodic work of a member: starting the cluster, promoting learners, trimming the log and logging problems.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::bootstrap::Bootstrap;
use crate::membership::Membership;
use crate::monitor::{FAILOVER_TIMEOUT, Monitor};
use crate::replica::Replica;
use crate::trimming::LogTrimmer;
use crate::view::Inspector;

const INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(replica: Arc<Replica>, monitor: Arc<Monitor>, bootstrap: Arc<Bootstrap>, membership: Arc<Membership>) {
    let mut trimmer = LogTrimmer::new(replica.clone(), monitor.clone());
    // Under load a learner is never quite level, so it only has to reach where the leader was one round ago.
    let mut applied_last_round = None;
    loop {
        let applied = replica.metrics().last_applied.map(|id| id.index);
        if !replica.has_joined() {
            bootstrap.start_if_due().await;
        } else if let Err(cause) = membership.maintain(applied_last_round).await {
            tracing::trace!(cause, "the members stay as they are");
        }
        applied_last_round = applied;

        trimmer.trim_if_due().await;

        tokio::time::sleep(INTERVAL).await;
    }
}

pub async fn log_problems(inspector: Arc<Inspector>) {
    let (mut logged, mut served_at) = (None, Instant::now());
    loop {
        let problem = inspector.problem();
        if problem.is_none() {
            served_at = Instant::now();
        }
        let problem = problem.filter(|_| served_at.elapsed() > FAILOVER_TIMEOUT);
        if problem != logged
            && let Some(cause) = &problem
        {
            tracing::warn!(cause, "this node cannot serve");
        }
        logged = problem;
        tokio::time::sleep(INTERVAL).await;
    }
}
