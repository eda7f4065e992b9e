//! Puts a member or a gateway together from its parts, and starts and stops them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::cluster::{self, BoxFuture, Change, Relay, View};
use lanemq_runtime::{Node, Running, StoreError, resume_clients};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::bootstrap::Bootstrap;
use crate::leadership::Leadership;
use crate::links::Links;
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
    /// The addresses by name. A member's own is among them.
    pub members: BTreeMap<String, String>,
    pub trust: Trust,
    /// Clients wait this long for a leader.
    pub failover_timeout: Duration,
    /// A hash of the part of the configuration that all members should share.
    pub fingerprint: u64,
    /// A member has a data directory, and a socket for the other nodes. A gateway has neither.
    pub member: Option<(PathBuf, TcpListener)>,
}

/// The handle by which the rest of the broker uses the cluster.
pub struct Cluster {
    peers: Arc<Peers>,
    monitor: Arc<Monitor>,
    membership: Option<Arc<Membership>>,
    relays: Arc<Relays>,
    links: Arc<Links>,
    inspector: Arc<Inspector>,
    resuming: AbortHandle,
    node: Node,
    stop_requested: Notify,
}

/// A node that does not talk to the others yet.
pub struct Opened {
    cluster: Arc<Cluster>,
    node: Node,
    shutdown: CancellationToken,
    member: Option<OpenedMember>,
}

struct OpenedMember {
    replica: Arc<Replica>,
    bootstrap: Arc<Bootstrap>,
    membership: Arc<Membership>,
    socket: TcpListener,
    disk_failures: DiskFailures,
    raft_thread: RaftThread,
}

impl Cluster {
    pub async fn open(node: Node, setup: Setup) -> Result<(Arc<Self>, Opened), StoreError> {
        let Setup { name, members, trust, failover_timeout, fingerprint, member } = setup;
        let monitor = |peers, replica| Arc::new(Monitor::new(name.clone(), fingerprint, node.clone(), peers, replica));
        let Some((data_dir, socket)) = member else {
            let peers = Arc::new(Peers::new(members, trust, Handle::current()));
            return Ok(Self::assemble(node.clone(), peers.clone(), monitor(peers, None), failover_timeout, None));
        };
        let raft_thread = RaftThread::start().await?;
        let peers = Arc::new(Peers::new(members, trust, raft_thread.runtime().clone()));
        let opening = Replica::open(name.clone(), data_dir, node.clone(), peers.clone());
        let (replica, disk_failures) = raft_thread.runtime().spawn(opening).await.map_err(io::Error::other)??;

        let replica = Arc::new(replica);
        let monitor = monitor(peers.clone(), Some(replica.clone()));
        let bootstrap = Arc::new(Bootstrap::new(peers.clone(), replica.clone(), monitor.clone()));
        let membership = Arc::new(Membership::new(peers.clone(), replica.clone(), monitor.clone(), bootstrap.clone()));
        let member = OpenedMember { replica, bootstrap, membership, socket, disk_failures, raft_thread };
        Ok(Self::assemble(node, peers, monitor, failover_timeout, Some(member)))
    }

    fn assemble(
        node: Node,
        peers: Arc<Peers>,
        monitor: Arc<Monitor>,
        failover_timeout: Duration,
        member: Option<OpenedMember>,
    ) -> (Arc<Self>, Opened) {
        let shutdown = CancellationToken::new();
        let relays = Arc::new(Relays::new(node.clone(), peers.clone(), monitor.clone(), shutdown.clone()));
        let links = Arc::new(Links::new(node.clone(), peers.clone(), monitor.clone()));
        let parts = member.as_ref().map(|member| (member.bootstrap.clone(), member.membership.clone()));
        let membership = member.as_ref().map(|member| member.membership.clone());
        let inspector = Arc::new(Inspector::new(peers.clone(), monitor.clone(), links.clone(), parts));
        let resuming =
            tokio::spawn(resume_clients(node.clone(), monitor.own_name().into(), failover_timeout)).abort_handle();
        let stop_requested = Notify::new();
        let cluster = Arc::new(Self {
            peers,
            monitor,
            membership,
            relays,
            links,
            inspector,
            resuming,
            node: node.clone(),
            stop_requested,
        });
        (cluster.clone(), Opened { cluster, node, shutdown, member })
    }

    /// A leader hands over before it stops.
    pub fn stop(&self) {
        self.node.note_stopping();
        self.stop_requested.notify_one();
    }

    /// The new trust applies to connections that are opened from now on.
    pub fn reconfigure(&self, trust: Trust, fingerprint: u64) {
        self.peers.set_trust(trust);
        self.monitor.set_fingerprint(fingerprint);
    }
}

impl cluster::Cluster for Cluster {
    fn until_serving(self: Arc<Self>) -> BoxFuture<()> {
        Box::pin(self.links.clone().until_serving())
    }

    fn relay(self: Arc<Self>, preamble: Vec<u8>) -> BoxFuture<Option<Relay>> {
        Box::pin(self.relays.clone().open(preamble))
    }

    fn view(&self) -> View {
        self.inspector.view()
    }

    fn change(self: Arc<Self>, change: Change) -> BoxFuture<Result<(), String>> {
        Box::pin(async move {
            let membership = self.membership.as_ref().ok_or("there is no leader: try again")?;
            match change {
                Change::Add { name, address, replaces } => membership.add(Member { name, address, replaces }).await,
                Change::Remove(name) => membership.remove(&name).await,
                Change::HandOver(name) => membership.hand_over(name.as_deref()).await,
            }
        })
    }
}

impl Opened {
    pub fn run(self, host: Host) -> Running {
        tokio::spawn(self.run_until_stopped(host))
    }

    async fn run_until_stopped(self, host: Host) -> Result<(), StoreError> {
        let Self { cluster, node, shutdown, member } = self;
        let mut tasks = JoinSet::new();
        tasks.spawn(cluster.monitor.clone().run());
        tasks.spawn(maintenance::log_problems(cluster.inspector.clone()));
        let linking = tokio::spawn(cluster.links.clone().run(shutdown.clone()));
        let _ends_the_links = shutdown.clone().drop_guard();
        let result = match member {
            Some(member) => member.run(&cluster, node, &shutdown, host).await,
            None => {
                cluster.stop_requested.notified().await;
                shutdown.cancel();
                Ok(())
            }
        };
        let _ = linking.await;
        cluster.resuming.abort();
        tasks.shutdown().await;
        result
    }
}

impl OpenedMember {
    async fn run(
        self,
        cluster: &Cluster,
        node: Node,
        shutdown: &CancellationToken,
        host: Host,
    ) -> Result<(), StoreError> {
        let Self { replica, bootstrap, membership, socket, mut disk_failures, raft_thread } = self;
        let Cluster { peers, monitor, relays, stop_requested, .. } = cluster;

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
        tasks.spawn(maintenance::run(replica.clone(), monitor.clone(), bootstrap.clone(), membership.clone()));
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
