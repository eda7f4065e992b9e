//! The placements of deep subscriptions, each first in, first out, in a scratch file that has no name.
//!
//! The file is made of pages. Each begins with the place of the next in its chain, and the free pages form a
//! chain too, so memory is needed only for the two ends of each subscription.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use hashbrown::HashMap;
use lanemq_core::{Placement, QueueId, Seq};

use crate::codec::block::{put_placement, take_placement};
use crate::codec::{Malformed, Put, Take};
use crate::{Error, Result, reclaimer};

/// Pages are small, because a million subscriptions may each have one half filled.
const PAGE: usize = 256;
const LINK: usize = size_of::<u64>();
const CONTENT: usize = PAGE - LINK;
const MAX_UNSYNCED_PAGES: usize = (4 << 20) / PAGE;

pub struct BacklogFile {
    pages: Pages,
    chains: HashMap<QueueId, Chain>,
    encoded: Vec<u8>,
    /// The last look into a chain ended here, so that the next page of a long list need not start over.
    peeked: Option<(QueueId, Seq, Position)>,
}

/// A place in a chain: `bytes`, and then the pages from `page` on.
struct Position {
    bytes: Vec<u8>,
    page: Option<u64>,
}

/// One subscription's bytes: `head`, the pages from `first` up to `last`, and `tail`.
#[derive(Default)]
struct Chain {
    head: Vec<u8>,
    /// `last` is set aside for the tail, and not written yet.
    pages: Option<(u64, u64)>,
    tail: Vec<u8>,
    count: usize,
}

fn encode(out: &mut Vec<u8>, placement: &Placement) {
    out.number(placement.seq.0);
    put_placement(out, placement, false);
}

struct Pages {
    directory: PathBuf,
    /// It is made when the first page is full.
    file: Option<File>,
    length: u64,
    first_free: Option<u64>,
    in_use: u64,
    unsynced: usize,
}

impl BacklogFile {
    pub fn new(directory: PathBuf) -> Self {
        let pages = Pages { directory, file: None, length: 0, first_free: None, in_use: 0, unsynced: 0 };
        Self { pages, chains: HashMap::new(), encoded: Vec::new(), peeked: None }
    }

    pub fn append(&mut self, placements: &[Placement]) -> Result<()> {
        for placement in placements {
            let chain = self.chains.entry(placement.queue).or_default();
            self.encoded.clear();
            encode(&mut self.encoded, placement);
            chain.count += 1;
            chain.append(&self.encoded, &mut self.pages).map_err(|error| self.pages.error(error))?;
        }
        Ok(())
    }

    /// Puts placements of one queue before all that it has.
    pub fn put_back(&mut self, placements: &[Placement]) -> Result<()> {
        let Some(first) = placements.first() else { return Ok(()) };
        self.peeked.take_if(|(queue, ..)| *queue == first.queue);
        let chain = self.chains.entry(first.queue).or_default();
        let mut bytes = Vec::new();
        for placement in placements {
            encode(&mut bytes, placement);
        }
        chain.count += placements.len();
        chain.prepend(bytes, &mut self.pages).map_err(|error| self.pages.error(error))
    }

    /// The file need not outlast a crash. But left alone, the kernel writes half a minute's pages at once, and
    /// commits wait behind them.
    pub fn sync_if_due(&mut self) -> Result<()> {
        if self.pages.unsynced >= MAX_UNSYNCED_PAGES
            && let Some(file) = &self.pages.file
        {
            file.sync_data().map_err(|error| self.pages.error(error))?;
            self.pages.unsynced = 0;
        }
        Ok(())
    }

    /// Removes the queue's first `count`, which it must have.
    pub fn take(&mut self, queue: QueueId, count: usize) -> Result<Vec<Placement>> {
        self.peeked.take_if(|(peeked, ..)| *peeked == queue);
        let chain = self.chains.entry(queue).or_default();
        let placements = chain.take(queue, count, &mut self.pages).map_err(|error| self.pages.error(error))?;
        chain.count -= count;
        if chain.count == 0 {
            self.chains.remove(&queue);
        }
        Ok(placements)
    }

