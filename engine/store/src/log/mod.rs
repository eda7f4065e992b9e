//! A cluster member's log, with its id and Raft's notes.
//!
//! It is kept apart from the database, because it outlasts a store that is replaced by a snapshot. Nearly all entries are
//! written once and never read, so they go into plain files.

mod format_1;
mod notes;
mod reader;
mod segment;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reader::Extent;
pub use reader::LogReader;
pub use segment::EntryParts;
use segment::{EXTENSION, SegmentReader, SegmentWriter, path_of};

use crate::database::MIB;
use crate::directory::{numbered_files, remove_dir_if_exists, rename, sync_folder};
use crate::error::At;
use crate::{Error, Result, stop_mark};

const ID: &str = "id";
/// Once a segment has this, the next flush begins another.
const SEGMENT_BYTES: u64 = 8 * MIB;
/// A released segment is kept this long for reuse. Writing over a file costs less than growing one, and freeing it.
const SPARE_LIFETIME: Duration = Duration::from_secs(4);

/// Every change is flushed when its method returns. After any error, drop it and open it again.
pub struct Log {
    reader: LogReader,
    newest: SegmentWriter,
    /// The first indexes of released segments, and when they were released.
    spares: VecDeque<(u64, Instant)>,
}

impl Log {
    pub(crate) fn create(folder: &Path, id: u64) -> Result<()> {
        let staging = folder.with_extension("new");
        remove_dir_if_exists(&staging)?;
        fs::create_dir(&staging).at(&staging)?;
        Self::begin(&staging, id)?;
        notes::write(&staging.join(ID), &id.to_string())?;
        rename(&staging, folder)
    }

    pub(crate) fn open(folder: &Path) -> Result<Self> {
        // A process that was killed may have left names that are not flushed.
        sync_folder(folder)?;
        format_1::migrate_if_needed(folder)?;
        let id = notes::read(&folder.join(ID))?.and_then(|id| id.parse().ok());
        let id = id.ok_or_else(|| Error::Damaged(format!("{} is missing", folder.join(ID).display())))?;
        let mut segments = BTreeMap::new();
        for (first, path) in numbered_files(folder, EXTENSION)? {
            segments.insert(first, fs::metadata(&path).at(&path)?.len());
        }
        let Some(&first) = segments.keys().next_back() else {
            return Err(Error::Damaged(format!("{} has lost its segments", folder.display())));
        };
        let end = SegmentReader::open(folder, id, first)?.find_end()?;
        stop_mark::check(folder, EXTENSION, &[(first, end.offset)])?;
        stop_mark::remove(folder)?;
        Ok(Self::new(folder, id, segments, SegmentWriter::resume(folder, id, first, end)?))
    }

    /// Even an empty log has a segment, so that the loss of the only one is noticed.
    fn begin(folder: &Path, id: u64) -> Result<Self> {
        Ok(Self::new(folder, id, BTreeMap::new(), SegmentWriter::begin(folder, id, 0)?))
    }

    fn new(folder: &Path, id: u64, segments: BTreeMap<u64, u64>, newest: SegmentWriter) -> Self {
        let extent = Arc::new(Mutex::new(Extent { segments, ..Extent::default() }));
        let log = Self { reader: LogReader { folder: folder.into(), id, extent }, newest, spares: VecDeque::new() };
        log.show_end();
        log
    }

    /// Leaves the mark by which the next start can tell that nothing is missing.
    pub fn close(self) -> Result<()> {
        stop_mark::write(&self.reader.folder, &[(self.newest.first(), self.newest.end().offset)])
    }

    pub fn id(&self) -> u64 {
        self.reader.id
    }

    pub fn reader(&self) -> LogReader {
        self.reader.clone()
    }

    pub fn note(&self, name: &str) -> Result<Option<String>> {
        notes::read(&self.reader.folder.join(name))
    }

    pub fn set_note(&mut self, name: &str, text: &str) -> Result<()> {
        notes::write(&self.reader.folder.join(name), text)
    }

    pub fn last_index(&self) -> Option<u64> {
        self.newest.end().index.checked_sub(1)
    }

    /// `first` follows the last entry, unless all before it have been released.
    pub fn append(&mut self, first: u64, entries: &[EntryParts]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        if self.newest.end().index != first || self.newest.end().offset >= SEGMENT_BYTES {
            self.begin_segment(first)?;
        }
        self.newest.append(entries)?;
        self.show_end();
        Ok(())
    }

    pub fn remove_from(&mut self, index: u64) -> Result<()> {
        if self.last_index().is_none_or(|last| last < index) {
            return Ok(());
        }
        let LogReader { folder, id, extent } = &self.reader;
        let (removed, first, index) = {
            let mut extent = extent.lock();
            let index = index.max(extent.segments.keys().next().copied().unwrap_or(0));
            (extent.cuts, extent.next_index) = (extent.cuts + 1, index);
            let removed = extent.segments.split_off(&(index + 1));
            (removed, extent.segments.keys().next_back().copied().unwrap_or(index), index)
        };
        // The newest goes first, so that a crash leaves no gap.
        for path in removed.into_keys().rev().map(|first| path_of(folder, first)) {
            fs::remove_file(&path).at(&path)?;
            sync_folder(folder)?;
        }
        let end = SegmentReader::open(folder, *id, first)?.skip_to(index)?;
        self.newest = SegmentWriter::resume(folder, *id, first, end)?;
        self.show_end();
        Ok(())
    }

    /// The entries below `index` are never read again. The caller has to remember that, and say it after each start.
    pub fn release_below(&mut self, index: u64) {
        let mut extent = self.reader.extent.lock();
        extent.released_below = index;
        while extent.segments.keys().nth(1).is_some_and(|&second| second <= index)
            && let Some((first, _)) = extent.segments.pop_first()
        {
            self.spares.push_back((first, Instant::now()));
        }
    }

    /// Deletes one released segment that has not been needed. Returns how soon to call it again.
    pub fn free_a_spare(&mut self) -> Result<Option<Duration>> {
        if let Some((first, _)) = self.spares.pop_front_if(|(_, since)| since.elapsed() >= SPARE_LIFETIME) {
            let path = path_of(&self.reader.folder, first);
            fs::remove_file(&path).at(&path)?;
        }
        Ok(self.spares.front().map(|(_, since)| SPARE_LIFETIME.saturating_sub(since.elapsed())))
    }

    fn begin_segment(&mut self, first: u64) -> Result<()> {
        let LogReader { folder, id, extent } = &self.reader;
        let unused = match self.newest.end().offset {
            0 => extent.lock().segments.pop_last().map(|(empty, _)| empty),
            _ => self.spares.pop_back().map(|(spare, _)| spare),
        };
        if let Some(unused) = unused {
            let path = path_of(folder, first);
            fs::rename(path_of(folder, unused), &path).at(&path)?;
        }
        self.newest = SegmentWriter::begin(folder, *id, first)?;
        sync_folder(folder)
    }

    /// Lets readers have all that is flushed.
    fn show_end(&self) {
        let mut extent = self.reader.extent.lock();
        extent.segments.insert(self.newest.first(), self.newest.end().offset);
        extent.next_index = self.newest.end().index;
    }
}
