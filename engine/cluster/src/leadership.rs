//! Runs a core and commits its batches, for as long as this node is Raft's leader and holds the lease.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt, stream};
use lanemq_core::{Batch, Span};
use lanemq_runtime::{Namespace, Restored, Running, ShardHandle, Stopped, StoreError, coarse_sleep};
use openraft::async_runtime::WatchReceiver;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until, timeout};

use crate::bootstrap::Bootstrap;
use crate::membership::Membership;
use crate::monitor::Monitor;
use crate::replica::{LEASE, Replica, term_as_leader};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const FOLLOWER_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Clients are kept waiting while the lease has expired, and the core ends once that has lasted this long.
pub const MAX_TIME_WITHOUT_LEASE: Duration = Duration::from_millis(1500);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// A leader that steps down waits this long for its last commits, and for its clients to hear of them.
const STEP_DOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// A new leader waits this long for a node that had clients at the last one.
const NODE_TIMEOUT: Span = Span::seconds(3);
/// It does not wait for the last leader itself, unless that answers within this.
const LAST_LEADER_TIMEOUT: Duration = Duration::from_millis(300);

pub struct Leadership {
    namespace: Namespace,
    /// The core runs here, beside the connections that it serves.
    client_runtime: Handle,
    replica: Arc<Replica>,
    monitor: Arc<Monitor>,
    bootstrap: Arc<Bootstrap>,
    membership: Arc<Membership>,
}

impl Leadership {
    /// Call it on the clients' runtime.
    pub fn new(
        namespace: Namespace,
        replica: Arc<Replica>,
        monitor: Arc<Monitor>,
        bootstrap: Arc<Bootstrap>,
        membership: Arc<Membership>,
    ) -> Self {
        Self { namespace, client_runtime: Handle::current(), replica, monitor, bootstrap, membership }
    }

    /// Leads each time that this node is elected. It returns only with an error of the store.
    pub async fn run(self) -> Result<(), StoreError> {
        let mut role_changes = self.replica.role_changes();
        loop {
            let lock = self.replica.leader_lock().acquire_to_lead().await;
            let mut interval = FOLLOWER_CHECK_INTERVAL;
            if let Some(term) = term_as_leader(&self.replica.metrics())
                && self.bootstrap.is_complete()
            {
                interval = CHECK_INTERVAL;
                if !self.namespace.is_default() && !self.monitor.has_users() {
                    self.defer_to_any_member().await;
                } else if !self.membership.defer_to_older_member().await {
                    self.lead(term).await?;
                }
            }
            drop(lock);
            tokio::select! {
                _ = role_changes.changed() => {}
                () = coarse_sleep(interval) => {}
            }
        }
    }

    async fn defer_to_any_member(&self) {
        if let Some(successor) = self.membership.successors().pop() {
            let _ = self.replica.transfer_leader(successor).await;
        }
    }

    async fn lead(&self, term: u64) -> Result<(), StoreError> {
        let mut step_down_requested = pin!(self.replica.leader_lock().step_down_requested());
        let (restored, lost) = tokio::select! {
            prepared = async { tokio::join!(self.prepare_core(term), self.lost_leader(term)) } => prepared,
            () = self.keep_lease(term, None) => return Ok(()),
            () = &mut step_down_requested => return Ok(()),
        };
        let Some(restored) = restored else { return Ok(()) };
        // The core bounds the batches that it has in flight.
        let (send_batch, batches) = mpsc::unbounded_channel();
        self.replica.old_lease().note_serving();
        let (shard, running) = self.start_core(restored, term, lost, send_batch)?;
        let namespace = (!self.namespace.is_default()).then(|| self.namespace.name().as_str());
        tracing::info!(namespace, epoch = term, "this node leads the cluster");
        self.monitor.refresh();
        let step_down = async {
            step_down_requested.await;
            shard.stop(Stopped::NoLeader);
            sleep(STEP_DOWN_TIMEOUT).await;
        };
        // A core that stops as planned ends the commits with its last one, and one that fails ends them at once.
        // A leader that wakes from a long pause must not first record that its nodes have gone.
        tokio::select! {
            biased;
            () = self.keep_lease(term, Some(&shard)) => {}
            () = self.commit_all(term, &shard, batches) => {}
            () = self.replica.report_store_lag(|is_behind| shard.set_store_behind(is_behind)) => {}
            () = step_down => {}
        }
        shard.step_down();
        tracing::info!(namespace, epoch = term, "this node no longer leads");
        self.monitor.refresh();
        let ended = running.await.map_err(io::Error::other)?;
        self.replica.old_lease().note_ended(Some(term));
        ended
    }

