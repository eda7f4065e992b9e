//! One namespace on one node. Alone it has one core for life. In a cluster it has one for each time
//! that this node leads it, and else reaches the leader's over a link, or tells clients why it cannot serve.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lanemq_core::requests::{Reconfigure, Request};
use lanemq_core::{
    Batch, BrokerId, CompileSelector, Core, DEFAULT_NAMESPACE, Name, Observation, ReadContent, Restore, Review,
    Selector, Settings, SharedAccounts, Span,
};
use lanemq_store::{BacklogFile, CatchUp, Images, Reader, Store};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::backlogs::Backlogs;
use crate::cold_reads::ColdReads;
use crate::core_task::CoreTask;
use crate::logins::{Logins, SharedDirectory};
use crate::namespace_shared::NamespaceShared;
use crate::restoring::CoreRestorer;
use crate::resumable::Resumables;
use crate::{AuthConfig, Directory, Limits, ShardHandle, StoreError, Terms, Writer, WriterEvent};

const MAX_CACHE_BYTES: u64 = 24 << 20;

/// Takes a namespace's name and what its core has observed. It must not wait.
pub type Observe = Arc<dyn Fn(&Name, Vec<Observation>) + Send + Sync>;

pub struct Setup {
    pub settings: Settings,
    pub limits: Limits,
    pub selectors: fn() -> CompileSelector,
    pub read_content: ReadContent,
    pub observe: Option<Observe>,
}

#[derive(Clone)]
pub struct Namespace {
    shared: Arc<NamespaceShared>,
    settings: Arc<Mutex<Arc<Settings>>>,
    selectors: fn() -> CompileSelector,
    shard: watch::Sender<ShardHandle>,
}

/// Stands for a core that has the state of a store.
pub struct Restored {
    pub core: Core,
    /// It was restored under these.
    settings: Arc<Settings>,
    reader: Reader,
    backlog_file: BacklogFile,
    pub(crate) images: Images,
    pub(crate) catch_up: Option<CatchUp>,
    pub(crate) identity: BrokerId,
}

impl Restored {
    /// Call it if the store may lag behind what is committed.
    pub fn catch_up_by(&mut self, catch_up: CatchUp) {
        self.reader.catch_up_by(catch_up.clone());
        self.catch_up = Some(catch_up);
    }
}

/// Ends when what was started has stopped, and has let go of the store.
pub type Running = JoinHandle<Result<(), StoreError>>;

impl Namespace {
    /// Makes the default namespace, from which [`Namespaces`](crate::Namespaces) makes the others.
    pub fn new(setup: Setup, auth: &AuthConfig) -> io::Result<Self> {
        let logins = Logins::new().map_err(io::Error::other)?;
        logins.configure(setup.settings.access.clone(), auth, setup.limits.failed_logins);
        Self::with_logins(setup, Arc::new(logins))
    }

    pub(crate) fn with_logins(setup: Setup, logins: Arc<Logins>) -> io::Result<Self> {
        let shared = Arc::new(NamespaceShared::new(&setup, logins.clone())?);
        let Setup { settings, selectors, read_content, .. } = setup;
        let shared_accounts = (settings.namespace != DEFAULT_NAMESPACE)
            .then(|| Arc::new(SharedDirectory::new(move || logins.directory())) as Arc<dyn SharedAccounts>);
        let settings = Arc::new(Settings { read_content, shared_accounts, ..settings });
        let shard = watch::Sender::new(ShardHandle::without_leader(shared.clone()));
        Ok(Self { shared, settings: Arc::new(Mutex::new(settings)), selectors, shard })
    }

    pub fn name(&self) -> &Name {
        &self.shared.name
    }

    pub fn is_default(&self) -> bool {
        self.shared.name == DEFAULT_NAMESPACE
    }

    pub fn compile_selector(&self, text: &str) -> Result<Arc<dyn Selector>, String> {
        (self.selectors)()(text)
    }

    pub(crate) fn logins(&self) -> &Arc<Logins> {
        &self.shared.logins
    }

    /// Serves without a cluster: a commit is a flush. Restoring takes seconds for a large backlog.
    pub async fn run_standalone(&self, data_dir: PathBuf) -> Result<Running, StoreError> {
        let namespace = self.clone();
        let restoring = tokio::task::spawn_blocking(move || {
            let mut restore = namespace.begin_restore(&data_dir);
            let mut store = Store::open(&data_dir, &mut restore)?;
            namespace.use_accounts_of(&store);
            store.free_space()?;
            let mut restored = namespace.finish_restore(restore, &store, Restore::finish)?;
            store.commit(&restored.core.take_batch())?;
            restored.core.committed();
            Ok::<_, StoreError>((restored, store))
        });
        let (restored, store) = restoring.await.map_err(io::Error::other)??;
        let shard = ShardHandle::new(self.shared.clone(), &restored, None);
        let reported = shard.clone();
        let writer = Writer::start(store, self.min_disk_free(), move |event| match event {
            WriterEvent::DiskLow(is_low) => reported.set_disk_low(is_low),
            WriterEvent::Failed(error) => reported.fail(error),
        })?;
        let flusher = writer.clone();
        let running = self.run(shard.clone(), restored, move |shard, batch| flusher.commit(shard.clone(), batch))?;
        Ok(tokio::spawn(async move {
            let result = running.await;
            writer.finish().await;
            result.map_err(io::Error::other)?.and(shard.take_failure())
        }))
    }

    /// The core's first batch must be committed before it serves.
    pub fn restore(&self, store: &Store) -> Result<Restored, StoreError> {
        let mut restore = self.begin_restore(store.data_dir());
        store.restore_into(&mut restore)?;
        self.finish_restore(restore, store, Restore::finish_as_leader)
    }

