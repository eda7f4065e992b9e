//! Choosing for a consumer that has a selector.
//!
//! It keeps its place among the lanes and the ungrouped messages, so it looks once at a backlog that it does not want.

use super::Queues;
use super::state::{Barrier, EntryState, LaneStatus, Selection};
use crate::clients::Clients;
use crate::context::{Context, EntryRef, LaneRef};
use crate::model::{ConsumerRef, Priority, Seq};

impl Queues {
    /// Returns `None` if there is no answer yet, because the envelope is on disk or the search has had its share of
    /// this turn. The consumer is woken when it can ask again.
    pub(super) fn may_take(&mut self, cx: &mut Context, consumer: ConsumerRef, entry: EntryRef) -> Option<bool> {
        let Some(selection) = &self.consumers[consumer].selection else { return Some(true) };
        if self.has_declined(consumer, entry) {
            return Some(false);
        }
        let Some(selector) = &selection.selector else { return Some(true) };
        if selection.has_just_missed && cx.slice.is_spent() {
            self.pause_search(consumer);
            return None;
        }
        let Some(envelope) = &self.entries[entry].envelope else {
            if self.check_committed(cx, entry) {
                self.request_envelopes(cx, consumer, entry);
            }
            return None;
        };
        let is_selected = selector.selects(envelope);
        cx.slice.spend(u64::from(!is_selected));
        self.selection_of(consumer)?.has_just_missed = !is_selected;
        Some(is_selected)
    }

    /// Lets the other clients have their turn before a long search goes on.
    pub(super) fn pause_search(&mut self, consumer: ConsumerRef) {
        if !self.consumers[consumer].is_suspended {
            self.consumers[consumer].is_suspended = true;
            self.paused_searches.push_back(consumer);
        }
    }

    pub fn has_paused_searches(&self) -> bool {
        !self.paused_searches.is_empty()
    }

    /// They go on one at a time, so that all of them together take one slice.
    pub fn resume_paused_searches(&mut self, cx: &mut Context, clients: &mut Clients) {
        while !cx.slice.is_spent()
            && let Some(consumer) = self.paused_searches.pop_front()
        {
            self.resume_search(consumer);
            self.dispatch(cx, clients);
            cx.slice.spend(1);
        }
    }

    /// If the slot has a new consumer by now, the worst is that it searches once more.
    pub(super) fn resume_search(&mut self, consumer: ConsumerRef) {
        if self.consumers.get(consumer).is_none() {
            return;
        }
        self.consumers[consumer].is_suspended = false;
        if let Some(selection) = self.selection_of(consumer) {
            selection.has_just_missed = false;
        }
        self.wake(consumer);
    }

    pub(super) fn choose_selectively(
        &mut self,
        cx: &mut Context,
        consumer: ConsumerRef,
        level: Priority,
        may_take_unowned: bool,
    ) -> Option<EntryRef> {
        let own = self.first_in_own_lanes(cx, consumer, level);
        let unowned = if may_take_unowned { self.first_in_unowned_lanes(cx, consumer, level) } else { None };
        let ungrouped = [self.first_returned(cx, consumer, level), self.first_new(cx, consumer, level)];
        if self.consumers[consumer].is_suspended {
            return None;
        }
        let ungrouped = ungrouped.into_iter().flatten().min_by_key(|&entry| self.entries[entry].seq);
        [own, unowned, ungrouped].into_iter().flatten().min_by_key(|&entry| self.lanes[self.entries[entry].lane].since)
    }

    fn selection_of(&mut self, consumer: ConsumerRef) -> Option<&mut Selection> {
        self.consumers[consumer].selection.as_deref_mut()
    }

    fn first_in_own_lanes(&mut self, cx: &mut Context, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        loop {
            let lane = self.consumers[consumer].ready.first(level)?;
            let head = self.lanes[lane].cursor?;
            if self.may_take(cx, consumer, head)? {
                return Some(head);
            }
            self.release_lane(cx, lane);
        }
    }

    pub(super) fn release_lane(&mut self, cx: &mut Context, lane: LaneRef) {
        self.lanes[lane].barrier = Barrier::Release;
        self.has_freed_work = true;
        self.update_lane(cx, lane);
    }

