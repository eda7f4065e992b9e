//! The envelopes of stored messages that are in memory too: the newest, and those that were read for selectors.

use std::collections::VecDeque;
use std::iter::successors;
use std::sync::Arc;

use super::Queues;
use crate::context::{Context, EntryHandle, EntryRef, cost};
use crate::model::{Category, ConsumerRef, Envelope, Seq};

const READ_AHEAD_MESSAGES: usize = 256;
const READ_AHEAD_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct EnvelopeCache {
    /// The oldest comes first. Some of these messages may have left their queues.
    handles: VecDeque<EntryHandle>,
    len: usize,
    requests: Vec<EnvelopeRequest>,
    unanswered_requests: usize,
}

impl EnvelopeCache {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_reading(&self) -> bool {
        self.unanswered_requests > 0
    }

    pub fn add(&mut self, cx: &mut Context, handle: EntryHandle, bytes: u64) {
        self.handles.push_back(handle);
        self.len += 1;
        cx.memory.add(Category::Cache, bytes);
    }

    pub fn forget(&mut self, cx: &mut Context, bytes: u64) {
        self.len -= 1;
        cx.memory.remove(Category::Cache, bytes);
    }
}

/// Envelopes that a selector or a dead-letter exchange has to see. Read them, and hand them to `Core::envelopes_read`.
#[derive(Debug)]
pub struct EnvelopeRequest {
    /// Without one they are dead letters.
    consumer: Option<ConsumerRef>,
    handles: Vec<EntryHandle>,
}

impl EnvelopeRequest {
    pub fn seqs(&self) -> impl Iterator<Item = Seq> {
        self.handles.iter().map(|handle| handle.seq)
    }
}

impl Queues {
    pub fn poll_envelope_request(&mut self) -> Option<EnvelopeRequest> {
        self.cache.requests.pop()
    }

    pub fn supply_envelopes(
        &mut self,
        cx: &mut Context,
        request: EnvelopeRequest,
        envelopes: Vec<Option<Arc<Envelope>>>,
    ) {
        for (handle, envelope) in request.handles.into_iter().zip(envelopes) {
            if let Some(envelope) = envelope
                && self.entries.find(handle).is_some_and(|entry| entry.envelope.is_none())
            {
                self.cache.add(cx, handle, cost::envelope(&envelope));
                self.entries[handle.entry].envelope = Some(envelope);
            }
        }
        self.cache.unanswered_requests -= 1;
        let Some(consumer) = request.consumer else { return self.resume_forwarding_after_read(cx) };
        self.resume_search(consumer);
        // Only now may it be clear that no selector wants what the others have declined.
        if let Some(consumer) = self.consumers.get(consumer) {
            self.dead_letter_declined(cx, consumer.queue);
        }
    }

    /// Suspends the consumer, and asks for `first` and for what the consumer is likely to look at next.
    pub(super) fn request_envelopes(&mut self, cx: &Context, consumer: ConsumerRef, first: EntryRef) {
        if self.consumers[consumer].is_suspended {
            return;
        }
        self.consumers[consumer].is_suspended = true;
        let browser = self.consumers[consumer].browser.as_ref();
        let page = browser.iter().flat_map(|browser| browser.page.iter().take(READ_AHEAD_MESSAGES));
        let in_page = page.filter(|&&handle| self.entries.find(handle).is_some()).map(|handle| handle.entry);
        let next_lane = |&lane: &_| self.lanes[lane].status_links.next;
        let next_lanes = successors(next_lane(&self.entries[first].lane), next_lane);
        let next_heads = next_lanes.take(READ_AHEAD_MESSAGES).filter_map(|lane| self.lanes[lane].cursor);
        let in_lane = self.entries.walk_from(Some(first)).skip(1).take(READ_AHEAD_MESSAGES);
        let entries = [first].into_iter().chain(in_page).chain(next_heads).chain(in_lane).collect();
        self.request_read(cx, Some(consumer), entries);
    }

    pub(super) fn request_read(&mut self, cx: &Context, consumer: Option<ConsumerRef>, entries: Vec<EntryRef>) {
        let (mut handles, mut bytes) = (Vec::new(), 0);
        for entry_ref in entries {
            let entry = &self.entries[entry_ref];
            if bytes < READ_AHEAD_BYTES && entry.envelope.is_none() && cx.journal.is_committed(entry.seq) {
                bytes += u64::from(entry.size) + cost::ENVELOPE;
                handles.push(self.entries.handle(entry_ref));
            }
        }
        self.cache.unanswered_requests += 1;
        self.cache.requests.push(EnvelopeRequest { consumer, handles });
    }

    /// Evicts the oldest envelopes while the cache is too large. One that is not yet committed has to stay.
    pub fn trim_cache(&mut self, cx: &mut Context) {
        while let Some(&handle) = self.cache.handles.front() {
            if self.entries.find(handle).is_some() {
                if !cx.memory.must_evict_from_cache() || !cx.journal.is_committed(handle.seq) {
                    break;
                }
                if let Some(envelope) = self.entries[handle.entry].envelope.take() {
                    self.cache.forget(cx, cost::envelope(&envelope));
                }
            }
            self.cache.handles.pop_front();
        }
        if self.cache.handles.len() > 2 * self.cache.len + 1024 {
            self.cache.handles.retain(|&handle| self.entries.find(handle).is_some());
        }
    }
}
