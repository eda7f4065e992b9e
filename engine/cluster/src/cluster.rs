//! Puts a member together from its parts, and starts and stops them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use lanemq_runtime::cluster::{self, BoxFuture, Change, Relay, View};
use lanemq_runtime::{Node, Running, StoreError};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::bootstrap::Bootstrap;
use crate::leadership::Leadership;
use crate::membership::Membership;
use crate::monitor::Monitor;
use crate::peers::{Peers, Trust};
use crate::protocol::raft_types::Member;
use crate::raft_thread::RaftThread;
use crate::relay::Relays;
use crate::replica::{DiskFailures, Replica};
use crate::server::{Host, Server};
use crate::view::Inspector;
use crate::{maintenance, quorum_loss};

pub struct Setup {
    pub name: String,
    /// The addresses by name, this node's too.
    pub members: BTreeMap<String, String>,
    pub trust: Trust,
    /// A hash of the part of the configuration that all members should share.
    pub fingerprint: u64,
    pub data_dir: PathBuf,
    pub socket: TcpListener,
}

/// The handle by which the rest of the broker uses the cluster.
pub struct Cluster {
    peers: Arc<Peers>,
    monitor: Arc<Monitor>,
    membership: Arc<Membership>,
    relays: Arc<Relays>,
    inspector: Arc<Inspector>,
    stop_requested: Notify,
}

/// A member that does not answer the others yet.
pub struct Opened {
    cluster: Arc<Cluster>,
    node: Node,
    replica: Arc<Replica>,
    bootstrap: Arc<Bootstrap>,
    socket: TcpListener,
    disk_failures: DiskFailures,
    shutdown: CancellationToken,
    raft_thread: RaftThread,
}

impl Cluster {
    pub async fn open(node: Node, setup: Setup) -> Result<(Arc<Self>, Opened), StoreError> {
        let Setup { name, members, trust, fingerprint, data_dir, socket } = setup;
        let raft_thread = RaftThread::start().await?;
        let peers = Arc::new(Peers::new(members, trust, raft_thread.runtime().clone()));
        let opening = Replica::open(name.clone(), data_dir, node.clone(), peers.clone());
        let (replica, disk_failures) = raft_thread.runtime().spawn(opening).await.map_err(io::Error::other)??;

        let replica = Arc::new(replica);
        let shutdown = CancellationToken::new();
        let monitor = Arc::new(Monitor::new(name, fingerprint, node.clone(), peers.clone(), replica.clone()));
        let bootstrap = Arc::new(Bootstrap::new(peers.clone(), replica.clone(), monitor.clone()));
        let membership = Arc::new(Membership::new(peers.clone(), replica.clone(), monitor.clone(), bootstrap.clone()));
        let relays = Arc::new(Relays::new(node.clone(), peers.clone(), monitor.clone(), shutdown.clone()));
        let inspector = Arc::new(Inspector::new(peers.clone(), monitor.clone(), bootstrap.clone(), membership.clone()));
        let cluster = Arc::new(Self { peers, monitor, membership, relays, inspector, stop_requested: Notify::new() });
        Ok((
            cluster.clone(),
            Opened { cluster, node, replica, bootstrap, socket, disk_failures, shutdown, raft_thread },
        ))
    }

    /// A leader hands over before it stops.
    pub fn stop(&self) {
        self.stop_requested.notify_one();
    }

    /// The new trust applies to connections that are opened from now on.
    pub fn reconfigure(&self, trust: Trust, fingerprint: u64) {
        self.peers.set_trust(trust);
        self.monitor.set_fingerprint(fingerprint);
    }
}

impl cluster::Cluster for Cluster {
    fn relay(self: Arc<Self>, preamble: Vec<u8>) -> BoxFuture<Option<Relay>> {
        Box::pin(self.relays.clone().open(preamble))
    }

    fn view(&self) -> View {
        self.inspector.view()
    }

    fn change(self: Arc<Self>, change: Change) -> BoxFuture<Result<(), String>> {
        Box::pin(async move {
            match change {
                Change::Add { name, address, replaces } => {
                    self.membership.add(Member { name, address, replaces }).await
                }
                Change::Remove(name) => self.membership.remove(&name).await,
                Change::HandOver(name) => self.membership.hand_over(name.as_deref()).await,
            }
        })
    }
}

impl Opened {
    pub fn run(self, host: Host) -> Running {
        tokio::spawn(self.run_until_stopped(host))
    }

    async fn run_until_stopped(self, host: Host) -> Result<(), StoreError> {
        let Self { cluster, node, replica, bootstrap, socket, mut disk_failures, shutdown, raft_thread } = self;
        let Cluster { peers, monitor, membership, relays, inspector, stop_requested } = &*cluster;

        let mut tasks = JoinSet::new();
        let server = Server::new(
            node.clone(),
            peers.clone(),
            replica.clone(),
            monitor.clone(),
            relays.clone(),
            shutdown.clone(),
        );
        tasks.spawn(server.run(socket, host));
        tasks.spawn(monitor.clone().run());
        tasks.spawn(maintenance::run(
            replica.clone(),
            monitor.clone(),
            bootstrap.clone(),
            membership.clone(),
            inspector.clone(),
        ));
        tasks.spawn_on(quorum_loss::control_heartbeats(replica.clone(), Handle::current()), raft_thread.runtime());
        let leadership = Leadership::new(node, replica.clone(), monitor.clone(), bootstrap, membership.clone());
        let mut leading = raft_thread.runtime().spawn(leadership.run());

        let result = tokio::select! {
            biased;
            Some(error) = disk_failures.recv() => Err(error),
            ended = &mut leading => ended.unwrap_or_else(|panic| Err(io::Error::other(panic).into())),
            error = replica.until_raft_fails() => Err(error),
            () = stop_requested.notified() => Ok(()),
        };

        if result.is_ok() {
            let _ = membership.hand_over(None).await;
        }
        let _no_leader = replica.leader_lock().acquire().await;
        leading.abort();
        shutdown.cancel();
        tasks.shutdown().await;
        replica.close().await;
        raft_thread.stop().await;
        // The store's own account of a failure says more than Raft's.
        match disk_failures.try_recv() {
            Ok(error) => Err(error),
            Err(_) => result,
        }
    }
}
