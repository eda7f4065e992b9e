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
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::connections::Entry;

/// So many are resumed before the others' tasks run again.
const BATCH: usize = 256;

/// The task ends when the last of these has gone, and each connection has one by way of its entry.
#[derive(Clone)]
pub(crate) struct IdleConnections(mpsc::UnboundedSender<Request>);

/// A connection has at most one of each waiting, or two wakes in a cluster.
enum Request {
    Add(Box<Idle>),
    Wake(u32),
    DropEnded,
}

struct Idle {
    connection: IdleConnection,
    deadline: Instant,
    entry: Entry,
}

/// A late wake may find another connection in its slot, which then only gets a task for nothing.
struct SlotWaker(IdleConnections, u32);

struct Watcher {
    sockets: mio::Poll,
    /// The runtime waits for `sockets` through this copy of its descriptor, which is readable while it has events.
    readiness: pipe::Receiver,
    slots: Slab<Box<Idle>>,
    deadlines: BTreeSet<(Instant, u32)>,
}

impl IdleConnections {
    pub fn start() -> io::Result<Self> {
        let sockets = mio::Poll::new()?;
        let readiness = pipe::Receiver::from_owned_fd_unchecked(sockets.registry().as_fd().try_clone_to_owned()?)?;
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(Watcher { sockets, readiness, slots: Slab::new(), deadlines: BTreeSet::new() }.run(requests));
        Ok(Self(sender))
    }

    pub(super) fn add(&self, connection: IdleConnection, deadline: Instant, entry: Entry) {
        self.send(Request::Add(Box::new(Idle { connection, deadline, entry })));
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
        let (mut batch, mut events) = (Vec::new(), Events::with_capacity(BATCH));
        loop {
            let deadline = self.deadlines.first().map(|(deadline, _)| *deadline);
            tokio::select! {
                count = requests.recv_many(&mut batch, BATCH) => {
                    if count == 0 {
                        return;
                    }
                    batch.drain(..).for_each(|request| self.handle(request));
                }
                Ok(()) = self.readiness.readable() => {
                    events.clear();
                    // After any other error it is still ready, and so is asked again.
                    let _ = self.readiness.try_io(|| {
                        self.sockets.poll(&mut events, Some(Duration::ZERO))?;
                        if events.iter().count() < BATCH { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
                    });
                    events.iter().for_each(|event| self.resume(event.token().0 as u32));
                }
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    let due: Vec<_> = self.deadlines.range(..=(Instant::now(), u32::MAX)).take(BATCH).copied().collect();
                    due.into_iter().for_each(|(_, slot)| self.resume(slot));
                }
            }
            tokio::task::yield_now().await;
        }
    }

    fn handle(&mut self, request: Request) {
        match request {
            Request::Add(idle) if idle.entry.has_ended() => {}
            Request::Add(idle) => self.add(idle),
            Request::Wake(slot) => self.resume(slot),
            Request::DropEnded => {
                let ended = self.slots.iter().filter(|(_, idle)| idle.entry.has_ended());
                for slot in ended.map(|(slot, _)| slot as u32).collect::<Vec<_>>() {
                    self.remove(slot);
                }
            }
        }
    }

    fn add(&mut self, idle: Box<Idle>) {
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
            && let Some(serving) = connection.resume()
        {
            entry.spawn(|entry, task| std::future::ready(Some((serving, entry, task))));
        }
    }
}
