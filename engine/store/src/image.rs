//! The whole state at one moment, as a stream: a backup, or a snapshot for another node.
//!
//! After a line that names the format come chunks: four bytes of length, eight of a checksum that
//! carries on from the last, and entries of a keyspace's number, a key and a value. An empty chunk
//! ends the image.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fjall::Readable;
use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::codec::{Malformed, Put, Take};
use crate::directory::FORMAT;
use crate::error::At;
use crate::keyspaces::Keyspaces;
use crate::{Error, Result};

const FIRST_LINE: &str = "lanemq image of data format ";
const CHUNK_BYTES: usize = 1 << 20;
/// A chunk ends with the entry that fills it, which may hold the largest message.
const MAX_CHUNK_BYTES: u32 = 1 << 30;

/// Takes images of a store from any thread. They end with the store, so none keeps its files open.
#[derive(Clone)]
pub struct Images {
    open: Arc<Mutex<Option<Open>>>,
    stored_bytes: Arc<AtomicU64>,
    /// When a compaction ends, fjall shows snapshots the part of a batch that it has applied so far.
    committing: Arc<Mutex<()>>,
}

struct Open {
    keyspaces: Keyspaces,
    unread: Slab<VecDeque<(u64, fjall::Iter)>>,
}

pub struct Image {
    images: Images,
    key: usize,
    /// `None` before the first chunk.
    checksum: Option<u64>,
    has_ended: bool,
    /// For `Read`: what is left of the last chunk.
    rest: VecDeque<u8>,
}

impl Images {
    pub(crate) fn new(keyspaces: Keyspaces) -> Self {
        let open = Arc::new(Mutex::new(Some(Open { keyspaces, unread: Slab::new() })));
        Self { open, stored_bytes: Arc::default(), committing: Arc::default() }
    }

    /// No image begins while the guard lives.
    pub(crate) fn lock_commits(&self) -> MutexGuard<'_, ()> {
        self.committing.lock()
    }

    pub(crate) fn close(&self) {
        self.open.lock().take();
    }

    /// This is about the size of an image.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes.load(Relaxed)
    }

    pub(crate) fn set_stored_bytes(&self, bytes: u64) {
        self.stored_bytes.store(bytes, Relaxed);
    }

    /// The space of what is removed meanwhile comes back only once the image is dropped.
    pub fn take(&self) -> Result<Image> {
        let mut open = self.open.lock();
        let Open { keyspaces, unread } = open.as_mut().ok_or(Error::Closed)?;
        let snapshot = {
            let _between_commits = self.lock_commits();
            keyspaces.database.snapshot()
        };
        let key = unread.insert((0..).zip(keyspaces.all().map(|keyspace| snapshot.iter(keyspace))).collect());
        Ok(Image { images: self.clone(), key, checksum: None, has_ended: false, rest: VecDeque::new() })
    }
}

impl Image {
    /// It reads from the disk.
    pub fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut open = self.images.open.lock();
        let Open { keyspaces, unread } = open.as_mut().ok_or(Error::Closed)?;
        let (unread, mut entries) = (&mut unread[self.key], Vec::new());
        while entries.len() < CHUNK_BYTES
            && let Some((keyspace, items)) = unread.front_mut()
        {
            match items
                .next()
                .map(|item| item.into_inner())
                .transpose()
                .at(keyspaces.all()[*keyspace as usize].path())?
            {
                Some((key, value)) => {
                    entries.number(*keyspace);
                    entries.bytes(&key);
                    entries.bytes(&value);
                }
                None => {
                    unread.pop_front();
                }
            }
        }
        let first_line = if self.checksum.is_none() { format!("{FIRST_LINE}{FORMAT}\n") } else { String::new() };
        let checksum = self.checksum.insert(xxh3_64_with_seed(&entries, self.checksum.unwrap_or(0)));
        self.has_ended = entries.is_empty();
        Ok(Some(
            [first_line.as_bytes(), &(entries.len() as u32).to_be_bytes(), &checksum.to_be_bytes(), &entries].concat(),
        ))
    }
}

