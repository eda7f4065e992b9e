//! Starting and stopping a member. The other files each add one job to [`Cluster`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lanemq_runtime::{Node, Report, Running, StoreError, Writer};
use lanemq_store::{Incoming, Store};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::log::RaftLog;
use crate::machine::Machine;
use crate::network::Network;
use crate::peers::Peers;
use crate::probes::{Heard, Leader};
use crate::reign::Throne;
use crate::types::{self, Metrics, Raft};
use crate::{Host, Trust};

const TEND_EVERY: Duration = Duration::from_millis(100);
const TRIM_EVERY: Duration = Duration::from_secs(2);

pub struct Setup {
    pub name: String,
    /// Addresses by name, this node's too.
    pub members: BTreeMap<String, String>,
    pub trust: Trust,
    pub fingerprint: u64,
    pub data_dir: PathBuf,
    pub socket: TcpListener,
}

pub struct Cluster {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) fingerprint: AtomicU64,
    pub(crate) node: Node,
    pub(crate) raft: Raft,
    pub(crate) peers: Arc<Peers>,

    pub(crate) writer: Writer,
    pub(crate) log: RaftLog,
    pub(crate) incoming: Incoming,
    pub(crate) had_data: bool,
    pub(crate) is_disk_low: Arc<AtomicBool>,

    pub(crate) heard: Mutex<BTreeMap<String, Heard>>,
    /// The nodes that are in reach, and pass their clients to this one.
    pub(crate) led: watch::Sender<BTreeSet<String>>,
    pub(crate) leader: watch::Sender<Leader>,

    pub(crate) throne: Arc<Throne>,
    pub(crate) changing: tokio::sync::Mutex<()>,
    pub(crate) receiving: tokio::sync::Mutex<()>,
    stop: Notify,
    is_closed: watch::Sender<bool>,
}

/// A member that does not answer the others yet.
pub struct Opened {
    cluster: Arc<Cluster>,
    socket: TcpListener,
    failed: mpsc::UnboundedReceiver<StoreError>,
    log_thread: std::thread::JoinHandle<()>,
}

impl Opened {
    pub fn run(self, host: Host) -> Running {
        let Self { cluster, socket, failed, log_thread } = self;
        tokio::spawn(async move {
            let result = cluster.run(socket, host, failed).await;
            cluster.log.finish();
            let _ = tokio::task::spawn_blocking(|| log_thread.join()).await;
            result
        })
    }
}

impl Cluster {
    pub async fn open(node: Node, setup: Setup) -> Result<(Arc<Self>, Opened), StoreError> {
        let Setup { name, members, trust, fingerprint, data_dir, socket } = setup;
        let opening = tokio::task::spawn_blocking(move || {
            let mut store = Store::open(&data_dir, &mut ())?;
            let log = store.open_log(rand::random())?;
            Ok::<_, StoreError>((log.id()?, log, !store.is_empty()?, store.incoming(), store))
        });
        let (id, log, had_data, incoming, store) =
            opening.await.map_err(io::Error::other)?.map_err(StoreError::in_member)?;

        let ((failures, failed), is_disk_low) = (mpsc::unbounded_channel(), Arc::<AtomicBool>::default());
        let (of_store, low) = (failures.clone(), is_disk_low.clone());
        let writer = Writer::start(store, node.limits().disk_free, move |report| match report {
            Report::DiskLow(is_low) => low.store(is_low, Relaxed),
            Report::Failed(error) => drop(of_store.send(error)),
        })?;
        let (log, log_thread) = RaftLog::start(log, move |error| drop(failures.send(error)))?;
        let (peers, throne) = (Arc::new(Peers::new(members, trust)), Arc::<Throne>::default());
        let machine = Machine::open(writer.clone(), throne.clone()).await?;
        if let Some(owner) = machine.name_of(id).filter(|owner| *owner != name) {
            let cause = format!("it is the disk of the member {owner:?}: set cluster.node to that, or empty it");
            return Err(io::Error::other(cause).into());
        }
        if machine.last_applied() < log.purged() {
            let cause = "shard-0/db has lost writes that shard-0/raft no longer holds";
            return Err(StoreError::MemberDamaged(cause.into()));
        }
        let config = Arc::new(types::config().validate().map_err(io::Error::other)?);
        let raft = Raft::new(id, config, Network(peers.clone()), log.clone(), machine).await;
        let cluster = Arc::new(Self {
            raft: raft.map_err(|error| StoreError::MemberDamaged(error.to_string()))?,
            fingerprint: AtomicU64::new(fingerprint),
            heard: Mutex::default(),
            led: watch::Sender::default(),
            leader: watch::Sender::new(Leader::Nobody { since: Instant::now() }),
            changing: Default::default(),
            receiving: Default::default(),
            stop: Notify::new(),
            is_closed: watch::Sender::default(),
            id,
            name,
            node,
            peers,
            writer,
            log,
            incoming,
            had_data,
            is_disk_low,
            throne,
        });
        Ok((cluster.clone(), Opened { cluster, socket, failed, log_thread }))
    }

