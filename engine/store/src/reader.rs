//! Reads stored envelopes, through a cache of whole blocks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fjall::{Keyspace, Slice};
use lanemq_core::{Envelope, Seq};

use crate::Result;
use crate::codec::block::Envelopes;
use crate::error::At;
use crate::keyspaces::{Keyspaces, find_block, get};

/// Works beside the [`Store`](crate::Store) on another thread, and sees all that it has committed.
pub struct Reader {
    envelopes: Keyspace,
    index: Keyspace,
    cache: BTreeMap<Seq, Cached>,
    /// A block that was used since it came in goes to the back once more, instead of being evicted.
    eviction_order: VecDeque<Seq>,
    memory: usize,
    budget: usize,
    catch_up: Option<CatchUp>,
}

/// Returns once the store has all that its owner has held back.
pub type CatchUp = Arc<dyn Fn() -> Result<()> + Send + Sync>;

struct Cached {
    envelopes: Envelopes<Slice>,
    was_used: bool,
}

impl Reader {
    pub(crate) fn new(keyspaces: &Keyspaces, budget: usize) -> Self {
        let (envelopes, index) = (keyspaces.envelopes.clone(), keyspaces.index.clone());
        Self {
            envelopes,
            index,
            cache: BTreeMap::new(),
            eviction_order: VecDeque::new(),
            memory: 0,
            budget,
            catch_up: None,
        }
    }

    pub fn catch_up_by(&mut self, catch_up: CatchUp) {
        self.catch_up = Some(catch_up);
    }

    /// `None` if the message is gone. One that was removed may still be found.
    pub fn read(&mut self, seq: Seq) -> Result<Option<Arc<Envelope>>> {
        match (self.read_stored(seq)?, &self.catch_up) {
            (None, Some(catch_up)) => catch_up().and_then(|()| self.read_stored(seq)),
            (found, _) => Ok(found),
        }
    }

    fn read_stored(&mut self, seq: Seq) -> Result<Option<Arc<Envelope>>> {
        if let Some((_, cached)) = self.cache.range_mut(..=seq).next_back()
            && let Some(place) = cached.envelopes.place_of(seq)
        {
            cached.was_used = true;
            return cached.envelopes.envelope_at(place).map(Some).at(self.envelopes.path());
        }
        // A cached block that lacks the message may have been continued since.
        let Some((first, _)) = find_block(&self.index, seq)? else { return Ok(None) };
        let Some(bytes) = get(&self.envelopes, first.0.to_be_bytes())? else { return Ok(None) };
        let folder = self.envelopes.path();
        let envelopes = Envelopes::parse(first, bytes).at(folder)?;
        let envelope = envelopes.place_of(seq).map(|place| envelopes.envelope_at(place)).transpose().at(folder)?;
        self.add_to_cache(first, envelopes);
        Ok(envelope)
    }

    fn add_to_cache(&mut self, first: Seq, envelopes: Envelopes<Slice>) {
        while self.memory + envelopes.memory() > self.budget
            && let Some(oldest) = self.eviction_order.pop_front()
        {
            if self.cache.get_mut(&oldest).is_some_and(|cached| std::mem::take(&mut cached.was_used)) {
                self.eviction_order.push_back(oldest);
            } else if let Some(evicted) = self.cache.remove(&oldest) {
                self.memory -= evicted.envelopes.memory();
            }
        }
        self.memory += envelopes.memory();
        match self.cache.insert(first, Cached { envelopes, was_used: false }) {
            Some(stale) => self.memory -= stale.envelopes.memory(),
            None => self.eviction_order.push_back(first),
        }
    }
}
