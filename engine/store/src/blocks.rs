//! Tracks which messages each block still holds, and makes the writes that follow from adding and removing some.
//!
//! Only the blocks that were changed lately are in memory, so a backlog at rest costs none here.

use std::collections::{BTreeMap, BTreeSet};

use fjall::{OwnedWriteBatch, Slice};
use lanemq_core::{Envelope, Placement, Seq};

use crate::codec::Malformed;
use crate::codec::block::{Builder, Envelopes, each_placement};
use crate::error::At;
use crate::keyspaces::{Keyspaces, Section, SectionScan, find_block, get, number_in};
use crate::{Error, Result};

const MAX_BLOCK_BYTES: usize = 64 << 10;
/// A smaller block is written again with the next commit's messages, so that a trickle does not
/// cost a block per message.
const SMALL_BLOCK_BYTES: usize = 2 << 10;
/// So many builders are used again, because one that grows from nothing copies its block twice over.
const MAX_SPARE_BUILDERS: usize = 4;
/// Commits wait while blocks are rewritten, so it is done this many bytes at a time.
const SHRINK_STEP_BYTES: u32 = 512 << 10;
/// Past this the blocks in memory are forgotten, and read again when they next change.
const MAX_MEMORY: usize = 4 << 20;

#[derive(Default)]
struct Block {
    /// A bit for each `Seq` from the block's first.
    live: Vec<u8>,
    live_count: u32,
    /// The same for the members that have become dispatchable since they were stored.
    dispatchable: Vec<u8>,
    count: u32,
    /// What is on disk: the members, their bytes, and whether there are bits for them.
    stored_count: u32,
    bytes: u32,
    has_bits_stored: bool,
}

/// What is stored about a block beside its envelopes.
struct StoredBlock {
    first: Seq,
    index: Slice,
    /// `None` while all of its messages are there.
    live: Option<Slice>,
    dispatchable: Option<Slice>,
}

impl Block {
    /// `visit` is shown the messages that are still there.
    fn parse(stored: StoredBlock, mut visit: impl FnMut(&Placement)) -> Result<Self> {
        let StoredBlock { first, index, live: bits, dispatchable } = stored;
        let (bytes, index) = index.split_first_chunk().ok_or(Malformed)?;
        let mut block = Self {
            bytes: u32::from_be_bytes(*bytes),
            has_bits_stored: bits.is_some(),
            dispatchable: dispatchable.map(|bits| bits.to_vec()).unwrap_or_default(),
            ..Self::default()
        };
        each_placement(first, index, |mut placement| {
            let offset = placement.seq.0 - first.0;
            placement.is_dispatchable |= has_bit(&block.dispatchable, offset);
            block.count += 1;
            if bits.as_ref().is_none_or(|bits| has_bit(bits, offset)) {
                block.set(offset);
                visit(&placement);
            }
        })?;
        block.stored_count = block.count;
        Ok(block)
    }

    fn memory(&self) -> usize {
        2 * size_of::<Self>() + self.live.capacity() + self.dispatchable.capacity()
    }

    fn set(&mut self, offset: u64) {
        set_bit(&mut self.live, offset);
        self.live_count += 1;
    }

    fn clear(&mut self, offset: u64) {
        if has_bit(&self.live, offset) {
            self.live[offset as usize / 8] &= !(1 << (offset % 8));
            self.live_count -= 1;
        }
    }

    fn is_sparse(&self) -> bool {
        self.live_count * 4 <= self.count && self.bytes as usize >= SMALL_BLOCK_BYTES
    }
}

fn set_bit(bits: &mut Vec<u8>, offset: u64) {
    let byte = offset as usize / 8;
    bits.resize(bits.len().max(byte + 1), 0);
    bits[byte] |= 1 << (offset % 8);
}

fn has_bit(bits: &[u8], offset: u64) -> bool {
    bits.get(offset as usize / 8).is_some_and(|byte| byte >> (offset % 8) & 1 == 1)
}

#[derive(Default)]
pub struct Blocks {
    blocks: BTreeMap<Seq, Block>,
    /// What has been added to `blocks` since it was last emptied.
    memory: usize,
    /// The bytes of all blocks on disk.
    pub bytes: u64,
    /// The blocks that this commit adds to. Between commits it holds at most one, to be continued.
    building: Vec<Builder>,
    spare: Vec<Builder>,
    changed: BTreeSet<Seq>,
    with_new_dispatchable: BTreeSet<Seq>,
    /// Blocks that have become sparse since the last round of maintenance, and those that have stayed so.
    newly_sparse: BTreeSet<Seq>,
    sparse: BTreeSet<Seq>,
}

