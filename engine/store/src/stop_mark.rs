//! Records the lengths of a database's journals, or of the log's newest segment, at a clean stop. The next start checks them.
//!
//! Without them a file that was shortened in between would look like one whose last write a crash has cut.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::directory::{sync_folder, write_atomically};
use crate::error::At;
use crate::{Error, Result};

const NAME: &str = "stopped";

/// Writes a line for each file, with its number and its length.
pub fn write(folder: &Path, lengths: &[(u64, u64)]) -> Result<()> {
    let lines = lengths.iter().map(|(number, length)| format!("{number} {length}\n"));
    write_atomically(&folder.join(NAME), &lines.collect::<String>())
}

/// `lengths` has the oldest file first.
pub fn check(folder: &Path, extension: &str, lengths: &[(u64, u64)]) -> Result<()> {
    let mark = folder.join(NAME);
    let text = match fs::read_to_string(&mark) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        text => text.at(&mark)?,
    };
    let newest = lengths.last().map(|&(number, _)| number);
    for line in text.lines() {
        let (number, expected) =
            parse_line(line).ok_or_else(|| Error::Damaged(format!("{} cannot be read", mark.display())))?;
        let found = match lengths.iter().find(|(own, _)| *own == number) {
            Some(&(_, length)) => length,
            // fjall deletes a journal once a newer one has begun and its contents are in tables.
            None if newest > Some(number) => continue,
            None => 0,
        };
        if found < expected {
            let journal = folder.join(format!("{number}.{extension}"));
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
pub fn remove(folder: &Path) -> Result<()> {
    let mark = folder.join(NAME);
    match fs::remove_file(&mark) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.at(&mark).and_then(|()| sync_folder(folder)),
    }
}
