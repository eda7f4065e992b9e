//! One client's two-way path to the core.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use lanemq_core::{ClientId, Command, Core, Ending, Event, Name, Refusal};
use parking_lot::Mutex;

use crate::engine::Input;
use crate::{Engine, Stopped};

/// A client reads no more while the core has yet to take this many of its bytes.
const MAX_QUEUED: usize = 48 << 10;

#[derive(Default)]
pub(crate) struct Mailbox(Mutex<Mail>);

#[derive(Default)]
struct Mail {
    id: Option<ClientId>,
    events: Vec<Event>,
    queued: usize,
    /// Batches of events that are with the reader. Later ones must follow the same way.
    cold_reads: u32,
    stopping: Stopping,
    stopped: Option<Stopped>,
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
    fn change(&self, change: impl FnOnce(&mut Mail) -> bool) {
        let mut mail = self.0.lock();
        let waker = change(&mut mail).then(|| mail.waker.take()).flatten();
        drop(mail);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn assign(&self, id: ClientId) {
        self.0.lock().id = Some(id);
    }

    /// Notes that the core takes `bytes` of this client's input.
    pub fn dequeue(&self, bytes: usize) -> Option<ClientId> {
        let mut id = None;
        self.change(|mail| {
            id = mail.id;
            mail.queued -= bytes;
            mail.queued + bytes >= MAX_QUEUED
        });
        id
    }

    /// Gives the events back if they have to go by way of the reader.
    pub fn deliver_unless_cold(&self, events: Vec<Event>) -> Option<Vec<Event>> {
        let has_cold = events.iter().any(|event| matches!(event, Event::Fetch(_)));
        let mut cold = None;
        self.change(|mail| {
            if has_cold || mail.cold_reads > 0 {
                mail.cold_reads += 1;
                cold = Some(events);
            } else {
                mail.add(events);
            }
            cold.is_none()
        });
        cold
    }

    pub fn deliver_read(&self, events: Vec<Event>) {
        self.change(|mail| {
            mail.cold_reads -= 1;
            mail.add(events);
            true
        });
    }

    pub fn stop_once_answered(&self, stopped: Stopped) {
        self.change(|mail| {
            if let Stopping::No = mail.stopping {
                mail.stopping = Stopping::Asked(stopped);
            }
            true
        });
    }

    /// A deposed leader hands out nothing that it had prepared.
    pub fn stop(&self, stopped: Stopped) {
        self.change(|mail| {
            if mail.stopped.is_none() && *mail.stopped.insert(stopped) == Stopped::NoLeader {
                mail.events = vec![Event::Evicted(Refusal::NoLeader)];
            }
            true
        });
    }

    pub fn wake(&self) {
        self.change(|_| true);
    }
}

impl Mail {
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

pub(crate) struct Post {
    pub events: Vec<Event>,
    pub may_read: bool,
    pub stopped: Option<Stopped>,
}

/// Dropping it disconnects the client.
pub struct Client {
    pub(crate) engine: Engine,
    mailbox: Arc<Mailbox>,
    pub ending: Ending,
}

impl Client {
    /// `read_ahead` is the bytes of its publishes that may be held while they wait for room.
    pub fn connect(engine: &Engine, read_ahead: u64) -> Self {
        let mailbox = Arc::<Mailbox>::default();
        match engine.send(Input::Connect(mailbox.clone(), read_ahead)) {
            Some(Stopped::ForGood) => mailbox.stop(Stopped::ForGood),
            // Without a leader it is told at its first request, when its protocol has a way to say why.
            Some(Stopped::NoLeader) | None => {}
        }
        Self { engine: engine.clone(), mailbox, ending: Ending::Lost }
    }

    /// A client within the broker's own process. It has every right, and is never charged as lost.
    pub fn own(engine: &Engine, label: Name) -> Self {
        let mut client = Self::connect(engine, u64::MAX);
        client.ending = Ending::Unseen;
        client.tell(move |core, id| core.trust(id, label));
        client
    }

    /// Runs `work` on the core with this client's id, in the order of its commands.
    pub fn tell(&self, work: impl FnOnce(&mut Core, ClientId) + Send + 'static) {
        self.engine.send(Input::Tell(self.mailbox.clone(), Box::new(work)));
    }

    pub fn submit(&self, commands: Vec<Command>) {
        self.submit_read(commands, 0);
    }

    pub(crate) fn submit_read(&self, commands: Vec<Command>, bytes: usize) {
        self.mailbox.0.lock().queued += bytes;
        let is_request = commands.iter().any(|command| !matches!(command, Command::LogIn(_)));
        if let Some(stopped) = self.engine.send(Input::Commands(self.mailbox.clone(), commands.into_iter(), bytes))
            && is_request
        {
            self.mailbox.stop(stopped);
        }
    }

    /// Waits for at least one event.
    pub async fn events(&self) -> Result<Vec<Event>, Stopped> {
        poll_fn(|context| match ready!(self.collect(context)) {
            Post { events, .. } if !events.is_empty() => Poll::Ready(Ok(events)),
            Post { stopped: Some(stopped), .. } => Poll::Ready(Err(stopped)),
            _ => Poll::Pending,
        })
        .await
    }

    /// Takes what has come, and wakes the task when there is more. Pending while the lease is stale.
    pub(crate) fn collect(&self, context: &Context) -> Poll<Post> {
        let mut mail = self.mailbox.0.lock();
        if !mail.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            mail.waker = Some(context.waker().clone());
        }
        if mail.id.is_some() && mail.stopped.is_none() && !self.engine.may_speak() {
            return Poll::Pending;
        }
        let post = Post { events: std::mem::take(&mut mail.events), may_read: mail.may_read(), stopped: mail.stopped };
        // It is sent from the client's own task, so that it follows all the client's other commands.
        if let Stopping::Asked(stopped) = mail.stopping {
            mail.stopping = Stopping::AwaitingAnswers(stopped);
            drop(mail);
            self.submit(vec![Command::Finish]);
        }
        Poll::Ready(post)
    }

    /// Like [`Post::may_read`], after a submission.
    pub(crate) fn may_read(&self) -> bool {
        self.mailbox.0.lock().may_read()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.engine.send(Input::Disconnect(self.mailbox.clone(), self.ending));
    }
}