impl Blocks {
    pub fn load(&mut self, keyspaces: &Keyspaces, mut visit: impl FnMut(&Placement)) -> Result<()> {
        let mut live = SectionScan::new(&keyspaces.state, Section::Live)?;
        let mut dispatchable = SectionScan::new(&keyspaces.state, Section::Dispatchable)?;
        for item in keyspaces.index.iter() {
            let (key, index) = item.into_inner().at(keyspaces.index.path())?;
            let first = Seq(number_in(&key).at(keyspaces.index.path())?);
            let stored =
                StoredBlock { first, index, live: live.get(first.0)?, dispatchable: dispatchable.get(first.0)? };
            let block = Block::parse(stored, &mut visit).at(keyspaces.index.path())?;
            self.bytes += u64::from(block.bytes);
            if block.is_sparse() {
                self.newly_sparse.insert(first);
            }
        }
        Ok(())
    }

    /// The only block that could hold `seq`, with its first `Seq`.
    fn find(&mut self, keyspaces: &Keyspaces, seq: Seq) -> Result<Option<(Seq, &mut Block)>> {
        let holds_it = |(first, block): (&Seq, &Block)| has_bit(&block.live, seq.0 - first.0);
        if !self.blocks.range(..=seq).next_back().is_some_and(holds_it)
            && let Some((first, index)) = find_block(&keyspaces.index, seq)?
            && !self.blocks.contains_key(&first)
        {
            let live = get(&keyspaces.state, Section::Live.key(first.0))?;
            let dispatchable = get(&keyspaces.state, Section::Dispatchable.key(first.0))?;
            let block =
                Block::parse(StoredBlock { first, index, live, dispatchable }, |_| {}).at(keyspaces.index.path())?;
            self.memory += block.memory();
            self.blocks.insert(first, block);
        }
        Ok(self.blocks.range_mut(..=seq).next_back().map(|(first, block)| (*first, block)))
    }

    /// `is_repeat` says that the last one added had this very envelope.
    pub fn add(&mut self, placement: &Placement, envelope: &Envelope, is_repeat: bool) {
        let fits = |block: &Builder| {
            // Numbers that are not stored leave gaps, and each gap costs a bit of memory.
            let widest = (1024 + 64 * block.count as u64).min(u16::MAX.into());
            placement.seq.0 - block.first.0 <= widest
                && block.index.len() < MAX_BLOCK_BYTES
                && (is_repeat || block.envelopes.len() + envelope.payload.len() < MAX_BLOCK_BYTES)
        };
        if !self.building.last().is_some_and(fits) {
            let mut builder = self.spare.pop().unwrap_or_else(|| Builder::new(placement.seq));
            builder.first = placement.seq;
            self.building.push(builder);
            self.blocks.insert(placement.seq, Block::default());
        }
        if let (Some(builder), Some(mut block)) = (self.building.last_mut(), self.blocks.last_entry()) {
            builder.push(placement, envelope, is_repeat);
            block.get_mut().count += 1;
            block.get_mut().set(placement.seq.0 - builder.first.0);
        }
    }

    pub fn make_dispatchable(&mut self, keyspaces: &Keyspaces, seq: Seq) -> Result<()> {
        if let Some((first, block)) = self.find(keyspaces, seq)?
            && has_bit(&block.live, seq.0 - first.0)
        {
            set_bit(&mut block.dispatchable, seq.0 - first.0);
            self.with_new_dispatchable.insert(first);
        }
        Ok(())
    }

    /// Call it after the commit's last `add`.
    pub fn remove(&mut self, keyspaces: &Keyspaces, seqs: &mut [Seq]) -> Result<()> {
        seqs.sort_unstable();
        let mut rest = &seqs[..];
        while let Some((&newest, older)) = rest.split_last() {
            let Some((first, block)) =
                self.find(keyspaces, newest)?.filter(|(first, block)| has_bit(&block.live, newest.0 - first.0))
            else {
                rest = older;
                continue;
            };
            let (older, within) = rest.split_at(rest.partition_point(|&seq| seq < first));
            for seq in within {
                block.clear(seq.0 - first.0);
            }
            self.changed.insert(first);
            rest = older;
        }
        Ok(())
    }

