//! After a failover, consumers get back the lanes and the deliveries that they had from the last leader.
//!
//! That leader may have moved either without a commit, so two can claim the same. The higher serial is the later one.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;

use super::state::{Barrier, Entry, EntryFlags, InBranch};
use super::{Queues, Target};
use crate::context::{Context, EntryHandle, EntryRef, LaneRef, QueueRef};
use crate::model::{
    ClientId, Command, ConsumerRef, Envelope, Held, LinkState, Name, Placement, QueueId, Seq, Tag, Time,
};

#[derive(Default)]
pub(super) struct Adopted {
    /// A client goes on using a delivery's old tag. This finds the new one, which has the same serial.
    tags: HashMap<(ClientId, u64), Tag>,
    /// A session's client holds its messages up to this one, so they need entries.
    held_up_to: HashMap<QueueRef, Seq>,
    /// Of the messages that a queue has not stored, none that arrived later has been delivered or handed over.
    latest_arrivals: HashMap<QueueId, Time>,
}

impl Adopted {
    #[inline]
    pub fn forget(&mut self, client: ClientId, serial: u64) {
        if !self.tags.is_empty() && self.tags.remove(&(client, serial)).is_some() && self.tags.is_empty() {
            self.tags.shrink_to_fit();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        self.tags.values().copied()
    }
}

/// Has the serial of the latest claim to each lane.
#[derive(Default)]
pub(crate) struct LaneClaims(HashMap<LaneRef, u64>);

impl Queues {
    #[inline]
    pub fn renew_tags(&self, client: ClientId, command: &mut Command) {
        if !self.adopted.tags.is_empty() {
            command.visit_tags(|tag| *tag = self.adopted.tags.get(&(client, tag.serial)).copied().unwrap_or(*tag));
        }
    }

    /// Such a message is lost if it was still waiting, where otherwise it could be delivered twice.
    #[cold]
    pub fn may_have_delivered(&self, cx: &Context, target: &Target, envelope: &Envelope) -> bool {
        let queue = &self.queues[target.queue];
        self.adopted.latest_arrivals.get(&queue.id).is_some_and(|&latest| envelope.arrived_at <= latest)
            && !(queue.is_durable && queue.stores(cx, queue.qos_for(target, envelope), envelope))
    }

    pub(super) fn note_arrival_at_last_leader(&mut self, queue: QueueRef, arrived_at: Time) {
        let latest = self.adopted.latest_arrivals.entry(self.queues[queue].id).or_default();
        *latest = arrived_at.max(*latest);
    }

    /// Call it for a session, whose client has been sent the stored message with this `seq`.
    pub fn load_held(&mut self, queue: QueueRef, seq: Seq) {
        if seq > self.queues[queue].newest {
            let held_up_to = self.adopted.held_up_to.entry(queue).or_default();
            *held_up_to = seq.max(*held_up_to);
            self.schedule_dispatch(queue);
        }
    }

    pub(super) fn has_held_in_backlog(&self, queue_ref: QueueRef) -> bool {
        let queue = || self.queues.get(queue_ref).filter(|queue| !queue.consumers.is_empty());
        !self.adopted.held_up_to.is_empty()
            && self.adopted.held_up_to.get(&queue_ref).is_some_and(|&seq| {
                queue().is_some_and(|queue| {
                    queue.newest < seq && queue.backlog.as_ref().is_some_and(|backlog| backlog.has_messages())
                })
            })
    }

    pub fn is_loading_held(&self) -> bool {
        self.adopted.held_up_to.keys().any(|&queue| self.has_held_in_backlog(queue))
    }

    /// Gives the messages among `count` slots from `from` to `found`. Returns the next slot if there is one.
    pub fn list_messages(&mut self, from: usize, count: usize, mut found: impl FnMut(EntryHandle)) -> Option<usize> {
        self.adopted.held_up_to = HashMap::new();
        let (entries, next) = self.entries.keys_from(from, count);
        entries.for_each(|entry| found(self.entries.handle(entry)));
        next
    }

    pub fn adopt_lane(
        &mut self,
        cx: &mut Context,
        claims: &mut LaneClaims,
        to: ConsumerRef,
        group: &Name,
        serial: u64,
    ) {
        let lane = self.lane_for(cx, self.consumers[to].queue, Some(group), Default::default());
        if self.win_lane(cx, claims, lane, to, serial) {
            self.assign_unreported(cx, lane, to);
            self.lanes[lane].is_reported = true;
        } else {
            self.report_lane(lane, to, None);
        }
        self.update_lane(cx, lane);
    }

    /// Returns true if the lane is now free for the consumer.
    fn win_lane(
        &mut self,
        cx: &mut Context,
        claims: &mut LaneClaims,
        lane: LaneRef,
        to: ConsumerRef,
        serial: u64,
    ) -> bool {
        let (owner, latest) = (self.lanes[lane].owner, claims.0.entry(lane).or_default());
        let is_latest = owner.is_none() || serial > *latest;
        if is_latest {
            *latest = serial;
            self.lanes[lane].last_served = self.consumers[to].serial;
        }
        let is_free = is_latest && owner != Some(to);
        if is_free {
            self.unassign(cx, lane);
        }
        is_free
    }

