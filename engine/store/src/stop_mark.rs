//! Records the lengths of a database's journals at a clean stop, and checks them at the next start.
//!
//! Without them a journal that was shortened in between would look like one whose last write a crash has cut.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use crate::directory::write_atomically;
use crate::error::At;
use crate::journal_check::{Journal, scan_all};
use crate::{Error, Result};

const NAME: &str = "stopped";

/// Writes a line for each journal, with its number and its length.
pub fn write(database: &Path) -> Result<()> {
    let mut text = String::new();
    for journal in scan_all(database)? {
        text += &format!("{} {}\n", journal.number, journal.whole_length);
    }
    write_atomically(&database.join(NAME), &text)
}

pub fn check(database: &Path, journals: &[Journal]) -> Result<()> {
    let mark = database.join(NAME);
    let text = match fs::read_to_string(&mark) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        text => text.at(&mark)?,
    };
    let newest = journals.last().map(|journal| journal.number);
    for line in text.lines() {
        let (number, expected) =
            parse_line(line).ok_or_else(|| Error::Damaged(format!("{} cannot be read", mark.display())))?;
        let found = match journals.iter().find(|journal| journal.number == number) {
            Some(journal) => journal.whole_length,
            // fjall deletes a journal once a newer one has begun and its contents are in tables.
            None if newest > Some(number) => continue,
            None => 0,
        };
        if found < expected {
            let journal = database.join(format!("{number}.jnl"));
            return Err(Error::Shortened { journal, found, expected, mark });
        }
    }
    Ok(())
}

fn parse_line(line: &str) -> Option<(u64, u64)> {
    let (number, length) = line.split_once(' ')?;
    Some((number.parse().ok()?, length.parse().ok()?))
}

/// Call it before anything is written.
pub fn remove(database: &Path) -> Result<()> {
    let mark = database.join(NAME);
    match fs::remove_file(&mark) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| File::open(database)?.sync_all()).at(&mark),
    }
}
