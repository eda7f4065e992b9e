//! Showing a queue's messages in the order of their arrival, without taking them.

use std::collections::BinaryHeap;

use super::Queues;
use super::state::{Browser, PageSearch};
use crate::clients::Clients;
use crate::context::{Context, EntryHandle, JOB_STEPS, QueueRef};
use crate::model::{Category, ConsumerRef, Seq};

/// A page costs a walk over all that is unseen, so a long queue gets long pages.
const MAX_PAGES: u64 = 16;
const MIN_PAGE: u64 = 1024;
/// A page is sorted in one go.
const MAX_PAGE: u64 = 1 << 17;
/// A page may take one part in so many of the free memory.
const FREE_MEMORY_ONE_IN: u64 = 64;
/// Looking at so many entries takes about one step.
const ENTRIES_PER_STEP: usize = 8;

impl Browser {
    fn begin_search(&mut self, cx: &mut Context, messages: u64, up_to: Seq) -> PageSearch {
        let bytes_each = size_of::<EntryHandle>() as u64;
        let affordable = cx.memory.free() / FREE_MEMORY_ONE_IN / bytes_each;
        let length = (messages / MAX_PAGES).min(affordable).clamp(MIN_PAGE, MAX_PAGE);
        cx.memory.remove(Category::Consumers, self.page_bytes);
        self.page_bytes = length.min(messages) * bytes_each;
        cx.memory.add(Category::Consumers, self.page_bytes);
        self.page = Default::default();
        PageSearch { up_to, length: length as usize, oldest: BinaryHeap::new(), lane_slot: 0, resume_at: None }
    }
}

impl PageSearch {
    fn offer(&mut self, handle: EntryHandle) {
        if handle.seq <= self.up_to {
            self.oldest.push(handle);
            if self.oldest.len() > self.length {
                self.oldest.pop();
            }
        }
    }
}

impl Queues {
    pub(super) fn serve_browser(&mut self, cx: &mut Context, clients: &mut Clients, consumer: ConsumerRef) {
        while self.check_credit(clients, consumer)
            && let Some(handle) = self.next_to_browse(cx, consumer)
        {
            if self.entries.find(handle).is_some() {
                if !self.check_committed(cx, handle.entry) {
                    break;
                }
                let Some(is_wanted) = self.may_take(cx, consumer, handle.entry) else { break };
                if is_wanted {
                    let delivery = self.describe_for(consumer, handle.entry);
                    self.send(cx, clients, consumer, delivery, self.entries[handle.entry].envelope.clone());
                }
            }
            if let Some(browser) = &mut self.consumers[consumer].browser {
                browser.page.pop_front();
            }
        }
        self.finish_drain(clients, consumer);
    }

    /// Returns `None` if the browser has seen all, or if the search for its next page has to go on later.
    fn next_to_browse(&mut self, cx: &mut Context, consumer_ref: ConsumerRef) -> Option<EntryHandle> {
        loop {
            let consumer = &mut self.consumers[consumer_ref];
            let (queue_ref, browser) = (consumer.queue, consumer.browser.as_mut()?);
            let (queue, seen_up_to) = (&self.queues[queue_ref], browser.seen_up_to);
            if !browser.page.is_empty() || seen_up_to >= queue.newest {
                return browser.page.front().copied();
            }
            let mut search =
                browser.search.take().unwrap_or_else(|| browser.begin_search(cx, queue.messages, queue.newest));
            loop {
                if cx.slice.is_spent() {
                    self.consumers[consumer_ref].browser.as_mut()?.search = Some(search);
                    self.pause_search(consumer_ref);
                    return None;
                }
                let mut budget = JOB_STEPS * ENTRIES_PER_STEP;
                let is_done = self.continue_page_search(queue_ref, seen_up_to, &mut search, &mut budget);
                cx.slice.spend((JOB_STEPS - budget / ENTRIES_PER_STEP) as u64);
                if is_done {
                    break;
                }
            }
            let browser = self.consumers[consumer_ref].browser.as_mut()?;
            browser.seen_up_to = search.oldest.peek().map_or(search.up_to, |newest| newest.seq);
            let mut page = search.oldest.into_vec();
            page.sort_unstable();
            // A lane is walked again if the message at which the search had paused has gone.
            page.dedup();
            browser.page = page.into();
        }
    }

    /// Walks each lane back from its tail, over at most `budget` lanes and entries. Returns true once it has passed the
    /// last lane.
    fn continue_page_search(
        &self,
        queue_ref: QueueRef,
        seen_up_to: Seq,
        search: &mut PageSearch,
        budget: &mut usize,
    ) -> bool {
        let slots = &self.queues[queue_ref].lane_slots;
        while search.lane_slot < slots.capacity() {
            let resume_at = search.resume_at.take().filter(|&handle| self.entries.find(handle).is_some());
            let tail = slots.get(search.lane_slot).and_then(|&lane| self.lanes[lane].entries.tail);
            for entry in self.entries.walk_back_from(resume_at.map(|handle| handle.entry).or(tail)) {
                let handle = self.entries.handle(entry);
                if *budget == 0 {
                    search.resume_at = Some(handle);
                    return false;
                }
                *budget -= 1;
                if self.replayed.contains(handle.seq) {
                    continue;
                }
                if handle.seq <= seen_up_to {
                    break;
                }
                search.offer(handle);
            }
            search.lane_slot += 1;
            if *budget == 0 {
                return false;
            }
            *budget -= 1;
        }
        // A replayed dead letter has a new seq but stands before older ones, so the walk may have stopped short of it.
        for handle in self.replayed.newer_than(seen_up_to) {
            if self.lanes[self.entries[handle.entry].lane].queue == queue_ref {
                search.offer(handle);
            }
        }
        true
    }
}
