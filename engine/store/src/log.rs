//! A cluster member's log, with its id and Raft's metadata.
//!
//! It is a database of its own, because it outlasts a store that is replaced by a snapshot.

use std::ops::Range;
use std::path::Path;

use fjall::{AbstractTree, Keyspace, OwnedWriteBatch};

use crate::Result;
use crate::codec::Malformed;
use crate::database::{Database, Layout, MIB};
use crate::directory::{remove_dir_if_exists, rename};
use crate::error::At;
use crate::keyspaces::{get, number_in};

const LAYOUT: Layout<2> = [("entries", 8 * MIB), ("notes", 8 * MIB)];
const ID: &str = "id";

/// Every change is flushed when its method returns.
#[derive(Clone)]
pub struct Log {
    database: Database<2>,
    entries: Keyspace,
    metadata: Keyspace,
}

impl Log {
    pub(crate) fn create(path: &Path, id: u64) -> Result<()> {
        let staging = path.with_extension("new");
        remove_dir_if_exists(&staging)?;
        Self::from_database(Database::create(&staging, LAYOUT)?).set_metadata(ID, &id.to_be_bytes())?;
        rename(&staging, path)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        Database::open(path, LAYOUT).map(Self::from_database)
    }

    fn from_database(database: Database<2>) -> Self {
        let [entries, metadata] = database.keyspaces().clone();
        Self { database, entries, metadata }
    }

    /// Call it after the last change.
    pub fn mark_clean_stop(&self) -> Result<()> {
        self.database.mark_clean_stop()
    }

    pub fn id(&self) -> Result<u64> {
        number_in(&self.metadata(ID)?.ok_or(Malformed).at(self.metadata.path())?)
    }

    pub fn metadata(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(get(&self.metadata, name)?.map(|value| value.to_vec()))
    }

    pub fn set_metadata(&self, name: &str, value: &[u8]) -> Result<()> {
        self.write(|write| write.insert(&self.metadata, name, value))
    }

    pub fn append(&self, entries: Vec<(u64, Vec<u8>)>) -> Result<()> {
        self.write(|write| {
            for (index, entry) in entries {
                write.insert(&self.entries, index.to_be_bytes(), entry);
            }
        })
    }

    /// Stops after the entry that reaches `max_bytes`.
    pub fn read(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<(u64, Vec<u8>)>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut items = self.entries.range(range.start.to_be_bytes()..range.end.to_be_bytes());
        while bytes < max_bytes
            && let Some(item) = items.next()
        {
            let (key, entry) = item.into_inner().at(self.entries.path())?;
            bytes += entry.len();
            entries.push((number_in(&key)?, entry.to_vec()));
        }
        Ok(entries)
    }

    pub fn last_index(&self) -> Result<Option<u64>> {
        let Some(item) = self.entries.last_key_value() else { return Ok(None) };
        let key = item.key().at(self.entries.path())?;
        Ok(Some(number_in(&key).at(self.entries.path())?))
    }

    pub fn remove_from(&self, index: u64) -> Result<()> {
        let mut write = self.database.begin();
        for item in self.entries.range(index.to_be_bytes()..) {
            write.remove(&self.entries, item.key().at(self.entries.path())?);
        }
        self.database.commit(write)
    }

    /// Drops whole tables, which costs nothing per entry. So some entries below `index` may stay.
    pub fn release_below(&self, index: u64) -> Result<()> {
        let before = self.disk_bytes();
        self.entries.tree.drop_range(..index.to_be_bytes()).map_err(fjall::Error::from).at(self.entries.path())?;
        if self.disk_bytes() < before {
            // fjall deletes a dropped table's file only at the flush of a later write.
            self.write(|write| write.remove(&self.metadata, [0]))?;
            self.database.flush(&self.metadata)?;
        }
        Ok(())
    }

    pub fn disk_bytes(&self) -> u64 {
        self.entries.disk_space()
    }

    fn write(&self, fill: impl FnOnce(&mut OwnedWriteBatch)) -> Result<()> {
        let mut write = self.database.begin();
        fill(&mut write);
        self.database.commit(write)
    }
}
