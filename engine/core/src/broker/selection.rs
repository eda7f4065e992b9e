//! Choosing for a consumer that has a selector. It keeps its place among the lanes and the
//! ungrouped messages, so a backlog that it does not want is looked at once.

use super::Core;
use crate::state::{ConsumerRef, EntryRef, EntryState, Gate, LaneRef, Selection, Spot};
use crate::{Priority, Seq};

impl Core {
    /// `None` if the answer needs an envelope that is on disk. The consumer then waits for it.
    pub(super) fn may_take(&mut self, consumer: ConsumerRef, entry: EntryRef) -> Option<bool> {
        let Some(selection) = &self.consumers[consumer].selection else { return Some(true) };
        if self.has_declined(consumer, entry) {
            return Some(false);
        }
        let Some(selector) = &selection.selector else { return Some(true) };
        let verdict = self.entries[entry].envelope.as_ref().map(|envelope| selector.selects(envelope));
        if verdict.is_none() && self.is_safe(entry) {
            self.request_envelopes(consumer, entry);
        }
        verdict
    }

    pub(super) fn choose_selectively(
        &mut self,
        consumer: ConsumerRef,
        level: Priority,
        may_adopt: bool,
    ) -> Option<EntryRef> {
        let own = self.own_head(consumer, level);
        let unowned = if may_adopt { self.unowned_head(consumer, level) } else { None };
        let choices = [own, unowned, self.ungrouped(consumer, level)];
        let first = choices.into_iter().flatten().min_by_key(|&entry| self.lanes[self.entries[entry].lane].since);
        first.filter(|_| !self.consumers[consumer].awaits_envelopes)
    }

    fn selection(&mut self, consumer: ConsumerRef) -> Option<&mut Selection> {
        self.consumers[consumer].selection.as_deref_mut()
    }

    fn own_head(&mut self, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        loop {
            let lane = self.consumers[consumer].ready.first(level)?;
            let head = self.lanes[lane].cursor?;
            if self.may_take(consumer, head)? {
                return Some(head);
            }
            self.give_up(lane);
        }
    }

    fn give_up(&mut self, lane: LaneRef) {
        self.lanes[lane].gate = Gate::Release;
        self.has_freed_work = true;
        self.refresh(lane);
    }

    /// An owner gives up a lane whose head it may not take, even if it has no credit to look with.
    pub(super) fn give_up_unwanted_lanes(&mut self, consumer: ConsumerRef) {
        while let Some(&at) = self.selection(consumer).and_then(|selection| selection.untested.last()) {
            let lane =
                self.lanes.get(at).filter(|lane| lane.owner == Some(consumer) && matches!(lane.spot, Spot::Ready(_)));
            let is_wanted = match lane.and_then(|lane| lane.cursor).map(|head| self.may_take(consumer, head)) {
                Some(None) => return,
                verdict => verdict != Some(Some(false)),
            };
            self.selection(consumer).map(|selection| selection.untested.pop());
            if !is_wanted {
                self.give_up(at);
            }
        }
    }

    fn unowned_head(&mut self, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        loop {
            let lane = match self.selection(consumer)?.last_lane[level.index()] {
                Some(last) => self.lanes[last].spot_links.next?,
                None => self.queues[self.consumers[consumer].queue].ready.first(level)?,
            };
            let head = self.lanes[lane].cursor?;
            if self.may_take(consumer, head)? {
                return Some(head);
            }
            self.selection(consumer)?.last_lane[level.index()] = Some(lane);
        }
    }

    fn ungrouped(&mut self, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        let choices = [self.first_returned(consumer, level), self.first_new(consumer, level)];
        choices.into_iter().flatten().min_by_key(|&entry| self.entries[entry].seq)
    }

    fn first_returned(&mut self, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        let queue = self.consumers[consumer].queue;
        loop {
            let from = self.selection(consumer)?.returned_from[level.index()];
            let entry = self.queues[queue].first_returned(level, from)?;
            if self.may_take(consumer, entry)? {
                return Some(entry);
            }
            self.selection(consumer)?.returned_from[level.index()] = Seq(self.entries[entry].seq.0 + 1);
        }
    }

    fn first_new(&mut self, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        let queue = self.consumers[consumer].queue;
        loop {
            let entry = match self.selection(consumer)?.last_entry[level.index()] {
                Some(last) => self.entries[last].links.next?,
                None => self.lanes[self.queues[queue].ungrouped[level.index()]?].cursor?,
            };
            if !self.is_safe(entry) {
                return None;
            }
            if self.entries[entry].state == EntryState::Waiting && self.may_take(consumer, entry)? {
                return Some(entry);
            }
            self.selection(consumer)?.last_entry[level.index()] = Some(entry);
        }
    }

    /// Called before a message is unlinked.
    pub(super) fn move_selections_off_entry(&mut self, at: EntryRef) {
        let entry = &self.entries[at];
        let lane = &self.lanes[entry.lane];
        if lane.group.is_some() {
            // A lane with another head has to be looked at again, so it goes to the back.
            if lane.cursor == Some(at) {
                self.leave_spot(entry.lane);
            }
            return;
        }
        for &consumer in &self.queues[lane.queue].selective {
            if let Some(selection) = &mut self.consumers[consumer].selection
                && selection.last_entry[entry.priority().index()] == Some(at)
            {
                selection.last_entry[entry.priority().index()] = entry.links.previous;
            }
        }
    }

    /// An unowned lane has gone in ahead of others, perhaps of some that a selector has passed.
    pub(super) fn move_selections_before(&mut self, at: LaneRef, level: Priority) {
        let lane = &self.lanes[at];
        for &consumer in &self.queues[lane.queue].selective {
            if let Some(selection) = &mut self.consumers[consumer].selection
                && selection.last_lane[level.index()].is_some_and(|last| self.lanes[last].since > lane.since)
            {
                selection.last_lane[level.index()] = lane.spot_links.previous;
            }
        }
    }

    /// Puts an ungrouped message that was given back where every consumer finds it.
    pub(super) fn line_up_again(&mut self, at: EntryRef) {
        let entry = &mut self.entries[at];
        entry.state = EntryState::Returned;
        let queue_ref = self.lanes[entry.lane].queue;
        let queue = &mut self.queues[queue_ref];
        queue.returned.insert((entry.priority(), entry.seq), at);
        for &consumer in &queue.selective {
            if let Some(selection) = &mut self.consumers[consumer].selection {
                let from = &mut selection.returned_from[entry.priority().index()];
                *from = entry.seq.min(*from);
            }
        }
        self.mark_dirty(queue_ref);
    }
}
