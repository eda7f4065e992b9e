//! A leader that has lost its majority falls silent, so that the members who still hear it can help to
//! elect another. It speaks again in turns, in case none was elected.
//!
//! openraft's `quorum_loss_probe_interval` does this after 0.75 s, which makes a failover of a short pause.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Cluster;
use crate::reign::{LONGEST_LAPSE, LOOK_EVERY, term_as_leader};
use crate::types::LEASE;

/// The first ends with the reign. Each is longer than a follower waits before it stands for election.
const TURN: Duration = LEASE.saturating_add(LONGEST_LAPSE);

fn speaks(unanswered_for: Duration) -> bool {
    (unanswered_for.as_millis() / TURN.as_millis()).is_multiple_of(2)
}

impl Cluster {
    pub(crate) async fn fall_silent_without_majority(self: Arc<Self>) {
        let mut since = Instant::now();
        loop {
            let metrics = self.metrics();
            since = match term_as_leader(&metrics) {
                Some(_) => self.majority_answered_at(&metrics).map_or(since, |at| at.max(since)),
                None => Instant::now(),
            };
            self.raft.runtime_config().heartbeat(speaks(since.elapsed()));
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::config;

    #[test]
    fn a_leader_speaks_until_its_reign_ends_and_is_then_silent_for_an_election() {
        let (reign_ends, election) = (LEASE + LONGEST_LAPSE, Duration::from_millis(2 * config().election_timeout_max));
        assert!(speaks(Duration::ZERO) && speaks(reign_ends - LOOK_EVERY));
        assert!(!speaks(reign_ends) && !speaks(reign_ends + election));
        assert!(speaks(reign_ends + TURN));
        assert_eq!(config().quorum_loss_probe_interval, None);
    }
}