    /// Returns the queue's first `count` after `after`, and removes nothing.
    pub fn peek(&mut self, queue: QueueId, after: Seq, count: usize) -> Result<Vec<Placement>> {
        let Some(chain) = self.chains.get(&queue) else { return Ok(Vec::new()) };
        let mut at = match self.peeked.take() {
            Some((peeked, seq, position)) if peeked == queue && seq <= after => position,
            _ => Position { bytes: chain.head.clone(), page: chain.pages.map(|(first, _)| first) },
        };
        let (mut placements, mut has_tail) = (Vec::new(), false);
        while placements.len() < count {
            let mut rest = Take(&at.bytes);
            let next = rest.number().and_then(|seq| take_placement(&mut rest, Seq(seq), queue));
            match (next, at.page.filter(|&page| chain.pages.is_some_and(|(_, last)| page != last))) {
                (Ok(placement), _) => {
                    at.bytes.drain(..at.bytes.len() - rest.0.len());
                    placements.extend((placement.seq > after).then_some(placement));
                }
                (Err(_), Some(page)) => {
                    let (next, content) = self.pages.read(page).map_err(|error| self.pages.error(error))?;
                    at.bytes.extend_from_slice(&content);
                    at.page = Some(next);
                }
                (Err(_), None) if has_tail => break,
                (Err(_), None) => {
                    at.bytes.extend_from_slice(&chain.tail);
                    has_tail = true;
                }
            }
        }
        // A place within the tail does not outlast an append.
        if let Some(last) = placements.last().filter(|_| !has_tail && at.page.is_some()) {
            self.peeked = Some((queue, last.seq, at));
        }
        Ok(placements)
    }
}

impl Chain {
    fn append(&mut self, mut bytes: &[u8], pages: &mut Pages) -> io::Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(CONTENT - self.tail.len()));
            self.tail.reserve_exact(CONTENT - self.tail.len());
            self.tail.extend_from_slice(now);
            bytes = later;
            if self.tail.len() == CONTENT {
                let (first, last) = self.ends(pages)?;
                let next = pages.allocate()?;
                pages.write(last, next, &self.tail)?;
                self.pages = Some((first, next));
                self.tail.clear();
            }
        }
        Ok(())
    }

    fn prepend(&mut self, mut bytes: Vec<u8>, pages: &mut Pages) -> io::Result<()> {
        bytes.extend_from_slice(&self.head);
        let (head, whole_pages) = bytes.split_at(bytes.len() % CONTENT);
        for content in whole_pages.rchunks(CONTENT) {
            let (next, last) = self.ends(pages)?;
            let first = pages.allocate()?;
            pages.write(first, next, content)?;
            self.pages = Some((first, last));
        }
        self.head = head.to_vec();
        Ok(())
    }

    /// The first page, and the one that is set aside for the tail. Without pages they are the same.
    fn ends(&self, pages: &mut Pages) -> io::Result<(u64, u64)> {
        if let Some(ends) = self.pages {
            return Ok(ends);
        }
        let page = pages.allocate()?;
        Ok((page, page))
    }

    fn take(&mut self, queue: QueueId, count: usize, pages: &mut Pages) -> io::Result<Vec<Placement>> {
        let mut placements = Vec::with_capacity(count);
        while placements.len() < count {
            let mut rest = Take(&self.head);
            let mut used = 0;
            // One that cannot be read goes on in the next page.
            while placements.len() < count
                && let Ok(seq) = rest.number()
                && let Ok(placement) = take_placement(&mut rest, Seq(seq), queue)
            {
                placements.push(placement);
                used = self.head.len() - rest.0.len();
            }
            self.head.drain(..used);
            if placements.len() < count {
                self.extend_head(pages)?;
            }
        }
        self.head.shrink_to_fit();
        Ok(placements)
    }

    fn extend_head(&mut self, pages: &mut Pages) -> io::Result<()> {
        let Some((first, last)) = self.pages else {
            if self.tail.is_empty() {
                return Err(Malformed.into());
            }
            self.head.append(&mut self.tail);
            return Ok(());
        };
        let (next, content) = pages.read(first)?;
        self.head.extend_from_slice(&content);
        self.pages = (next != last).then_some((next, last));
        pages.free(first)?;
        if self.pages.is_none() { pages.free(last) } else { Ok(()) }
    }
}

