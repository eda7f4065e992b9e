//! The lock that a leader holds for as long as its core may use the store.

use std::time::Duration;

use tokio::sync::futures::Notified;
use tokio::sync::{Mutex, MutexGuard, Notify};

/// A holder may not be listening yet, so the request to step down is repeated.
const REPEAT_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct LeaderLock {
    lock: Mutex<()>,
    step_down: Notify,
}

impl LeaderLock {
    /// Waits for the lock without disturbing its holder.
    pub async fn acquire_to_lead(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().await
    }

    /// Makes a leader step down, if there is one. No leadership begins while the guard lives.
    pub async fn acquire(&self) -> MutexGuard<'_, ()> {
        let requesting = async {
            loop {
                self.step_down.notify_waiters();
                tokio::time::sleep(REPEAT_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            guard = self.lock.lock() => guard,
            never = requesting => never,
        }
    }

    pub fn is_held(&self) -> bool {
        self.lock.try_lock().is_err()
    }

    pub fn step_down_requested(&self) -> Notified<'_> {
        self.step_down.notified()
    }
}