    /// Returns the name of the last leader, if it has neither handed over nor answers.
    async fn lost_leader(&self, term: u64) -> Option<String> {
        let (name, address) = self.monitor.last_leader().filter(|_| !self.replica.old_lease().was_handed_over(term))?;
        let answer = timeout(LAST_LEADER_TIMEOUT, self.monitor.probe(&name, &address)).await;
        (!matches!(answer, Ok(Ok(_)))).then_some(name)
    }

    async fn prepare_core(&self, term: u64) -> Option<Restored> {
        let old_lease_ends = self.replica.old_lease().ends_for(term);
        // Once this empty batch is applied, so is all that any earlier leader has committed.
        if !self.commit(term, Batch::default()).await {
            return None;
        }
        let mut restored = self.replica.restore_core(self.namespace.clone()).await.ok()?;
        if !self.commit(term, restored.core.take_batch()).await {
            return None;
        }
        restored.core.committed();
        sleep_until(old_lease_ends.into()).await;
        Some(restored)
    }

    fn start_core(
        &self,
        restored: Restored,
        term: u64,
        lost_node: Option<String>,
        batches: mpsc::UnboundedSender<Batch>,
    ) -> io::Result<(ShardHandle, Running)> {
        let _spawn_there = self.client_runtime.enter();
        let patience = |node: &str| if Some(node) == lost_node.as_deref() { Span::ZERO } else { NODE_TIMEOUT };
        self.namespace.lead(restored, term, patience, move |_, batch| {
            let _ = batches.send(batch);
        })
    }

    /// Returns when the term is over, or when no majority has answered for too long.
    async fn keep_lease(&self, term: u64, shard: Option<&ShardHandle>) {
        let started = Instant::now();
        let mut checked_at = started;
        loop {
            let was_paused =
                std::mem::replace(&mut checked_at, Instant::now()).elapsed() > LEASE + MAX_TIME_WITHOUT_LEASE;
            let metrics = self.replica.metrics();
            let lease_ends = self.replica.quorum_acked_at(&metrics).map_or(started, |acked| acked + LEASE);
            if term_as_leader(&metrics) != Some(term)
                || was_paused
                || Instant::now() > lease_ends + MAX_TIME_WITHOUT_LEASE
            {
                return;
            }
            if let Some(shard) = shard {
                shard.renew_lease(lease_ends);
            }
            let has_long_left = lease_ends > Instant::now() + LEASE / 2;
            coarse_sleep(if has_long_left { 2 * CHECK_INTERVAL } else { CHECK_INTERVAL }).await;
        }
    }

    async fn commit_all(&self, term: u64, shard: &ShardHandle, mut batches: mpsc::UnboundedReceiver<Batch>) {
        let batches = stream::poll_fn(|context| batches.poll_recv(context));
        let committed = |took: Duration| {
            shard.flushes().observe(took.as_secs_f64());
            shard.committed();
        };
        self.commit_or_hand_over(term, batches, committed).await;
    }

    async fn commit(&self, term: u64, batch: Batch) -> bool {
        self.commit_or_hand_over(term, stream::iter([batch]), |_| ()).await
    }

    /// False if this leadership has to end.
    async fn commit_or_hand_over(
        &self,
        term: u64,
        batches: impl Stream<Item = Batch>,
        committed: impl Fn(Duration),
    ) -> bool {
        let (taken, done) = (AtomicU64::new(0), AtomicU64::new(0));
        let batches = batches.inspect(|_| {
            taken.fetch_add(1, Relaxed);
        });
        let committed = |took| {
            done.fetch_add(1, Relaxed);
            committed(took);
        };
        tokio::select! {
            is_committed = self.replica.commit_all(term, batches, committed) => is_committed,
            () = self.hand_over_after_timeout(&taken, &done) => false,
        }
    }

    /// A leader whose disk hangs still sends heartbeats, so nobody else would depose it.
    async fn hand_over_after_timeout(&self, taken: &AtomicU64, done: &AtomicU64) {
        let (mut awaited, mut since) = (0, Instant::now());
        loop {
            coarse_sleep(FOLLOWER_CHECK_INTERVAL).await;
            if done.load(Relaxed) >= awaited {
                (awaited, since) = (taken.load(Relaxed), Instant::now());
            }
            if since.elapsed() < COMMIT_TIMEOUT {
                continue;
            }
            if let Some(successor) = self.membership.successors().pop() {
                tracing::warn!("a commit has not ended within {COMMIT_TIMEOUT:?}: handing over to another member");
                let _ = self.replica.transfer_leader(successor).await;
                return;
            }
        }
    }
}