    /// A leader hands over first.
    pub fn stop(&self) {
        self.stop.notify_one();
    }

    /// For connections from now on.
    pub fn reconfigure(&self, trust: Trust, fingerprint: u64) {
        self.peers.retrust(trust);
        self.fingerprint.store(fingerprint, Relaxed);
    }

    async fn run(
        self: &Arc<Self>,
        socket: TcpListener,
        host: Host,
        mut failed: mpsc::UnboundedReceiver<StoreError>,
    ) -> Result<(), StoreError> {
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().listen(socket, host));
        tasks.spawn(self.clone().probe_all());
        tasks.spawn(self.clone().tend());
        tasks.spawn(self.clone().fall_silent_without_majority());
        let mut reigning = tokio::spawn(self.clone().reign_when_elected());
        let has_crashed = |metrics: &Metrics| metrics.running_state.is_err();
        let raft = self.raft.wait(None);
        let result = tokio::select! {
            biased;
            Some(error) = failed.recv() => Err(error),
            ended = &mut reigning => ended.unwrap_or_else(|panic| Err(io::Error::other(panic).into())),
            _ = raft.metrics(has_crashed, "failure") => {
                let cause = self.metrics().running_state.err().map(|fatal| fatal.to_string());
                Err(io::Error::other(format!("Raft has stopped: {}", cause.unwrap_or_default())).into())
            }
            () = self.stop.notified() => Ok(()),
        };
        if result.is_ok() {
            let _ = self.hand_over(None).await;
        }
        let _vacant = self.throne.vacate().await;
        reigning.abort();
        self.is_closed.send_replace(true);
        tasks.shutdown().await;
        let _ = self.raft.shutdown().await;
        self.writer.finish().await;
        // The store's own account of a failure says more than Raft's.
        failed.try_recv().map_or(result, Err)
    }

    async fn tend(self: Arc<Self>) {
        let (mut goal, mut trimmed_at, mut trim_goal, mut told) = (None, Instant::now(), 0, None);
        loop {
            let metrics = self.metrics();
            if metrics.membership_config.log_id().is_none() {
                self.found_if_due().await;
            } else if let Err(cause) = self.tend_members(goal).await {
                tracing::trace!(cause, "the members stay as they are");
            }
            goal = metrics.last_applied.map(|id| id.index);
            if metrics.purged.is_none() || trimmed_at.elapsed() >= TRIM_EVERY {
                trimmed_at = Instant::now();
                self.trim_log(&mut trim_goal).await;
            }
            let has_lasted =
                matches!(*self.leader.borrow(), Leader::Nobody { since } if since.elapsed() > crate::relay::WAIT);
            let problem = has_lasted.then(|| self.problem()).flatten();
            if let Some(cause) = problem.as_ref().filter(|_| problem != told) {
                tracing::warn!(cause, "this node cannot serve");
            }
            told = problem;
            tokio::time::sleep(TEND_EVERY).await;
        }
    }

    pub(crate) fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    pub(crate) async fn until_closed(&self) {
        let _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }
}
