//! Creates and locks the data directory, and checks its format.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use lanemq_core::DEFAULT_NAMESPACE;

use crate::error::At;
use crate::keyspaces::Keyspaces;
use crate::{Error, Result, image};

/// The format that is written. All earlier ones are read.
pub const FORMAT: u32 = 2;
const FORMAT_LINE: &str = "lanemq data format ";
const SHARD: &str = "shard-0";
const NAMESPACES: &str = "namespaces";
const DATABASE: &str = "db";
/// A database from another node that is whole, and takes the place of the old one.
const NEXT_DATABASE: &str = "db.next";
const INCOMING_DATABASE: &str = "db.incoming";
const LOG: &str = "raft";

/// Holds the lock for as long as it lives.
pub struct Directory {
    _lock: File,
    shard: PathBuf,
}

impl Directory {
    /// Writes nothing to a directory that already holds data, unless a crash has left work to finish.
    pub fn open(path: &Path) -> Result<Self> {
        let (handle, shard) = (lock(path)?, path.join(SHARD));
        if !exists(&shard)? {
            create(&shard, |_| Ok(()))?;
        }
        check_format(&shard)?;
        let directory = Self { _lock: handle, shard };
        directory.finish_replacing()?;
        remove_dir_if_exists(&directory.incoming().0)?;
        Ok(directory)
    }

    /// The database of an earlier format is valid in this one as it is. The new number keeps an older lanemq from it.
    pub fn raise_format(&self) -> Result<()> {
        if check_format(&self.shard)? < FORMAT {
            write_format(&self.shard)?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        self.shard.parent().unwrap_or(&self.shard)
    }

    pub fn database(&self) -> PathBuf {
        self.shard.join(DATABASE)
    }

    pub fn log(&self) -> PathBuf {
        self.shard.join(LOG)
    }

    pub fn reserve(&self) -> PathBuf {
        self.shard.with_file_name("reserve")
    }

    pub fn incoming(&self) -> IncomingImage {
        IncomingImage(self.shard.join(INCOMING_DATABASE))
    }

    /// The first rename decides: a crash before it keeps the old database, and after it the new.
    pub fn replace_database(&self) -> Result<()> {
        rename(&self.incoming().0, &self.shard.join(NEXT_DATABASE))?;
        self.finish_replacing()
    }

    fn finish_replacing(&self) -> Result<()> {
        let next = self.shard.join(NEXT_DATABASE);
        if exists(&next)? {
            remove_dir_if_exists(&self.database())?;
            rename(&next, &self.database())?;
        }
        Ok(())
    }
}

/// Where an image from another node is kept until it is whole.
#[derive(Clone)]
pub struct IncomingImage(PathBuf);

impl IncomingImage {
    pub fn fill(&self, image: impl Read) -> Result<()> {
        self.discard()?;
        let filled = image::import(image, &Keyspaces::create(&self.0)?);
        if filled.is_err() {
            let _ = self.discard();
        }
        filled
    }

    pub fn discard(&self) -> Result<()> {
        remove_dir_if_exists(&self.0)
    }
}

pub fn exists(path: &Path) -> Result<bool> {
    path.try_exists().at(path)
}

pub fn remove_dir_if_exists(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.at(path),
    }
}

/// Returns once the new name is flushed.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at(to)?;
    to.parent().map_or(Ok(()), sync_folder)
}

/// Flushes the names in a folder.
pub fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).at(folder)
}

/// Lists the files whose names are a number and `extension`, with the lowest first.
pub fn numbered_files(folder: &Path, extension: &str) -> Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).at(folder)? {
        let path = entry.at(folder)?.path();
        if path.extension().is_some_and(|own| own == extension)
            && let Some(number) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok())
        {
            files.push((number, path));
        }
    }
    files.sort();
    Ok(files)
}

/// A crash leaves the old file or the new one.
pub fn write_atomically(path: &Path, text: &str) -> Result<()> {
    let staging = path.with_extension("new");
    let mut file = File::create(&staging).at(&staging)?;
    file.write_all(text.as_bytes()).at(&staging)?;
    file.sync_all().at(&staging)?;
    rename(&staging, path)
}

fn lock(path: &Path) -> Result<File> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)?;
    let handle = File::open(path).at(path)?;
    handle.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::Locked,
        TryLockError::Error(error) => Error::File(path.into(), error),
    })?;
    Ok(handle)
}

/// Each namespace but the default has a data directory of its own, within the broker's.
pub fn namespace_dir(data_dir: &Path, namespace: &str) -> PathBuf {
    if namespace == DEFAULT_NAMESPACE { data_dir.into() } else { data_dir.join(NAMESPACES).join(namespace) }
}

/// Lists the namespaces that have a directory, but for the default.
pub fn stored_namespaces(data_dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(data_dir.join(NAMESPACES)).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}

/// Deletes the data of a store that is closed. A crash leaves all of it or nothing.
pub fn discard(path: &Path) -> Result<()> {
    let (_lock, shard) = (lock(path)?, path.join(SHARD));
    let staging = shard.with_extension("new");
    remove_dir_if_exists(&staging)?;
    rename(&shard, &staging)?;
    remove_dir_if_exists(&staging)
}

/// Makes a data directory from a backup. It never replaces data.
pub fn restore(path: &Path, backup: impl Read) -> Result<()> {
    let (_lock, shard) = (lock(path)?, path.join(SHARD));
    if exists(&shard)? {
        return Err(Error::Occupied);
    }
    create(&shard, |keyspaces| image::import(backup, keyspaces))
}

/// Builds it under another name, so that a crash leaves either all of it or nothing.
fn create(shard: &Path, fill: impl FnOnce(&Keyspaces) -> Result<()>) -> Result<()> {
    let staging = shard.with_extension("new");
    remove_dir_if_exists(&staging)?;
    let filled = fill(&Keyspaces::create(&staging.join(DATABASE))?);
    if filled.is_err() {
        let _ = fs::remove_dir_all(&staging);
        return filled;
    }
    write_format(&staging)?;
    rename(&staging, shard)
}

fn write_format(shard: &Path) -> Result<()> {
    write_atomically(&shard.join("format"), &format!("{FORMAT_LINE}{FORMAT}\n"))
}

fn check_format(shard: &Path) -> Result<u32> {
    let text = match fs::read(shard.join("format")) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(Error::Damaged(format!("{SHARD}/format is missing")));
        }
        text => text.at(&shard.join("format"))?,
    };
    match String::from_utf8_lossy(&text).strip_prefix(FORMAT_LINE).and_then(|version| version.trim().parse().ok()) {
        Some(version @ 1..=FORMAT) => Ok(version),
        Some(version) if version > FORMAT => Err(Error::Newer(version)),
        _ => Err(Error::Damaged(format!("{SHARD}/format names no format"))),
    }
}

/// Runs those checks of opening that change nothing and need no lock.
pub fn inspect(path: &Path, is_member: bool) -> Result<()> {
    let shard = path.join(SHARD);
    match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).at(path),
        Ok(_) if !is_member && exists(&shard.join(LOG))? => Err(Error::Member),
        Ok(_) if exists(&shard)? => check_format(&shard).map(drop),
        Ok(_) => Ok(()),
    }
}
