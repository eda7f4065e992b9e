//! The thread that owns the store: it does the jobs it is sent, and between them the housekeeping.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lanemq_core::Batch;
use lanemq_store::Store;
use tokio::sync::oneshot;

use crate::{Clock, Engine, StoreError};

const TIDY_EVERY: Duration = Duration::from_secs(2);
/// Between the steps of a long tidying, so that commits keep most of the disk.
const TIDY_PAUSE: Duration = Duration::from_millis(5);
/// A compaction that gained too little is not tried again at once.
const COMPACT_AT_MOST_EVERY: Duration = Duration::from_secs(6);

type Work = Box<dyn FnOnce(&mut Store) -> Result<(), StoreError> + Send>;

enum Job {
    Work(Work),
    Replace,
    /// The sender is dropped once the store is closed.
    Finish(oneshot::Sender<()>),
}

pub enum Report {
    DiskLow(bool),
    /// The thread has ended, and does no more jobs.
    Failed(StoreError),
}

/// A thread of the store that died in silence would leave the broker waiting for ever.
pub fn or_panic(work: impl FnOnce() -> Result<(), StoreError>) -> Result<(), StoreError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(StoreError::Panicked))
}

#[derive(Clone)]
pub struct Writer(Sender<Job>);

impl Writer {
    pub fn start(
        mut store: Store,
        disk_free: u64,
        report: impl Fn(Report) + Send + 'static,
    ) -> Result<Self, StoreError> {
        let (jobs, receiver) = mpsc::channel();
        let report = Box::new(report);
        let mut keeper = Keeper { report, disk_free, is_disk_low: false, compaction: None, compacted_at: None };
        keeper.watch_disk(&mut store)?;
        thread::Builder::new().name("lanemq-commit".into()).spawn(move || {
            let mut finished = None;
            if let Err(error) = or_panic(|| keeper.run(store, &receiver, &mut finished)) {
                (keeper.report)(Report::Failed(error));
            }
        })?;
        Ok(Self(jobs))
    }

    /// An error ends the thread.
    pub fn send(&self, work: impl FnOnce(&mut Store) -> Result<(), StoreError> + Send + 'static) {
        let _ = self.0.send(Job::Work(Box::new(work)));
    }

    /// Flushes the batch, and then tells the engine.
    pub(crate) fn commit(&self, engine: Engine, batch: Batch) {
        self.send(move |store| {
            engine.flushes().observe_closure_duration(|| store.commit(&batch)).map(|()| engine.committed())
        });
    }

    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError> + Send + 'static,
    ) -> io::Result<T> {
        let (answer, answered) = oneshot::channel();
        self.send(move |store| work(store).map(|result| drop(answer.send(result))));
        answered.await.map_err(|_| StoreError::Closed.into())
    }

    /// Later jobs see the store that [`Store::replace`] gives.
    pub fn replace(&self) {
        let _ = self.0.send(Job::Replace);
    }

    /// Returns once the jobs so far are done, and the store is closed.
    pub async fn finish(&self) {
        let (finished, closed) = oneshot::channel();
        let _ = self.0.send(Job::Finish(finished));
        let _ = closed.await;
    }
}

struct Keeper {
    report: Box<dyn Fn(Report) + Send>,
    disk_free: u64,
    is_disk_low: bool,
    compaction: Option<JoinHandle<Result<(), StoreError>>>,
    compacted_at: Option<Instant>,
}

impl Keeper {
    fn run(
        &mut self,
        mut store: Store,
        jobs: &Receiver<Job>,
        finished: &mut Option<oneshot::Sender<()>>,
    ) -> Result<(), StoreError> {
        let mut tidy_at = Instant::now();
        let mut stored_offset = store.wall_offset()?;
        let mut clock = Clock::start(stored_offset);
        loop {
            match jobs.recv_timeout(tidy_at.saturating_duration_since(Instant::now())) {
                Ok(Job::Work(work)) => self.watch_disk(&mut store).and_then(|()| work(&mut store))?,
                Ok(Job::Replace) => store = self.finish_compaction().and_then(|()| store.replace())?,
                Ok(Job::Finish(sender)) => {
                    *finished = Some(sender);
                    return self.finish_compaction().and_then(|()| store.close());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.finish_compaction(),
            }
            if Instant::now() >= tidy_at {
                self.watch_disk(&mut store)?;
                // The leader's time moves when another node's wall clock is the one that it starts from.
                if std::mem::replace(&mut stored_offset, store.wall_offset()?) != stored_offset {
                    clock = Clock::start(stored_offset);
                }
                let has_more = store.tidy(clock.now())?;
                if !has_more {
                    self.compact_if_worth_it(&store)?;
                }
                tidy_at = Instant::now() + if has_more { TIDY_PAUSE } else { TIDY_EVERY };
            }
        }
    }

    fn watch_disk(&mut self, store: &mut Store) -> Result<(), StoreError> {
        let free = store.free_space()?;
        let is_low = free < self.disk_free;
        if std::mem::replace(&mut self.is_disk_low, is_low) != is_low {
            (self.report)(Report::DiskLow(is_low));
            match is_low {
                true => tracing::warn!(free, "free disk space is below limits.disk_free: durable sends wait"),
                false => tracing::info!(free, "there is disk space again: durable sends go on"),
            }
        }
        Ok(())
    }

    fn compact_if_worth_it(&mut self, store: &Store) -> Result<(), StoreError> {
        if self.compaction.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        self.finish_compaction()?;
        if self.compacted_at.is_none_or(|at| at.elapsed() >= COMPACT_AT_MOST_EVERY)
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
        let (directory, (reports, reported)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let store = Store::open(directory.path(), &mut ()).unwrap();
        Writer::start(store, 0, move |report| drop(reports.send(report))).unwrap().send(|_| panic!("a bug"));
        assert!(matches!(reported.recv(), Ok(Report::Failed(StoreError::Panicked))));
    }
}
