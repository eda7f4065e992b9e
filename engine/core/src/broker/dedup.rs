//! Telling a repeat by its dedup id.

use super::Core;
use crate::memory::Category;
use crate::state::{DedupIds, DedupKey, EntryRef, EntryState, Mark, Original, Queue, QueueRef, short_form};
use crate::{Envelope, Name, Record, Refusal, SeenId, Span};

impl Core {
    fn original_of(&self, queue: &Queue, envelope: &Envelope) -> Option<Original> {
        let (until, original) = self.dedup_ids.get(DedupKey::new(queue.id, envelope.dedup_id()?))?;
        Some(original).filter(|_| until > self.now)
    }

    /// A message that would be stored is no duplicate of one that a crash could still lose.
    #[inline]
    pub(super) fn is_duplicate(&self, queue: &Queue, envelope: &Envelope, is_stored: bool) -> bool {
        self.original_of(queue, envelope).is_some_and(|original| match original {
            Original::Stored | Original::Gone => true,
            Original::InMemory(_) | Original::Delayed => !is_stored,
        })
    }

    /// An id is never forgotten early, so without room its message has to wait for older ones to lapse.
    #[inline]
    pub(super) fn check_room_for_dedup_id(&self, queue: &Queue, envelope: &Envelope) -> Result<(), Refusal> {
        match envelope.dedup_id() {
            Some(_) if queue.settings.dedup_window > Span::ZERO => self.check_memory(Category::DedupIds, 0),
            _ => Ok(()),
        }
    }

    /// For a message that is no duplicate: the waiting one in memory whose place it takes.
    pub(super) fn replaced_original(&self, queue: &Queue, envelope: &Envelope) -> Option<EntryRef> {
        let Original::InMemory(mark) = self.original_of(queue, envelope)? else { return None };
        mark.find(&self.entries).filter(|entry| entry.state != EntryState::InFlight).map(|_| mark.entry)
    }

    pub(super) fn remember_dedup_id(&mut self, at: QueueRef, id: &Name, original: Original) {
        let queue = &self.queues[at];
        if queue.settings.dedup_window == Span::ZERO {
            return;
        }
        let seen = SeenId { queue: queue.id, id: short_form(id), until: self.now + queue.settings.dedup_window };
        self.change_dedup_ids(|ids| ids.insert(DedupKey::new(seen.queue, &seen.id), seen.until, original));
        if let Original::Stored = original {
            self.journal.write(Record::Seen(seen));
        }
    }

    /// A message that was not stored has left its queue.
    #[inline]
    pub(super) fn forget_original(&mut self, at: QueueRef, envelope: &Envelope, mark: Mark) {
        if let Some(id) = envelope.dedup_id() {
            let key = DedupKey::new(self.queues[at].id, id);
            self.change_dedup_ids(|ids| ids.forget_mark(key, mark));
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
        let queue = self.queues[at].id;
        if let Some((until, Original::Stored)) = self.change_dedup_ids(|ids| ids.remove(DedupKey::new(queue, id))) {
            self.journal.write_lazily(Record::Seen(SeenId { queue, id: short_form(id), until }));
        }
    }

    pub(super) fn restore_dedup_id(&mut self, seen: &SeenId) {
        let key = DedupKey::new(seen.queue, &seen.id);
        self.change_dedup_ids(|ids| {
            if ids.remove(key).is_none_or(|(until, _)| until != seen.until) {
                ids.insert(key, seen.until, Original::Stored);
            }
        });
    }

    pub(super) fn forget_lapsed_dedup_ids(&mut self) {
        if self.dedup_ids.sweep_at() <= self.now {
            self.dedup_ids.sweep(self.now, &mut self.slice);
            self.memory.set(Category::DedupIds, self.dedup_ids.bytes());
            self.may_have_room = true;
        }
    }

    fn change_dedup_ids<T>(&mut self, change: impl FnOnce(&mut DedupIds) -> T) -> T {
        let result = change(&mut self.dedup_ids);
        self.memory.set(Category::DedupIds, self.dedup_ids.bytes());
        result
    }
}
