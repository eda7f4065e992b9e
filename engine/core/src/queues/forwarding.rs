//! Dead letters on their way to an exchange.
//!
//! Routing lies above queues, and needs an envelope that may be only on disk. So such a message stays in its queue, in
//! flight, until a job has routed it. It then leaves in the same batch as its copies arrive.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Queues;
use crate::context::{Context, EntryHandle, EntryRef, JOB_STEPS, Job, QueueRef};
use crate::model::{DeadReason, Death, Envelope};

#[derive(Default)]
pub(super) struct Forwarding {
    pending: VecDeque<(EntryHandle, DeadReason)>,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    Scheduled,
    AwaitingCommit,
    AwaitingRead,
}

pub(crate) struct DeadLetterToForward {
    pub source: QueueRef,
    pub envelope: Arc<Envelope>,
    pub death: Death,
}

impl Queues {
    /// If the message is in flight, its consumer must have let go of it.
    pub(super) fn forward(&mut self, cx: &mut Context, entry: EntryRef, reason: DeadReason) {
        if !self.entries[entry].is_in_flight() {
            self.take_in_flight(cx, entry);
        }
        self.update_lane(cx, self.entries[entry].lane);
        self.forwarding.pending.push_back((self.entries.handle(entry), reason));
        self.schedule_forwarding_after(cx, State::Idle);
    }

    fn schedule_forwarding_after(&mut self, cx: &mut Context, state: State) {
        if self.forwarding.state == state {
            self.forwarding.state = State::Scheduled;
            cx.jobs.schedule(Job::ForwardDeadLetters);
        }
    }

    pub(super) fn resume_forwarding_after_commit(&mut self, cx: &mut Context) {
        self.schedule_forwarding_after(cx, State::AwaitingCommit);
    }

    pub(super) fn resume_forwarding_after_read(&mut self, cx: &mut Context) {
        self.schedule_forwarding_after(cx, State::AwaitingRead);
    }

    /// The job has had its turn, and goes on in a later one.
    pub fn pause_forwarding(&mut self, cx: &mut Context) {
        self.schedule_forwarding_after(cx, State::Scheduled);
    }

    /// Returns the next message, its queue, and whether it is stored. Without one, the job is scheduled again when there is.
    pub fn next_dead_letter(&mut self, cx: &mut Context) -> Option<(Arc<Envelope>, QueueRef, bool)> {
        let entries = &self.entries;
        // Its queue may have been deleted.
        while self.forwarding.pending.pop_front_if(|(handle, _)| entries.find(*handle).is_none()).is_some() {}
        self.forwarding.state = State::Idle;
        let &(handle, _) = self.forwarding.pending.front()?;
        let entry = &self.entries[handle.entry];
        let Some(envelope) = entry.envelope.clone() else {
            self.read_dead_letters(cx, handle);
            return None;
        };
        self.forwarding.state = State::Scheduled;
        Some((envelope, self.lanes[entry.lane].queue, entry.is_stored()))
    }

    /// Removes the message that [`Self::next_dead_letter`] has returned, which the caller must now route.
    pub fn take_dead_letter(&mut self, cx: &mut Context, envelope: Arc<Envelope>) -> Option<DeadLetterToForward> {
        let (handle, reason) = self.forwarding.pending.pop_front()?;
        let source = self.lanes[self.entries[handle.entry].lane].queue;
        let death = self.note_death(cx, handle.entry, reason);
        self.remove(cx, handle.entry);
        // It may well come back, through a queue that only delays it.
        if let Some(id) = envelope.dedup_id() {
            self.forget_dedup_id(cx, source, id);
        }
        Some(DeadLetterToForward { source, envelope, death })
    }

    fn read_dead_letters(&mut self, cx: &mut Context, first: EntryHandle) {
        if !cx.journal.is_committed(first.seq) {
            self.forwarding.state = State::AwaitingCommit;
            return cx.journal.request_commit();
        }
        self.forwarding.state = State::AwaitingRead;
        let next = self.forwarding.pending.iter().take(JOB_STEPS).map(|(handle, _)| *handle);
        let entries: Vec<_> =
            next.filter(|&handle| self.entries.find(handle).is_some()).map(|handle| handle.entry).collect();
        self.request_read(cx, None, entries);
    }

    pub(super) fn forwarded_entries(&self) -> impl Iterator<Item = EntryRef> {
        let handles = self.forwarding.pending.iter().map(|(handle, _)| *handle);
        handles.filter(|&handle| self.entries.find(handle).is_some()).map(|handle| handle.entry)
    }
}