    /// Adds this commit's changes to `write`, each key once.
    pub fn write(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch) {
        let mut building = std::mem::take(&mut self.building);
        for builder in &building {
            if self.blocks.get(&builder.first).is_some_and(|block| block.count != block.stored_count) {
                self.write_block(keyspaces, write, builder);
            }
        }
        for first in std::mem::take(&mut self.changed) {
            self.write_bits(keyspaces, write, first);
        }
        for first in std::mem::take(&mut self.with_new_dispatchable) {
            if let Some(block) = self.blocks.get(&first) {
                write.insert(&keyspaces.state, Section::Dispatchable.key(first.0), &block.dispatchable[..]);
            }
        }
        self.building.extend(building.pop_if(|last| {
            last.envelopes.len() + last.index.len() < SMALL_BLOCK_BYTES && self.blocks.contains_key(&last.first)
        }));
        building.retain(|builder| builder.envelopes.capacity() <= 2 * MAX_BLOCK_BYTES);
        building.truncate(MAX_SPARE_BUILDERS - self.spare.len());
        building.iter_mut().for_each(Builder::clear);
        self.spare.append(&mut building);
        if self.memory > MAX_MEMORY {
            self.blocks.retain(|first, _| self.building.iter().any(|builder| builder.first == *first));
            self.memory = 0;
        }
    }

    fn write_block(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch, builder: &Builder) {
        self.changed.insert(builder.first);
        let Some(block) = self.blocks.get_mut(&builder.first).filter(|block| block.live_count > 0) else { return };
        let bytes = (builder.index.len() + builder.envelopes.len()) as u32;
        self.bytes = self.bytes + u64::from(bytes) - u64::from(block.bytes);
        block.bytes = bytes;
        block.count = builder.count as u32;
        block.stored_count = block.count;
        let key = builder.first.0.to_be_bytes();
        write.insert(&keyspaces.index, key, [&bytes.to_be_bytes(), &builder.index[..]].concat());
        write.insert(&keyspaces.envelopes, key, &builder.envelopes[..]);
        self.memory += block.memory();
    }

    fn write_bits(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch, first: Seq) {
        let Some(block) = self.blocks.get_mut(&first) else { return };
        let needs_bits = block.live_count > 0 && block.live_count < block.count;
        if needs_bits {
            write.insert(&keyspaces.state, Section::Live.key(first.0), &block.live[..]);
        } else if block.has_bits_stored {
            write.remove(&keyspaces.state, Section::Live.key(first.0));
        }
        block.has_bits_stored = needs_bits;
        self.sparse.remove(&first);
        if block.live_count == 0 {
            write.remove(&keyspaces.index, first.0.to_be_bytes());
            write.remove(&keyspaces.envelopes, first.0.to_be_bytes());
            if !block.dispatchable.is_empty() {
                write.remove(&keyspaces.state, Section::Dispatchable.key(first.0));
            }
            self.bytes -= u64::from(block.bytes);
            self.blocks.remove(&first);
            self.newly_sparse.remove(&first);
        } else if block.is_sparse() {
            self.newly_sparse.insert(first);
        }
    }

    /// Rewrites blocks that have stayed sparse for a whole round, so that one stuck group does not
    /// keep the space of all others. True if there are more.
    pub fn shrink_sparse(&mut self, keyspaces: &Keyspaces, write: &mut OwnedWriteBatch) -> Result<bool> {
        let mut read = 0;
        while read < SHRINK_STEP_BYTES
            && let Some(first) = self.sparse.pop_first()
        {
            let Some((_, block)) = self.find(keyspaces, first)?.filter(|(found, _)| *found == first) else { continue };
            read += block.bytes;
            let builder = rebuild_with_live(keyspaces, first, &block.live).at(keyspaces.envelopes.path())?;
            self.write_block(keyspaces, write, &builder);
        }
        self.write(keyspaces, write);
        if self.sparse.is_empty() {
            self.sparse = std::mem::take(&mut self.newly_sparse);
            return Ok(false);
        }
        Ok(true)
    }
}

fn rebuild_with_live(keyspaces: &Keyspaces, first: Seq, live: &[u8]) -> Result<Builder> {
    let get = |keyspace: &fjall::Keyspace| {
        keyspace.get(first.0.to_be_bytes())?.ok_or_else(|| Error::Damaged(format!("block {} is missing", first.0)))
    };
    let (index, envelopes) = (get(&keyspaces.index)?, Envelopes::parse(first, get(&keyspaces.envelopes)?)?);
    let mut placements = Vec::new();
    each_placement(first, index.get(size_of::<u32>()..).ok_or(Malformed)?, |placement| placements.push(placement))?;
    let mut builder = Builder::new(first);
    let mut last = None;
    for placement in placements.iter().filter(|placement| has_bit(live, placement.seq.0 - first.0)) {
        let place = envelopes.place_of(placement.seq).ok_or(Malformed)?;
        let (envelope, is_repeat) = match last.take() {
            Some((last_place, envelope)) if last_place == place => (envelope, true),
            _ => (envelopes.envelope_at(place)?, false),
        };
        builder.push(placement, &envelope, is_repeat);
        last = Some((place, envelope));
    }
    Ok(builder)
}
