//! The data directory: its lock, its format version and its making.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::keyspaces::Keyspaces;
use crate::{Error, Result, image};

pub const FORMAT: u32 = 1;
const FORMAT_LINE: &str = "lanemq data format ";
/// Numbered, so that queues can be spread over several stores without moving this one.
const SHARD: &str = "shard-0";

/// Holds the lock for as long as it lives.
pub struct Directory {
    _lock: File,
    pub database: PathBuf,
}

impl Directory {
    /// Writes nothing to a directory that already holds data.
    pub fn open(path: &Path) -> Result<Self> {
        let (handle, shard) = (lock(path)?, path.join(SHARD));
        if !shard.try_exists()? {
            create(&shard, |_| Ok(()))?;
            handle.sync_all()?;
        }
        check_format(&shard)?;
        Ok(Self { _lock: handle, database: shard.join("db") })
    }
}

fn lock(path: &Path) -> Result<File> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let handle = File::open(path)?;
    handle.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::Locked,
        TryLockError::Error(error) => Error::Io(error),
    })?;
    Ok(handle)
}

/// Makes a data directory from a backup. It never replaces data.
pub fn restore(path: &Path, backup: impl Read) -> Result<()> {
    let (handle, shard) = (lock(path)?, path.join(SHARD));
    if shard.try_exists()? {
        return Err(Error::Occupied);
    }
    create(&shard, |spaces| image::pour(backup, spaces))?;
    Ok(handle.sync_all()?)
}

/// Builds it under another name, so that a crash leaves either all of it or nothing.
fn create(shard: &Path, fill: impl FnOnce(&Keyspaces) -> Result<()>) -> Result<()> {
    let staging = shard.with_extension("new");
    if staging.try_exists()? {
        fs::remove_dir_all(&staging)?;
    }
    let filled = fill(&Keyspaces::create(&staging.join("db"))?);
    filled.inspect_err(|_| drop(fs::remove_dir_all(&staging)))?;
    let mut format = File::create(staging.join("format"))?;
    writeln!(format, "{FORMAT_LINE}{FORMAT}")?;
    format.sync_all()?;
    File::open(&staging)?.sync_all()?;
    Ok(fs::rename(staging, shard)?)
}

pub fn check_format(shard: &Path) -> Result<()> {
    let text = match fs::read(shard.join("format")) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(Error::Damaged(format!("{SHARD}/format is missing")));
        }
        text => text?,
    };
    match String::from_utf8_lossy(&text).strip_prefix(FORMAT_LINE).and_then(|version| version.trim().parse().ok()) {
        Some(FORMAT) => Ok(()),
        Some(version) if version > FORMAT => Err(Error::Newer(version)),
        _ => Err(Error::Damaged(format!("{SHARD}/format names no format"))),
    }
}

/// The checks of opening that change nothing and need no lock.
pub fn inspect(path: &Path) -> Result<()> {
    match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) if path.join(SHARD).try_exists()? => check_format(&path.join(SHARD)),
        Ok(_) => Ok(()),
    }
}
