//! The store's three keyspaces, and the keys in them.

use std::path::Path;

use fjall::{Keyspace, Slice};
use lanemq_core::Seq;

use crate::Result;
use crate::database::{Database, Layout, MIB};
use crate::error::At;

/// A memtable goes to the disk in one piece, and commits wait behind it. A database keeps the sizes it was made with.
const LAYOUT: Layout<3> = [("bodies", 8 * MIB), ("index", 4 * MIB), ("state", 4 * MIB)];

/// The first byte of a key in `state`.
#[derive(Clone, Copy)]
pub enum Section {
    Dispatchable = b'd' as isize,
    Facts = b'f' as isize,
    Live = b'l' as isize,
    AppliedState = b'm' as isize,
    Numbers = b'n' as isize,
    Seen = b's' as isize,
}

impl Section {
    pub fn key(self, number: u64) -> [u8; 9] {
        let mut key = [self as u8; 9];
        key[1..].copy_from_slice(&number.to_be_bytes());
        key
    }
}

/// The number at the end of a key.
pub fn number_in(key: &[u8]) -> Result<u64> {
    Ok(u64::from_be_bytes(*key.last_chunk().ok_or(crate::codec::Malformed)?))
}

#[derive(Clone)]
pub struct Keyspaces {
    pub database: Database<3>,
    /// The envelopes of each block, by the block's first `Seq`.
    pub envelopes: Keyspace,
    /// The placements of each block: all that a restart has to read.
    pub index: Keyspace,
    pub state: Keyspace,
}

impl Keyspaces {
    pub fn create(path: &Path) -> Result<Self> {
        Database::create(path, LAYOUT).map(Self::from_database)
    }

    pub fn open(path: &Path) -> Result<Self> {
        Database::open(path, LAYOUT).map(Self::from_database)
    }

    fn from_database(database: Database<3>) -> Self {
        let [envelopes, index, state] = database.keyspaces().clone();
        Self { database, envelopes, index, state }
    }

    pub fn all(&self) -> [&Keyspace; 3] {
        [&self.envelopes, &self.index, &self.state]
    }
}

pub fn get(keyspace: &Keyspace, key: impl AsRef<[u8]>) -> Result<Option<Slice>> {
    keyspace.get(key).at(keyspace.path())
}

/// Reads the values of one section for numbers that rise, in a single pass instead of a lookup for each.
pub struct SectionScan<'a> {
    state: &'a Keyspace,
    items: fjall::Iter,
    next: Option<(u64, Slice)>,
}

impl<'a> SectionScan<'a> {
    pub fn new(state: &'a Keyspace, section: Section) -> Result<Self> {
        let mut scan = Self { state, items: state.prefix([section as u8]), next: None };
        scan.advance()?;
        Ok(scan)
    }

    pub fn get(&mut self, number: u64) -> Result<Option<Slice>> {
        while let Some((next, value)) = &self.next {
            if *next >= number {
                return Ok((*next == number).then(|| value.clone()));
            }
            self.advance()?;
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<()> {
        self.next = None;
        if let Some(item) = self.items.next() {
            let (key, value) = item.into_inner().at(self.state.path())?;
            self.next = Some((number_in(&key).at(self.state.path())?, value));
        }
        Ok(())
    }
}

/// The first `Seq` and the placements of the only block that could hold `seq`.
pub fn find_block(index: &Keyspace, seq: Seq) -> Result<Option<(Seq, Slice)>> {
    let earliest = seq.0.saturating_sub(u16::MAX.into());
    let Some(item) = index.range(earliest.to_be_bytes()..=seq.0.to_be_bytes()).next_back() else { return Ok(None) };
    let (key, placements) = item.into_inner().at(index.path())?;
    Ok(Some((Seq(number_in(&key).at(index.path())?), placements)))
}