    /// Serves as a cluster's leader until [`ShardHandle::step_down`]. `commit` is answered by [`ShardHandle::committed`].
    /// `patience` says by its name how long to wait for a node that had clients at the last leader.
    pub fn lead(
        &self,
        mut restored: Restored,
        epoch: u64,
        patience: impl Fn(&str) -> Span,
        commit: impl Fn(&ShardHandle, Batch) + Send + 'static,
    ) -> io::Result<(ShardHandle, Running)> {
        let shard = ShardHandle::new(self.shared.clone(), &restored, Some(epoch));
        restored.core.await_nodes(shard.now(), patience);
        Ok((shard.clone(), self.run(shard, restored, commit)?))
    }

    /// New clients get this handle, which a link to the leader has to serve. Returns `None` while this node has a core.
    pub fn follow(&self, terms: &Terms) -> Option<ShardHandle> {
        // A core is put in place under this lock too.
        let _settings = self.settings.lock();
        if self.shard().is_leading() {
            return None;
        }
        let shard = ShardHandle::following(self.shared.clone(), terms);
        self.put_in_place(shard.clone());
        Some(shard)
    }

    fn put_in_place(&self, shard: ShardHandle) {
        self.resumables().expect_leader(|| self.shard.send_replace(shard));
    }

    pub(crate) fn resumables(&self) -> &Resumables {
        &self.shared.resumables
    }

    /// If it hands over after this, its own clients hear their answers and are told to leave.
    pub fn note_stopping(&self) {
        self.resumables().note_node_is_stopping();
    }

    /// Whether this node must not let everybody in.
    pub fn expects_users(&self) -> bool {
        self.shared.logins.expects_users()
    }

    /// In the default namespace, logins are checked against the users of this store from now on.
    pub fn use_accounts_of(&self, store: &Store) {
        if self.is_default() {
            self.shared.logins.use_store(store.accounts());
        }
    }

    fn begin_restore(&self, data_dir: &Path) -> CoreRestorer {
        CoreRestorer::new(self.settings.lock().clone(), (self.selectors)(), data_dir)
    }

    fn finish_restore(
        &self,
        restoring: CoreRestorer,
        store: &Store,
        finish: fn(Restore) -> Core,
    ) -> Result<Restored, StoreError> {
        let settings = restoring.settings.clone();
        let cache = MAX_CACHE_BYTES.min(settings.limits.memory / 8);
        let (mut core, backlog_file) = restoring.finish(finish)?;
        Ok(Restored {
            identity: core.identify(BrokerId(rand::random())),
            core,
            settings,
            reader: store.reader(cache as usize),
            backlog_file,
            images: store.images(),
            catch_up: None,
        })
    }

    fn run(
        &self,
        shard: ShardHandle,
        Restored { mut core, settings: restored_under, reader, backlog_file, .. }: Restored,
        commit: impl Fn(&ShardHandle, Batch) + Send + 'static,
    ) -> io::Result<Running> {
        let reads = ColdReads::start(shard.clone(), reader)?;
        let backlogs = Backlogs::start(shard.clone(), backlog_file)?;
        if self.shared.observe.is_some() {
            core.observe();
        }
        // A reload may have come during the restore.
        let settings = self.settings.lock();
        shard.set_limits(self.limits());
        if !Arc::ptr_eq(&settings, &restored_under) {
            let reload = Reconfigure { settings: Box::new(Settings::clone(&settings)) };
            let reply = core.admin(reload.into(), self.shared.read_content).map_err(io::Error::other)?;
            let (shard, review) = (shard.clone(), Reconfigure::unpack(reply).unwrap_or_default());
            tokio::spawn(async move { shard.finish_review(review).await });
        }
        self.put_in_place(shard.clone());
        Ok(tokio::spawn(CoreTask::new(shard, core, reads, backlogs, Box::new(commit)).run()))
    }

    pub fn shard(&self) -> ShardHandle {
        self.shard.borrow().clone()
    }

    /// Waits until the shard is as wanted, such as [`ShardHandle::is_leading`].
    pub async fn shard_that(&self, is_wanted: impl Fn(&ShardHandle) -> bool) -> ShardHandle {
        let mut shards = self.shard.subscribe();
        let wanted = shards.wait_for(is_wanted).await.map(|shard| shard.clone());
        wanted.unwrap_or_else(|_| self.shard())
    }

    pub fn limits(&self) -> Limits {
        *self.shared.limits.read()
    }

    pub fn min_disk_free(&self) -> Arc<AtomicU64> {
        self.shared.min_disk_free.clone()
    }

    pub fn directory(&self) -> Directory {
        self.shared.logins.directory()
    }

    /// Returns once all of it is in force. Call it for one configuration at a time.
    pub async fn reconfigure(&self, settings: Settings, limits: Limits) -> Box<Review> {
        let shared_accounts = self.settings.lock().shared_accounts.clone();
        let settings = Settings { read_content: self.shared.read_content, shared_accounts, ..settings };
        self.shared.min_disk_free.store(limits.disk_free, Relaxed);
        let shard = {
            let mut current = self.settings.lock();
            *current = Arc::new(settings.clone());
            *self.shared.limits.write() = limits;
            self.shard()
        };
        if shard.has_core() {
            shard.set_limits(limits);
        }
        // A core that has ended needs no new settings.
        let Ok(review) = shard.admin(Reconfigure { settings: Box::new(settings) }).await else { return Box::default() };
        shard.finish_review(review).await.unwrap_or_default()
    }
}
