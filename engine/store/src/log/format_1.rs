//! Migrates a log of format 1, which was a database in the same folder.

use std::fs;
use std::path::Path;

use super::{ID, Log, notes, segment};
use crate::Result;
use crate::codec::Malformed;
use crate::database::{Database, MIB};
use crate::directory::{exists, numbered_files, remove_dir_if_exists, sync_folder};
use crate::error::At;
use crate::journal_check::journals;
use crate::keyspaces::{get, number_in};

const FLUSH_BYTES: usize = 4 << 20;

/// The id is written last and the database's `version` is deleted last, so a crash only makes it begin again.
pub fn migrate_if_needed(folder: &Path) -> Result<()> {
    let version = folder.join("version");
    if !exists(&version)? {
        return Ok(());
    }
    if !exists(&folder.join(ID))? {
        copy(folder)?;
    }
    remove_dir_if_exists(&folder.join("keyspaces"))?;
    for path in journals(folder)?.into_iter().map(|(_, path)| path).chain([folder.join("lock"), version]) {
        if exists(&path)? {
            fs::remove_file(&path).at(&path)?;
            sync_folder(folder)?;
        }
    }
    Ok(())
}

fn copy(folder: &Path) -> Result<()> {
    for (_, left_by_a_crash) in numbered_files(folder, segment::EXTENSION)? {
        fs::remove_file(&left_by_a_crash).at(&left_by_a_crash)?;
    }
    let database = Database::open(folder, [("entries", 8 * MIB), ("notes", 8 * MIB)])?;
    let [entries, old_notes] = database.keyspaces();
    let id = number_in(&get(old_notes, ID)?.ok_or(Malformed).at(old_notes.path())?)?;
    let mut log = Log::begin(folder, id)?;
    for name in ["vote", "purged"] {
        if let Some(json) = get(old_notes, name)? {
            log.set_note(name, &String::from_utf8_lossy(&json))?;
        }
    }
    let (mut first, mut run, mut bytes) = (0, Vec::new(), 0);
    let mut append = |first, run: Vec<fjall::Slice>| {
        log.append(first, &run.iter().map(|entry| [&entry[..], &[]]).collect::<Vec<_>>())
    };
    for item in entries.iter() {
        let (key, entry) = item.into_inner().at(entries.path())?;
        let index = number_in(&key).at(entries.path())?;
        if bytes >= FLUSH_BYTES || index != first + run.len() as u64 {
            append(first, std::mem::take(&mut run))?;
            (first, bytes) = (index, 0);
        }
        bytes += entry.len();
        run.push(entry);
    }
    append(first, run)?;
    notes::write(&folder.join(ID), &id.to_string())
}
