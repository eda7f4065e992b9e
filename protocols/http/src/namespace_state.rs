//! What the API keeps between requests. Each namespace has its own, so that one cannot use up another's.

use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

use crate::jobs::Jobs;
use crate::leases::Leases;

/// So many searches may hold a batch of messages at once. Others wait their turn.
const MAX_SEARCHES: usize = 2;

pub struct NamespaceState {
    pub leases: Arc<Leases>,
    pub jobs: Jobs,
    pub searches: Semaphore,
    /// Whoever has this may read a queue's settings and write them back.
    pub changing_settings: Mutex<()>,
}

impl Default for NamespaceState {
    fn default() -> Self {
        let searches = Semaphore::new(MAX_SEARCHES);
        Self { leases: Arc::default(), jobs: Jobs::default(), searches, changing_settings: Mutex::default() }
    }
}
