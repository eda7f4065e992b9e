//! This node's copy of one namespace: its Raft instance, its log and its store.

mod config;
mod leader_lock;
mod log;
mod network;
mod old_lease;
mod rpc_handler;
mod snapshots;
mod state_machine;
#[cfg(test)]
mod storage_tests;
mod store_writer;

use std::collections::BTreeMap;
use std::future::ready;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, Stream, StreamExt};
use lanemq_core::{Batch, Fact, Record};
use lanemq_runtime::{Namespace, Restored, StoreError, Writer, WriterEvent};
use lanemq_store::{Store, codec};
use openraft::alias::WatchReceiverOf;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::metrics::RaftServerMetrics;
use openraft::{ChangeMembers, Instant as _, Raft, ServerState};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::{spawn_blocking, unconstrained};
use tokio::time::{sleep, timeout};

pub use self::config::{LEASE, raft_config};
use self::leader_lock::LeaderLock;
use self::log::RaftLog;
use self::network::Network;
use self::old_lease::OldLease;
use self::rpc_handler::RpcHandler;
use self::state_machine::StateMachine;
use self::store_writer::StoreWriter;
use crate::peers::Peers;
use crate::protocol::raft_types::{Member, Metrics, Proposal, Types};

/// A change of members needs a majority, which may be lost at any time.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(2);
const APPLY_TIMEOUT: Duration = Duration::from_secs(1);
const PROPOSAL_RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Receives the errors of the threads that write the store and the log.
pub type DiskFailures = mpsc::UnboundedReceiver<StoreError>;

pub struct Replica {
    id: u64,
    raft: Raft<Types, StateMachine>,
    rpc_handler: RpcHandler,
    writer: StoreWriter,
    log: RaftLog,
    log_thread: Mutex<Option<JoinHandle<()>>>,
    leader_lock: Arc<LeaderLock>,
    old_lease: Arc<OldLease>,
    had_data_at_start: bool,
    is_disk_low: Arc<AtomicBool>,
}

/// Gives the term, if this node leads in it.
pub fn term_as_leader(metrics: &Metrics) -> Option<u64> {
    (metrics.state == ServerState::Leader && metrics.running_state.is_ok()).then_some(metrics.current_term)
}

impl Replica {
    /// Raft's tasks will run on the runtime that calls this.
    pub async fn open(
        name: String,
        data_dir: PathBuf,
        namespace: Namespace,
        peers: Arc<Peers>,
    ) -> Result<(Self, DiskFailures), StoreError> {
        let opening = spawn_blocking(move || {
            let mut store = Store::open(&data_dir, &mut ())?;
            let log = store.open_log(rand::random())?;
            Ok::<_, StoreError>((log.id(), !store.is_empty()?, log, store))
        });
        let (id, had_data_at_start, log, store) =
            opening.await.map_err(io::Error::other)?.map_err(StoreError::in_member)?;
        let incoming = store.incoming();
        namespace.use_accounts_of(&store);

        let (report_failure, failures) = mpsc::unbounded_channel();
        let is_disk_low = Arc::new(AtomicBool::new(false));
        let writer = Writer::start(store, namespace.min_disk_free(), {
            let (report_failure, is_disk_low) = (report_failure.clone(), is_disk_low.clone());
            move |event| match event {
                WriterEvent::DiskLow(is_low) => is_disk_low.store(is_low, Relaxed),
                WriterEvent::Failed(error) => {
                    let _ = report_failure.send(error);
                }
            }
        })?;
        let writer = StoreWriter::new(writer);
        let (log, log_thread) = RaftLog::start(log, move |error| {
            let _ = report_failure.send(error);
        })
        .map_err(StoreError::in_member)?;

        let leader_lock = Arc::new(LeaderLock::default());
        let state_machine = StateMachine::open(writer.clone(), leader_lock.clone()).await?;
        if let Some(owner) = state_machine.name_of(id)
            && owner != name
        {
            let cause = format!("it is the disk of the member {owner:?}: set cluster.node to that, or empty it");
            return Err(io::Error::other(cause).into());
        }
        if state_machine.last_applied() < log.purged() {
            let cause = "shard-0/db has lost writes that shard-0/raft no longer holds";
            return Err(StoreError::MemberDamaged(cause.into()));
        }

        let config = Arc::new(raft_config().validate().map_err(io::Error::other)?);
        let old_lease = Arc::new(OldLease::default());
        let raft = Raft::new(id, config, Network::new(peers, old_lease.clone()), log.clone(), state_machine)
            .await
            .map_err(|error| StoreError::MemberDamaged(error.to_string()))?;
        let replica = Self {
            id,
            rpc_handler: RpcHandler::new(raft.clone(), incoming, leader_lock.clone(), old_lease.clone()),
            old_lease,
            raft,
            writer,
            log,
            log_thread: Mutex::new(Some(log_thread)),
            leader_lock,
            had_data_at_start,
            is_disk_low,
        };
        Ok((replica, failures))
    }