    /// Call it in the order of `seq`, and for one message first with the latest claim. `stored` is the message, if the
    /// store had it. Returns the new tag, unless the message has gone or another consumer has it.
    pub fn adopt_delivery(
        &mut self,
        cx: &mut Context,
        claims: &mut LaneClaims,
        to: ConsumerRef,
        held: &Held,
        stored: Option<EntryHandle>,
    ) -> Option<Tag> {
        let entry = match (stored, &held.unstored) {
            (Some(handle), _) => self.entries.find(handle).map(|_| handle.entry)?,
            (None, envelope) => self.insert_unstored(cx, self.consumers[to].queue, held, envelope.clone()?),
        };
        let lane_ref = self.entries[entry].lane;
        if self.lanes[lane_ref].queue != self.consumers[to].queue {
            return None;
        }
        let is_prepared = self.in_doubt.remove(&held.seq).is_some();
        if self.entries[entry].is_in_flight() && !is_prepared {
            return None;
        }
        if self.lanes[lane_ref].is_grouped() {
            let (earlier_owner, holds_others) = (self.lanes[lane_ref].owner, self.lanes[lane_ref].in_flight > 0);
            if self.win_lane(cx, claims, lane_ref, to, held.tag.serial) {
                self.assign(cx, lane_ref, to);
            }
            let lane = &mut self.lanes[lane_ref];
            let has_two_holders = lane.owner != Some(to) || (holds_others && earlier_owner != Some(to));
            lane.must_rewind |= has_two_holders || lane.cursor != Some(entry);
            if self.entries[entry].has(EntryFlags::CLOSES_GROUP) {
                lane.barrier = Barrier::Settle;
            }
        }
        if !is_prepared {
            self.take_in_flight(cx, entry);
        }
        let tag = self.add_unsettled(cx, to, (entry, held.tag.serial), false);
        self.adopted.tags.insert((self.consumers[to].client, tag.serial), tag);
        if is_prepared {
            self.consumers[to].unsettled[tag.slot].branch = InBranch::Prepared;
        }
        if held.is_enlisted {
            self.enlist(cx, tag);
        }
        self.update_lane(cx, lane_ref);
        Some(tag)
    }

    fn insert_unstored(&mut self, cx: &mut Context, queue: QueueRef, held: &Held, envelope: Arc<Envelope>) -> EntryRef {
        let own = &self.queues[queue];
        let placement = Placement {
            seq: held.seq,
            number: held.number,
            qos: own.qos_for(&Target::new(queue), &envelope),
            ..own.placement_of(&envelope)
        };
        let newest = own.newest.max(held.seq);
        let lane = self.lane_for(cx, queue, placement.group.as_ref(), placement.priority);
        let last_number = self.lanes[lane].last_number.max(held.number);
        let entry = self.insert(cx, lane, &placement, Some(envelope), false);
        (self.queues[queue].newest, self.lanes[lane].last_number) = (newest, last_number);
        self.move_to_own_place(cx, entry);
        entry
    }

    /// The entry is at its lane's tail, and belongs near the cursor.
    fn move_to_own_place(&mut self, cx: &mut Context, entry: EntryRef) {
        let Entry { seq, lane, .. } = self.entries[entry];
        let is_later = |other: EntryRef| self.replayed.first_seq(self.entries[other].seq) > seq;
        let ahead = self.entries.walk_from(self.lanes[lane].cursor).inspect(|_| cx.slice.spend(1));
        let first_later = { ahead }.find(|&other| is_later(other)).unwrap_or(entry);
        let behind = self.entries.walk_back_from(self.entries[first_later].links.previous);
        let next = behind.take_while(|&other| is_later(other)).last().unwrap_or(first_later);
        if next != entry {
            let lane = &mut self.lanes[lane];
            lane.entries.remove(&mut self.entries, entry, Entry::links);
            lane.entries.insert_before(&mut self.entries, next, entry, Entry::links);
            if lane.cursor == Some(next) {
                lane.cursor = Some(entry);
            }
        }
    }

    /// Call it for each consumer before any gets its credit.
    pub fn resume_consumer(&mut self, consumer_ref: ConsumerRef, state: &LinkState) {
        let consumer = &mut self.consumers[consumer_ref];
        let queue = consumer.queue;
        consumer.delivered = state.delivered;
        consumer.is_standby |= state.is_cancelled;
        consumer.served_before_at = state.served_at;
        if let Some(browser) = &mut consumer.browser {
            browser.seen_up_to = state.last_seq;
        } else if state.latest_arrival > Time::ZERO {
            self.note_arrival_at_last_leader(queue, state.latest_arrival);
        }
        // The one that was active stays so, whichever node has come back first.
        if self.queues[queue].has_ranks && state.served_at > 0 {
            self.queues[queue].consumers.sort_by_key(|&each| Reverse(self.consumers[each].served_before_at));
            self.rank_consumers(queue);
        }
    }
}
