//! Applying batches of records, and reading the state back at a start.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fjall::OwnedWriteBatch;
use lanemq_core::{Batch, Enqueued, Envelope, Fact, LaneNumber, Placement, Record, SeenId, Seq, Time, WallOffset};

use crate::blocks::Blocks;
use crate::chunks::{Numbers, SeenIds};
use crate::codec::fact;
use crate::directory::{Directory, exists};
use crate::error::At;
use crate::keyspaces::{Keyspaces, Section, get};
use crate::space::Reserve;
use crate::{Compaction, Error, Images, Incoming, Log, Reader, Result, space};

/// Dead letters come from anywhere, but mostly from one block at a time.
const COPY_CACHE_BYTES: usize = 1 << 20;
const MARK: [u8; 1] = [Section::Mark as u8];

/// Takes the stored state, in the order of these methods.
pub trait Restorer {
    fn fact(&mut self, fact: Fact);
    fn message(&mut self, placement: &Placement);
    fn number(&mut self, number: LaneNumber);
    fn seen(&mut self, seen: SeenId);
}

/// For a node that keeps the data and does not dispatch.
impl Restorer for () {
    fn fact(&mut self, _: Fact) {}
    fn message(&mut self, _: &Placement) {}
    fn number(&mut self, _: LaneNumber) {}
    fn seen(&mut self, _: SeenId) {}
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
    directory: Arc<Directory>,
}

fn load(spaces: &Keyspaces, restorer: &mut impl Restorer) -> Result<(Blocks, Numbers, SeenIds)> {
    let (mut blocks, mut numbers, mut seen) = (Blocks::default(), Numbers::default(), SeenIds::default());
    let state = spaces.state.path();
    for item in spaces.state.prefix([Section::Facts as u8]) {
        let (key, value) = item.into_inner().at(state)?;
        restorer.fact(fact::take(&key, &value).at(state)?);
    }
    blocks.load(spaces, |placement| restorer.message(placement))?;
    numbers.load(spaces).at(state)?.into_iter().for_each(|number| restorer.number(number));
    seen.load(spaces, |seen| restorer.seen(seen)).at(state)?;
    Ok((blocks, numbers, seen))
}

impl Store {
    pub fn open(path: &Path, restorer: &mut impl Restorer) -> Result<Self> {
        Self::within(Arc::new(Directory::open(path)?), restorer)
    }

    fn within(directory: Arc<Directory>, restorer: &mut impl Restorer) -> Result<Self> {
        let spaces = Keyspaces::open(&directory.database())?;
        let (blocks, numbers, seen) = load(&spaces, restorer)?;
        directory.raise_format()?;
        let copier = Reader::new(&spaces, COPY_CACHE_BYTES);
        let reserve = Reserve::open(&directory.reserve())?;
        let images = Images::new(spaces.clone());
        images.set_stored_bytes(blocks.bytes);
        Ok(Self { blocks, numbers, seen, copier, reserve, spaces, images, directory })
    }

    /// Tells the state as it is now, as opening does.
    pub fn restore_into(&self, restorer: &mut impl Restorer) -> Result<()> {
        load(&self.spaces, restorer).map(drop)
    }

    /// Makes this the store of a cluster's member. A new log is given `id`.
    pub fn open_log(&mut self, id: u64) -> Result<Log> {
        let path = self.directory.log();
        if !exists(&path)? {
            // A backup, or a member whose log was deleted, has a mark in a log that is gone.
            let mut write = self.begin();
            write.remove(&self.spaces.state, MARK);
            self.apply(write)?;
            Log::create(&path, id)?;
        }
        Log::open(&path)
    }

    /// What the last [`Self::commit_marked`] was given.
    pub fn mark(&self) -> Result<Option<Vec<u8>>> {
        Ok(get(&self.spaces.state, MARK)?.map(|mark| mark.to_vec()))
    }

    pub fn wall_offset(&self) -> Result<WallOffset> {
        let key = fact::key(&Fact::WallOffset(WallOffset::default()));
        let state = &self.spaces.state;
        match get(state, &key)?.map(|value| fact::take(&key, &value)).transpose().at(state.path())? {
            Some(Fact::WallOffset(offset)) => Ok(offset),
            _ => Ok(WallOffset::default()),
        }
    }

