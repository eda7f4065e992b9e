//! Stores lane numbers and dedup ids in chunks.
//!
//! There may be one for each message, which is too many for a key each.

use std::collections::BTreeSet;

use fjall::OwnedWriteBatch;
use hashbrown::HashMap;
use lanemq_core::{LaneNumber, Name, QueueId, SeenId, Time, lane_key};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::Result;
use crate::codec::Take;
use crate::codec::batch::{put_number, put_seen, take_number, take_seen};
use crate::keyspaces::{Keyspaces, Section, number_in};

/// A step of a fold is small, because commits wait meanwhile.
const MIN_FOLD_STEP_BYTES: usize = 512 << 10;
const MAX_FOLD_STEP_BYTES: usize = 4 << 20;
/// A fold reads each chunk twice. It must outrun the commits, or the chunks pile up and their compactions halt commits.
const FOLD_BYTES_PER_BYTE_WRITTEN: usize = 4;
/// fjall reads a value whole, also on its way to the keys beside it, so a large commit makes several chunks.
const MAX_CHUNK_BYTES: usize = 64 << 10;
/// The numbers are folded to the latest per lane when they have grown by this much, or doubled.
const FOLD_AFTER_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct LaneNumbers {
    /// The chunks of the commit that is being put together.
    unwritten: Vec<Vec<u8>>,
    /// The chunks on disk are numbered from `oldest` up to `next`.
    oldest: u64,
    next: u64,
    bytes: usize,
    folded_bytes: usize,
    bytes_since_fold_step: usize,
    fold: Option<Fold>,
}

/// Goes through the chunks before `end` twice, from the oldest: to find each lane's latest record, and then to
/// drop all others. In that order a record that forgets a lane outlasts those that it overrules.
struct Fold {
    end: u64,
    next: u64,
    is_dropping: bool,
    /// Maps a lane's hash to the place of its latest record among all, unless that record forgets the lane.
    latest: HashMap<u128, u64>,
    records: u64,
    first_kept: Option<u64>,
    kept_bytes: usize,
}

impl Fold {
    /// Adds the chunk's records that stay to `kept`.
    fn visit(&mut self, chunk: &[u8], kept: &mut Vec<u8>) -> Result<()> {
        let take = &mut Take(chunk);
        while !take.is_empty() {
            let number = take_number(take)?;
            let lane = xxh3_128_with_seed(lane_key(&number.group).as_bytes(), number.queue.0);
            self.records += 1;
            if self.is_dropping {
                if self.latest.get(&lane) == Some(&self.records) {
                    put_number(kept, &number);
                }
            } else if number.number == 0 {
                self.latest.remove(&lane);
            } else {
                self.latest.insert(lane, self.records);
            }
        }
        Ok(())
    }
}

impl LaneNumbers {
    pub fn add(&mut self, number: &LaneNumber) {
        if self.unwritten.last().is_none_or(|chunk| chunk.len() >= MAX_CHUNK_BYTES) {
            self.unwritten.push(Vec::new());
        }
        if let Some(chunk) = self.unwritten.last_mut() {
            put_number(chunk, number);
        }
    }

    pub fn write(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch) {
        for chunk in self.unwritten.drain(..) {
            self.bytes += chunk.len();
            self.bytes_since_fold_step += chunk.len();
            write.insert(&keyspaces.state, Section::Numbers.key(self.next), chunk);
            self.next += 1;
        }
    }

    /// Gives the latest number of each lane that is not forgotten, with the oldest first.
    pub fn load(&mut self, keyspaces: &Keyspaces) -> Result<Vec<LaneNumber>> {
        let mut latest: HashMap<(QueueId, Name), LaneNumber> = HashMap::new();
        let mut oldest = None;
        self.bytes = 0;
        for item in keyspaces.state.range(Section::Numbers.key(self.oldest)..Section::Numbers.key(u64::MAX)) {
            let (key, chunk) = item.into_inner()?;
            self.oldest = *oldest.get_or_insert(number_in(&key)?);
            self.next = number_in(&key)? + 1;
            self.bytes += chunk.len();
            let take = &mut Take(&chunk);
            while !take.is_empty() {
                let number = take_number(take)?;
                let lane = (number.queue, lane_key(&number.group).into_owned());
                match number.number {
                    0 => latest.remove(&lane),
                    _ => latest.insert(lane, number),
                };
            }
        }
        let mut numbers: Vec<_> = latest.into_values().collect();
        numbers.sort_unstable_by(|a, b| (a.as_of, a.queue, &a.group).cmp(&(b.as_of, b.queue, &b.group)));
        Ok(numbers)
    }

