//! One file of the log: entries with consecutive indexes, each behind a header. Its name is its first index.
//!
//! A file may have been used before, so entries with lower indexes may follow its last one.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3Default;

use crate::error::At;
use crate::{Error, Result};

pub const EXTENSION: &str = "log";
const HEADER_BYTES: usize = 32;
/// The checksum ends the header, and covers the rest of it and the entry.
const CHECKED_BYTES: usize = 24;

/// An entry's bytes come in two parts, so that a large one need not be copied behind its first few.
pub type EntryParts<'a> = [&'a [u8]; 2];

pub fn path_of(folder: &Path, first: u64) -> PathBuf {
    folder.join(format!("{first}.{EXTENSION}"))
}

#[derive(PartialEq, Eq)]
struct Header {
    /// The member's id. It is random, so it marks where headers are among unreadable bytes.
    id: u64,
    index: u64,
    /// So many entries came before it in the same flush.
    place: u32,
    length: u32,
    checksum: u64,
}

impl Header {
    fn new(id: u64, index: u64, place: u32, parts: EntryParts) -> io::Result<Self> {
        let length = (parts[0].len() + parts[1].len()).try_into().map_err(io::Error::other)?;
        let mut header = Self { id, index, place, length, checksum: 0 };
        let mut hasher = Xxh3Default::new();
        for part in [&header.encode()[..CHECKED_BYTES], parts[0], parts[1]] {
            hasher.update(part);
        }
        header.checksum = hasher.digest();
        Ok(header)
    }

    fn encode(&self) -> [u8; HEADER_BYTES] {
        let words = [self.id, self.index, u64::from(self.place) << 32 | u64::from(self.length), self.checksum];
        std::array::from_fn(|at| words[at / 8].to_be_bytes()[at % 8])
    }

    fn decode(bytes: &[u8; HEADER_BYTES]) -> Self {
        let [id, index, sizes, checksum] = std::array::from_fn(|word| u64::from_be_bytes(bytes.as_chunks().0[word]));
        Self { id, index, place: (sizes >> 32) as u32, length: sizes as u32, checksum }
    }

    fn fits(&self, entry: &[u8]) -> bool {
        Self::new(self.id, self.index, self.place, [entry, &[]]).is_ok_and(|header| header == *self)
    }
}

/// A place between two entries of a segment.
#[derive(Clone, Copy)]
pub struct Position {
    pub index: u64,
    pub offset: u64,
}

impl Position {
    fn advance(&mut self, header: &Header) {
        self.index += 1;
        self.offset += HEADER_BYTES as u64 + u64::from(header.length);
    }
}

pub struct SegmentReader {
    file: BufReader<File>,
    path: PathBuf,
    file_length: u64,
    id: u64,
    position: Position,
}

impl SegmentReader {
    pub fn open(folder: &Path, id: u64, first: u64) -> Result<Self> {
        let path = path_of(folder, first);
        let file = File::open(&path).at(&path)?;
        let file_length = file.metadata().at(&path)?.len();
        Ok(Self { file: BufReader::new(file), path, file_length, id, position: Position { index: first, offset: 0 } })
    }

    pub fn skip_to(&mut self, index: u64) -> Result<Position> {
        while self.position.index < index {
            let header = self.next_header().at(&self.path)?.ok_or_else(|| self.damage())?;
            self.file.seek_relative(header.length.into()).at(&self.path)?;
            self.position.advance(&header);
        }
        Ok(self.position)
    }

    /// Call it only for an entry that is known to have been written.
    pub fn next_entry(&mut self) -> Result<Vec<u8>> {
        self.next_whole_entry().at(&self.path)?.ok_or_else(|| self.damage())
    }

    /// Finds the end of the newest segment. Only its last flush may be incomplete.
    pub fn find_end(mut self) -> Result<Position> {
        while self.next_whole_entry().at(&self.path)?.is_some() {}
        let mut rest = Vec::new();
        self.file.seek(SeekFrom::Start(self.position.offset)).at(&self.path)?;
        self.file.read_to_end(&mut rest).at(&self.path)?;
        let mut is_torn = false;
        for start in memchr::memmem::find_iter(&rest, &self.id.to_be_bytes()) {
            let Some((header, after)) = rest[start..].split_first_chunk() else { break };
            let header = Header::decode(header);
            is_torn |= header.index >= self.position.index;
            if header.index.saturating_sub(header.place.into()) > self.position.index
                && after.get(..header.length as usize).is_some_and(|entry| header.fits(entry))
            {
                return Err(self.damage());
            }
        }
        if is_torn {
            crate::journal_check::warn_of_torn_write(&self.path);
        }
        Ok(self.position)
    }

    fn next_header(&mut self) -> io::Result<Option<Header>> {
        let Some(left) = self.file_length.checked_sub(self.position.offset + HEADER_BYTES as u64) else {
            return Ok(None);
        };
        let mut bytes = [0; HEADER_BYTES];
        self.file.read_exact(&mut bytes)?;
        let header = Header::decode(&bytes);
        let is_next = header.id == self.id && header.index == self.position.index && u64::from(header.length) <= left;
        Ok(is_next.then_some(header))
    }

    fn next_whole_entry(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(header) = self.next_header()? else { return Ok(None) };
        let mut entry = vec![0; header.length as usize];
        self.file.read_exact(&mut entry)?;
        if !header.fits(&entry) {
            return Ok(None);
        }
        self.position.advance(&header);
        Ok(Some(entry))
    }

    fn damage(&self) -> Error {
        Error::Damaged(format!("{} is unreadable at byte {}", self.path.display(), self.position.offset))
    }
}

pub struct SegmentWriter {
    file: BufWriter<File>,
    path: PathBuf,
    id: u64,
    first: u64,
    end: Position,
}

impl SegmentWriter {
    /// Begins a segment. If its file is there already, that is written over.
    pub fn begin(folder: &Path, id: u64, first: u64) -> Result<Self> {
        let path = path_of(folder, first);
        let file = File::options().write(true).create(true).truncate(false).open(&path).at(&path)?;
        Ok(Self { file: BufWriter::new(file), path, id, first, end: Position { index: first, offset: 0 } })
    }

    /// Goes on at `end`. What follows is cut off, because it could later pass for the next entry.
    pub fn resume(folder: &Path, id: u64, first: u64, end: Position) -> Result<Self> {
        let mut writer = Self { end, ..Self::begin(folder, id, first)? };
        let file = writer.file.get_mut();
        file.set_len(end.offset).and_then(|()| file.sync_all()).at(&writer.path)?;
        file.seek(SeekFrom::End(0)).at(&writer.path)?;
        Ok(writer)
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn end(&self) -> Position {
        self.end
    }

    /// Returns once the entries are flushed.
    pub fn append(&mut self, entries: &[EntryParts]) -> Result<()> {
        for (place, &parts) in (0..).zip(entries) {
            let header = Header::new(self.id, self.end.index, place, parts).at(&self.path)?;
            for part in [&header.encode()[..], parts[0], parts[1]] {
                self.file.write_all(part).at(&self.path)?;
            }
            self.end.advance(&header);
        }
        self.file.flush().and_then(|()| self.file.get_ref().sync_data()).at(&self.path)
    }
}
