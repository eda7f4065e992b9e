//! Writes committed entries to the store, many at a time.
//!
//! They are safe in a majority's logs, so no answer has to wait for this. A message that is consumed meanwhile is never
//! written at all. Whatever reads the store makes it catch up first.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lanemq_runtime::{StoreError, Writer};
use lanemq_store::{Store, codec};
use parking_lot::Mutex;
use tokio::sync::watch;

const DELAY: Duration = Duration::from_millis(250);
/// With this [weight](codec::batch::weight) the write is due at once. Until it begins, the store is behind.
const WRITE_BYTES: usize = 6 << 20;
/// Past this, entries wait for it. It leaves space for the commits that were under way when the store fell behind.
const MAX_HELD_BYTES: usize = 3 * WRITE_BYTES;
/// Entries wait for a write that is this late, so that a disk which hangs is noticed.
const MAX_LATENESS: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct StoreWriter {
    writer: Writer,
    held: Arc<Mutex<Option<Held>>>,
    /// It changes only under the lock of `held`.
    is_behind: watch::Sender<bool>,
}

struct Held {
    batches: Vec<Bytes>,
    bytes: usize,
    applied_state: Vec<u8>,
    since: Instant,
}

impl Held {
    fn write_to(self, store: &mut Store) -> Result<(), StoreError> {
        store.commit_with_applied_state(&codec::merge::merge(&self.batches)?, &self.applied_state)
    }
}

impl StoreWriter {
    pub fn new(writer: Writer) -> Self {
        Self { writer, held: Arc::default(), is_behind: watch::Sender::default() }
    }

    pub fn watch_is_behind(&self) -> watch::Receiver<bool> {
        self.is_behind.subscribe()
    }

    pub async fn add(&self, batches: Vec<Bytes>, applied_state: Vec<u8>) -> io::Result<()> {
        let added = batches.iter().map(|batch| codec::batch::weight(batch)).sum::<Result<usize, _>>()?;
        let (bytes, since) = {
            let mut held = self.held.lock();
            let held = held.get_or_insert_with(|| {
                let own = self.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(DELAY).await;
                    own.send(|_| Ok(()));
                });
                Held { batches: Vec::new(), bytes: 0, applied_state: Vec::new(), since: Instant::now() }
            });
            held.batches.extend(batches);
            held.bytes += added;
            held.applied_state = applied_state;
            self.set_behind(held.bytes >= WRITE_BYTES);
            (held.bytes, held.since)
        };
        if bytes >= MAX_HELD_BYTES || since.elapsed() >= MAX_LATENESS {
            return self.catch_up().await;
        }
        if bytes >= WRITE_BYTES && bytes - added < WRITE_BYTES {
            self.send(|_| Ok(()));
        }
        Ok(())
    }

    fn set_behind(&self, is_behind: bool) {
        self.is_behind.send_if_modified(|was| std::mem::replace(was, is_behind) != is_behind);
    }

    fn take_held(&self) -> Option<Held> {
        let mut held = self.held.lock();
        self.set_behind(false);
        held.take()
    }

    fn after_catching_up<T, W>(&self, work: W) -> impl FnOnce(&mut Store) -> Result<T, StoreError> + use<T, W>
    where
        W: FnOnce(&mut Store) -> Result<T, StoreError>,
    {
        let own = self.clone();
        move |store| {
            own.take_held().map(|held| held.write_to(store)).transpose()?;
            work(store)
        }
    }

    fn send(&self, work: impl FnOnce(&mut Store) -> Result<(), StoreError> + Send + 'static) {
        self.writer.send(self.after_catching_up(work));
    }

    /// `work` sees all entries so far.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError> + Send + 'static,
    ) -> io::Result<T> {
        self.writer.call(self.after_catching_up(work)).await
    }

    pub async fn catch_up(&self) -> io::Result<()> {
        self.call(|_| Ok(())).await
    }

    pub fn catch_up_blocking(&self) -> Result<(), StoreError> {
        let (done, is_done) = channel();
        self.send(move |_| {
            let _ = done.send(());
            Ok(())
        });
        is_done.recv().map_err(|_| StoreError::Closed)
    }

    pub async fn replace_store(&self) -> io::Result<()> {
        self.take_held();
        self.writer.replace_store().await
    }

    pub async fn finish(&self) {
        self.send(|_| Ok(()));
        self.writer.finish().await;
    }
}
