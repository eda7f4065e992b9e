//! The events that wait for one client, and whether that client may go on reading.

use std::task::{Context, Poll, Waker};

use lanemq_core::{ClientId, Event, Refusal};
use parking_lot::Mutex;

use crate::{ShardHandle, Stopped};

/// A client reads no more while the core has yet to take this many of its bytes.
pub(crate) const MAX_QUEUED: usize = 48 << 10;

#[derive(Default)]
pub(crate) struct Mailbox(Mutex<State>);

#[derive(Default)]
struct State {
    id: Option<ClientId>,
    events: Vec<Event>,
    queued: usize,
    /// Batches of events that are with the reader. Later ones must follow the same way.
    cold_reads: u32,
    stopping: Stopping,
    stopped: Option<Stopped>,
    awaits_lease: bool,
    waker: Option<Waker>,
}

/// At a planned stop a client reads no more, and hears the answers to all that it has asked before it is told.
#[derive(Clone, Copy, Default)]
enum Stopping {
    #[default]
    No,
    Asked(Stopped),
    AwaitingAnswers(Stopped),
}

impl Mailbox {
    /// Wakes the client if `change` returns true, but only after the lock is released.
    fn change(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = self.0.lock();
        let waker = if change(&mut state) { state.waker.take() } else { None };
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn assign(&self, id: ClientId) {
        self.0.lock().id = Some(id);
    }

    /// Notes that the core takes `bytes` of this client's input.
    pub fn dequeue(&self, bytes: usize) -> Option<ClientId> {
        let mut id = None;
        self.change(|state| {
            id = state.id;
            state.queued -= bytes;
            state.queued + bytes >= MAX_QUEUED
        });
        id
    }

    /// Gives the events back if they have to go by way of the reader.
    pub fn deliver_unless_cold(&self, events: Vec<Event>) -> Option<Vec<Event>> {
        let has_cold = events.iter().any(|event| matches!(event, Event::Fetch(_)));
        let mut cold = None;
        self.change(|state| {
            if has_cold || state.cold_reads > 0 {
                state.cold_reads += 1;
                cold = Some(events);
            } else {
                state.add(events);
            }
            cold.is_none()
        });
        cold
    }

    pub fn deliver(&self, events: Vec<Event>) {
        self.change(|state| {
            state.add(events);
            true
        });
    }

    pub fn deliver_read(&self, events: Vec<Event>) {
        self.change(|state| {
            state.cold_reads -= 1;
            state.add(events);
            true
        });
    }

    pub fn stop_once_answered(&self, stopped: Stopped) {
        self.change(|state| {
            if let Stopping::No = state.stopping {
                state.stopping = Stopping::Asked(stopped);
            }
            true
        });
    }

    /// A deposed leader hands out nothing that it had prepared.
    pub fn stop(&self, stopped: Stopped) {
        self.change(|state| {
            if state.stopped.is_none() {
                state.stopped = Some(stopped);
                if stopped == Stopped::NoLeader {
                    state.events = vec![Event::Evicted(Refusal::NoLeader)];
                }
            }
            true
        });
    }

    /// The leader has given this client its last events.
    pub fn stop_after_events(&self) {
        self.change(|state| {
            state.stopped.get_or_insert(Stopped::NoLeader);
            true
        });
    }

    /// An idle client has not noticed that the lease was stale, and stays idle.
    pub fn note_fresh_lease(&self) {
        self.change(|state| std::mem::take(&mut state.awaits_lease));
    }

    /// Notes that `bytes` of this client's input wait for the core.
    pub fn enqueue(&self, bytes: usize) {
        self.0.lock().queued += bytes;
    }

    pub fn may_read(&self) -> bool {
        self.0.lock().may_read()
    }

    /// Returns false if the last waker has been woken.
    pub fn replace_waker(&self, waker: &Waker) -> bool {
        self.0.lock().waker.as_mut().map(|old| old.clone_from(waker)).is_some()
    }

    /// Takes what has come, and wakes the task when there is more. It is pending while the leader's lease is stale.
    pub fn poll(&self, context: &Context, has_fresh_lease: impl FnOnce() -> bool) -> Poll<Polled> {
        let mut state = self.0.lock();
        if !state.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            state.waker = Some(context.waker().clone());
        }
        if state.id.is_some() && state.stopped.is_none() && !has_fresh_lease() {
            state.awaits_lease = true;
            return Poll::Pending;
        }
        let may_read = state.may_read();
        let mut must_finish = false;
        if let Stopping::Asked(stopped) = state.stopping {
            state.stopping = Stopping::AwaitingAnswers(stopped);
            must_finish = true;
        }
        let events = std::mem::take(&mut state.events);
        Poll::Ready(Polled { events, may_read, must_finish, stopped: state.stopped, new_shard: None })
    }
}

impl State {
    fn add(&mut self, mut events: Vec<Event>) {
        if self.stopped == Some(Stopped::NoLeader) {
            return;
        }
        if let Stopping::AwaitingAnswers(stopped) = self.stopping
            && let Some(last) = events.iter().position(|event| matches!(event, Event::Finished))
        {
            events.truncate(last);
            if stopped == Stopped::NoLeader {
                events.push(Event::Evicted(Refusal::NoLeader));
            }
            self.stopped = Some(stopped);
        }
        if self.events.is_empty() { self.events = events } else { self.events.append(&mut events) }
    }

    fn may_read(&self) -> bool {
        self.queued < MAX_QUEUED && matches!(self.stopping, Stopping::No)
    }
}

#[derive(Default)]
pub(crate) struct Polled {
    pub events: Vec<Event>,
    pub may_read: bool,
    /// The broker has begun to stop, and the core has yet to be told that this client sends no more.
    pub must_finish: bool,
    pub stopped: Option<Stopped>,
    /// The client has gone on to this leader.
    pub new_shard: Option<ShardHandle>,
}