    /// No broker has run on it.
    pub fn is_empty(&self) -> Result<bool> {
        self.spaces.state.is_empty().at(self.spaces.state.path())
    }

    pub fn incoming(&self) -> Incoming {
        self.directory.incoming()
    }

    /// Takes up the image that [`Self::incoming`] was filled with. No reader or compaction may be left.
    pub fn replace(self) -> Result<Self> {
        let directory = self.directory.clone();
        drop(self);
        directory.replace_database()?;
        Self::within(directory, &mut ())
    }

    pub fn reader(&self, cache_bytes: usize) -> Reader {
        Reader::new(&self.spaces, cache_bytes)
    }

    pub fn data_dir(&self) -> &Path {
        self.directory.path()
    }

    pub fn images(&self) -> Images {
        self.images.clone()
    }

    /// Returns once the whole batch is flushed.
    pub fn commit(&mut self, batch: &Batch) -> Result<()> {
        self.commit_with(batch, self.begin())
    }

    /// Commits the batch together with a note of how far the store has come in a cluster's log.
    pub fn commit_marked(&mut self, batch: &Batch, mark: &[u8]) -> Result<()> {
        let mut write = self.begin();
        write.insert(&self.spaces.state, MARK, mark);
        self.commit_with(batch, write)
    }

    fn commit_with(&mut self, batch: &Batch, mut write: OwnedWriteBatch) -> Result<()> {
        let mut removed = Vec::new();
        let mut added: Vec<(Seq, &Arc<Envelope>)> = Vec::new();
        let mut copies: BTreeMap<Seq, Arc<Envelope>> = BTreeMap::new();
        let mut facts = BTreeMap::new();
        for record in &batch.records {
            match record {
                Record::Enqueue(placement, Enqueued::Envelope(envelope)) => {
                    self.blocks.add(placement, envelope);
                    added.push((placement.seq, envelope));
                }
                Record::Enqueue(placement, Enqueued::Copy(source, change)) => {
                    let in_batch = added.binary_search_by_key(source, |(seq, _)| *seq).ok().map(|at| added[at].1);
                    let source = match in_batch.or(copies.get(source)) {
                        Some(envelope) => envelope.clone(),
                        None => self
                            .copier
                            .read(*source)?
                            .ok_or_else(|| Error::missing(*source))
                            .at(self.spaces.envelopes.path())?,
                    };
                    let copy = Arc::new(source.changed(change));
                    self.blocks.add(placement, &copy);
                    copies.insert(placement.seq, copy);
                }
                Record::Remove(seq) => removed.push(*seq),
                Record::Dispatchable(seq) => self.blocks.make_dispatchable(&self.spaces, *seq)?,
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
        self.blocks.remove(&self.spaces, &mut removed)?;
        self.blocks.write(&self.spaces, &mut write);
        self.numbers.write(&self.spaces, &mut write);
        self.seen.write(&self.spaces, &mut write);
        self.images.set_stored_bytes(self.blocks.bytes);
        self.apply(write)
    }

    /// One bounded step of clearing away what is of no more use. True if another should follow
    /// soon; else call it again in a few seconds.
    pub fn tidy(&mut self, now: Time) -> Result<bool> {
        self.spaces.database.check_health()?;
        let mut write = self.begin();
        self.seen.forget_lapsed(&self.spaces, &mut write, now);
        let is_folding = self.numbers.fold_if_due(&self.spaces, &mut write).at(self.spaces.state.path())?;
        let has_more = self.blocks.shrink_sparse(&self.spaces, &mut write)?;
        self.apply(write)?;
        Ok(has_more || is_folding)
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

    /// Leaves the mark by which the next start can tell that nothing is missing.
    pub fn close(self) -> Result<()> {
        self.spaces.database.mark_clean_stop()
    }

    fn begin(&self) -> OwnedWriteBatch {
        self.spaces.database.begin()
    }

    fn apply(&self, write: OwnedWriteBatch) -> Result<()> {
        let _no_image_begins = self.images.hold_back();
        self.spaces.database.commit(write)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.images.close();
    }
}
