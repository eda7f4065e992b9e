//! Telling a repeated message by its dedup id.

use super::state::{DedupIds, DedupKey, Original};
use super::{Queue, Queues};
use crate::context::{AdmitError, Context, EntryHandle, EntryRef, QueueRef, WaitReason};
use crate::model::short_form::short_dedup_id;
use crate::model::{Category, Envelope, Name, Record, SeenId, Span, Time};

impl Queue {
    /// An id is never forgotten early, so without space its message has to wait for older ids to lapse.
    #[inline]
    pub(super) fn check_space_for_dedup_id(&self, cx: &Context, envelope: &Envelope) -> Result<(), AdmitError> {
        if envelope.dedup_id().is_none() || self.settings.dedup_window == Span::ZERO {
            return Ok(());
        }
        cx.memory
            .check_space(Category::DedupIds, 0)
            .map_err(|refusal| AdmitError::Blocked(WaitReason::DedupIds, refusal))
    }
}

impl Queues {
    fn original_of(&self, cx: &Context, queue: &Queue, envelope: &Envelope) -> Option<Original> {
        let (until, original) = self.dedup_ids.get(DedupKey::new(queue.id, envelope.dedup_id()?))?;
        (until > cx.now).then_some(original)
    }

    /// A message that would be stored is no duplicate of one that a crash could still lose.
    #[inline]
    pub(super) fn is_duplicate(&self, cx: &Context, queue: &Queue, envelope: &Envelope, is_stored: bool) -> bool {
        match self.original_of(cx, queue, envelope) {
            None => false,
            Some(Original::Stored | Original::Gone) => true,
            Some(Original::InMemory(_) | Original::Delayed) => !is_stored,
        }
    }

    /// Finds the waiting message in memory that has the same id as one that is no duplicate.
    pub(super) fn replaceable_original(&self, cx: &Context, queue: &Queue, envelope: &Envelope) -> Option<EntryRef> {
        let Original::InMemory(handle) = self.original_of(cx, queue, envelope)? else { return None };
        (!self.entries.find(handle)?.is_in_flight()).then_some(handle.entry)
    }

    pub(super) fn remember_dedup_id(&mut self, cx: &mut Context, queue: QueueRef, id: &Name, original: Original) {
        let queue = &self.queues[queue];
        if queue.settings.dedup_window == Span::ZERO {
            return;
        }
        let seen = SeenId { queue: queue.id, id: short_dedup_id(id), until: cx.now + queue.settings.dedup_window };
        self.change_dedup_ids(cx, |ids| ids.insert(DedupKey::new(seen.queue, &seen.id), seen.until, original));
        if let Original::Stored = original {
            cx.journal.write(Record::Seen(seen));
        }
    }

    /// A message that was not stored has left its queue.
    #[inline]
    pub(super) fn forget_original(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        envelope: &Envelope,
        handle: EntryHandle,
    ) {
        if let Some(id) = envelope.dedup_id() {
            let key = DedupKey::new(self.queues[queue].id, id);
            self.change_dedup_ids(cx, |ids| ids.forget_entry(key, handle));
        }
    }

    /// A dead letter is being delivered. Its receiver may send it back, and then it must be no duplicate.
    pub fn allow_resend(&mut self, cx: &mut Context, envelope: &Envelope) {
        if let Some(death) = envelope.death()
            && let Some(id) = envelope.dedup_id()
            && let Ok(source) = self.find_listed(&death.source)
        {
            self.forget_dedup_id(cx, source, id);
        }
    }

    /// The store is given the id's record a second time, which takes it back.
    pub fn forget_dedup_id(&mut self, cx: &mut Context, queue: QueueRef, id: &Name) {
        let queue = self.queues[queue].id;
        if let Some((until, Original::Stored)) = self.change_dedup_ids(cx, |ids| ids.remove(DedupKey::new(queue, id))) {
            cx.journal.write_lazily(Record::Seen(SeenId { queue, id: short_dedup_id(id), until }));
        }
    }

    pub fn restore_dedup_id(&mut self, cx: &mut Context, seen: &SeenId) {
        let key = DedupKey::new(seen.queue, &seen.id);
        self.change_dedup_ids(cx, |ids| {
            let takes_back = ids.remove(key).is_some_and(|(until, _)| until == seen.until);
            if !takes_back {
                ids.insert(key, seen.until, Original::Stored);
            }
        });
    }

    pub fn next_dedup_sweep(&self) -> Option<Time> {
        Some(self.dedup_ids.sweep_at()).filter(|time| *time != Time::NEVER)
    }

    pub fn forget_lapsed_dedup_ids(&mut self, cx: &mut Context) {
        if self.dedup_ids.sweep_at() <= cx.now {
            self.dedup_ids.sweep(cx.now, &mut cx.slice);
            cx.memory.set(Category::DedupIds, self.dedup_ids.bytes());
            cx.note_freed_space();
        }
    }

    /// Keeps the memory budget in step with a change.
    fn change_dedup_ids<T>(&mut self, cx: &mut Context, change: impl FnOnce(&mut DedupIds) -> T) -> T {
        let result = change(&mut self.dedup_ids);
        cx.memory.set(Category::DedupIds, self.dedup_ids.bytes());
        result
    }
}
