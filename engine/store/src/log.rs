//! A cluster member's log, with its id and a few notes. It is a database of its own, because it
//! outlasts a store that is replaced by a snapshot.

use std::ops::Range;
use std::path::Path;

use fjall::{AbstractTree, Keyspace, OwnedWriteBatch};

use crate::Result;
use crate::codec::Malformed;
use crate::database::{Database, Layout, MIB};
use crate::directory::{remove_if_there, rename};
use crate::error::At;
use crate::keyspaces::{get, number_in};

const LAYOUT: Layout<2> = [("entries", 8 * MIB), ("notes", 8 * MIB)];
const ID: &str = "id";

/// Every change is flushed when its method returns.
#[derive(Clone)]
pub struct Log {
    database: Database<2>,
    entries: Keyspace,
    notes: Keyspace,
}

impl Log {
    pub(crate) fn create(path: &Path, id: u64) -> Result<()> {
        let staging = path.with_extension("new");
        remove_if_there(&staging)?;
        Self::within(Database::create(&staging, LAYOUT)?).set_note(ID, &id.to_be_bytes())?;
        rename(&staging, path)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        Database::open(path, LAYOUT).map(Self::within)
    }

    fn within(database: Database<2>) -> Self {
        let [entries, notes] = database.keyspaces().clone();
        Self { database, entries, notes }
    }

    /// Call it after the last change.
    pub fn mark_clean_stop(&self) -> Result<()> {
        self.database.mark_clean_stop()
    }

    pub fn id(&self) -> Result<u64> {
        number_in(&self.note(ID)?.ok_or(Malformed).at(self.notes.path())?)
    }

    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(get(&self.notes, name)?.map(|note| note.to_vec()))
    }

    pub fn set_note(&self, name: &str, note: &[u8]) -> Result<()> {
        self.write(|write| write.insert(&self.notes, name, note))
    }

    pub fn append(&self, entries: impl Iterator<Item = (u64, Vec<u8>)>) -> Result<()> {
        self.write(|write| entries.for_each(|(index, entry)| write.insert(&self.entries, index.to_be_bytes(), entry)))
    }

    /// Stops after the entry that reaches `most_bytes`.
    pub fn read(&self, range: Range<u64>, most_bytes: usize) -> Result<Vec<(u64, Vec<u8>)>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut items = self.entries.range(range.start.to_be_bytes()..range.end.to_be_bytes());
        while bytes < most_bytes
            && let Some(item) = items.next()
        {
            let (key, entry) = item.into_inner().at(self.entries.path())?;
            bytes += entry.len();
            entries.push((number_in(&key)?, entry.to_vec()));
        }
        Ok(entries)
    }

    pub fn last_index(&self) -> Result<Option<u64>> {
        self.entries.last_key_value().map(|item| number_in(&item.key()?)).transpose().at(self.entries.path())
    }

    pub fn remove_from(&self, index: u64) -> Result<()> {
        let keys = self.entries.range(index.to_be_bytes()..).map(|item| item.key());
        let keys = keys.collect::<fjall::Result<Vec<_>>>().at(self.entries.path())?;
        self.write(|write| keys.into_iter().for_each(|key| write.remove(&self.entries, key)))
    }

    /// Drops whole tables, which costs nothing per entry. So some entries below `index` may stay.
    pub fn release_below(&self, index: u64) -> Result<()> {
        let before = self.disk_bytes();
        self.entries.tree.drop_range(..index.to_be_bytes()).map_err(fjall::Error::from).at(self.entries.path())?;
        if self.disk_bytes() < before {
            // fjall deletes a dropped table's file only at the flush of a later write.
            self.write(|write| write.remove(&self.notes, [0]))?;
            self.database.flush(&self.notes)?;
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
