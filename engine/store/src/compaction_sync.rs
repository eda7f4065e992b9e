//! Flushes the tables that a compaction writes in small pieces.
//!
//! fjall flushes a table only when it is whole, at up to 64 MB, and a commit's flush would wait behind all of that.
//! It calls a compaction filter for each value that it copies, so ours keeps every value and flushes now and then.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use fjall::compaction::filter::{CompactionFilter, Context, Factory, ItemAccessor, Verdict};
use fjall::{Keyspace, LsmError};
use hashbrown::HashMap;

/// A disk writes this much in a few milliseconds.
const SYNC_EVERY_BYTES: usize = 2 << 20;

/// Makes the filters for the compactions of one keyspace.
#[derive(Default)]
pub struct CompactionSync {
    /// fjall wants this factory before it opens the keyspace, and only then says where that is.
    tables_folder: OnceLock<Arc<Path>>,
}

impl CompactionSync {
    pub fn attach(&self, keyspace: &Keyspace) {
        self.tables_folder.get_or_init(|| keyspace.path().join("tables").into());
    }
}

impl Factory for CompactionSync {
    fn name(&self) -> &str {
        "sync in pieces"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        let tables_folder = self.tables_folder.get().cloned();
        Box::new(SyncFilter { tables_folder, unsynced_bytes: 0, synced: None })
    }
}

struct SyncFilter {
    tables_folder: Option<Arc<Path>>,
    unsynced_bytes: usize,
    synced: Option<SyncedTables>,
}

impl CompactionFilter for SyncFilter {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> Result<Verdict, LsmError> {
        let Some(folder) = &self.tables_folder else { return Ok(Verdict::Keep) };
        let synced = match &mut self.synced {
            Some(synced) => synced,
            None => self.synced.insert(SyncedTables::new(folder)?),
        };
        if self.unsynced_bytes >= SYNC_EVERY_BYTES {
            self.unsynced_bytes = 0;
            synced.sync_grown_tables(folder)?;
        }
        self.unsynced_bytes += item.key().len() + item.value()?.len();
        Ok(Verdict::Keep)
    }
}

/// fjall does not say which file it writes. But tables are numbered as they are made, and only unfinished ones grow.
struct SyncedTables {
    first_id: u64,
    lengths: HashMap<u64, u64>,
}

impl SyncedTables {
    /// A memtable's flush may have begun a table just after the compaction did, so this starts one before the newest.
    fn new(folder: &Path) -> io::Result<Self> {
        let newest = list_tables(folder, 0)?.into_iter().map(|(id, _)| id).max().unwrap_or(0);
        Ok(Self { first_id: newest.saturating_sub(1), lengths: HashMap::new() })
    }

    fn sync_grown_tables(&mut self, folder: &Path) -> io::Result<()> {
        for (id, path) in list_tables(folder, self.first_id)? {
            match self.sync_if_grown(id, &path) {
                // Another compaction has replaced it since it was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn sync_if_grown(&mut self, id: u64, path: &Path) -> io::Result<()> {
        let length = fs::metadata(path)?.len();
        if self.lengths.insert(id, length) != Some(length) {
            File::open(path)?.sync_data()?;
        }
        Ok(())
    }
}

fn list_tables(folder: &Path, first_id: u64) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut tables = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && id >= first_id
        {
            tables.push((id, entry.path()));
        }
    }
    Ok(tables)
}
