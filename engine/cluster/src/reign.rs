//! While this node is Raft's leader and holds the lease, it runs a core and proposes its batches.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lanemq_core::Batch;
use lanemq_runtime::{Engine, Restored, Stopped, StoreError};
use lanemq_store::codec;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ForwardReason;
use openraft::{Instant as _, ServerState};
use tokio::sync::{Mutex, MutexGuard, Notify, mpsc};
use tokio::time::sleep;

use crate::Cluster;
use crate::types::{LEASE, Metrics, Proposal};

pub const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Clients are kept waiting through a lapse of the lease, and sent away once it is this long.
pub const LONGEST_LAPSE: Duration = Duration::from_millis(1500);
const LONGEST_COMMIT: Duration = Duration::from_secs(10);
/// How long a leader that steps down waits for its last commits, and for its clients to hear of them.
const LONGEST_FAREWELL: Duration = Duration::from_secs(5);

/// Held for as long as a core may use the store.
#[derive(Default)]
pub struct Throne {
    seat: Mutex<()>,
    abdicate: Notify,
}

impl Throne {
    /// Ends the reign, if there is one. None begins while the guard lives.
    pub async fn vacate(&self) -> MutexGuard<'_, ()> {
        let urging = async {
            loop {
                self.abdicate.notify_waiters();
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            vacant = self.seat.lock() => vacant,
            never = urging => never,
        }
    }
}

/// The term, if this node leads in it.
pub fn term_as_leader(metrics: &Metrics) -> Option<u64> {
    (metrics.state == ServerState::Leader && metrics.running_state.is_ok()).then_some(metrics.current_term)
}

impl Cluster {
    /// Returns only with an error of the store.
    pub(crate) async fn reign_when_elected(self: Arc<Self>) -> Result<(), StoreError> {
        let mut changes = self.raft.server_metrics();
        loop {
            let seat = self.throne.seat.lock().await;
            let term = term_as_leader(&self.metrics()).filter(|_| self.has_founded());
            if let Some(term) = term
                && !self.defer_to_older_member().await
            {
                self.reign(term).await?;
            }
            drop(seat);
            let _ = tokio::time::timeout(if term.is_some() { LOOK_EVERY } else { 10 * LOOK_EVERY }, changes.changed())
                .await;
        }
    }

    async fn reign(&self, term: u64) -> Result<(), StoreError> {
        let mut abdicate = std::pin::pin!(self.throne.abdicate.notified());
        let restored = tokio::select! {
            restored = self.prepare(term) => restored,
            () = self.keep_lease(term, None) => None,
            () = &mut abdicate => None,
        };
        let Some(restored) = restored else { return Ok(()) };
        // One at a time: the core waits for each to be committed.
        let (batches, to_commit) = mpsc::unbounded_channel();
        let (engine, running) = self.node.lead(restored, term, move |_, batch| drop(batches.send(batch)))?;
        tracing::info!(epoch = term, "this node leads the cluster");
        self.take_stock();
        let stepping_down = async {
            abdicate.await;
            engine.stop(Stopped::NoLeader);
            sleep(LONGEST_FAREWELL).await;
        };
        // An engine that stops as planned ends the commits with its last one, and one that fails ends them at once.
        tokio::select! {
            () = self.keep_lease(term, Some(&engine)) => {}
            () = self.commit_all(term, &engine, to_commit) => {}
            () = stepping_down => {}
        }
        engine.depose();
        tracing::info!(epoch = term, "this node no longer leads: its clients are told to connect again");
        self.take_stock();
        running.await.map_err(io::Error::other)?
    }

    async fn prepare(&self, term: u64) -> Option<Restored> {
        // The old leader's lease began before this election ended. A tenth more allows for its clock.
        let old_lease_ends = Instant::now() + LEASE + LEASE / 10;
        // Once this is applied, so is all that any earlier leader has committed.
        self.propose(term, Batch::default()).await?;
        let node = self.node.clone();
        let mut restored = self.writer.call(move |store| node.restore(store)).await.ok()?;
        self.propose(term, restored.core.take_batch()).await?;
        restored.core.committed();
        tokio::time::sleep_until(old_lease_ends.into()).await;
        Some(restored)
    }

    /// Returns when the term is over, or a majority has been silent for too long.
    async fn keep_lease(&self, term: u64, engine: Option<&Engine>) {
        let started = Instant::now();
        loop {
            let (metrics, now) = (self.metrics(), Instant::now());
            let until = self.majority_answered_at(&metrics).map_or(started, |at| at + LEASE);
            if term_as_leader(&metrics) != Some(term) || now > until + LONGEST_LAPSE {
                return;
            }
            engine.iter().for_each(|engine| engine.renew_lease(until));
            sleep(LOOK_EVERY).await;
        }
    }

    /// When this node sent the last request that a majority has answered.
    pub(crate) fn majority_answered_at(&self, metrics: &Metrics) -> Option<Instant> {
        // A sole voter is its own majority, and openraft notes no answers for it.
        match metrics.membership_config.voter_ids().eq([self.id]) {
            true => Some(Instant::now()),
            false => metrics.last_quorum_acked.and_then(|at| Instant::now().checked_sub(at.elapsed())),
        }
    }

    async fn commit_all(&self, term: u64, engine: &Engine, mut batches: mpsc::UnboundedReceiver<Batch>) {
        while let Some(batch) = batches.recv().await {
            let started = Instant::now();
            if self.propose(term, batch).await.is_none() {
                return;
            }
            engine.flushes().observe(started.elapsed().as_secs_f64());
            engine.committed();
        }
    }

    /// A leader whose disk hangs still sends heartbeats, so nobody else would depose it.
    async fn give_way_if_stuck(&self) {
        loop {
            sleep(LONGEST_COMMIT).await;
            if let Some(heir) = self.heirs().pop() {
                tracing::warn!("a commit has not ended within {LONGEST_COMMIT:?}: handing over to another member");
                return drop(self.raft.trigger().transfer_leader(heir).await);
            }
        }
    }

    /// `Some` once a majority has flushed the batch and this node's store has it.
    async fn propose(&self, term: u64, batch: Batch) -> Option<()> {
        let mut records = Vec::new();
        codec::batch::put(&mut records, &batch);
        drop(batch);
        let proposal = Proposal { term, records: Bytes::from(records) };
        loop {
            let written = tokio::select! {
                written = self.raft.client_write(proposal.clone()) => written,
                () = self.give_way_if_stuck() => return None,
            };
            match written {
                Ok(written) => return written.data.then_some(()),
                // This refusal alone says for sure that the batch is not in the log.
                Err(error) if error.forward_to_leader()?.reason == ForwardReason::LeaseExpired => {
                    sleep(LOOK_EVERY / 5).await
                }
                Err(_) => return None,
            }
        }
    }
}
