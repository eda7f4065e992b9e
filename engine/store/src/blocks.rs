//! Which messages each block still holds, and the writes that follow from adding and removing some.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fjall::OwnedWriteBatch;
use lanemq_core::{Envelope, Placement, Seq};

use crate::codec::Malformed;
use crate::codec::block::{Builder, Envelopes, each_placement};
use crate::keyspaces::{Keyspaces, Section, number_in};
use crate::reader::BlockKeys;
use crate::{Error, Result};

const LARGEST_BLOCK: usize = 64 << 10;
/// A smaller block is written again with the next commit's messages, so that a trickle does not
/// cost a block per message.
const CONTINUE_BELOW: usize = 2 << 10;
/// Commits wait while blocks are rewritten, so it is done this many bytes at a time.
const SHRINK_AT_ONCE: u32 = 8 << 20;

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

impl Block {
    fn set(&mut self, offset: u64) {
        set_bit(&mut self.live, offset);
        self.live_count += 1;
    }

    fn clear(&mut self, offset: u64) -> bool {
        let was_live = has_bit(&self.live, offset);
        if was_live {
            self.live[offset as usize / 8] &= !(1 << (offset % 8));
            self.live_count -= 1;
        }
        was_live
    }

    fn is_sparse(&self) -> bool {
        self.live_count * 4 <= self.count && self.bytes as usize >= CONTINUE_BELOW
    }
}

fn set_bit(bits: &mut Vec<u8>, offset: u64) {
    let byte = offset as usize / 8;
    bits.resize(bits.len().max(byte + 1), 0);
    bits[byte] |= 1 << (offset % 8);
}

fn load_bits(spaces: &Keyspaces, section: Section) -> Result<BTreeMap<Seq, Vec<u8>>> {
    let mut all = BTreeMap::new();
    for item in spaces.state.prefix([section as u8]) {
        let (key, bits) = item.into_inner()?;
        all.insert(Seq(number_in(&key)?), bits.to_vec());
    }
    Ok(all)
}

fn has_bit(bits: &[u8], offset: u64) -> bool {
    bits.get(offset as usize / 8).is_some_and(|byte| byte >> (offset % 8) & 1 == 1)
}

#[derive(Default)]
pub struct Blocks {
    blocks: BTreeMap<Seq, Block>,
    pub keys: BlockKeys,
    /// The bytes of all blocks on disk.
    pub bytes: u64,
    /// The blocks that this commit adds to. Between commits: at most one, to be continued.
    building: Vec<Builder>,
    changed: BTreeSet<Seq>,
    with_new_dispatchable: BTreeSet<Seq>,
    /// Blocks that have become sparse since the last tidying, and those that have stayed so.
    newly_sparse: BTreeSet<Seq>,
    sparse: BTreeSet<Seq>,
}

impl Blocks {
    pub fn load(&mut self, spaces: &Keyspaces, mut visit: impl FnMut(&Placement)) -> Result<()> {
        let (mut stored_bits, mut dispatchable) =
            (load_bits(spaces, Section::Live)?, load_bits(spaces, Section::Dispatchable)?);
        for item in spaces.index.iter() {
            let (key, index) = item.into_inner()?;
            let first = Seq(number_in(&key)?);
            let (bytes, index) = index.split_first_chunk().ok_or(Malformed)?;
            let bits = stored_bits.remove(&first);
            let mut block = Block { bytes: u32::from_be_bytes(*bytes), ..Block::default() };
            block.has_bits_stored = bits.is_some();
            block.dispatchable = dispatchable.remove(&first).unwrap_or_default();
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
            self.bytes += u64::from(block.bytes);
            self.newly_sparse.extend(block.is_sparse().then_some(first));
            self.blocks.insert(first, block);
        }
        *self.keys.write() = self.blocks.keys().copied().collect();
        Ok(())
    }

    pub fn add(&mut self, placement: &Placement, envelope: &Arc<Envelope>) {
        let fits = |block: &Builder| {
            // Numbers that are not stored leave gaps, and each gap costs a bit of memory.
            let widest = (1024 + 64 * block.count as u64).min(u16::MAX.into());
            placement.seq.0 - block.first.0 <= widest
                && block.index.len() < LARGEST_BLOCK
                && (block.shares_envelope(envelope) || block.envelopes.len() + envelope.payload.len() < LARGEST_BLOCK)
        };
        if !self.building.last().is_some_and(fits) {
            self.building.push(Builder::new(placement.seq));
            self.blocks.insert(placement.seq, Block::default());
        }
        if let (Some(builder), Some(mut block)) = (self.building.last_mut(), self.blocks.last_entry()) {
            builder.push(placement, envelope);
            block.get_mut().count += 1;
            block.get_mut().set(placement.seq.0 - builder.first.0);
        }
    }

    pub fn make_dispatchable(&mut self, seq: Seq) {
        if let Some((&first, block)) = self.blocks.range_mut(..=seq).next_back()
            && has_bit(&block.live, seq.0 - first.0)
        {
            set_bit(&mut block.dispatchable, seq.0 - first.0);
            self.with_new_dispatchable.insert(first);
        }
    }

