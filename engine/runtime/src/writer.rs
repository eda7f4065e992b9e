//! The thread that owns the store. It does the jobs that it is sent, and maintains the store between them.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lanemq_core::Batch;
use lanemq_store::Store;
use tokio::sync::oneshot;

use crate::{Clock, ShardHandle, StoreError};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);
/// Long maintenance pauses between its steps, so that commits keep most of the disk.
const MAINTENANCE_STEP_PAUSE: Duration = Duration::from_millis(5);
/// A compaction that gained too little is not tried again at once.
const MIN_COMPACTION_INTERVAL: Duration = Duration::from_secs(6);

type Work = Box<dyn FnOnce(&mut Store) -> Result<(), StoreError> + Send>;

enum Job {
    Work(Work),
    ReplaceStore,
    /// The sender is dropped once the store is closed.
    Finish(oneshot::Sender<()>),
}

pub enum WriterEvent {
    DiskLow(bool),
    /// The thread has ended, and does no more jobs.
    Failed(StoreError),
}

/// Turns a panic into an error, because a thread of the store that died unnoticed would leave the broker waiting.
pub fn catch_panic(work: impl FnOnce() -> Result<(), StoreError>) -> Result<(), StoreError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(StoreError::Panicked))
}

#[derive(Clone)]
pub struct Writer {
    jobs: Sender<Job>,
}

impl Writer {
    pub fn start(
        mut store: Store,
        min_disk_free: Arc<AtomicU64>,
        report: impl Fn(WriterEvent) + Send + 'static,
    ) -> Result<Self, StoreError> {
        let (jobs, receiver) = mpsc::channel();
        let mut worker = Worker {
            report: Box::new(report),
            min_disk_free,
            is_disk_low: false,
            compaction: None,
            compacted_at: None,
            finished: None,
        };
        worker.check_disk_space(&mut store)?;
        thread::Builder::new().name("lanemq-commit".into()).spawn(move || {
            if let Err(error) = catch_panic(|| worker.run(store, &receiver)) {
                (worker.report)(WriterEvent::Failed(error));
            }
        })?;
        Ok(Self { jobs })
    }

    /// An error from `work` ends the thread.
    pub fn send(&self, work: impl FnOnce(&mut Store) -> Result<(), StoreError> + Send + 'static) {
        let _ = self.jobs.send(Job::Work(Box::new(work)));
    }

    /// Flushes the batch, and then tells the core.
    pub(crate) fn commit(&self, shard: ShardHandle, batch: Batch) {
        self.send(move |store| {
            shard.flushes().observe_closure_duration(|| store.commit(&batch))?;
            shard.committed();
            Ok(())
        });
    }

    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.send(move |store| {
            let _ = sender.send(work(store)?);
            Ok(())
        });
        receiver.await.map_err(|_| StoreError::Closed.into())
    }

    /// Returns once [`Store::replace`] has put the incoming image in the store's place.
    pub async fn replace_store(&self) -> io::Result<()> {
        let _ = self.jobs.send(Job::ReplaceStore);
        self.call(|_| Ok(())).await
    }

    /// Returns once the jobs so far are done, and the store is closed.
    pub async fn finish(&self) {
        let (finished, closed) = oneshot::channel();
        let _ = self.jobs.send(Job::Finish(finished));
        let _ = closed.await;
    }
}

struct Worker {
    report: Box<dyn Fn(WriterEvent) + Send>,
    min_disk_free: Arc<AtomicU64>,
    is_disk_low: bool,
    compaction: Option<JoinHandle<Result<(), StoreError>>>,
    compacted_at: Option<Instant>,
    /// It is kept until the thread ends, so that a failure to close is reported before `finish` returns.
    finished: Option<oneshot::Sender<()>>,
}

impl Worker {
    fn run(&mut self, mut store: Store, jobs: &Receiver<Job>) -> Result<(), StoreError> {
        let mut maintain_at = Instant::now();
        let mut wall_offset = store.wall_offset()?;
        let mut clock = Clock::start(wall_offset);
        loop {
            match jobs.recv_timeout(maintain_at.saturating_duration_since(Instant::now())) {
                Ok(Job::Work(work)) => {
                    self.check_disk_space(&mut store)?;
                    work(&mut store)?;
                }
                Ok(Job::ReplaceStore) => {
                    self.finish_compaction()?;
                    store = store.replace()?;
                }
                Ok(Job::Finish(finished)) => {
                    self.finished = Some(finished);
                    self.finish_compaction()?;
                    return store.close();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.finish_compaction(),
            }
            if Instant::now() < maintain_at {
                continue;
            }
            self.check_disk_space(&mut store)?;
            // The stored offset changes when the wall clock steps, or when a node with another clock begins to lead.
            let stored_offset = store.wall_offset()?;
            if stored_offset != wall_offset {
                wall_offset = stored_offset;
                clock = Clock::start(wall_offset);
            }
            let has_more = store.maintain(clock.now())?;
            if !has_more {
                self.compact_if_worth_it(&store)?;
            }
            maintain_at = Instant::now() + if has_more { MAINTENANCE_STEP_PAUSE } else { MAINTENANCE_INTERVAL };
        }
    }

    fn check_disk_space(&mut self, store: &mut Store) -> Result<(), StoreError> {
        let free = store.free_space()?;
        let is_low = free < self.min_disk_free.load(Relaxed);
        if is_low != self.is_disk_low {
            self.is_disk_low = is_low;
            (self.report)(WriterEvent::DiskLow(is_low));
            if is_low {
                tracing::warn!(free, "free disk space is below limits.disk_free: durable sends wait");
            } else {
                tracing::info!(free, "there is disk space again: durable sends go on");
            }
        }
        Ok(())
    }

    fn compact_if_worth_it(&mut self, store: &Store) -> Result<(), StoreError> {
        if self.compaction.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        self.finish_compaction()?;
        if self.compacted_at.is_none_or(|at| at.elapsed() >= MIN_COMPACTION_INTERVAL)
            && let Some(compaction) = store.compaction(self.is_disk_low)?
        {
            self.compaction = Some(thread::Builder::new().name("lanemq-compact".into()).spawn(|| compaction.run())?);
        }
        Ok(())
    }

    fn finish_compaction(&mut self) -> Result<(), StoreError> {
        let Some(thread) = self.compaction.take() else { return Ok(()) };
        self.compacted_at = Some(Instant::now());
        thread.join().unwrap_or(Err(StoreError::Panicked))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_reported_as_a_failure() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), &mut ()).unwrap();
        let (report, events) = mpsc::channel();
        let writer = Writer::start(store, Arc::default(), move |event| report.send(event).unwrap()).unwrap();
        writer.send(|_| panic!("a bug"));
        assert!(matches!(events.recv(), Ok(WriterEvent::Failed(StoreError::Panicked))));
    }
}
