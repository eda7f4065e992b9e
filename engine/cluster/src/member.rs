//! Runs a member's copy of one namespace. Where the group needs no copy, it stays blank and waits to be asked.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use lanemq_runtime::StoreError;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_blocking};

use crate::bootstrap::Bootstrap;
use crate::groups::{Group, Groups};
use crate::leadership::Leadership;
use crate::membership::Membership;
use crate::peers::Peers;
use crate::replica::{DiskFailures, Replica};
use crate::{maintenance, quorum_loss};

pub struct Member {
    group: Group,
    peers: Arc<Peers>,
    data_dir: PathBuf,
    replica: Arc<Replica>,
    bootstrap: Arc<Bootstrap>,
    membership: Arc<Membership>,
    disk_failures: DiskFailures,
}

#[derive(PartialEq, Eq)]
enum End {
    Stopped,
    Removed,
}

impl Member {
    pub async fn open(group: Group, peers: Arc<Peers>, data_dir: PathBuf) -> Result<Self, StoreError> {
        let monitor = &group.monitor;
        let opening =
            Replica::open(monitor.own_name().into(), data_dir.clone(), group.namespace.clone(), peers.clone());
        let (replica, disk_failures) = peers.runtime().spawn(opening).await.map_err(io::Error::other)??;
        let replica = Arc::new(replica);
        let bootstrap = Arc::new(Bootstrap::new(peers.clone(), replica.clone(), monitor.clone()));
        let membership = Arc::new(Membership::new(peers.clone(), replica.clone(), monitor.clone(), bootstrap.clone()));
        monitor.set_replica(Some(replica.clone()));
        group.inspector.set_member(Some((bootstrap.clone(), membership.clone())));
        Ok(Self { group, peers, data_dir, replica, bootstrap, membership, disk_failures })
    }

    /// `on_leaving` is called once this node has handed over for good, before its store is closed.
    pub async fn run(mut self, groups: &Arc<Groups>, stop: &Notify, on_leaving: impl Fn()) -> Result<(), StoreError> {
        while self.run_copy(groups, stop, &on_leaving).await? == End::Removed {
            let Self { group, peers, data_dir, .. } = self;
            tracing::info!(namespace = peers.namespace(), "deleting a copy that has moved to another member");
            let directory = data_dir.clone();
            spawn_blocking(move || lanemq_store::discard(&directory)).await.map_err(io::Error::other)??;
            self = Self::open(group, peers, data_dir).await?;
        }
        Ok(())
    }

    async fn run_copy(
        &mut self,
        groups: &Arc<Groups>,
        stop: &Notify,
        on_leaving: &impl Fn(),
    ) -> Result<End, StoreError> {
        let Self { group, peers, replica, bootstrap, membership, disk_failures, .. } = self;
        let Group { namespace, monitor, inspector, .. } = &*group;
        let (groups, name) = (groups.clone(), namespace.name().clone());
        let planned = move || groups.planned_for(&name);
        let mut maintaining = JoinSet::new();
        maintaining.spawn(maintenance::run(
            namespace.clone(),
            replica.clone(),
            monitor.clone(),
            bootstrap.clone(),
            membership.clone(),
            planned,
        ));
        let mut heartbeats = JoinSet::new();
        heartbeats.spawn_on(quorum_loss::control_heartbeats(replica.clone(), Handle::current()), peers.runtime());
        let leadership =
            Leadership::new(namespace.clone(), replica.clone(), monitor.clone(), bootstrap.clone(), membership.clone());
        let mut leading = peers.runtime().spawn(leadership.run());

        let panicked = |panic| StoreError::from(io::Error::other(panic));
        let result = tokio::select! {
            biased;
            Some(error) = disk_failures.recv() => Err(error),
            ended = &mut leading => ended.map_err(panicked).flatten().map(|()| End::Stopped),
            error = replica.until_raft_fails() => Err(error),
            () = stop.notified() => Ok(End::Stopped),
            Some(ended) = maintaining.join_next() => ended.map_err(panicked).map(|()| End::Removed),
        };

        if matches!(result, Ok(End::Stopped)) {
            let _ = membership.hand_over(None).await;
        }
        maintaining.shutdown().await;
        let _no_leader = replica.leader_lock().acquire().await;
        leading.abort();
        if !matches!(result, Ok(End::Removed)) {
            on_leaving();
        }
        heartbeats.shutdown().await;
        monitor.set_replica(None);
        inspector.set_member(None);
        replica.close().await;
        // The store's own account of a failure says more than Raft's.
        disk_failures.try_recv().map_or(result, Err)
    }
}
