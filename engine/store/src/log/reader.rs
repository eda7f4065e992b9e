//! Reads flushed entries, on any thread and while the log is being written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::segment::SegmentReader;
use crate::{Error, Result};

/// Which entries the log has, and where.
#[derive(Default)]
pub(super) struct Extent {
    /// The length of each segment, by its first index.
    pub segments: BTreeMap<u64, u64>,
    pub released_below: u64,
    pub next_index: u64,
    /// Counts the times that entries have been removed from the end.
    pub cuts: u64,
}

#[derive(Clone)]
pub struct LogReader {
    pub(super) folder: Arc<Path>,
    pub(super) id: u64,
    pub(super) extent: Arc<Mutex<Extent>>,
}

impl Extent {
    /// The first segment that has some of `range`, and the part that it has.
    fn locate(&self, range: &Range<u64>) -> Option<(u64, Range<u64>)> {
        let start = range.start.max(self.released_below);
        let (&first, _) = self.segments.range(..=start).next_back().or(self.segments.first_key_value())?;
        let end = self.segments.range(first + 1..).next().map_or(self.next_index, |(&next, _)| next);
        Some((first, start.max(first)..end.min(range.end))).filter(|(_, part)| !part.is_empty())
    }
}

impl LogReader {
    /// Gives the first index that it has found, and entries from there on. It stops after the entry that reaches
    /// `max_bytes`, or sooner, and gives none only if the range has none.
    pub fn read(&self, range: Range<u64>, max_bytes: usize) -> Result<(u64, Vec<Vec<u8>>)> {
        loop {
            let extent = self.extent.lock();
            if let Some(&first) = extent.segments.keys().next()
                && (1..first).contains(&extent.released_below)
            {
                return Err(Error::Damaged(format!("{} has lost the entries before {first}", self.folder.display())));
            }
            let Some((first, part)) = extent.locate(&range) else { return Ok((range.start, Vec::new())) };
            let cuts = extent.cuts;
            drop(extent);
            let entries = self.read_from(first, part.clone(), max_bytes);
            // A read must not hold up a commit, so it takes no lock and is repeated if its file may have changed.
            let extent = self.extent.lock();
            if extent.cuts == cuts && extent.released_below <= part.start {
                return Ok((part.start, entries?));
            }
        }
    }

    pub fn disk_bytes(&self) -> u64 {
        self.extent.lock().segments.values().sum()
    }

    fn read_from(&self, first: u64, part: Range<u64>, max_bytes: usize) -> Result<Vec<Vec<u8>>> {
        let mut segment = SegmentReader::open(&self.folder, self.id, first)?;
        segment.skip_to(part.start)?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for _ in part {
            let entry = segment.next_entry()?;
            bytes += entry.len();
            entries.push(entry);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }
}
