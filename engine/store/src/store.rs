//! Applies batches of records, and reads the state back at a start.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fjall::OwnedWriteBatch;
use lanemq_core::{Batch, Enqueued, Envelope, Fact, LaneNumber, Placement, Record, SeenId, Seq, Time, WallOffset};

use crate::accounts::{ByKind, StoredAccounts};
use crate::blocks::Blocks;
use crate::chunks::{LaneNumbers, SeenIds};
use crate::codec::fact;
use crate::directory::{Directory, exists};
use crate::error::At;
use crate::keyspaces::{Keyspaces, Section, get};
use crate::space::Reserve;
use crate::{Compaction, Error, Images, IncomingImage, Log, Reader, Result, space};

/// Dead letters come from anywhere, but mostly from one block at a time.
const COPY_CACHE_BYTES: usize = 1 << 20;
const APPLIED_STATE_KEY: [u8; 1] = [Section::AppliedState as u8];

/// Takes the stored state, in the order of these methods.
pub trait Restorer {
    fn fact(&mut self, fact: Fact);
    fn message(&mut self, placement: &Placement);
    fn number(&mut self, number: LaneNumber);
    fn seen(&mut self, seen: SeenId);
}

/// A follower keeps the data and has no core to restore.
impl Restorer for () {
    fn fact(&mut self, _: Fact) {}
    fn message(&mut self, _: &Placement) {}
    fn number(&mut self, _: LaneNumber) {}
    fn seen(&mut self, _: SeenId) {}
}

/// After any error, drop it and open the directory again.
pub struct Store {
    accounts: StoredAccounts,
    blocks: Blocks,
    numbers: LaneNumbers,
    seen: SeenIds,
    copy_reader: Reader,
    reserve: Reserve,
    keyspaces: Keyspaces,
    images: Images,
    /// This comes last, so that the lock outlives the database.
    directory: Arc<Directory>,
}

fn load(keyspaces: &Keyspaces, restorer: &mut impl Restorer) -> Result<(Blocks, LaneNumbers, SeenIds, ByKind)> {
    let mut accounts = ByKind::default();
    let mut blocks = Blocks::default();
    let mut numbers = LaneNumbers::default();
    let mut seen = SeenIds::default();
    let state = keyspaces.state.path();
    for item in keyspaces.state.prefix([Section::Facts as u8]) {
        let (key, value) = item.into_inner().at(state)?;
        let fact = fact::take(&key, &value).at(state)?;
        if let Fact::Account(kind, name, account) = &fact {
            accounts[*kind as usize].insert(name.clone(), account.clone());
        }
        restorer.fact(fact);
    }
    blocks.load(keyspaces, |placement| restorer.message(placement))?;
    for number in numbers.load(keyspaces).at(state)? {
        restorer.number(number);
    }
    seen.load(keyspaces, |seen| restorer.seen(seen)).at(state)?;
    Ok((blocks, numbers, seen, accounts))
}

impl Store {
    pub fn open(path: &Path, restorer: &mut impl Restorer) -> Result<Self> {
        Self::open_in(Arc::new(Directory::open(path)?), restorer, StoredAccounts::default())
    }

    fn open_in(directory: Arc<Directory>, restorer: &mut impl Restorer, accounts: StoredAccounts) -> Result<Self> {
        let keyspaces = Keyspaces::open(&directory.database())?;
        let (blocks, numbers, seen, all_accounts) = load(&keyspaces, restorer)?;
        accounts.replace(all_accounts);
        directory.raise_format()?;
        let copy_reader = Reader::new(&keyspaces, COPY_CACHE_BYTES);
        let reserve = Reserve::open(&directory.reserve())?;
        let images = Images::new(keyspaces.clone());
        images.set_stored_bytes(blocks.bytes);
        Ok(Self { accounts, blocks, numbers, seen, copy_reader, reserve, keyspaces, images, directory })
    }

    /// Gives `restorer` the current state, as opening does.
    pub fn restore_into(&self, restorer: &mut impl Restorer) -> Result<()> {
        load(&self.keyspaces, restorer)?;
        Ok(())
    }

    /// Makes this the store of a cluster's member. A new log is given `id`.
    pub fn open_log(&mut self, id: u64) -> Result<Log> {
        let path = self.directory.log();
        if !exists(&path)? {
            // A backup, or a member whose log was deleted, has an applied state that refers to a log which is gone.
            let mut write = self.begin();
            write.remove(&self.keyspaces.state, APPLIED_STATE_KEY);
            self.apply(write)?;
            Log::create(&path, id)?;
        }
        Log::open(&path)
    }

    /// Returns what the last [`Self::commit_with_applied_state`] was given.
    pub fn applied_state(&self) -> Result<Option<Vec<u8>>> {
        Ok(get(&self.keyspaces.state, APPLIED_STATE_KEY)?.map(|value| value.to_vec()))
    }

    pub fn wall_offset(&self) -> Result<WallOffset> {
        let key = fact::key(&Fact::WallOffset(WallOffset::default()));
        let state = &self.keyspaces.state;
        let Some(value) = get(state, &key)? else { return Ok(WallOffset::default()) };
        match fact::take(&key, &value).at(state.path())? {
            Fact::WallOffset(offset) => Ok(offset),
            _ => Ok(WallOffset::default()),
        }
    }

    /// True if no broker has run on it.
    pub fn is_empty(&self) -> Result<bool> {
        self.keyspaces.state.is_empty().at(self.keyspaces.state.path())
    }

