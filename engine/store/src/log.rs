//! A cluster member's log, with its id and a few notes. It is a database of its own, because it
//! outlasts a store that is replaced by a snapshot.

use std::ops::Range;
use std::path::Path;

use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};

use crate::Result;
use crate::codec::Malformed;
use crate::directory::{remove_if_there, rename};
use crate::keyspaces::{database, existing_database, number_in};

const NAMES: [&str; 2] = ["entries", "notes"];
const ID: &str = "id";
const MEMTABLE_BYTES: u64 = 8 << 20;

/// Every change is flushed when its method returns.
#[derive(Clone)]
pub struct Log {
    database: Database,
    entries: Keyspace,
    notes: Keyspace,
}

impl Log {
    pub(crate) fn create(path: &Path, id: u64) -> Result<()> {
        let staging = path.with_extension("new");
        remove_if_there(&staging)?;
        Self::within(database(&staging)?)?.set_note(ID, &id.to_be_bytes())?;
        rename(&staging, path)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::within(existing_database(path, &NAMES)?)
    }

    fn within(database: Database) -> Result<Self> {
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let (entries, notes) = (database.keyspace(NAMES[0], options)?, database.keyspace(NAMES[1], options)?);
        Ok(Self { database, entries, notes })
    }

    pub fn id(&self) -> Result<u64> {
        number_in(&self.note(ID)?.ok_or(Malformed)?)
    }

    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.notes.get(name)?.map(|note| note.to_vec()))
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
            let (key, entry) = item.into_inner()?;
            bytes += entry.len();
            entries.push((number_in(&key)?, entry.to_vec()));
        }
        Ok(entries)
    }

    pub fn last_index(&self) -> Result<Option<u64>> {
        self.entries.last_key_value().map(|item| number_in(&item.key()?)).transpose()
    }

    pub fn remove_from(&self, index: u64) -> Result<()> {
        let keys = self.entries.range(index.to_be_bytes()..).map(|item| item.key());
        let keys = keys.collect::<fjall::Result<Vec<_>>>()?;
        self.write(|write| keys.into_iter().for_each(|key| write.remove(&self.entries, key)))
    }

    /// Drops whole tables, which costs nothing per entry. So some entries below `index` may stay.
    pub fn release_below(&self, index: u64) -> Result<()> {
        let before = self.disk_bytes();
        self.entries.tree.drop_range(..index.to_be_bytes()).map_err(fjall::Error::from)?;
        if self.disk_bytes() < before {
            // fjall deletes a dropped table's file only at the flush of a later write.
            self.write(|write| write.remove(&self.notes, [0]))?;
            self.notes.rotate_memtable_and_wait()?;
        }
        Ok(())
    }

    pub fn disk_bytes(&self) -> u64 {
        self.entries.disk_space()
    }

    fn write(&self, fill: impl FnOnce(&mut OwnedWriteBatch)) -> Result<()> {
        let mut write = self.database.batch().durability(Some(PersistMode::SyncData));
        fill(&mut write);
        Ok(write.commit()?)
    }
}
