//! The periodic work of a member: starting the cluster, promoting learners, trimming the log and logging problems.

use std::sync::Arc;
use std::time::Duration;

use crate::bootstrap::Bootstrap;
use crate::membership::Membership;
use crate::monitor::{FAILOVER_TIMEOUT, Monitor};
use crate::replica::Replica;
use crate::trimming::LogTrimmer;
use crate::view::Inspector;

const INTERVAL: Duration = Duration::from_millis(100);

pub async fn run(
    replica: Arc<Replica>,
    monitor: Arc<Monitor>,
    bootstrap: Arc<Bootstrap>,
    membership: Arc<Membership>,
    inspector: Arc<Inspector>,
) {
    let mut trimmer = LogTrimmer::new(replica.clone(), monitor.clone());
    // Under load a learner is never quite level, so it only has to reach where the leader was one round ago.
    let mut applied_last_round = None;
    let mut logged_problem = None;
    loop {
        let applied = replica.metrics().last_applied.map(|id| id.index);
        if !replica.has_joined() {
            bootstrap.start_if_due().await;
        } else if let Err(cause) = membership.maintain(applied_last_round).await {
            tracing::trace!(cause, "the members stay as they are");
        }
        applied_last_round = applied;

        trimmer.trim_if_due().await;

        let is_failover_overdue = monitor.time_without_leader().is_some_and(|time| time > FAILOVER_TIMEOUT);
        let problem = if is_failover_overdue { inspector.problem() } else { None };
        if problem != logged_problem
            && let Some(cause) = &problem
        {
            tracing::warn!(cause, "this node cannot serve");
        }
        logged_problem = problem;
        tokio::time::sleep(INTERVAL).await;
    }
}
