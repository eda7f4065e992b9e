//! The periodic work of a member: founding, promoting and moving replicas, trimming the log and logging problems.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_core::requests::GetStats;
use lanemq_runtime::{Namespace, coarse_sleep};

use crate::bootstrap::Bootstrap;
use crate::membership::Membership;
use crate::monitor::{FAILOVER_TIMEOUT, Monitor};
use crate::placement::Places;
use crate::replica::{Replica, term_as_leader};
use crate::trimming::LogTrimmer;
use crate::view::Inspector;

const INTERVAL: Duration = Duration::from_millis(100);
/// Finding out what is wrong takes longer, and there may be many namespaces.
const PROBLEM_INTERVAL: Duration = Duration::from_millis(500);
/// A leader evens out only after this long, by when all nodes know that it leads.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Returns once the group has no more use for this copy. The default namespace has no `planned`, and keeps all.
pub async fn run(
    namespace: Namespace,
    replica: Arc<Replica>,
    monitor: Arc<Monitor>,
    bootstrap: Arc<Bootstrap>,
    membership: Arc<Membership>,
    planned: impl Fn() -> Option<Places>,
) {
    let mut leading_since = None;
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

        leading_since = term_as_leader(&replica.metrics()).map(|_| leading_since.unwrap_or_else(Instant::now));
        if let Some(since) = leading_since {
            if let Some(target) = planned()
                && let Ok(Some(successor)) = membership.move_toward(&target).await
                && since.elapsed() > SETTLING_TIME
                && may_hand_over(&namespace, &monitor).await
                && let Err(cause) = membership.hand_over(Some(&successor)).await
            {
                tracing::trace!(cause, "the leader stays where it is");
            }
        } else if !monitor.is_of_default() && replica.has_joined() && membership.has_been_removed().await {
            return;
        }

        trimmer.trim_if_due().await;

        coarse_sleep(INTERVAL).await;
    }
}

/// Non-durable messages go with their leader, so only one that is no longer a member leaves while it has any.
async fn may_hand_over(namespace: &Namespace, monitor: &Monitor) -> bool {
    monitor.founding_members().is_some_and(|members| !members.contains_key(monitor.own_name()))
        || !namespace.shard().is_leading()
        || namespace.shard().admin(GetStats {}).await.is_ok_and(|stats| !stats.has_unstored_messages())
}

pub async fn log_problems(inspector: Arc<Inspector>, namespace: Option<String>) {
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
            tracing::warn!(namespace, cause, "this node cannot serve");
        }
        logged = problem;
        coarse_sleep(PROBLEM_INTERVAL).await;
    }
}
