//! Showing a queue's messages in the order of their arrival, without taking them.

use std::collections::BinaryHeap;

use super::Queues;
use super::state::PageSearch;
use crate::clients::Clients;
use crate::context::{Context, EntryHandle, JOB_STEPS, QueueRef};
use crate::model::{ConsumerRef, Seq};

/// A page costs a walk over all that is unseen, so a long queue gets long pages.
const MAX_PAGES: u64 = 16;
const MIN_PAGE: u64 = 1024;
/// Looking at so many entries takes about one step.
const ENTRIES_PER_STEP: usize = 8;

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
            let mut search = browser.search.take().unwrap_or_else(|| PageSearch {
                up_to: queue.newest,
                length: MIN_PAGE.max(queue.messages / MAX_PAGES) as usize,
                oldest: BinaryHeap::new(),
                lane_slot: 0,
                resume_at: None,
            });
            while !self.continue_page_search(queue_ref, seen_up_to, &mut search) {
                cx.slice.spend(JOB_STEPS as u64);
                if cx.slice.is_spent() {
                    self.consumers[consumer_ref].browser.as_mut()?.search = Some(search);
                    self.suspend_search(cx, consumer_ref);
                    return None;
                }
            }
            let browser = self.consumers[consumer_ref].browser.as_mut()?;
            browser.seen_up_to = search.oldest.peek().map_or(search.up_to, |newest| newest.seq);
            let mut page = search.oldest.into_sorted_vec();
            // A lane is walked again if the message at which the search had paused has gone.
            page.dedup();
            browser.page = page.into();
        }
    }

    /// Walks each lane back from its tail, for one job's steps. Returns true once it has passed the last lane.
    fn continue_page_search(&self, queue_ref: QueueRef, seen_up_to: Seq, search: &mut PageSearch) -> bool {
        let slots = &self.queues[queue_ref].lane_slots;
        let mut budget = JOB_STEPS * ENTRIES_PER_STEP;
        while search.lane_slot < slots.capacity() {
            let resume_at = search.resume_at.take().filter(|&handle| self.entries.find(handle).is_some());
            let tail = slots.get(search.lane_slot).and_then(|&lane| self.lanes[lane].entries.tail);
            for entry in self.entries.walk_back_from(resume_at.map(|handle| handle.entry).or(tail)) {
                let handle = self.entries.handle(entry);
                if budget == 0 {
                    search.resume_at = Some(handle);
                    return false;
                }
                budget -= 1;
                if self.replayed.contains(handle.seq) {
                    continue;
                }
                if handle.seq <= seen_up_to {
                    break;
                }
                search.offer(handle);
            }
            search.lane_slot += 1;
            if budget == 0 {
                return false;
            }
            budget -= 1;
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
