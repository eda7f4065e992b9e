//! One task watches all idle connections of a broker, and gives one a task again when it has something to do.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use lanemq_runtime::IdleConnection;
use mio::unix::SourceFd;
use mio::{Events, Token};
use slab::Slab;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::connections::Entry;

/// So many are resumed before the others' tasks run again.
const BATCH: usize = 256;

/// The task ends when the last of these has gone, and each connection has one by way of its entry.
#[derive(Clone)]
pub(crate) struct IdleConnections(mpsc::UnboundedSender<Request>);

/// A connection has at most one of each waiting, or two wakes in a cluster.
enum Request {
    Add(Box<(IdleConnection, Instant, Entry)>),
    Wake(u32),
    CatchUp(oneshot::Sender<()>),
    DropEnded,
}

struct Idle {
    connection: IdleConnection,
    deadline: Millis,
    entry: Entry,
}

/// It counts from the watcher's start, and is half the size of an `Instant`.
type Millis = u64;

/// A late wake may find another connection in its slot, which then only gets a task for nothing.
struct SlotWaker(IdleConnections, u32);

struct Watcher {
    sockets: mio::Poll,
    /// The runtime waits for `sockets` through this copy of its descriptor, which is readable while it has events.
    readiness: pipe::Receiver,
    slots: Slab<Box<Idle>>,
    started_at: Instant,
    deadlines: BTreeSet<(Millis, u32)>,
    events: Events,
    /// Each is answered when no socket is readable any more, or else after so many more have been resumed.
    catching_up: Vec<(usize, oneshot::Sender<()>)>,
    /// It is closed while no resumed connection has yet to take its first turn.
    first_turns: watch::Sender<()>,
    /// The slots below this one may have connections whose listener has ended them.
    unchecked_slots: usize,
}

impl IdleConnections {
    pub fn start() -> io::Result<Self> {
        let sockets = mio::Poll::new()?;
        let readiness = pipe::Receiver::from_owned_fd_unchecked(sockets.registry().as_fd().try_clone_to_owned()?)?;
        let (sender, requests) = mpsc::unbounded_channel();
        let watcher = Watcher {
            sockets,
            readiness,
            slots: Slab::new(),
            started_at: Instant::now(),
            deadlines: BTreeSet::new(),
            events: Events::with_capacity(BATCH),
            catching_up: Vec::new(),
            first_turns: watch::Sender::new(()),
            unchecked_slots: 0,
        };
        tokio::spawn(watcher.run(requests));
        Ok(Self(sender))
    }

    pub(super) fn add(&self, connection: IdleConnection, deadline: Instant, entry: Entry) {
        self.send(Request::Add(Box::new((connection, deadline, entry))));
    }

    /// Returns once every connection that has input by now has had a turn. A new connection waits for this, because
    /// it may take over from an idle one, whose last packets would then never be read.
    pub(super) async fn until_caught_up(&self) {
        let (answer, answered) = oneshot::channel();
        self.send(Request::CatchUp(answer));
        let _ = answered.await;
    }

    /// Closes those whose listener has ended them.
    pub(super) fn drop_ended(&self) {
        self.send(Request::DropEnded);
    }

    /// It fails only while the runtime shuts down.
    fn send(&self, request: Request) {
        let _ = self.0.send(request);
    }

    pub(super) fn waker(&self, slot: u32) -> Waker {
        Arc::new(SlotWaker(self.clone(), slot)).into()
    }
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.0.send(Request::Wake(self.1));
    }
}

impl Watcher {
    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let (mut batch, mut has_readable) = (Vec::new(), false);
        loop {
            let deadline = self.deadlines.first().map(|&(at, _)| self.started_at + Duration::from_millis(at));
            tokio::select! {
                count = requests.recv_many(&mut batch, BATCH) => {
                    if count == 0 {
                        return;
                    }
                    batch.drain(..).for_each(|request| self.handle(request));
                }
                Ok(()) = self.readiness.readable() => {
                    // This is how the runtime is told to wait for the next event.
                    let _ = self.readiness.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                    has_readable = true;
                }
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.resume_due();
                }
                () = std::future::ready(()), if has_readable || self.unchecked_slots > 0 => self.drop_some_ended(),
            }
            if has_readable || !self.catching_up.is_empty() {
                has_readable = self.resume_readable();
            }
            tokio::task::yield_now().await;
            for (_, answer) in self.catching_up.extract_if(.., |(left, _)| *left == 0 || !has_readable) {
                self.first_turns.closed().await;
                let _ = answer.send(());
            }
        }
    }

    fn millis_at(&self, instant: Instant) -> Millis {
        (instant - self.started_at).as_millis() as Millis
    }

    fn resume_due(&mut self) {
        let due = self.deadlines.range(..=(self.millis_at(Instant::now()), u32::MAX));
        for (_, slot) in due.take(BATCH).copied().collect::<Vec<_>>() {
            self.resume(slot);
        }
    }

    /// Returns true if there may be more.
    fn resume_readable(&mut self) -> bool {
        if self.sockets.poll(&mut self.events, Some(Duration::ZERO)).is_err() {
            return true;
        }
        let slots: Vec<_> = self.events.iter().map(|event| event.token().0 as u32).collect();
        slots.iter().for_each(|&slot| self.resume(slot));
        self.catching_up.iter_mut().for_each(|(left, _)| *left = left.saturating_sub(slots.len()));
        slots.len() == BATCH
    }

    fn drop_some_ended(&mut self) {
        let end = self.unchecked_slots;
        self.unchecked_slots = end.saturating_sub(BATCH);
        for slot in self.unchecked_slots..end {
            if self.slots.get(slot).is_some_and(|idle| idle.entry.has_ended()) {
                self.remove(slot as u32);
            }
        }
    }

    fn handle(&mut self, request: Request) {
        match request {
            Request::Add(idle) => self.add(*idle),
            Request::Wake(slot) => self.resume(slot),
            Request::CatchUp(answer) => self.catching_up.push((self.slots.len(), answer)),
            Request::DropEnded => self.unchecked_slots = self.slots.capacity(),
        }
    }

    fn add(&mut self, (connection, deadline, entry): (IdleConnection, Instant, Entry)) {
        if entry.has_ended() {
            return;
        }
        let idle = Box::new(Idle { connection, deadline: self.millis_at(deadline) + 1, entry });
        let slot = self.slots.vacant_key() as u32;
        let (registry, socket) = (self.sockets.registry(), idle.connection.as_fd().as_raw_fd());
        let is_watched = idle.connection.set_waker(&idle.entry.idle_connections().waker(slot))
            && registry.register(&mut SourceFd(&socket), Token(slot as usize), mio::Interest::READABLE).is_ok();
        self.deadlines.insert((idle.deadline, slot));
        self.slots.insert(idle);
        if !is_watched {
            self.resume(slot);
        }
    }

    fn remove(&mut self, slot: u32) -> Option<Idle> {
        let idle = self.slots.try_remove(slot as usize)?;
        self.deadlines.remove(&(idle.deadline, slot));
        // It fails only for one that was never watched.
        let _ = self.sockets.registry().deregister(&mut SourceFd(&idle.connection.as_fd().as_raw_fd()));
        Some(*idle)
    }

    fn resume(&mut self, slot: u32) {
        if let Some(Idle { connection, entry, .. }) = self.remove(slot)
            && !entry.has_ended()
            && let Some(serving) = connection.resume(self.first_turns.subscribe())
        {
            entry.spawn(|entry, task| std::future::ready(Some((serving, entry, task))));
        }
    }
}