    /// Takes one step, if a fold is due or under way. True if there are more.
    pub fn fold_if_due(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch) -> Result<bool> {
        let written = std::mem::take(&mut self.bytes_since_fold_step);
        let step_bytes = (FOLD_BYTES_PER_BYTE_WRITTEN * written).clamp(MIN_FOLD_STEP_BYTES, MAX_FOLD_STEP_BYTES);
        if self.fold.is_none() && self.bytes < self.folded_bytes + self.folded_bytes.max(FOLD_AFTER_BYTES) {
            return Ok(false);
        }
        let fold = self.fold.get_or_insert_with(|| Fold {
            end: self.next,
            next: self.oldest,
            is_dropping: false,
            latest: HashMap::new(),
            records: 0,
            first_kept: None,
            kept_bytes: 0,
        });
        let mut chunks = keyspaces.state.range(Section::Numbers.key(fold.next)..Section::Numbers.key(fold.end));
        let (mut visited, mut bytes, mut kept) = (Vec::new(), 0, Vec::new());
        while bytes < step_bytes
            && let Some(item) = chunks.next()
        {
            let (key, chunk) = item.into_inner()?;
            fold.visit(&chunk, &mut kept)?;
            // Each is a key to delete, so a small one counts for more than its bytes.
            bytes += chunk.len().max(512);
            visited.push((number_in(&key)?, chunk.len()));
        }
        fold.next = visited.last().map_or(fold.end, |(last, _)| last + 1);
        if fold.is_dropping {
            self.bytes = self.bytes + kept.len() - visited.iter().map(|(_, length)| length).sum::<usize>();
            fold.kept_bytes += kept.len();
            if let Some((last, _)) = visited.pop_if(|_| !kept.is_empty()) {
                fold.first_kept.get_or_insert(last);
                write.insert(&keyspaces.state, Section::Numbers.key(last), kept);
            }
            for (chunk, _) in visited {
                write.remove(&keyspaces.state, Section::Numbers.key(chunk));
            }
        }
        if fold.next < fold.end {
            return Ok(true);
        }
        if !fold.is_dropping {
            fold.is_dropping = true;
            fold.next = self.oldest;
            fold.records = 0;
            return Ok(true);
        }
        self.oldest = fold.first_kept.unwrap_or(fold.end);
        self.folded_bytes = fold.kept_bytes;
        self.fold = None;
        Ok(false)
    }
}

#[derive(Default)]
pub struct SeenIds {
    open: Vec<u8>,
    open_until: Time,
    next: u64,
    /// The chunks are ordered by when their last id expires.
    chunks: BTreeSet<(Time, u64)>,
}

impl SeenIds {
    pub fn add(&mut self, seen: &SeenId) {
        put_seen(&mut self.open, seen);
        self.open_until = self.open_until.max(seen.until);
    }

    pub fn write(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch) {
        if !self.open.is_empty() {
            write.insert(&keyspaces.state, Section::Seen.key(self.next), std::mem::take(&mut self.open));
            self.chunks.insert((std::mem::take(&mut self.open_until), self.next));
            self.next += 1;
        }
    }

    pub fn load(&mut self, keyspaces: &Keyspaces, mut visit: impl FnMut(SeenId)) -> Result<()> {
        for item in keyspaces.state.prefix([Section::Seen as u8]) {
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

    pub fn delete_expired(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch, now: Time) {
        let current = self.chunks.split_off(&(now, 0));
        for (_, chunk) in std::mem::replace(&mut self.chunks, current) {
            write.remove(&keyspaces.state, Section::Seen.key(chunk));
        }
    }
}
