//! One fjall database, with the checks that fjall leaves to its user.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fjall::compaction::filter::Factory;
use fjall::{AbstractTree, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode, Snapshot};

use crate::compaction_sync::CompactionSync;
use crate::error::At;
use crate::reclaimer::Reclaimer;
use crate::{Error, Result, journal_check, stop_mark};

pub const MIB: u64 = 1 << 20;
/// These two are just below the numbers at which fjall halts a write until its own threads have caught up.
const MAX_SEALED_MEMTABLES: usize = 2;
const MAX_UNCOMPACTED_RUNS: usize = 25;
/// fjall's first worker only flushes, and spins for as long as a compaction waits for one of the others.
/// So there is another for each of the store's keyspaces.
const WORKER_THREADS: usize = 4;
/// With the files of compactions and of the reclaimer, this must fit into the descriptors that clients leave free.
const MAX_CACHED_FILES: usize = 64;

#[derive(Clone)]
pub struct Database<const N: usize> {
    /// This comes first, so that its thread has let go of the keyspaces when they are closed.
    reclaimer: Arc<Reclaimer>,
    inner: fjall::Database,
    keyspaces: [Keyspace; N],
    path: Arc<Path>,
}

/// Each keyspace's name, and the size of its memtable.
pub type Layout<const N: usize> = [(&'static str, u64); N];

impl<const N: usize> Database<N> {
    pub fn create(path: &Path, layout: Layout<N>) -> Result<Self> {
        let syncs = layout.map(|(name, _)| (name, Arc::default()));
        Self::with_keyspaces(open_files(path, syncs.clone())?, path, layout, syncs)
    }

    pub fn open(path: &Path, layout: Layout<N>) -> Result<Self> {
        // fjall would start afresh without this file.
        let version = path.join("version");
        if !version.try_exists().at(&version)? {
            return Err(Error::Damaged(format!("{} is missing", version.display())));
        }
        let journals = journal_check::scan_all(path)?;
        stop_mark::check(path, journal_check::EXTENSION, &journal_check::whole_lengths(&journals))?;
        journal_check::repair_torn_write(path, &journals)?;
        stop_mark::remove(path)?;
        let syncs = layout.map(|(name, _)| (name, Arc::default()));
        let inner = open_files(path, syncs.clone())?;
        match layout.iter().find(|(name, _)| !inner.keyspace_exists(name)) {
            Some((name, _)) => Err(Error::Damaged(format!("{} has lost its keyspace {name:?}", path.display()))),
            None => Self::with_keyspaces(inner, path, layout, syncs),
        }
    }

    fn with_keyspaces(inner: fjall::Database, path: &Path, layout: Layout<N>, syncs: Syncs<N>) -> Result<Self> {
        let mut keyspaces = Vec::new();
        for ((name, memtable), (_, sync)) in layout.into_iter().zip(syncs) {
            let options = KeyspaceCreateOptions::default().max_memtable_size(memtable).expect_point_read_hits(true);
            let keyspace = inner.keyspace(name, || options).at(path)?;
            sync.attach(&keyspace);
            keyspaces.push(keyspace);
        }
        Ok(Self {
            reclaimer: Arc::new(Reclaimer::start(path, &keyspaces).at(path)?),
            inner,
            keyspaces: std::array::from_fn(|index| keyspaces[index].clone()),
            path: path.into(),
        })
    }

    pub fn keyspaces(&self) -> &[Keyspace; N] {
        &self.keyspaces
    }

    pub fn snapshot(&self) -> Snapshot {
        self.inner.snapshot()
    }

    pub fn begin(&self) -> OwnedWriteBatch {
        self.inner.batch().durability(Some(PersistMode::SyncData))
    }

    /// Returns once the batch is flushed.
    pub fn commit(&self, write: OwnedWriteBatch) -> Result<()> {
        self.wait_while(|keyspace| {
            keyspace.sealed_memtable_count() > MAX_SEALED_MEMTABLES
                || keyspace.tree.l0_run_count() > MAX_UNCOMPACTED_RUNS
        })?;
        self.reclaimer.wake();
        match write.commit() {
            Err(error @ fjall::Error::Poisoned) => Err(error).at(&self.path),
            Err(error) => Err(error).at(&journal_check::newest_journal(&self.path)?),
            Ok(()) => Ok(()),
        }
    }

    /// Writes the keyspace's memtable to a table.
    pub fn flush(&self, keyspace: &Keyspace) -> Result<()> {
        keyspace.rotate_memtable().at(keyspace.path())?;
        self.wait_while(|other| other.name() == keyspace.name() && other.sealed_memtable_count() > 0)
    }

    /// Returns an error if a write has failed in one of fjall's own threads.
    pub fn check_health(&self) -> Result<()> {
        self.inner.persist(PersistMode::Buffer).at(&self.path)
    }

    /// fjall's own waits never end once its threads have failed.
    fn wait_while(&self, is_behind: impl Fn(&Keyspace) -> bool) -> Result<()> {
        while self.keyspaces.iter().any(&is_behind) {
            self.check_health()?;
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// Call it after the last commit.
    pub fn mark_clean_stop(&self) -> Result<()> {
        self.check_health()?;
        stop_mark::write(&self.path, &journal_check::whole_lengths(&journal_check::scan_all(&self.path)?))
    }
}

/// Each keyspace's name, and the factory of its compaction filters.
type Syncs<const N: usize> = [(&'static str, Arc<CompactionSync>); N];

fn open_files<const N: usize>(path: &Path, syncs: Syncs<N>) -> Result<fjall::Database> {
    let filter_for = move |keyspace: &str| {
        let (_, sync) = syncs.iter().find(|(name, _)| *name == keyspace)?;
        Some(sync.clone() as Arc<dyn Factory>)
    };
    // The reader caches whole blocks itself, so this cache only has to hold the tables' indexes.
    let builder = fjall::Database::builder(path).cache_size(4 * MIB).max_journaling_size(64 * MIB);
    let builder = builder.with_compaction_filter_factories(Arc::new(filter_for));
    builder.worker_threads(WORKER_THREADS).max_cached_files(Some(MAX_CACHED_FILES)).open().at(path)
}
