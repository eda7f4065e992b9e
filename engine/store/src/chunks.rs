//! Lane numbers and dedup ids. There may be one per message, too many for a key each, so a commit
//! appends them as one chunk.

use std::collections::BTreeSet;

use fjall::OwnedWriteBatch;
use hashbrown::HashMap;
use lanemq_core::{LaneNumber, Name, QueueId, SeenId, Seq, Time};

use crate::Result;
use crate::codec::Take;
use crate::codec::batch::{put_number, put_seen, take_number, take_seen};
use crate::keyspaces::{Keyspaces, Section, number_in};

const CHUNK_BYTES: usize = 64 << 10;
/// The numbers are folded to the latest per lane when they have grown by this much, or doubled.
const FOLD_AFTER_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Numbers {
    open: Vec<u8>,
    /// The chunks on disk are numbered from `oldest` up to `next`.
    oldest: u64,
    next: u64,
    bytes: usize,
    folded_bytes: usize,
}

impl Numbers {
    pub fn add(&mut self, number: &LaneNumber) {
        put_number(&mut self.open, number);
    }

    pub fn write(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch) {
        if !self.open.is_empty() {
            self.bytes += self.open.len();
            write.insert(&spaces.state, Section::Numbers.key(self.next), std::mem::take(&mut self.open));
            self.next += 1;
        }
    }

    /// The latest of each lane that is not forgotten, oldest first.
    pub fn load(&mut self, spaces: &Keyspaces) -> Result<Vec<LaneNumber>> {
        let mut latest: HashMap<(QueueId, Name), (u64, Seq)> = HashMap::new();
        let mut oldest = None;
        self.bytes = 0;
        for item in spaces.state.range(Section::Numbers.key(self.oldest)..Section::Numbers.key(u64::MAX)) {
            let (key, chunk) = item.into_inner()?;
            self.oldest = *oldest.get_or_insert(number_in(&key)?);
            self.next = number_in(&key)? + 1;
            self.bytes += chunk.len();
            let take = &mut Take(&chunk);
            while !take.is_empty() {
                let LaneNumber { queue, group, number, as_of } = take_number(take)?;
                match number {
                    0 => latest.remove(&(queue, group)),
                    _ => latest.insert((queue, group), (number, as_of)),
                };
            }
        }
        let numbers =
            latest.into_iter().map(|((queue, group), (number, as_of))| LaneNumber { queue, group, number, as_of });
        let mut numbers: Vec<_> = numbers.collect();
        numbers.sort_unstable_by(|a, b| (a.as_of, a.queue, &a.group).cmp(&(b.as_of, b.queue, &b.group)));
        Ok(numbers)
    }

    pub fn fold_if_due(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch) -> Result<()> {
        if self.bytes < self.folded_bytes + self.folded_bytes.max(FOLD_AFTER_BYTES) {
            return Ok(());
        }
        let numbers = self.load(spaces)?;
        (self.oldest..self.next).for_each(|chunk| write.remove(&spaces.state, Section::Numbers.key(chunk)));
        (self.oldest, self.bytes) = (self.next, 0);
        for number in &numbers {
            self.add(number);
            if self.open.len() >= CHUNK_BYTES {
                self.write(spaces, write);
            }
        }
        self.write(spaces, write);
        self.folded_bytes = self.bytes;
        Ok(())
    }
}

#[derive(Default)]
pub struct SeenIds {
    open: Vec<u8>,
    open_until: Time,
    next: u64,
    /// Each chunk, by when its last id lapses.
    chunks: BTreeSet<(Time, u64)>,
}

impl SeenIds {
    pub fn add(&mut self, seen: &SeenId) {
        put_seen(&mut self.open, seen);
        self.open_until = self.open_until.max(seen.until);
    }

    pub fn write(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch) {
        if !self.open.is_empty() {
            write.insert(&spaces.state, Section::Seen.key(self.next), std::mem::take(&mut self.open));
            self.chunks.insert((std::mem::take(&mut self.open_until), self.next));
            self.next += 1;
        }
    }

    pub fn load(&mut self, spaces: &Keyspaces, mut visit: impl FnMut(SeenId)) -> Result<()> {
        for item in spaces.state.prefix([Section::Seen as u8]) {
            let (key, chunk) = item.into_inner()?;
            let (take, mut until) = (&mut Take(&chunk), Time::ZERO);
            while !take.is_empty() {
                let seen = take_seen(take)?;
                until = until.max(seen.until);
                visit(seen);
            }
            self.chunks.insert((until, number_in(&key)?));
            self.next = number_in(&key)? + 1;
        }
        Ok(())
    }

    pub fn forget_lapsed(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch, now: Time) {
        let current = self.chunks.split_off(&(now, 0));
        for (_, chunk) in std::mem::replace(&mut self.chunks, current) {
            write.remove(&spaces.state, Section::Seen.key(chunk));
        }
    }
}
