//! The handle to a running core, and the inbox behind it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use lanemq_core::view::Handle;
use lanemq_core::{
    BodyRequest, Command, CompileSelector, Core, Ending, Envelope, LinkId, Name, ReadContent, Restore, Settings,
};
use lanemq_store::{Image, Images, Store};
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::client::Mailbox;
use crate::cold_reads::Read;
use crate::core_task::CoreTask;
use crate::logins::Logins;
use crate::{Client, Context, Credentials, Denied, Limits, Peer, StoreError, Users};

const FLUSH_BUCKETS: [f64; 10] = [0.0002, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5];

pub struct Setup {
    pub data_dir: PathBuf,
    pub settings: Settings,
    pub limits: Limits,
    pub users: Users,
    pub compile_selector: CompileSelector,
    pub read_content: ReadContent,
}

#[derive(Debug, thiserror::Error)]
#[error("the broker has stopped")]
pub struct Stopped;

pub(crate) enum Input {
    Connect(Arc<Mailbox>, u64),
    /// With the bytes that they were read from.
    Commands(Arc<Mailbox>, Vec<Command>, usize),
    Disconnect(Arc<Mailbox>, Ending),
    Call(Box<dyn FnOnce(&mut Core) + Send>),
    Bodies(BodyRequest, Vec<Option<Arc<Envelope>>>),
    Read(Read),
    Stop,
}

/// Bounded, because each client waits for its turn once it has a read's worth in here.
#[derive(Default)]
pub(crate) struct Inbox {
    pub inputs: Vec<Input>,
    pub is_committed: bool,
    pub is_disk_low: bool,
    pub failure: Option<StoreError>,
    pub is_closed: bool,
    pub waker: Option<Waker>,
}

struct Shared {
    inbox: Mutex<Inbox>,
    context: Arc<Context>,
    logins: Logins,
    images: Images,
    flushes: Histogram,
    bytes_received: AtomicU64,
    bytes_sent: AtomicU64,
}

/// The bytes of all connections so far, inside TLS.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
}

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// Ends when the engine has stopped and closed its store.
pub type Running = JoinHandle<Result<(), StoreError>>;

impl Engine {
    /// Restores the state, which takes seconds for a large backlog.
    pub async fn start(setup: Setup) -> Result<(Self, Running), StoreError> {
        let Setup { data_dir, settings, limits, users, compile_selector, read_content } = setup;
        let memory = settings.limits.memory;
        let restoring = tokio::task::spawn_blocking(move || {
            let mut restore = Restore::new(settings, compile_selector, crate::now());
            let mut store = Store::open(&data_dir, &mut restore)?;
            let mut core = restore.finish();
            core.set_disk_low(store.free_space()? < limits.disk_free);
            store.commit(&core.take_batch())?;
            core.committed();
            Ok::<_, StoreError>((core, store))
        });
        let (core, store) = restoring.await.map_err(std::io::Error::other)??;
        let logins = Logins::new(users, limits.failed_logins);
        let flushes = HistogramOpts::new("lanemq_flush_seconds", "How long a batch of records took to become safe.");
        let engine = Self(Arc::new(Shared {
            inbox: Mutex::default(),
            context: Arc::new(Context { limits, read_content }),
            logins,
            images: store.images(),
            flushes: Histogram::with_opts(flushes.buckets(FLUSH_BUCKETS.into())).map_err(std::io::Error::other)?,
            bytes_received: AtomicU64::new(0),
            bytes_sent: AtomicU64::new(0),
        }));
        let task = CoreTask::new(engine.clone(), core, store, memory)?;
        Ok((engine, tokio::spawn(task.run())))
    }

    /// Asks all clients to leave, commits what is left and closes the store.
    pub fn stop(&self) {
        self.send(Input::Stop);
    }

    /// Runs `work` on the core, between two batches. It must be short.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (answer, answered) = oneshot::channel();
        self.send(Input::Call(Box::new(move |core| drop(answer.send(work(core))))));
        answered.await.map_err(|_| Stopped)
    }

    /// Returns once all that has been done so far is committed.
    pub async fn sync(&self) -> Result<(), Stopped> {
        let client = Client::connect(self, 0);
        client.submit(vec![Command::Sync(LinkId::default())]);
        client.events().await.map(drop)
    }

    /// Shows each message's envelope to `view`, one at a time and off the core. `None` is a message
    /// that has gone.
    pub async fn load<T: Send + 'static>(
        &self,
        handles: Vec<Option<Handle>>,
        mut view: impl FnMut(usize, &Envelope) -> T + Send + 'static,
    ) -> Result<Vec<Option<T>>, Stopped> {
        let (answer, answered) = oneshot::channel();
        self.send(Input::Read(Box::new(move |reader| {
            let mut views = Vec::new();
            for (index, handle) in handles.into_iter().enumerate() {
                let envelope = match handle {
                    Some(Handle { seq, envelope: None }) => reader.read(seq)?,
                    handle => handle.and_then(|handle| handle.envelope),
                };
                views.push(envelope.map(|envelope| view(index, &envelope)));
            }
            drop(answer.send(views));
            Ok(())
        })));
        answered.await.map_err(|_| Stopped)
    }

    /// The stored state, with all that has been done so far.
    pub async fn image(&self) -> Result<Image, Stopped> {
        self.sync().await?;
        let images = self.0.images.clone();
        tokio::task::spawn_blocking(move || images.take().ok()).await.ok().flatten().ok_or(Stopped)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.0.images.stored_bytes()
    }

    pub fn flushes(&self) -> &Histogram {
        &self.0.flushes
    }

    pub fn limits(&self) -> &Limits {
        &self.0.context.limits
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { received: self.0.bytes_received.load(Relaxed), sent: self.0.bytes_sent.load(Relaxed) }
    }

    pub(crate) fn count_received(&self, bytes: usize) {
        self.0.bytes_received.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.0.bytes_sent.fetch_add(bytes as u64, Relaxed);
    }

    /// The user's name, or `None` for a nameless client that is let in.
    pub async fn log_in(&self, peer: &Peer, credentials: Credentials) -> Result<Option<Name>, Denied> {
        self.0.logins.check(peer, credentials).await
    }

    pub fn users(&self) -> Arc<Users> {
        self.0.logins.users()
    }

    /// Tells whose secret is not what it was.
    pub fn replace_users(&self, users: Users) -> Vec<Option<Name>> {
        self.0.logins.replace(users)
    }

    /// False if the engine has stopped.
    pub(crate) fn send(&self, input: Input) -> bool {
        self.post(|inbox| (!inbox.is_closed).then(|| inbox.inputs.push(input)).is_some())
    }

    /// Changes the inbox and wakes the core task.
    pub(crate) fn post<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = self.0.inbox.lock();
        let (result, waker) = (change(&mut inbox), inbox.waker.take());
        drop(inbox);
        waker.into_iter().for_each(Waker::wake);
        result
    }

    pub(crate) fn inbox(&self) -> &Mutex<Inbox> {
        &self.0.inbox
    }
}

impl PartialEq for Engine {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
