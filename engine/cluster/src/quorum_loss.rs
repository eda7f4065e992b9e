//! Pauses the heartbeats of a leader that cannot serve, so that the members who still hear it can elect another.
//!
//! openraft's `quorum_loss_probe_interval` does this after 0.75 s, which turns a short pause into a failover.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_runtime::coarse_sleep;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::leadership::MAX_TIME_WITHOUT_LEASE;
use crate::replica::{LEASE, Replica, term_as_leader};

/// Without a majority, heartbeats are on and off in turn for this long, in case no other leader is elected.
/// The first phase ends with the leadership. Each is longer than a follower waits before it stands for election.
const PHASE: Duration = LEASE.saturating_add(MAX_TIME_WITHOUT_LEASE);
/// Raft has a thread of its own, so its heartbeats would go on while the clients' runtime hangs.
const MAX_CLIENT_RUNTIME_STALL: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

fn should_send_heartbeats(time_without_quorum: Duration) -> bool {
    (time_without_quorum.as_millis() / PHASE.as_millis()).is_multiple_of(2)
}

/// Run it on Raft's thread.
pub async fn control_heartbeats(replica: Arc<Replica>, client_runtime: Handle) {
    let (mut last_quorum, mut clients) = (Instant::now(), StallDetector::new(client_runtime));
    loop {
        let metrics = replica.metrics();
        let is_leader = term_as_leader(&metrics).is_some();
        if !is_leader {
            last_quorum = Instant::now();
        } else if let Some(acked) = replica.quorum_acked_at(&metrics) {
            last_quorum = last_quorum.max(acked);
        }
        let is_stalled = is_leader && clients.is_stalled(Instant::now());
        replica.enable_heartbeats(should_send_heartbeats(last_quorum.elapsed()) && !is_stalled);
        coarse_sleep(CHECK_INTERVAL).await;
    }
}

/// Gives a runtime one empty task after another. Awaiting them would cost a wake-up each.
struct StallDetector {
    runtime: Handle,
    task: JoinHandle<()>,
    spawned_at: Instant,
}

impl StallDetector {
    fn new(runtime: Handle) -> Self {
        Self { task: runtime.spawn(async {}), spawned_at: Instant::now(), runtime }
    }

    fn is_stalled(&mut self, now: Instant) -> bool {
        if self.task.is_finished() {
            (self.task, self.spawned_at) = (self.runtime.spawn(async {}), now);
        }
        now - self.spawned_at >= MAX_CLIENT_RUNTIME_STALL
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::raft_config;

    #[test]
    fn heartbeats_last_until_the_leadership_ends_and_then_pause_for_an_election() {
        let leadership_ends = LEASE + MAX_TIME_WITHOUT_LEASE;
        let election = Duration::from_millis(2 * raft_config().election_timeout_max);
        assert!(should_send_heartbeats(Duration::ZERO));
        assert!(should_send_heartbeats(leadership_ends - CHECK_INTERVAL));
        assert!(!should_send_heartbeats(leadership_ends));
        assert!(!should_send_heartbeats(leadership_ends + election));
        assert!(should_send_heartbeats(leadership_ends + PHASE));
        assert_eq!(raft_config().quorum_loss_probe_interval, None);
    }

    #[tokio::test]
    async fn a_runtime_counts_as_stalled_until_it_runs_a_task() {
        let mut detector = StallDetector::new(Handle::current());
        let late = Instant::now() + MAX_CLIENT_RUNTIME_STALL;
        assert!(!detector.is_stalled(detector.spawned_at + MAX_CLIENT_RUNTIME_STALL / 2));
        assert!(detector.is_stalled(late));
        while !detector.task.is_finished() {
            tokio::task::yield_now().await;
        }
        assert!(!detector.is_stalled(late));
        assert!(detector.is_stalled(late + MAX_CLIENT_RUNTIME_STALL));
    }
}