    /// Stops Raft, and returns once the store and the log are closed.
    pub async fn close(&self) {
        let _ = self.raft.shutdown().await;
        self.writer.finish().await;
        self.log.finish();
        let log_thread = self.log_thread.lock().take();
        if let Some(log_thread) = log_thread {
            let _ = spawn_blocking(|| log_thread.join()).await;
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn rpc_handler(&self) -> &RpcHandler {
        &self.rpc_handler
    }

    pub fn leader_lock(&self) -> &LeaderLock {
        &self.leader_lock
    }

    pub fn old_lease(&self) -> &OldLease {
        &self.old_lease
    }

    pub fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    /// The receiver wakes when this member's role, its vote or the members change.
    pub fn role_changes(&self) -> WatchReceiverOf<Types, RaftServerMetrics<Types>> {
        self.raft.server_metrics()
    }

    /// Returns only if Raft stops with an error.
    pub async fn until_raft_fails(&self) -> StoreError {
        // This channel closes when Raft stops. The other metrics would wake the caller several times for each commit.
        let mut role_changes = self.role_changes();
        while role_changes.changed().await.is_ok() {}
        let cause = self.metrics().running_state.err().map(|fatal| fatal.to_string()).unwrap_or_default();
        io::Error::other(format!("Raft has stopped: {cause}")).into()
    }

    pub fn had_data_at_start(&self) -> bool {
        self.had_data_at_start
    }

    pub fn has_joined(&self) -> bool {
        self.metrics().membership_config.log_id().is_some()
    }

    /// Such a replica must not join an existing cluster, whose data would replace its own.
    pub fn has_own_data(&self) -> bool {
        self.had_data_at_start && !self.has_joined()
    }

    pub fn is_disk_low(&self) -> bool {
        self.is_disk_low.load(Relaxed)
    }

    /// Tells `report` whether the store is behind the log, now and at each change.
    pub async fn report_store_lag(&self, report: impl Fn(bool)) {
        let mut is_behind = self.writer.watch_is_behind();
        is_behind.mark_changed();
        while is_behind.changed().await.is_ok() {
            let is_behind = *is_behind.borrow_and_update();
            report(is_behind);
        }
    }

    pub fn log_bytes(&self) -> u64 {
        self.log.disk_bytes()
    }

    pub async fn stored_bytes(&self) -> io::Result<u64> {
        self.writer.call(|store| Ok(store.images().stored_bytes())).await
    }

    /// The metrics may not show an entry yet when its proposer is told that it is committed. This does.
    pub async fn committed_index(&self) -> Option<u64> {
        self.raft.with_raft_state(|state| state.local_committed().map(|id| id.index)).await.ok()?
    }

    pub async fn store_up_to(&self, index: u64) -> io::Result<()> {
        let applied = self.raft.wait(Some(APPLY_TIMEOUT)).applied_index_at_least(Some(index), "store").await;
        applied.map_err(io::Error::other)?;
        self.writer.catch_up().await
    }

    /// Builds a core from the store. Hold the leader lock for as long as it lives.
    pub async fn restore_core(&self, namespace: Namespace) -> io::Result<Restored> {
        let mut restored = self.writer.call(move |store| namespace.restore(store)).await?;
        let writer = self.writer.clone();
        restored.catch_up_by(Arc::new(move || writer.catch_up_blocking()));
        Ok(restored)
    }

    /// Tells when this node sent the last request that a majority has answered.
    pub fn quorum_acked_at(&self, metrics: &Metrics) -> Option<Instant> {
        // A sole voter is its own majority, and openraft notes no answers for it.
        if metrics.membership_config.voter_ids().eq([self.id]) {
            return Some(Instant::now());
        }
        Instant::now().checked_sub(metrics.last_quorum_acked?.elapsed())
    }

    /// True once a majority has flushed the batches. After false, their fate is unknown.
    ///
    /// A batch is sent while earlier ones are in flight. Each is reported once it is committed, with the time that it took.
    pub async fn commit_all(
        &self,
        term: u64,
        batches: impl Stream<Item = Batch>,
        mut committed: impl FnMut(Duration),
    ) -> bool {
        let mut batches = pin!(batches.fuse());
        let mut in_flight = FuturesOrdered::new();
        loop {
            tokio::select! {
                biased;
                Some(outcome) = in_flight.next() => match outcome {
                    Some(took) => committed(took),
                    None => return false,
                },
                Some(batch) = batches.next() => match self.propose(term, batch).await {
                    Some(committing) => in_flight.push_back(committing),
                    None => return false,
                },
                else => return true,
            }
        }
    }

    /// Returns once the batch is in this node's log, so that no later one can get there first.
    async fn propose(&self, term: u64, batch: Batch) -> Option<impl Future<Output = Option<Duration>> + '_> {
        let started = Instant::now();
        let is_account = |record: &Record| matches!(record, Record::Put(fact) | Record::Delete(fact) if matches!(**fact, Fact::Account(..)));
        // Logins are checked against the store.
        let must_be_stored = batch.records.iter().any(is_account);
        let mut records = Vec::new();
        codec::batch::put(&mut records, &batch);
        drop(batch);
        let proposal = Proposal { term, records: Bytes::from(records) };
        let outcome = loop {
            let (responder, mut outcome) = ProgressResponder::complete_only();
            self.raft.client_write_ff(proposal.clone(), Some(responder)).await.ok()?;
            // Raft takes its requests in order, and refuses one at once.
            self.raft.with_raft_state(|_| ()).await.ok()?;
            match unconstrained(&mut outcome).now_or_never() {
                None => break outcome.left_future(),
                // Only this refusal says for sure that the batch is not in the log, so only it allows another try.
                Some(Ok(Err(ClientWriteError::ForwardToLeader(to)))) if to.reason == ForwardReason::LeaseExpired => {
                    sleep(PROPOSAL_RETRY_PAUSE).await;
                }
                Some(known @ Ok(Ok(_))) => break ready(known).right_future(),
                Some(_) => return None,
            }
        };
        Some(async move {
            let has_counted = outcome.await.ok()?.ok()?.data;
            if must_be_stored {
                self.writer.catch_up().await.ok()?;
            }
            has_counted.then(|| started.elapsed())
        })
    }

    /// Starts a new cluster, with this member as its only voter. It does nothing if this member is in one already.
    pub async fn initialize(&self, own: Member) {
        let _ = self.raft.initialize(BTreeMap::from([(self.id, own)])).await;
    }

    pub async fn change_members(&self, change: ChangeMembers<u64, Member>) -> Result<(), String> {
        match timeout(CHANGE_TIMEOUT, self.raft.change_membership(change, false)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.forward_to_leader().is_some() => Err("no majority is in reach: try again".into()),
            Ok(Err(error)) => Err(format!("the members cannot be changed now: {error}")),
            Err(_) => Err("no majority has confirmed the change yet: it may still take effect".into()),
        }
    }

    /// Begins the transfer, and does not wait for its outcome.
    pub async fn transfer_leader(&self, successor: u64) -> Result<(), String> {
        self.raft.trigger().transfer_leader(successor).await.map_err(|error| error.to_string())
    }

    /// False if no other member leads within `limit`.
    pub async fn wait_for_other_leader(&self, limit: Duration) -> bool {
        let other_leads = |metrics: &Metrics| metrics.current_leader.is_some_and(|leader| leader != self.id);
        self.raft.wait(Some(limit)).metrics(other_leads, "handover").await.is_ok()
    }

    pub fn enable_heartbeats(&self, is_enabled: bool) {
        self.raft.runtime_config().heartbeat(is_enabled);
    }

    /// openraft purges only entries that a snapshot covers, so this takes one first.
    pub async fn purge_log_up_to(&self, index: u64) {
        let _ = self.raft.trigger().snapshot().await;
        let is_covered = |metrics: &Metrics| metrics.snapshot.is_some_and(|snapshot| snapshot.index >= index);
        let _ = self.raft.wait(Some(SNAPSHOT_TIMEOUT)).metrics(is_covered, "snapshot").await;
        let _ = self.raft.trigger().purge_log(index).await;
    }
}
