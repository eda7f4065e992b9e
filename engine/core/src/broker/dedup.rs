//! The dedup ids that each queue has seen within its window.

use super::Core;
use super::timers::Timer;
use crate::state::{Queue, QueueRef};
use crate::{Envelope, Name, Record, SeenId, Span, Time};

/// Ids are forgotten in bursts, so that each does not need a timer. Lookups are exact.
const SWEEP_EVERY: Span = Span::seconds(1);

fn footprint(id: &Name) -> u64 {
    96 + id.len() as u64
}

impl Core {
    pub(super) fn is_duplicate(&self, queue: &Queue, envelope: &Envelope) -> bool {
        let until = envelope.dedup_id().and_then(|id| queue.dedup.as_ref()?.ids.get(id));
        until.is_some_and(|&until| until > self.now)
    }

    pub(super) fn remember_dedup_id(&mut self, at: QueueRef, envelope: &Envelope, is_stored: bool) {
        let queue = &self.queues[at];
        let Some(id) = envelope.dedup_id().filter(|_| queue.settings.dedup_window != Span::ZERO) else { return };
        let seen = SeenId { queue: queue.id, id: id.clone(), until: self.now + queue.settings.dedup_window };
        self.add_dedup_id(at, seen.id.clone(), seen.until);
        if is_stored {
            self.journal.write(Record::Seen(seen));
        }
    }

    pub(super) fn add_dedup_id(&mut self, at: QueueRef, id: Name, until: Time) {
        let dedup = self.queues[at].dedup.get_or_insert_default();
        self.loose_bytes += footprint(&id);
        dedup.ids.insert(id.clone(), until);
        dedup.by_age.push_back((until, id));
        if dedup.timer.is_none() {
            dedup.timer = Some(until + SWEEP_EVERY);
            self.set_timer(until + SWEEP_EVERY, Timer::Dedup(at));
        }
    }

    pub(super) fn forget_dedup_ids(&mut self, at: QueueRef, up_to: Time) {
        let Some(mut dedup) = self.queues[at].dedup.take() else { return };
        self.cancel(dedup.timer, Timer::Dedup(at));
        while let Some((until, id)) = dedup.by_age.pop_front_if(|(until, _)| *until <= up_to) {
            self.loose_bytes -= footprint(&id);
            if dedup.ids.get(&id) == Some(&until) {
                dedup.ids.remove(&id);
            }
        }
        self.may_have_room = true;
        if let Some(&(until, _)) = dedup.by_age.front() {
            dedup.timer = Some(until + SWEEP_EVERY);
            self.set_timer(until + SWEEP_EVERY, Timer::Dedup(at));
            self.queues[at].dedup = Some(dedup);
        }
    }
}
