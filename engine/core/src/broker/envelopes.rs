//! The envelopes of stored messages: a bounded cache of the newest, and reads for selectors.

use std::collections::VecDeque;
use std::iter::successors;
use std::sync::Arc;

use super::Core;
use crate::cost;
use crate::memory::{Category, MemoryBudget};
use crate::state::{ConsumerRef, EntryRef, Mark};
use crate::{Envelope, Seq};

const READ_AHEAD_MESSAGES: usize = 256;
const READ_AHEAD_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Cache {
    /// Oldest first; some may have left their queue.
    marks: VecDeque<Mark>,
    count: usize,
}

impl Cache {
    pub fn add(&mut self, mark: Mark, bytes: u64, memory: &mut MemoryBudget) {
        self.marks.push_back(mark);
        self.count += 1;
        memory.add(Category::Cache, bytes);
    }

    pub fn forget(&mut self, bytes: u64, memory: &mut MemoryBudget) {
        self.count -= 1;
        memory.remove(Category::Cache, bytes);
    }
}

/// Envelopes that a selector has to see. Read them and hand them to [`Core::supply`].
#[derive(Debug)]
pub struct EnvelopeRequest {
    consumer: ConsumerRef,
    marks: Vec<Mark>,
}

impl EnvelopeRequest {
    pub fn seqs(&self) -> impl Iterator<Item = Seq> {
        self.marks.iter().map(|mark| mark.seq)
    }
}

impl Core {
    pub fn poll_envelope_request(&mut self) -> Option<EnvelopeRequest> {
        self.envelope_requests.pop()
    }

    /// `envelopes` goes with the request's `seqs`; `None` is a message that has gone.
    pub fn supply(&mut self, request: EnvelopeRequest, envelopes: Vec<Option<Arc<Envelope>>>) {
        for (mark, envelope) in request.marks.into_iter().zip(envelopes) {
            if let Some(envelope) = envelope
                && mark.find(&self.entries).is_some_and(|entry| entry.envelope.is_none())
            {
                self.cache.add(mark, cost::envelope(&envelope), &mut self.memory);
                self.entries[mark.entry].envelope = Some(envelope);
            }
        }
        // If the slot has a new consumer by now, the worst is that it asks again.
        if self.consumers.get(request.consumer).is_some() {
            self.consumers[request.consumer].awaits_envelopes = false;
            self.wake(request.consumer);
            // Only now may it be clear that no selector wants what the others have declined.
            self.dead_letter_declined(self.consumers[request.consumer].queue);
        }
    }

    /// Asks for `first`, and for what the consumer is likely to look at next.
    pub(super) fn request_envelopes(&mut self, at: ConsumerRef, first: EntryRef) {
        if std::mem::replace(&mut self.consumers[at].awaits_envelopes, true) {
            return;
        }
        let lane = self.entries[first].lane;
        let in_lane = self.entries_from(Some(first));
        let other_lanes = successors(self.lanes[lane].spot_links.next, |&lane| self.lanes[lane].spot_links.next);
        let heads = other_lanes.take(READ_AHEAD_MESSAGES).filter_map(|lane| self.lanes[lane].cursor);
        let page = self.consumers[at].browser.iter().flat_map(|browser| browser.page.iter().take(READ_AHEAD_MESSAGES));
        let page = page.filter(|mark| mark.find(&self.entries).is_some()).map(|mark| mark.entry);
        let mut bytes = 0;
        let marks = std::iter::once(first)
            .chain(page)
            .chain(heads)
            .chain(in_lane.skip(1).take(READ_AHEAD_MESSAGES))
            .map(|entry| (entry, &self.entries[entry]))
            .filter(|(_, entry)| entry.envelope.is_none() && self.journal.is_committed(entry.seq))
            .take_while(|(_, entry)| {
                let fits = bytes < READ_AHEAD_BYTES;
                bytes += u64::from(entry.size);
                fits
            })
            .map(|(at, entry)| Mark { seq: entry.seq, entry: at })
            .collect();
        self.envelope_requests.push(EnvelopeRequest { consumer: at, marks });
    }

    pub(super) fn trim_cache(&mut self) {
        while let Some(&mark) = self.cache.marks.front() {
            if mark.find(&self.entries).is_some() {
                if !self.memory.must_evict_from_cache() || !self.journal.is_committed(mark.seq) {
                    break;
                }
                if let Some(envelope) = self.entries[mark.entry].envelope.take() {
                    self.cache.forget(cost::envelope(&envelope), &mut self.memory);
                }
            }
            self.cache.marks.pop_front();
        }
        if self.cache.marks.len() > 2 * self.cache.count + 1024 {
            self.cache.marks.retain(|mark| mark.find(&self.entries).is_some());
        }
    }
}
