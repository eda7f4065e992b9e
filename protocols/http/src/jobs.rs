//! Long changes that are under way. Each reaches its end even if its caller hangs up, and shows how far it has come.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use axum::http::StatusCode;
use lanemq_core::requests::ContinueSweep;
use lanemq_core::{Sweep, SweepKind};
use lanemq_runtime::Stopped;
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use crate::auth::Caller;
use crate::error::ApiError;

const MAX_JOBS: usize = 256;

#[derive(Default)]
pub struct Jobs(Mutex<Vec<Weak<Progress>>>);

pub struct Progress {
    kind: &'static str,
    queue: String,
    started: Instant,
    done: AtomicU64,
}

impl Progress {
    pub fn set(&self, done: u64) {
        self.done.store(done, Relaxed);
    }
}

/// A long change that is under way.
#[derive(Serialize, ToSchema)]
pub struct Job {
    /// `purge`, `delete`, `rebalance`, `replay`, `move`, `dead-letter` or `settings`.
    kind: &'static str,
    queue: String,
    /// The messages or lanes that it has changed so far.
    done: u64,
    age_ms: u64,
}

impl Jobs {
    pub fn list(&self) -> Vec<Job> {
        let running = self.0.lock();
        let describe = |job: Arc<Progress>| Job {
            kind: job.kind,
            queue: job.queue.clone(),
            done: job.done.load(Relaxed),
            age_ms: job.started.elapsed().as_millis() as u64,
        };
        running.iter().filter_map(Weak::upgrade).map(describe).collect()
    }

    fn add(&self, kind: &'static str, queue: &str) -> Result<Arc<Progress>, ApiError> {
        let mut running = self.0.lock();
        running.retain(|job| job.strong_count() > 0);
        if running.len() >= MAX_JOBS {
            let cause = format!("{MAX_JOBS} long changes are under way: wait until one has ended");
            return Err(ApiError(StatusCode::TOO_MANY_REQUESTS, cause));
        }
        let job = Arc::new(Progress { kind, queue: queue.into(), started: Instant::now(), done: AtomicU64::new(0) });
        running.push(Arc::downgrade(&job));
        Ok(job)
    }
}

impl Caller {
    /// The job is listed for as long as `work` keeps its [`Progress`].
    pub async fn run_job<T: Send + 'static, F: Future<Output = Result<T, ApiError>> + Send + 'static>(
        &self,
        kind: &'static str,
        queue: &str,
        work: impl FnOnce(Self, Arc<Progress>) -> F,
    ) -> Result<T, ApiError> {
        tokio::spawn(work(self.clone(), self.state.jobs.add(kind, queue)?)).await.map_err(|_| Stopped::Shutdown)?
    }

    /// Returns how many messages or lanes the sweep has changed, once that is committed.
    pub async fn sweep(&self, queue: &str, kind: SweepKind) -> Result<u64, ApiError> {
        let name = match kind {
            SweepKind::Purge => "purge",
            SweepKind::Delete => "delete",
            SweepKind::DeadLetter(_) => "dead-letter",
            SweepKind::Rebalance => "rebalance",
            SweepKind::Refresh => "settings",
        };
        let (mut sweep, mut is_done) = (Sweep::new(queue, kind), false);
        self.run_job(name, queue, async move |caller, progress| {
            while !is_done {
                (sweep, is_done) = caller.request(ContinueSweep { sweep }).await?;
                progress.set(sweep.count);
            }
            caller.shard.sync().await?;
            Ok(sweep.count)
        })
        .await
    }
}
