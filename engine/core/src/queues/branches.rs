//! The deliveries in the branches of distributed transactions. Once prepared, they outlast their consumers and keep
//! their lanes from moving.

use super::Queues;
use super::state::{DedupKey, InBranch};
use crate::context::{Context, EntryRef, QueueRef};
use crate::model::view::Step;
use crate::model::{ClientId, LinkId, Name, Outcome, Placement, QueueId, Record, SeenId, Seq, Span, Tag};

/// A client that has lost its connection replays a branch within this time, or gives up.
const REPLAY_WINDOW: Span = Span::seconds(10 * 60);

#[derive(Clone, Copy)]
pub(crate) struct BranchDelivery {
    pub seq: Seq,
    /// There is none after a restart.
    pub tag: Option<Tag>,
}

impl Queues {
    /// Returns `None` if another branch has the delivery, or has settled it.
    pub fn add_to_branch(&mut self, cx: &mut Context, tag: Tag) -> Option<BranchDelivery> {
        let entry = self.unsettled(tag).filter(|unsettled| unsettled.branch == InBranch::No)?.entry;
        self.set_branch_state(tag, InBranch::Open);
        self.consumers[tag.consumer].progress_at = cx.now;
        Some(BranchDelivery { seq: self.entries[entry].seq, tag: Some(tag) })
    }

    /// Returns false if the delivery's consumer has ended.
    fn set_branch_state(&mut self, tag: Tag, state: InBranch) -> bool {
        let is_unsettled = self.unsettled(tag).is_some();
        if is_unsettled {
            self.consumers[tag.consumer].unsettled[tag.slot].branch = state;
        }
        is_unsettled
    }

    pub fn prepare_delivery(&mut self, tag: Tag) {
        self.set_branch_state(tag, InBranch::Prepared);
    }

    /// Returns the link that held the delivery, if that is still attached.
    pub fn commit_delivery(&mut self, cx: &mut Context, delivery: BranchDelivery) -> Option<(ClientId, LinkId)> {
        if let Some(tag) = delivery.tag.filter(|&tag| self.set_branch_state(tag, InBranch::No)) {
            self.settle(cx, tag, Outcome::Accepted);
            return Some(self.link_of(tag.consumer));
        }
        // The message is gone if its queue was deleted.
        let entry = self.in_doubt.remove(&delivery.seq)?;
        self.trace(cx, entry, Step::Accepted, None, None);
        cx.stats.accepted += 1;
        self.queues[self.lanes[self.entries[entry].lane].queue].counts.accepted += 1;
        self.remove(cx, entry);
        None
    }

    /// The delivery stays with its consumer. Returns that consumer's client, if it is still attached.
    pub fn release_from_branch(&mut self, delivery: BranchDelivery) -> Option<ClientId> {
        let tag = delivery.tag.filter(|&tag| self.set_branch_state(tag, InBranch::No))?;
        Some(self.link_of(tag.consumer).0)
    }

    /// A message whose consumer has gone comes again. Call it only for a branch that was prepared.
    pub fn return_if_in_doubt(&mut self, cx: &mut Context, seq: Seq) {
        if let Some(entry) = self.in_doubt.remove(&seq) {
            self.trace(cx, entry, Step::Returned, None, Some(&"its transaction was rolled back"));
            self.give_back_without_failure(cx, entry, true, None);
        }
    }

    /// The message stays in flight, and nothing more of its lane is delivered before it is settled.
    pub(super) fn keep_in_doubt(&mut self, cx: &mut Context, entry: EntryRef) {
        self.in_doubt.insert(self.entries[entry].seq, entry);
        let lane_ref = self.entries[entry].lane;
        let lane = &mut self.lanes[lane_ref];
        lane.must_rewind |= lane.is_grouped();
        self.update_lane(cx, lane_ref);
    }

    pub fn restore_prepared_message(&mut self, cx: &mut Context, queue: QueueRef, placement: &Placement) {
        let lane = self.lane_for(cx, queue, placement.group.as_ref(), placement.priority);
        let entry = self.insert_stored(cx, lane, placement);
        self.take_in_flight(cx, entry);
        self.keep_in_doubt(cx, entry);
    }

    pub(super) fn is_in_prepared_branch(&self, entry: EntryRef) -> bool {
        self.in_doubt.contains_key(&self.entries[entry].seq)
    }

    /// The name of the queue whose message a prepared branch holds.
    pub fn holder_of(&self, delivery: BranchDelivery) -> Option<Name> {
        match delivery.tag.and_then(|tag| self.source_of(tag)) {
            Some(queue) => Some(self.queues[queue].name()),
            None => self.in_doubt.get(&delivery.seq).map(|&entry| self.queue_of(entry).name()),
        }
    }

    pub fn remember_committed(&mut self, cx: &mut Context, fingerprint: Name) {
        if !self.was_committed(cx, &fingerprint) {
            let seen = SeenId { queue: QueueId::OF_BRANCHES, id: fingerprint, until: cx.now + REPLAY_WINDOW };
            self.restore_dedup_id(cx, &seen);
            cx.journal.write(Record::Seen(seen));
        }
    }

    pub fn was_committed(&self, cx: &Context, fingerprint: &Name) -> bool {
        let key = DedupKey::new(QueueId::OF_BRANCHES, fingerprint);
        self.dedup_ids.get(key).is_some_and(|(until, _)| until > cx.now)
    }
}