    /// An owner gives up a lane whose head it may not take, even if it has no credit to take one with.
    pub(super) fn release_unwanted_lanes(&mut self, cx: &mut Context, consumer: ConsumerRef) {
        while let Some(lane_ref) = self.selection_of(consumer).and_then(|selection| selection.untested.pop()) {
            let Some(lane) = self.lanes.get(lane_ref) else { continue };
            let is_own_and_ready = lane.owner == Some(consumer) && matches!(lane.status, LaneStatus::Ready(_));
            let Some(head) = lane.cursor.filter(|_| is_own_and_ready) else { continue };
            match self.may_take(cx, consumer, head) {
                Some(true) => {}
                Some(false) => self.release_lane(cx, lane_ref),
                None => {
                    if let Some(selection) = self.selection_of(consumer) {
                        selection.untested.push(lane_ref);
                    }
                    return;
                }
            }
        }
    }

    fn first_in_unowned_lanes(&mut self, cx: &mut Context, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        loop {
            let lane = match self.selection_of(consumer)?.last_lane[level.index()] {
                Some(last) => self.lanes[last].status_links.next?,
                None => self.queues[self.consumers[consumer].queue].ready.first(level)?,
            };
            let head = self.lanes[lane].cursor?;
            if self.may_take(cx, consumer, head)? {
                return Some(head);
            }
            self.selection_of(consumer)?.last_lane[level.index()] = Some(lane);
        }
    }

    fn first_returned(&mut self, cx: &mut Context, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        let queue = self.consumers[consumer].queue;
        loop {
            let from = self.selection_of(consumer)?.returned_from[level.index()];
            let entry = self.queues[queue].first_returned(level, from)?;
            if self.may_take(cx, consumer, entry)? {
                return Some(entry);
            }
            self.selection_of(consumer)?.returned_from[level.index()] = Seq(self.entries[entry].seq.0 + 1);
        }
    }

    fn first_new(&mut self, cx: &mut Context, consumer: ConsumerRef, level: Priority) -> Option<EntryRef> {
        let queue = self.consumers[consumer].queue;
        loop {
            let entry = match self.selection_of(consumer)?.last_entry[level.index()] {
                Some(last) => self.entries[last].links.next?,
                None => self.lanes[self.queues[queue].ungrouped[level.index()]?].cursor?,
            };
            if !self.check_committed(cx, entry) {
                return None;
            }
            if self.entries[entry].state == EntryState::Waiting && self.may_take(cx, consumer, entry)? {
                return Some(entry);
            }
            self.selection_of(consumer)?.last_entry[level.index()] = Some(entry);
        }
    }

    /// Call it before a message leaves its lane, so that no selector keeps its place there.
    pub(super) fn move_selections_off_entry(&mut self, cx: &mut Context, entry_ref: EntryRef) {
        let entry = &self.entries[entry_ref];
        let lane = &self.lanes[entry.lane];
        if lane.is_grouped() {
            // A lane with another head has to be looked at again, so it goes to the back.
            if lane.cursor == Some(entry_ref) {
                self.clear_status(cx, entry.lane);
            }
            return;
        }
        for &consumer in &self.queues[lane.queue].selective {
            if let Some(selection) = &mut self.consumers[consumer].selection
                && selection.last_entry[entry.priority().index()] == Some(entry_ref)
            {
                selection.last_entry[entry.priority().index()] = entry.links.previous;
            }
        }
    }

    /// An unowned lane has gone in ahead of others, and perhaps of some that a selector has passed.
    pub(super) fn move_selections_before(&mut self, lane: LaneRef, level: Priority) {
        let lane = &self.lanes[lane];
        for &consumer in &self.queues[lane.queue].selective {
            if let Some(selection) = &mut self.consumers[consumer].selection
                && selection.last_lane[level.index()].is_some_and(|last| self.lanes[last].since > lane.since)
            {
                selection.last_lane[level.index()] = lane.status_links.previous;
            }
        }
    }

    /// Puts an ungrouped message that was given back where every consumer finds it, with a selector or without.
    pub(super) fn add_to_returned(&mut self, entry_ref: EntryRef) {
        let entry = &mut self.entries[entry_ref];
        entry.state = EntryState::Returned;
        let queue_ref = self.lanes[entry.lane].queue;
        let queue = &mut self.queues[queue_ref];
        queue.returned.insert((entry.priority(), entry.seq), entry_ref);
        for &consumer in &queue.selective {
            if let Some(selection) = &mut self.consumers[consumer].selection {
                let from = &mut selection.returned_from[entry.priority().index()];
                *from = entry.seq.min(*from);
            }
        }
        self.schedule_dispatch(queue_ref);
    }
}