impl Pages {
    fn error(&self, error: io::Error) -> Error {
        Error::File(self.directory.join("(the unnamed file of backlogs)"), error)
    }

    fn file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile_in(&self.directory)?,
        };
        Ok(self.file.insert(file))
    }

    fn allocate(&mut self) -> io::Result<u64> {
        self.in_use += 1;
        let Some(page) = self.first_free else {
            self.length += PAGE as u64;
            return Ok(self.length - PAGE as u64);
        };
        let mut link = [0; LINK];
        self.file()?.read_exact_at(&mut link, page)?;
        self.first_free = Some(u64::from_le_bytes(link)).filter(|&next| next != page);
        Ok(page)
    }

    /// The last free page links to itself.
    fn free(&mut self, page: u64) -> io::Result<()> {
        self.in_use -= 1;
        if self.in_use == 0 {
            if let Some(file) = self.file.take() {
                reclaimer::free_gradually(file);
            }
            self.length = 0;
            self.first_free = None;
            self.unsynced = 0;
            return Ok(());
        }
        self.unsynced += 1;
        let next = self.first_free.replace(page).unwrap_or(page);
        self.file()?.write_all_at(&next.to_le_bytes(), page)
    }

    fn write(&mut self, page: u64, next: u64, content: &[u8]) -> io::Result<()> {
        self.unsynced += 1;
        self.file()?.write_all_at(&[&next.to_le_bytes(), content].concat(), page)
    }

    fn read(&mut self, page: u64) -> io::Result<(u64, [u8; CONTENT])> {
        let mut bytes = [0; PAGE];
        self.file()?.read_exact_at(&mut bytes, page)?;
        let (link, content) = bytes.first_chunk().zip(bytes.last_chunk()).ok_or(Malformed)?;
        Ok((u64::from_le_bytes(*link), *content))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn each_queue_gets_its_placements_back_in_order_and_pages_are_used_again() {
        let (scratch, random) = (tempfile::tempdir().unwrap(), &mut SmallRng::seed_from_u64(1));
        let mut file = BacklogFile::new(scratch.path().into());
        let (mut expected, mut seq, mut max_in_use) = (vec![VecDeque::new(); 5], 0, 0);
        let mut listed = Seq(0);
        for _ in 0..3000 {
            let queue = random.random_range(0..5);
            if random.random() {
                for _ in 0..random.random_range(0..60) {
                    seq += random.random_range(1..100_000);
                    let ids = random.random_ratio(1, 50).then(|| vec![u32::MAX; random.random_range(0..200)].into());
                    let (seq, queue_id) = (Seq(seq), QueueId(queue as u64));
                    let placement = Placement { seq, queue: queue_id, subscription_ids: ids, ..Placement::default() };
                    file.append(std::slice::from_ref(&placement)).unwrap();
                    expected[queue].push_back(placement);
                }
            } else {
                let count = random.random_range(0..70).min(expected[queue].len());
                let first: Vec<_> = expected[queue].drain(..count).collect();
                assert_eq!(file.take(QueueId(queue as u64), count).unwrap(), first);
                let unsettled = &first[random.random_range(0..=count)..];
                file.put_back(unsettled).unwrap();
                unsettled.iter().rev().for_each(|placement| expected[queue].push_front(placement.clone()));
            }
            // The list of the first queue is read a page at a time, while the queue changes under it.
            let page: Vec<_> = expected[0].iter().filter(|each| each.seq > listed).take(7).cloned().collect();
            assert_eq!(file.peek(QueueId(0), listed, 7).unwrap(), page);
            listed = page.last().map_or(Seq(0), |last| last.seq);
            max_in_use = file.pages.in_use.max(max_in_use);
            assert!(file.pages.length <= (max_in_use + 2) * PAGE as u64);
        }
        for (queue, rest) in (0..).zip(expected) {
            assert_eq!(file.take(QueueId(queue), rest.len()).unwrap(), Vec::from(rest));
        }
        assert!(file.chains.is_empty() && file.pages.file.is_none());
    }
}
