//! Applying batches of records, and reading the state back at a start.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fjall::{OwnedWriteBatch, PersistMode};
use lanemq_core::{Batch, Body, Envelope, Fact, LaneNumber, Placement, Record, Restore, SeenId, Seq, Time};

use crate::blocks::Blocks;
use crate::codec::fact;
use crate::directory::Directory;
use crate::keyspaces::{Keyspaces, Section};
use crate::logs::{Numbers, SeenIds};
use crate::space::Reserve;
use crate::{Compaction, Error, Images, Reader, Result, space};

/// Dead letters come from anywhere, but mostly from one block at a time.
const COPY_CACHE_BYTES: usize = 1 << 20;

/// Takes the stored state, in the order of these methods.
pub trait Restorer {
    fn fact(&mut self, fact: Fact);
    fn message(&mut self, placement: &Placement);
    fn number(&mut self, number: LaneNumber);
    fn seen(&mut self, seen: SeenId);
}

impl Restorer for Restore {
    fn fact(&mut self, fact: Fact) {
        Restore::fact(self, fact);
    }

    fn message(&mut self, placement: &Placement) {
        Restore::message(self, placement);
    }

    fn number(&mut self, number: LaneNumber) {
        Restore::number(self, number);
    }

    fn seen(&mut self, seen: SeenId) {
        Restore::seen(self, seen);
    }
}

/// After any error, drop it and open the directory again.
pub struct Store {
    blocks: Blocks,
    numbers: Numbers,
    seen: SeenIds,
    copier: Reader,
    reserve: Reserve,
    spaces: Keyspaces,
    images: Images,
    /// Last, so that the lock outlives the database.
    _directory: Directory,
}

impl Store {
    pub fn open(path: &Path, restorer: &mut impl Restorer) -> Result<Self> {
        let directory = Directory::open(path)?;
        let spaces = Keyspaces::open(&directory.database)?;
        let (mut blocks, mut numbers, mut seen) = (Blocks::default(), Numbers::default(), SeenIds::default());
        for item in spaces.state.prefix([Section::Facts as u8]) {
            let (key, value) = item.into_inner()?;
            restorer.fact(fact::take(&key, &value)?);
        }
        blocks.load(&spaces, |placement| restorer.message(placement))?;
        numbers.load(&spaces)?.into_iter().for_each(|number| restorer.number(number));
        seen.load(&spaces, |seen| restorer.seen(seen))?;
        let copier = Reader::new(spaces.bodies.clone(), blocks.keys.clone(), COPY_CACHE_BYTES);
        let reserve = Reserve::open(&path.join("reserve"))?;
        let images = Images::new(spaces.clone());
        Ok(Self { blocks, numbers, seen, copier, reserve, spaces, images, _directory: directory })
    }

    pub fn reader(&self, cache_bytes: usize) -> Reader {
        Reader::new(self.spaces.bodies.clone(), self.blocks.keys.clone(), cache_bytes)
    }

    pub fn images(&self) -> Images {
        self.images.clone()
    }

    /// Returns once the whole batch is flushed.
    pub fn commit(&mut self, batch: &Batch) -> Result<()> {
        let mut write = self.begin();
        let mut removed = Vec::new();
        let mut added: Vec<(Seq, &Arc<Envelope>)> = Vec::new();
        let mut copies: BTreeMap<Seq, Arc<Envelope>> = BTreeMap::new();
        let mut facts = BTreeMap::new();
        for record in &batch.records {
            match record {
                Record::Enqueue(placement, Body::Envelope(envelope)) => {
                    self.blocks.add(placement, envelope);
                    added.push((placement.seq, envelope));
                }
                Record::Enqueue(placement, Body::Copy(source, change)) => {
                    let in_batch = added.binary_search_by_key(source, |(seq, _)| *seq).ok().map(|at| added[at].1);
                    let source = match in_batch.or(copies.get(source)) {
                        Some(envelope) => envelope.clone(),
                        None => self.copier.read(*source)?.ok_or_else(|| Error::missing(*source))?,
                    };
                    let copy = Arc::new(source.changed(change));
                    self.blocks.add(placement, &copy);
                    copies.insert(placement.seq, copy);
                }
                Record::Remove(seq) => removed.push(*seq),
                Record::Number(number) => self.numbers.add(number),
                Record::Seen(seen) => self.seen.add(seen),
                Record::Put(fact) => drop(facts.insert(fact::key(fact), Some(fact))),
                Record::Delete(fact) => drop(facts.insert(fact::key(fact), None)),
            }
        }
        for (key, fact) in facts {
            match fact {
                Some(fact) => write.insert(&self.spaces.state, key, fact::value(fact)),
                None => write.remove(&self.spaces.state, key),
            }
        }
        self.blocks.remove(&mut removed);
        self.blocks.write(&self.spaces, &mut write);
        self.numbers.write(&self.spaces, &mut write);
        self.seen.write(&self.spaces, &mut write);
        self.images.set_stored_bytes(self.blocks.bytes);
        Ok(write.commit()?)
    }

    /// One bounded step of clearing away what is of no more use. True if another should follow
    /// soon; else call it again in a few seconds.
    pub fn tidy(&mut self, now: Time) -> Result<bool> {
        let mut write = self.begin();
        self.seen.forget_lapsed(&self.spaces, &mut write, now);
        self.numbers.fold_if_due(&self.spaces, &mut write)?;
        let has_more = self.blocks.shrink_sparse(&self.spaces, &mut write)?;
        write.commit()?;
        Ok(has_more)
    }

    /// The space that new messages may use. Ask before each commit: on a full disk this frees some.
    pub fn free_space(&mut self) -> Result<u64> {
        self.reserve.adjust()
    }

    /// `Some` if there is enough to gain. `is_short` says that publishers wait for space.
    pub fn compaction(&self, is_short: bool) -> Result<Option<Compaction>> {
        let (used, free) = (space::used(&self.spaces), self.reserve.free_space()?);
        Ok(space::is_worth_compacting(used, self.blocks.bytes, free, is_short).then(|| Compaction(self.spaces.clone())))
    }

    fn begin(&self) -> OwnedWriteBatch {
        self.spaces.database.batch().durability(Some(PersistMode::SyncData))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.images.close();
    }
}
