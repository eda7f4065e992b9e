//! Gives back the disk space of removed messages, and keeps some in reserve for a full disk.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use crate::Result;
use crate::database::MIB;
use crate::error::At;
use crate::keyspaces::Keyspaces;

/// This is more than the memtables, which fjall may flush at any time.
const RESERVE_BYTES: u64 = 32 * MIB;

/// A file that is given up when something else fills the disk, because emptying a queue has to
/// write too.
pub(crate) struct Reserve {
    file: File,
    path: PathBuf,
    is_held: bool,
}

impl Reserve {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path).at(path)?;
        Ok(Self { is_held: file.metadata().at(path)?.len() > 0, file, path: path.into() })
    }

    /// Takes or gives up the reserve as the disk allows, and tells the free space beside it.
    pub fn adjust(&mut self) -> Result<u64> {
        let free = self.free_space()?;
        if self.is_held && free < RESERVE_BYTES {
            self.file.set_len(0).at(&self.path)?;
            self.is_held = false;
        } else if !self.is_held && free > 3 * RESERVE_BYTES {
            // A file system that cannot set space aside goes without a reserve.
            let _ = fallocate(&self.file, FallocateFlags::empty(), 0, RESERVE_BYTES);
            self.is_held = true;
        }
        Ok(if self.is_held { free } else { free.saturating_sub(RESERVE_BYTES) })
    }

    pub fn free_space(&self) -> Result<u64> {
        let disk = fstatvfs(&self.file).map_err(io::Error::from).at(&self.path)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

/// Rewrites the database without what was removed. It takes long, so run it on a thread of its own.
pub struct Compaction(pub(crate) Keyspaces);

impl Compaction {
    pub fn run(self) -> Result<()> {
        for _ in 0..2 {
            self.advance_gc_watermark()?;
            for keyspace in self.0.all() {
                self.0.database.flush(keyspace)?;
            }
            for keyspace in self.0.all() {
                keyspace.major_compact().at(keyspace.path())?;
            }
        }
        self.advance_gc_watermark()
    }

    /// fjall drops removed values, and deletes replaced files, only at the flush of a later write.
    /// An idle broker makes none, so this removes a key that never exists.
    fn advance_gc_watermark(&self) -> Result<()> {
        let Keyspaces { database, state, .. } = &self.0;
        let mut write = database.begin();
        write.remove(state, [0]);
        database.commit(write)?;
        database.flush(state)
    }
}

/// The disk space of the message tables.
pub(crate) fn used(keyspaces: &Keyspaces) -> u64 {
    keyspaces.envelopes.disk_space() + keyspaces.index.disk_space()
}

/// Compacting copies all that is `live`, so it waits for enough garbage to be worth that, and for
/// room to do it in. On a low disk, less garbage is worth it.
pub(crate) fn is_worth_compacting(used: u64, live: u64, free: u64, is_disk_low: bool) -> bool {
    let threshold = if is_disk_low { live + live / 4 + MIB } else { 4 * live + 32 * MIB };
    used > threshold && free > live + live / 8
}
