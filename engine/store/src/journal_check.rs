//! Tells a torn last write from damage, before fjall reads its journals.
//!
//! Left to itself, fjall cuts a journal off at the first entry that it cannot parse, which would
//! silently lose all that was acknowledged after it. And it refuses a last batch whose pages
//! reached the disk out of order, which nobody was told is safe. The layout is that of the pinned
//! version.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::directory::numbered_files;
use crate::error::At;
use crate::{Error, Result};

pub const EXTENSION: &str = "jnl";
const START: u8 = 1;
const ITEM: u8 = 2;
const END: u8 = 3;
const TRAILER: &[u8] = b"FJL\x03";
const START_BYTES: usize = 13;
const ITEM_HEADER_BYTES: usize = 21;
const READ_BYTES: u64 = 256 << 10;
/// Bounds the search for a whole batch, in case message bodies look like batch ends.
const MAX_CANDIDATES: usize = 64;

/// What one reading of a journal has found.
pub struct Journal {
    number: u64,
    path: PathBuf,
    /// Where its whole batches end.
    whole_length: u64,
    tail: Tail,
}

/// What follows the whole batches.
#[derive(Clone, Copy)]
enum Tail {
    Unused,
    Torn,
    /// Another whole batch follows the unreadable bytes, so no crash has made them.
    Damaged,
}

/// Reads each journal once, and gives the oldest first.
pub fn scan_all(database: &Path) -> Result<Vec<Journal>> {
    let mut scanned = Vec::new();
    for (number, path) in journals(database)? {
        let (whole_length, rest) = match after_whole_batches(&path) {
            // fjall is still running at a clean stop, and may have deleted it.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            result => result.at(&path)?,
        };
        let tail = if rest.iter().all(|&byte| byte == 0) {
            Tail::Unused
        } else if holds_a_whole_batch(&rest) {
            Tail::Damaged
        } else {
            Tail::Torn
        };
        scanned.push(Journal { number, path, whole_length: whole_length as u64, tail });
    }
    Ok(scanned)
}

/// Cuts a torn write off the newest journal. Anything else that cannot be read is an error.
pub fn repair_torn_write(database: &Path, journals: &[Journal]) -> Result<()> {
    let newest = journals.last().ok_or_else(|| no_journal(database))?.number;
    for Journal { number, path, whole_length, tail } in journals {
        match tail {
            Tail::Unused => {}
            Tail::Torn if *number == newest => {
                warn_of_torn_write(path);
                let file = OpenOptions::new().write(true).open(path).at(path)?;
                file.set_len(*whole_length).at(path)?;
                file.sync_all().at(path)?;
            }
            Tail::Torn | Tail::Damaged => {
                return Err(Error::Damaged(format!("{} is unreadable at byte {whole_length}", path.display())));
            }
        }
    }
    Ok(())
}

pub fn warn_of_torn_write(file: &Path) {
    tracing::warn!(?file, "dropping a write that was cut short; if a crash cut it, none of it was acknowledged");
}

/// Each journal's number, and where its whole batches end.
pub fn whole_lengths(journals: &[Journal]) -> Vec<(u64, u64)> {
    journals.iter().map(|journal| (journal.number, journal.whole_length)).collect()
}

fn no_journal(database: &Path) -> Error {
    Error::Damaged(format!("{} has lost its journal", database.display()))
}

pub fn newest_journal(database: &Path) -> Result<PathBuf> {
    let newest = journals(database)?.pop().map(|(_, path)| path);
    newest.ok_or_else(|| no_journal(database))
}

/// Gives the end of the whole batches, and the bytes after it. The zeros of a journal's unused space are left out.
fn after_whole_batches(path: &Path) -> io::Result<(usize, Vec<u8>)> {
    let file = File::open(path)?;
    let unused = vec![0; READ_BYTES as usize];
    let mut piece = Vec::new();
    let mut rest = Vec::new();
    let mut whole = 0;
    let mut zeros = 0;
    while (&file).take(READ_BYTES).read_to_end(&mut piece)? > 0 {
        if unused.starts_with(&piece) {
            zeros += piece.len();
        } else {
            rest.resize(rest.len() + std::mem::take(&mut zeros), 0);
            rest.extend_from_slice(&piece);
        }
        piece.clear();
        let mut used = 0;
        while let Some(length) = batch_length(&rest[used..]) {
            used += length;
        }
        rest.drain(..used);
        whole += used;
    }
    Ok((whole, rest))
}

/// Lists the journals by number, with the oldest first.
pub fn journals(database: &Path) -> Result<Vec<(u64, PathBuf)>> {
    numbered_files(database, EXTENSION)
}

/// The length of the batch that `bytes` start with, if it is whole.
fn batch_length(bytes: &[u8]) -> Option<usize> {
    let [START, a, b, c, d, ..] = *bytes.first_chunk::<START_BYTES>()? else { return None };
    let mut at = START_BYTES;
    for _ in 0..u32::from_le_bytes([a, b, c, d]) {
        let [ITEM, .., k0, k1, _, _, _, _, v0, v1, v2, v3] = *bytes.get(at..)?.first_chunk::<ITEM_HEADER_BYTES>()?
        else {
            return None;
        };
        let (key, value) = (u16::from_le_bytes([k0, k1]), u32::from_le_bytes([v0, v1, v2, v3]));
        at += ITEM_HEADER_BYTES + usize::from(key) + value as usize;
    }
    let (checksum, rest) = bytes.get(at..)?.strip_prefix(&[END])?.split_first_chunk()?;
    let is_whole = rest.starts_with(TRAILER)
        && u64::from_le_bytes(*checksum) == xxhash_rust::xxh3::xxh3_64(&bytes[START_BYTES..at]);
    is_whole.then_some(at + 1 + checksum.len() + TRAILER.len())
}

fn holds_a_whole_batch(bytes: &[u8]) -> bool {
    let mut starts = memchr::memmem::find_iter(bytes, TRAILER).take(MAX_CANDIDATES);
    starts.any(|trailer| batch_length(&bytes[trailer + TRAILER.len()..]).is_some())
}