impl Read for Image {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.rest.is_empty() {
            self.rest = self.next_chunk()?.unwrap_or_default().into();
        }
        self.rest.read(buffer)
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Some(open) = self.images.open.lock().as_mut() {
            open.unread.remove(self.key);
        }
    }
}

/// Fills empty keyspaces from an image.
pub(crate) fn import(image: impl Read, keyspaces: &Keyspaces) -> Result<()> {
    let mut image = BufReader::new(image);
    check_first_line(&mut image)?;
    let all = keyspaces.all();
    let mut ingestions =
        all.iter().map(|keyspace| keyspace.start_ingestion().at(keyspace.path())).collect::<Result<Vec<_>>>()?;
    let (mut checksum, mut last) = (0, (0, Vec::new()));
    while let Some(entries) = read_chunk(&mut image, &mut checksum)? {
        let take = &mut Take(&entries);
        while !take.is_empty() {
            let (keyspace, key, value) = (take.small::<usize>()?, take.bytes()?, take.bytes()?);
            // fjall would panic on a key that is empty, too long or out of order.
            if !(1..=u16::MAX.into()).contains(&key.len()) || (keyspace, key) <= (last.0, &last.1[..]) {
                return Err(Malformed.into());
            }
            last = (keyspace, key.into());
            ingestions.get_mut(keyspace).ok_or(Malformed)?.write(key, value).at(all[keyspace].path())?;
        }
    }
    for (ingestion, keyspace) in ingestions.into_iter().zip(all) {
        ingestion.finish().at(keyspace.path())?;
    }
    Ok(())
}

/// Reads an image to its end, to see that it is whole.
pub fn check(image: impl Read) -> Result<()> {
    let (mut image, mut checksum) = (BufReader::new(image), 0);
    check_first_line(&mut image)?;
    while read_chunk(&mut image, &mut checksum)?.is_some() {}
    Ok(())
}

fn check_first_line(image: &mut impl BufRead) -> Result<()> {
    let mut line = Vec::new();
    image.take(64).read_until(b'\n', &mut line)?;
    match String::from_utf8_lossy(&line).strip_prefix(FIRST_LINE).and_then(|version| version.trim().parse().ok()) {
        Some(1..=FORMAT) => Ok(()),
        Some(version) if version > FORMAT => Err(Error::Newer(version)),
        _ => Err(Error::BadImage("is not one that lanemq has written; if it is compressed, unpack it first")),
    }
}

fn read_chunk(image: &mut impl Read, checksum: &mut u64) -> Result<Option<Vec<u8>>> {
    let (mut length, mut expected, mut entries) = ([0; 4], [0; 8], Vec::new());
    match image.read_exact(&mut length).and_then(|()| image.read_exact(&mut expected)) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(Error::BadImage("is cut short")),
        result => result?,
    }
    let length = u32::from_be_bytes(length);
    image.take(length.min(MAX_CHUNK_BYTES).into()).read_to_end(&mut entries)?;
    *checksum = xxh3_64_with_seed(&entries, *checksum);
    if entries.len() != length as usize || checksum.to_be_bytes() != expected {
        return Err(Error::BadImage("is damaged or cut short"));
    }
    Ok(if entries.is_empty() { None } else { Some(entries) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_is_asked_for_in_the_middle_of_a_batch_holds_all_of_it() {
        let scratch = tempfile::tempdir().unwrap();
        let keyspaces = Keyspaces::create(scratch.path()).unwrap();
        let images = Images::new(keyspaces.clone());
        let mut image = std::thread::scope(|threads| {
            let batch = images.lock_commits();
            keyspaces.state.insert("a", "first half").unwrap();
            let taking = threads.spawn(|| images.take().unwrap());
            while !images.open.is_locked() && !taking.is_finished() {
                std::thread::yield_now();
            }
            keyspaces.state.insert("b", "second half").unwrap();
            drop(batch);
            taking.join().unwrap()
        });
        assert!(image.next_chunk().unwrap().unwrap().ends_with(b"second half"));
    }
}
