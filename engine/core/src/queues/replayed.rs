//! A replayed dead letter has a new `seq`, but stands in its lane where it first stood.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::state::{Entries, Entry, Lane};
use crate::context::{EntryHandle, EntryRef};
use crate::model::Seq;

#[derive(Default)]
pub(super) struct Replayed {
    /// For each replayed message, this has the `seq` that it first had.
    first_seqs: BTreeMap<Seq, (Seq, EntryRef)>,
    /// The next one's place is looked for from here, so that replaying many is one walk.
    latest: Option<EntryHandle>,
}

impl Replayed {
    pub fn first_seq(&self, seq: Seq) -> Seq {
        self.first_seqs.get(&seq).map_or(seq, |(first, _)| *first)
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.first_seqs.contains_key(&seq)
    }

    pub fn newer_than(&self, seq: Seq) -> impl Iterator<Item = EntryHandle> {
        let newer = self.first_seqs.range((Bound::Excluded(seq), Bound::Unbounded));
        newer.map(|(&seq, &(_, entry))| EntryHandle { seq, entry })
    }

    pub fn forget(&mut self, seq: Seq) {
        if !self.first_seqs.is_empty() {
            self.first_seqs.remove(&seq);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first_seqs.is_empty()
    }

    /// Links a new entry into its lane at the place of `first_seq`.
    pub fn link(&mut self, entries: &mut Entries, lane: &mut Lane, new: EntryHandle, first_seq: Seq) {
        let is_earlier = |entry: &EntryRef| self.first_seq(entries[*entry].seq) < first_seq;
        let is_in_lane = |&handle: &_| entries.find(handle).is_some_and(|entry| entry.lane == entries[new.entry].lane);
        let mut next = self.latest.filter(is_in_lane).map(|latest| latest.entry).or(lane.entries.head);
        while let Some(earlier) = next.filter(is_earlier) {
            next = entries[earlier].links.next;
        }
        while let Some(later) = next.and_then(|next| entries[next].links.previous).filter(|entry| !is_earlier(entry)) {
            next = Some(later);
        }
        match next {
            Some(next) => lane.entries.insert_before(entries, next, new.entry, Entry::links),
            None => lane.entries.push_back(entries, new.entry, Entry::links),
        }
        lane.must_rewind = true;
        self.first_seqs.insert(new.seq, (first_seq, new.entry));
        self.latest = Some(new);
    }
}
