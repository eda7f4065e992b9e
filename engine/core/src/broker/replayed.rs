//! A replayed dead letter has a new `seq`, but stands in its lane where it first stood.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::Core;
use crate::Seq;
use crate::state::{Entry, EntryRef, LaneRef, Mark};

#[derive(Default)]
pub(super) struct Replayed {
    first_seqs: BTreeMap<Seq, (Seq, EntryRef)>,
    /// The next one's place is looked for from here, so that replaying many is one walk.
    latest: Option<Mark>,
}

impl Replayed {
    pub fn first_seq(&self, seq: Seq) -> Seq {
        self.first_seqs.get(&seq).map_or(seq, |(first, _)| *first)
    }

    pub fn contains(&self, seq: Seq) -> bool {
        self.first_seqs.contains_key(&seq)
    }

    pub fn newer_than(&self, seq: Seq) -> impl Iterator<Item = Mark> {
        self.first_seqs.range((Bound::Excluded(seq), Bound::Unbounded)).map(|(&seq, &(_, entry))| Mark { seq, entry })
    }

    pub fn forget(&mut self, seq: Seq) {
        if !self.first_seqs.is_empty() {
            self.first_seqs.remove(&seq);
        }
    }
}

impl Core {
    pub(super) fn link_replayed(&mut self, at: LaneRef, mark: Mark, first_seq: Seq) {
        let (entries, lane) = (&self.entries, &mut self.lanes[at]);
        let is_earlier = |entry: &EntryRef| self.replayed.first_seq(entries[*entry].seq) < first_seq;
        let near = self.replayed.latest.filter(|latest| latest.find(entries).is_some_and(|entry| entry.lane == at));
        let mut next = near.map(|near| near.entry).or(lane.entries.head);
        while let Some(earlier) = next.filter(is_earlier) {
            next = entries[earlier].links.next;
        }
        while let Some(later) = next.and_then(|next| entries[next].links.previous).filter(|entry| !is_earlier(entry)) {
            next = Some(later);
        }
        match next {
            Some(next) => lane.entries.insert_before(&mut self.entries, next, mark.entry, Entry::links),
            None => lane.entries.push_back(&mut self.entries, mark.entry, Entry::links),
        }
        lane.rewind = true;
        self.replayed.first_seqs.insert(mark.seq, (first_seq, mark.entry));
        self.replayed.latest = Some(mark);
    }
}
