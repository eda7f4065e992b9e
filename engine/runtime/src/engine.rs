//! The handle to a running core, and the inbox behind it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use lanemq_core::{BodyRequest, Command, CompileSelector, Content, Core, Ending, Envelope, Name, Restore, Settings};
use lanemq_store::Store;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::client::Mailbox;
use crate::core_task::CoreTask;
use crate::logins::Logins;
use crate::{Context, Credentials, Denied, Limits, Peer, StoreError, Users};

/// Reads a payload of any format. Only the root knows all the adapters.
pub type ReadContent = fn(&Envelope) -> Content;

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
        let engine = Self(Arc::new(Shared {
            inbox: Mutex::default(),
            context: Arc::new(Context { limits, read_content }),
            logins,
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