    /// Call it after the commit's last `add`.
    pub fn remove(&mut self, seqs: &mut [Seq]) {
        seqs.sort_unstable();
        let mut rest = &seqs[..];
        while let Some(&newest) = rest.last()
            && let Some((&first, block)) = self.blocks.range_mut(..=newest).next_back()
        {
            let (older, within) = rest.split_at(rest.partition_point(|&seq| seq < first));
            if within.iter().filter(|seq| block.clear(seq.0 - first.0)).count() > 0 {
                self.changed.insert(first);
            }
            rest = older;
        }
    }

    /// Adds this commit's changes to `write`, each key once.
    pub fn write(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch) {
        let mut building = std::mem::take(&mut self.building);
        for builder in &building {
            if self.blocks.get(&builder.first).is_some_and(|block| block.count != block.stored_count) {
                self.write_block(spaces, write, builder);
            }
        }
        for first in std::mem::take(&mut self.changed) {
            self.write_bits(spaces, write, first);
        }
        for first in std::mem::take(&mut self.with_new_dispatchable) {
            if let Some(block) = self.blocks.get(&first) {
                write.insert(&spaces.state, Section::Dispatchable.key(first.0), &block.dispatchable[..]);
            }
        }
        let is_small = |last: &Builder| last.envelopes.len() + last.index.len() < CONTINUE_BELOW;
        self.building.extend(building.pop().filter(|last| is_small(last) && self.blocks.contains_key(&last.first)));
    }

    fn write_block(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch, builder: &Builder) {
        self.changed.insert(builder.first);
        let Some(block) = self.blocks.get_mut(&builder.first).filter(|block| block.live_count > 0) else { return };
        let bytes = (builder.index.len() + builder.envelopes.len()) as u32;
        self.bytes = self.bytes + u64::from(bytes) - u64::from(block.bytes);
        (block.bytes, block.count, block.stored_count) = (bytes, builder.count as u32, builder.count as u32);
        let key = builder.first.0.to_be_bytes();
        write.insert(&spaces.index, key, [&bytes.to_be_bytes(), &builder.index[..]].concat());
        write.insert(&spaces.envelopes, key, &builder.envelopes[..]);
        self.keys.write().insert(builder.first);
    }

    fn write_bits(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch, first: Seq) {
        let Some(block) = self.blocks.get_mut(&first) else { return };
        let needs_bits = block.live_count > 0 && block.live_count < block.count;
        if needs_bits {
            write.insert(&spaces.state, Section::Live.key(first.0), &block.live[..]);
        } else if block.has_bits_stored {
            write.remove(&spaces.state, Section::Live.key(first.0));
        }
        block.has_bits_stored = needs_bits;
        self.sparse.remove(&first);
        if block.live_count == 0 {
            write.remove(&spaces.index, first.0.to_be_bytes());
            write.remove(&spaces.envelopes, first.0.to_be_bytes());
            if !block.dispatchable.is_empty() {
                write.remove(&spaces.state, Section::Dispatchable.key(first.0));
            }
            self.bytes -= u64::from(block.bytes);
            self.blocks.remove(&first);
            self.newly_sparse.remove(&first);
            self.keys.write().remove(&first);
        } else if block.is_sparse() {
            self.newly_sparse.insert(first);
        }
    }

    /// Rewrites blocks that have stayed sparse for a whole round, so that one stuck group does not
    /// keep the space of all others. True if there are more.
    pub fn shrink_sparse(&mut self, spaces: &Keyspaces, write: &mut OwnedWriteBatch) -> Result<bool> {
        let mut read = 0;
        while read < SHRINK_AT_ONCE
            && let Some(first) = self.sparse.pop_first()
        {
            let Some(block) = self.blocks.get(&first) else { continue };
            read += block.bytes;
            let builder = survivors(spaces, first, &block.live)?;
            self.write_block(spaces, write, &builder);
        }
        self.write(spaces, write);
        if self.sparse.is_empty() {
            self.sparse = std::mem::take(&mut self.newly_sparse);
            return Ok(false);
        }
        Ok(true)
    }
}

fn survivors(spaces: &Keyspaces, first: Seq, live: &[u8]) -> Result<Builder> {
    let get = |space: &fjall::Keyspace| {
        space.get(first.0.to_be_bytes())?.ok_or_else(|| Error::Damaged(format!("block {} is missing", first.0)))
    };
    let (index, envelopes) = (get(&spaces.index)?, Envelopes::parse(first, get(&spaces.envelopes)?)?);
    let mut placements = Vec::new();
    each_placement(first, index.get(size_of::<u32>()..).ok_or(Malformed)?, |placement| placements.push(placement))?;
    let mut builder = Builder::new(first);
    let mut last = None;
    for placement in placements.iter().filter(|placement| has_bit(live, placement.seq.0 - first.0)) {
        let place = envelopes.place_of(placement.seq).ok_or(Malformed)?;
        let envelope = match last.take() {
            Some((last_place, envelope)) if last_place == place => envelope,
            _ => envelopes.envelope_at(place)?,
        };
        builder.push(placement, &envelope);
        last = Some((place, envelope));
    }
    Ok(builder)
}
