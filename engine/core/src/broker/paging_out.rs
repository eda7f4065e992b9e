//! When a subscriber leaves, a long head goes back to the backlog, with all that it had not acknowledged.

use hashbrown::HashMap;

use super::Core;
use super::jobs::Job;
use crate::state::{Flag, QueueRef};
use crate::{Placement, Priority, QoS, Seq, Time};

/// A shorter head takes less than a backlog would.
const MAX_OFFLINE_HEAD: u64 = 32;

impl Core {
    fn has_long_offline_head(&self, at: QueueRef) -> bool {
        self.queues.get(at).is_some_and(|queue| {
            // At its limit, a session needs what its client may have seen out of the way of what it drops.
            queue.is_session()
                && queue.consumers.is_empty()
                && !queue.is_deleted()
                && queue.head_length() + queue.backlog.as_ref().map_or(0, |backlog| backlog.read_ahead())
                    > MAX_OFFLINE_HEAD
                && !queue.is_at_limit(0)
        })
    }

    pub(super) fn page_out_if_long(&mut self, at: QueueRef) {
        if self.has_long_offline_head(at) {
            self.jobs.push_back(Job::PageOut(at));
        }
    }

    /// A head is bounded, so this is one step. A read that is under way brings the job back.
    pub(super) fn page_out(&mut self, at: QueueRef) {
        if !self.has_long_offline_head(at) || self.queues[at].backlog.as_ref().is_some_and(|backlog| backlog.is_reading)
        {
            return;
        }
        let Some(lane) = self.queues[at].ungrouped[Priority::LOWEST.index()] else { return };
        let expiries = self.queues[at].expiries.iter().flat_map(|expiries| expiries.iter());
        let deadlines: HashMap<Seq, Time> = expiries.map(|(deadline, mark)| (mark.seq, deadline)).collect();
        self.forget_expiries(at);

        let (mut stored, mut unstored) = (Vec::new(), Vec::new());
        while let Some(first) = self.lanes[lane].entries.head {
            let (entry, ids) = self.detach_entry(first);
            let placement = Placement {
                seq: entry.seq,
                queue: self.queues[at].id,
                number: entry.number(),
                priority: entry.priority(),
                size: entry.size,
                expires_at: deadlines.get(&entry.seq).copied().unwrap_or(Time::NEVER),
                qos: entry.qos(),
                retain: entry.is(Flag::Retain),
                subscription_ids: ids,
                ..Placement::default()
            };
            self.note_paged_doubt(at, &placement);
            match entry.envelope.clone().filter(|_| !entry.is(Flag::Stored)) {
                Some(envelope) => unstored.push((placement, envelope)),
                None => stored.push(placement),
            }
        }
        self.refresh(lane);
        self.change_backlog(at, |backlog| backlog.put_back(&mut stored, unstored));
        self.backlog_requests.put_back(stored);
        self.mark_dirty(at);
    }

    /// Keeps the numbers of the QoS 2 messages in the backlog that the client may have.
    pub(super) fn note_paged_doubt(&mut self, at: QueueRef, placement: &Placement) {
        if let Some(session) = &mut self.queues[at].session
            && placement.qos == QoS::ExactlyOnce
            && placement.seq <= session.facts.seen_up_to
        {
            let (paged, number) = (&session.paged_doubts, placement.number);
            session.paged_doubts =
                if paged.is_empty() { number..number + 1 } else { paged.start.min(number)..paged.end.max(number + 1) };
        }
    }
}
