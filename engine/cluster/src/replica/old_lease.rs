//! Tells a new leader how long an earlier one may still be serving.
//!
//! A lease rests on a request that a majority has taken, and one of that majority has voted for the new leader. So each
//! vote says how long its member has heard from no leader. A leader that hands over says that its core has ended.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::config::LEASE;

pub struct OldLease(Mutex<Known>);

struct Known {
    /// No lease that this member or its voters have a part in began later.
    began_by: Instant,
    /// The core of this epoch has served, and has ended.
    ended_epoch: Option<u64>,
}

impl Default for OldLease {
    /// A member that has just started may have been part of one a moment ago.
    fn default() -> Self {
        Self(Mutex::new(Known { began_by: Instant::now(), ended_epoch: None }))
    }
}

impl OldLease {
    pub fn note_leader_heard(&self, ago: Duration) {
        let (now, mut known) = (Instant::now(), self.0.lock());
        known.began_by = known.began_by.max(now.checked_sub(ago).unwrap_or(now));
    }

    pub fn silence(&self) -> Duration {
        self.0.lock().began_by.elapsed()
    }

    pub fn note_ended(&self, epoch: Option<u64>) {
        let mut known = self.0.lock();
        known.ended_epoch = known.ended_epoch.max(epoch);
    }

    /// One term can have several cores, one after the other.
    pub fn note_serving(&self) {
        self.0.lock().ended_epoch = None;
    }

    pub fn ended_epoch(&self) -> Option<u64> {
        self.0.lock().ended_epoch
    }

    /// The core that has ended began only once all earlier leases were over, and no term lies between.
    pub fn was_handed_over(&self, term: u64) -> bool {
        self.ended_epoch().is_some_and(|epoch| epoch + 1 == term)
    }

    /// The leader of `term` may serve from then on. A tenth more than the lease allows for the clocks.
    pub fn ends_for(&self, term: u64) -> Instant {
        let began_by = self.0.lock().began_by;
        if self.was_handed_over(term) { began_by } else { began_by + LEASE + LEASE / 10 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_word_of_any_voter_counts() {
        let (lease, now) = (OldLease::default(), Instant::now());
        lease.note_leader_heard(Duration::ZERO);
        lease.note_leader_heard(Duration::from_secs(5));
        assert!(lease.ends_for(2) > now + LEASE);
    }

    #[test]
    fn only_the_end_of_the_term_just_before_spares_the_wait() {
        let (now, lease) = (Instant::now(), OldLease::default());
        lease.note_ended(Some(4));
        assert!(lease.ends_for(5) <= Instant::now());
        assert!(lease.ends_for(6) > now + LEASE);
    }
}
