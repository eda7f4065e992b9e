//! Showing a queue's messages in the order of their arrival, without taking them.

use std::collections::BinaryHeap;

use super::Core;
use crate::state::{ConsumerRef, Mark};

/// A page costs a walk over all that is unseen, so a long queue gets long pages.
const MAX_PAGES: u64 = 16;
const SHORTEST_PAGE: u64 = 1024;

impl Core {
    pub(super) fn serve_browser(&mut self, at: ConsumerRef) {
        while self.is_able(at)
            && let Some(mark) = self.next_to_browse(at)
        {
            if mark.find(&self.entries).is_some() {
                if !self.is_safe(mark.entry) {
                    break;
                }
                let Some(is_wanted) = self.may_take(at, mark.entry) else { break };
                if is_wanted {
                    self.send(at, self.describe(at, mark.entry), self.entries[mark.entry].envelope.clone());
                }
            }
            if let Some(browser) = &mut self.consumers[at].browser {
                browser.page.pop_front();
            }
        }
        self.finish_drain(at);
    }

    fn next_to_browse(&mut self, at: ConsumerRef) -> Option<Mark> {
        let consumer = &self.consumers[at];
        let (queue, browser) = (&self.queues[consumer.queue], consumer.browser.as_ref()?);
        let seen_up_to = browser.seen_up_to;
        if browser.page.is_empty() && seen_up_to < queue.newest {
            let length = SHORTEST_PAGE.max(queue.messages / MAX_PAGES) as usize;
            // A replayed dead letter has a new seq but stands before older ones, so it is looked up apart.
            let in_order = queue.lanes.values().chain(queue.ungrouped.iter().flatten()).flat_map(|&lane| {
                let newest_first = self.entries_back_from(self.lanes[lane].entries.tail);
                let marks = newest_first.map(|entry| Mark { seq: self.entries[entry].seq, entry });
                marks.filter(|mark| !self.replayed.contains(mark.seq)).take_while(|mark| mark.seq > seen_up_to)
            });
            let is_here = |mark: &Mark| self.lanes[self.entries[mark.entry].lane].queue == consumer.queue;
            let mut page = BinaryHeap::new();
            for mark in in_order.chain(self.replayed.newer_than(seen_up_to).filter(is_here)) {
                page.push(mark);
                if page.len() > length {
                    page.pop();
                }
            }
            let browser = self.consumers[at].browser.as_mut()?;
            browser.seen_up_to = page.peek().map_or(queue.newest, |last| last.seq);
            browser.page = page.into_sorted_vec().into();
        }
        self.consumers[at].browser.as_ref()?.page.front().copied()
    }
}
