//! The database, its three keyspaces, and the memory that they may use.

use std::path::Path;

use fjall::{Database, Keyspace, KeyspaceCreateOptions};

use crate::{Error, Result};

const MIB: u64 = 1 << 20;
const NAMES: [&str; 3] = ["bodies", "index", "state"];

/// The first byte of a key in `state`.
#[derive(Clone, Copy)]
pub enum Section {
    Dispatchable = b'd' as isize,
    Facts = b'f' as isize,
    Live = b'l' as isize,
    Mark = b'm' as isize,
    Numbers = b'n' as isize,
    Seen = b's' as isize,
}

impl Section {
    pub fn key(self, number: u64) -> [u8; 9] {
        let mut key = [self as u8; 9];
        key[1..].copy_from_slice(&number.to_be_bytes());
        key
    }
}

/// The number at the end of a key.
pub fn number_in(key: &[u8]) -> Result<u64> {
    Ok(u64::from_be_bytes(*key.last_chunk().ok_or(crate::codec::Malformed)?))
}

#[derive(Clone)]
pub struct Keyspaces {
    pub database: Database,
    /// The envelopes of each block, by the block's first `Seq`.
    pub envelopes: Keyspace,
    /// The placements of each block: all that a restart has to read.
    pub index: Keyspace,
    pub state: Keyspace,
}

impl Keyspaces {
    pub fn create(path: &Path) -> Result<Self> {
        Self::within(database(path)?)
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::within(existing_database(path, &NAMES)?)
    }

    fn within(database: Database) -> Result<Self> {
        let open = |name, memtable| {
            let options = KeyspaceCreateOptions::default().max_memtable_size(memtable).expect_point_read_hits(true);
            database.keyspace(name, || options)
        };
        let (envelopes, index, state) = (open(NAMES[0], 16 * MIB)?, open(NAMES[1], 4 * MIB)?, open(NAMES[2], 4 * MIB)?);
        Ok(Self { database, envelopes, index, state })
    }

    pub fn all(&self) -> [&Keyspace; 3] {
        [&self.envelopes, &self.index, &self.state]
    }
}

pub fn existing_database(path: &Path, keyspaces: &[&str]) -> Result<Database> {
    // fjall would start afresh without this file.
    if !path.join("version").try_exists()? {
        return Err(Error::Damaged("the database has lost its version file".into()));
    }
    crate::journal_check::check(path)?;
    let database = database(path)?;
    match keyspaces.iter().find(|name| !database.keyspace_exists(name)) {
        Some(name) => Err(Error::Damaged(format!("the database has lost its keyspace {name:?}"))),
        None => Ok(database),
    }
}

pub fn database(path: &Path) -> Result<Database> {
    // The reader caches whole blocks itself, so this cache only has to hold the tables' indexes.
    let builder = Database::builder(path).cache_size(4 * MIB).max_journaling_size(64 * MIB);
    Ok(builder.worker_threads(2).max_cached_files(Some(128)).open()?)
}