    pub fn incoming(&self) -> IncomingImage {
        self.directory.incoming()
    }

    /// Takes up the image that [`Self::incoming`] was filled with. No reader or compaction may be left.
    pub fn replace(self) -> Result<Self> {
        let (directory, accounts) = (self.directory.clone(), self.accounts.clone());
        drop(self);
        directory.replace_database()?;
        Self::open_in(directory, &mut (), accounts)
    }

    pub fn accounts(&self) -> StoredAccounts {
        self.accounts.clone()
    }

    pub fn reader(&self, cache_bytes: usize) -> Reader {
        Reader::new(&self.keyspaces, cache_bytes)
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
    pub fn commit_with_applied_state(&mut self, batch: &Batch, applied_state: &[u8]) -> Result<()> {
        let mut write = self.begin();
        write.insert(&self.keyspaces.state, APPLIED_STATE_KEY, applied_state);
        self.commit_with(batch, write)
    }

    fn commit_with(&mut self, batch: &Batch, mut write: OwnedWriteBatch) -> Result<()> {
        let (mut removed, mut last_added) = (Vec::new(), None);
        let mut added: Vec<(Seq, &Arc<Envelope>)> = Vec::new();
        let mut copies: BTreeMap<Seq, Arc<Envelope>> = BTreeMap::new();
        let mut facts = BTreeMap::new();
        for (index, record) in batch.records.iter().enumerate() {
            Envelope::prefetch_among(&batch.records[index..], |record| match record {
                Record::Enqueue(_, Enqueued::Envelope(envelope)) => Some(envelope),
                _ => None,
            });
            match record {
                Record::Enqueue(placement, Enqueued::Envelope(envelope)) => {
                    let is_repeat = last_added.replace(envelope).is_some_and(|last| Arc::ptr_eq(last, envelope));
                    self.blocks.add(placement, envelope, is_repeat);
                    added.push((placement.seq, envelope));
                }
                Record::Enqueue(placement, Enqueued::Copy(source, change)) => {
                    let in_batch = added.binary_search_by_key(source, |(seq, _)| *seq).ok().map(|at| added[at].1);
                    let source = match in_batch.or(copies.get(source)) {
                        Some(envelope) => envelope.clone(),
                        None => self
                            .copy_reader
                            .read(*source)?
                            .ok_or_else(|| Error::missing(*source))
                            .at(self.keyspaces.envelopes.path())?,
                    };
                    let copy = Arc::new(source.changed(change));
                    self.blocks.add(placement, &copy, false);
                    last_added = None;
                    copies.insert(placement.seq, copy);
                }
                Record::Remove(seq) => removed.push(*seq),
                Record::Dispatchable(seq) => self.blocks.make_dispatchable(&self.keyspaces, *seq)?,
                Record::Number(number) => self.numbers.add(number),
                Record::Seen(seen) => self.seen.add(seen),
                Record::Put(fact) => {
                    facts.insert(fact::key(fact), (fact, true));
                }
                Record::Delete(fact) => {
                    facts.insert(fact::key(fact), (fact, false));
                }
            }
        }
        for (key, (fact, is_put)) in &facts {
            match is_put {
                true => write.insert(&self.keyspaces.state, key, fact::value(fact)),
                false => write.remove(&self.keyspaces.state, key),
            }
        }
        self.blocks.remove(&self.keyspaces, &mut removed)?;
        self.blocks.write(&self.keyspaces, &mut write);
        self.numbers.write(&self.keyspaces, &mut write);
        self.seen.write(&self.keyspaces, &mut write);
        self.images.set_stored_bytes(self.blocks.bytes);
        self.apply(write)?;
        for (fact, is_put) in facts.into_values() {
            self.accounts.apply(fact, is_put);
        }
        Ok(())
    }

    /// Takes one bounded step of deleting what is of no more use. True if another should follow soon.
    /// Otherwise call it again in a few seconds.
    pub fn maintain(&mut self, now: Time) -> Result<bool> {
        self.keyspaces.database.check_health()?;
        let mut write = self.begin();
        self.seen.delete_expired(&self.keyspaces, &mut write, now);
        let is_folding = self.numbers.fold_if_due(&self.keyspaces, &mut write).at(self.keyspaces.state.path())?;
        let has_more = self.blocks.shrink_sparse(&self.keyspaces, &mut write)?;
        self.apply(write)?;
        Ok(has_more || is_folding)
    }

    /// The space that new messages may use. Ask before each commit: on a full disk this frees some.
    pub fn free_space(&mut self) -> Result<u64> {
        self.reserve.adjust()
    }

    /// Gives a compaction if there is enough to gain. `is_disk_low` says that publishers wait for space.
    pub fn compaction(&self, is_disk_low: bool) -> Result<Option<Compaction>> {
        let used = space::used(&self.keyspaces);
        let free = self.reserve.free_space()?;
        if !space::is_worth_compacting(used, self.blocks.bytes, free, is_disk_low) {
            return Ok(None);
        }
        Ok(Some(Compaction(self.keyspaces.clone())))
    }

    /// Leaves the mark by which the next start can tell that nothing is missing.
    pub fn close(self) -> Result<()> {
        self.keyspaces.database.mark_clean_stop()
    }

    fn begin(&self) -> OwnedWriteBatch {
        self.keyspaces.database.begin()
    }

    fn apply(&self, write: OwnedWriteBatch) -> Result<()> {
        let _no_image_begins = self.images.lock_commits();
        self.keyspaces.database.commit(write)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.images.close();
    }
}
