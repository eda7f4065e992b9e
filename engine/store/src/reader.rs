//! Reading stored envelopes, through a cache of whole blocks.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fjall::{Keyspace, Slice};
use hashbrown::HashMap;
use lanemq_core::{Envelope, Seq};
use parking_lot::RwLock;

use crate::Result;
use crate::codec::block::Envelopes;

/// The first `Seq` of every committed block.
pub type BlockKeys = Arc<RwLock<BTreeSet<Seq>>>;

/// Works beside the [`Store`](crate::Store) on another thread, and sees all that it has committed.
pub struct Reader {
    envelopes: Keyspace,
    keys: BlockKeys,
    cache: HashMap<Seq, Cached>,
    /// The cached blocks in the order of eviction; one that was used gets a second turn.
    line: VecDeque<Seq>,
    memory: usize,
    budget: usize,
}

struct Cached {
    envelopes: Envelopes<Slice>,
    was_used: bool,
}

impl Reader {
    pub(crate) fn new(envelopes: Keyspace, keys: BlockKeys, budget: usize) -> Self {
        Self { envelopes, keys, cache: HashMap::new(), line: VecDeque::new(), memory: 0, budget }
    }

    /// `None` if the message is gone. One that was removed may still be found.
    pub fn read(&mut self, seq: Seq) -> Result<Option<Arc<Envelope>>> {
        let Some(&first) = self.keys.read().range(..=seq).next_back() else { return Ok(None) };
        if let Some(cached) = self.cache.get_mut(&first)
            && let Some(place) = cached.envelopes.place_of(seq)
        {
            cached.was_used = true;
            return Ok(Some(cached.envelopes.envelope_at(place)?));
        }
        // A cached block that lacks the message may have been continued since.
        let Some(bytes) = self.envelopes.get(first.0.to_be_bytes())? else { return Ok(None) };
        let envelopes = Envelopes::parse(first, bytes)?;
        let envelope = envelopes.place_of(seq).map(|place| envelopes.envelope_at(place)).transpose()?;
        self.remember(first, envelopes);
        Ok(envelope)
    }

    fn remember(&mut self, first: Seq, envelopes: Envelopes<Slice>) {
        while self.memory + envelopes.memory() > self.budget
            && let Some(oldest) = self.line.pop_front()
        {
            if self.cache.get_mut(&oldest).is_some_and(|cached| std::mem::take(&mut cached.was_used)) {
                self.line.push_back(oldest);
            } else if let Some(evicted) = self.cache.remove(&oldest) {
                self.memory -= evicted.envelopes.memory();
            }
        }
        self.memory += envelopes.memory();
        match self.cache.insert(first, Cached { envelopes, was_used: false }) {
            Some(stale) => self.memory -= stale.envelopes.memory(),
            None => self.line.push_back(first),
        }
    }
}
