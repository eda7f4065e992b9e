//! The thread that writes: commits, and between them the store's housekeeping.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lanemq_core::Batch;
use lanemq_store::Store;

use crate::{Engine, StoreError};

const TIDY_EVERY: Duration = Duration::from_secs(2);
/// Between the steps of a long tidying, so that commits keep most of the disk.
const TIDY_PAUSE: Duration = Duration::from_millis(20);
/// A compaction that gained too little is not tried again at once.
const COMPACT_AT_MOST_EVERY: Duration = Duration::from_secs(6);

pub(crate) struct Commits {
    batches: Sender<Batch>,
    thread: JoinHandle<()>,
}

impl Commits {
    pub fn start(engine: Engine, store: Store) -> io::Result<Self> {
        let (batches, receiver) = mpsc::channel();
        let mut writer = Writer { engine, store, is_disk_low: false, compaction: None, compacted_at: None };
        let thread = thread::Builder::new().name("lanemq-commit".into()).spawn(move || {
            if let Err(error) = writer.run(&receiver).and_then(|()| writer.finish_compaction()) {
                writer.engine.post(|inbox| inbox.failure = Some(error));
            }
        })?;
        Ok(Self { batches, thread })
    }

    /// If the thread has ended, the inbox has the reason.
    pub fn send(&self, batch: Batch) {
        let _ = self.batches.send(batch);
    }

    pub fn finish(self) {
        drop(self.batches);
        let _ = self.thread.join();
    }
}

struct Writer {
    engine: Engine,
    store: Store,
    is_disk_low: bool,
    compaction: Option<JoinHandle<Result<(), StoreError>>>,
    compacted_at: Option<Instant>,
}

impl Writer {
    fn run(&mut self, batches: &Receiver<Batch>) -> Result<(), StoreError> {
        let mut tidy_at = Instant::now();
        loop {
            match batches.recv_timeout(tidy_at.saturating_duration_since(Instant::now())) {
                Ok(batch) => {
                    self.watch_disk()?;
                    self.engine.flushes().observe_closure_duration(|| self.store.commit(&batch))?;
                    self.engine.post(|inbox| inbox.is_committed = true);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            if Instant::now() >= tidy_at {
                self.watch_disk()?;
                let has_more = self.store.tidy(crate::now())?;
                if !has_more {
                    self.compact_if_worth_it()?;
                }
                tidy_at = Instant::now() + if has_more { TIDY_PAUSE } else { TIDY_EVERY };
            }
        }
    }

    fn watch_disk(&mut self) -> Result<(), StoreError> {
        let free = self.store.free_space()?;
        let is_low = free < self.engine.limits().disk_free;
        if std::mem::replace(&mut self.is_disk_low, is_low) != is_low {
            self.engine.post(|inbox| inbox.is_disk_low = is_low);
            match is_low {
                true => tracing::warn!(free, "free disk space is below limits.disk_free: durable sends wait"),
                false => tracing::info!(free, "there is disk space again: durable sends go on"),
            }
        }
        Ok(())
    }

    fn compact_if_worth_it(&mut self) -> Result<(), StoreError> {
        if self.compaction.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        self.finish_compaction()?;
        if self.compacted_at.is_none_or(|at| at.elapsed() >= COMPACT_AT_MOST_EVERY)
            && let Some(compaction) = self.store.compaction(self.is_disk_low)?
        {
            self.compaction = Some(thread::Builder::new().name("lanemq-compact".into()).spawn(|| compaction.run())?);
        }
        Ok(())
    }

    fn finish_compaction(&mut self) -> Result<(), StoreError> {
        let Some(thread) = self.compaction.take() else { return Ok(()) };
        self.compacted_at = Some(Instant::now());
        thread.join().unwrap_or(Err(StoreError::Poisoned))
    }
}
