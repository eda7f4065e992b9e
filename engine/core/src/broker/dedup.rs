//! The dedup ids that each queue has seen within its window.

use super::Core;
use super::timers::Timer;
use crate::state::{EntryRef, EntryState, Original, Queue, QueueRef};
use crate::{Envelope, Name, Record, SeenId, Span, Time};

/// Ids are forgotten in bursts, so that each does not need a timer. Lookups are exact.
const SWEEP_EVERY: Span = Span::seconds(1);

fn footprint(id: &Name) -> u64 {
    112 + id.len() as u64
}

impl Core {
    fn original_of(&self, queue: &Queue, envelope: &Envelope) -> Option<Original> {
        let (until, original) = queue.dedup.as_ref()?.ids.get(envelope.dedup_id()?)?;
        Some(*original).filter(|_| *until > self.now)
    }

    /// A message that would be stored is no duplicate of one that a crash could still lose.
    pub(super) fn is_duplicate(&self, queue: &Queue, envelope: &Envelope, is_stored: bool) -> bool {
        self.original_of(queue, envelope).is_some_and(|original| match original {
            Original::Stored => true,
            Original::InMemory(mark) => !is_stored || mark.find(&self.entries).is_none(),
            Original::Delayed => !is_stored,
        })
    }

    /// For a message that is no duplicate: the waiting one in memory whose place it takes.
    pub(super) fn replaced_original(&self, queue: &Queue, envelope: &Envelope) -> Option<EntryRef> {
        let Original::InMemory(mark) = self.original_of(queue, envelope)? else { return None };
        mark.find(&self.entries).filter(|entry| entry.state != EntryState::InFlight).map(|_| mark.entry)
    }

    pub(super) fn remember_dedup_id(&mut self, at: QueueRef, id: Name, original: Original) {
        let queue = &self.queues[at];
        if queue.settings.dedup_window == Span::ZERO {
            return;
        }
        let seen = SeenId { queue: queue.id, id, until: self.now + queue.settings.dedup_window };
        self.add_dedup_id(at, seen.id.clone(), seen.until, original);
        if let Original::Stored = original {
            self.journal.write(Record::Seen(seen));
        }
    }

    /// A dead letter is being delivered. Its receiver may send it back, and then it is no duplicate.
    pub fn allow_resend(&mut self, envelope: &Envelope) {
        if let Some((death, id)) = envelope.death().zip(envelope.dedup_id())
            && let Ok(source) = self.find_queue(&death.source)
        {
            self.forget_dedup_id(source, id);
        }
    }

    /// The store is given the id's record a second time, which takes it back.
    pub(super) fn forget_dedup_id(&mut self, at: QueueRef, id: &Name) {
        let queue = &mut self.queues[at];
        if let Some((until, Original::Stored)) = queue.dedup.as_mut().and_then(|dedup| dedup.ids.remove(id)) {
            self.journal.write_lazily(Record::Seen(SeenId { queue: queue.id, id: id.clone(), until }));
        }
    }

    pub(super) fn restore_dedup_id(&mut self, at: QueueRef, seen: SeenId) {
        let earlier = self.queues[at].dedup.as_mut().and_then(|dedup| dedup.ids.remove(&seen.id));
        if earlier.is_none_or(|(until, _)| until != seen.until) {
            self.add_dedup_id(at, seen.id, seen.until, Original::Stored);
        }
    }

    fn add_dedup_id(&mut self, at: QueueRef, id: Name, until: Time, original: Original) {
        let dedup = self.queues[at].dedup.get_or_insert_default();
        self.loose_bytes += footprint(&id);
        dedup.ids.insert(id.clone(), (until, original));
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
            if dedup.ids.get(&id).is_some_and(|(latest, _)| *latest == until) {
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
