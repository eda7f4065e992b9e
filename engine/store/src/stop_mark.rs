//! The lengths of a database's journals at a clean stop. Without them a journal that was shortened
//! afterwards would look like one whose last write a crash has cut.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use crate::directory::write_whole;
use crate::error::At;
use crate::journal_check::{Journal, scan_all};
use crate::{Error, Result};

const NAME: &str = "stopped";

/// A line for each journal: its number and its length.
pub fn write(database: &Path) -> Result<()> {
    let mut text = String::new();
    for journal in scan_all(database)? {
        text += &format!("{} {}\n", journal.number, journal.whole_length);
    }
    write_whole(&database.join(NAME), &text)
}

pub fn check(database: &Path, journals: &[Journal]) -> Result<()> {
    let mark = database.join(NAME);
    let text = match fs::read_to_string(&mark) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        text => text.at(&mark)?,
    };
    let newest = journals.last().map(|journal| journal.number);
    for line in text.lines() {
        let parsed = line.split_once(' ').and_then(|(number, length)| number.parse().ok().zip(length.parse().ok()));
        let (number, expected): (u64, u64) =
            parsed.ok_or_else(|| Error::Damaged(format!("{} cannot be read", mark.display())))?;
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

/// Call it before anything is written.
pub fn remove(database: &Path) -> Result<()> {
    let mark = database.join(NAME);
    match fs::remove_file(&mark) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| File::open(database)?.sync_all()).at(&mark),
    }
}
