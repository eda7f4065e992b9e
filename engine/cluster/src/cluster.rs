//! Puts one namespace of a member or a gateway together from its parts, and starts and stops them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lanemq_runtime::cluster::{self, BoxFuture, Change, NamespacePlaces, Relay, View};
use lanemq_runtime::{Namespace, Running, StoreError, resume_clients};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::groups::{Group, Groups};
use crate::links::Links;
use crate::maintenance;
use crate::member::Member;
use crate::monitor::Monitor;
use crate::peers::{Peers, Trust};
use crate::protocol::raft_types;
use crate::raft_thread::RaftThread;
use crate::relay::Relays;
use crate::server::{Host, Server};
use crate::view::Inspector;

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

/// The handle by which the rest of the broker uses one namespace's Raft group.
pub struct Cluster {
    peers: Arc<Peers>,
    group: Group,
    groups: Arc<Groups>,
    links: Arc<Links>,
    failover_timeout: Duration,
    stop_requested: Notify,
    shutdown: CancellationToken,
}

/// A namespace that does not talk to the other nodes yet.
pub struct Opened {
    cluster: Arc<Cluster>,
    member: Option<Member>,
    /// The default namespace has these on behalf of all.
    port: Option<(TcpListener, RaftThread)>,
    host: Option<Host>,
    resuming: JoinSet<()>,
}

impl Cluster {
    /// Opens the default namespace, which has to outlast all others.
    pub async fn open(namespace: Namespace, setup: Setup) -> Result<(Arc<Self>, Opened), StoreError> {
        let Setup { name, members, trust, failover_timeout, fingerprint, member } = setup;
        let (data_dir, port) = match member {
            Some((data_dir, socket)) => (Some(data_dir), Some((socket, RaftThread::start().await?))),
            None => (None, None),
        };
        let runtime = port.as_ref().map_or_else(Handle::current, |(_, thread)| thread.runtime().clone());
        let peers = Arc::new(Peers::new(members, trust, runtime));
        let monitor = Monitor::new(name, fingerprint, namespace.clone(), peers.clone(), port.is_none());
        let cluster = Self::new(namespace, peers, monitor, Arc::default(), failover_timeout);
        Ok((cluster.clone(), Opened { port, ..cluster.open_copy(data_dir).await? }))
    }

    /// Call it on the default namespace. A gateway leaves `data_dir` alone.
    pub async fn open_namespace(
        &self,
        namespace: Namespace,
        data_dir: PathBuf,
    ) -> Result<(Arc<Self>, Opened), StoreError> {
        let peers = Arc::new(self.peers.for_namespace(namespace.name()));
        let monitor = self.group.monitor.for_namespace(namespace.clone(), peers.clone());
        let data_dir = (!monitor.is_gateway()).then_some(data_dir);
        let cluster = Self::new(namespace, peers, monitor, self.groups.clone(), self.failover_timeout);
        Ok((cluster.clone(), cluster.open_copy(data_dir).await?))
    }

    fn new(
        namespace: Namespace,
        peers: Arc<Peers>,
        monitor: Monitor,
        groups: Arc<Groups>,
        failover_timeout: Duration,
    ) -> Arc<Self> {
        let (monitor, shutdown) = (Arc::new(monitor), CancellationToken::new());
        let relays = Arc::new(Relays::new(namespace.clone(), peers.clone(), monitor.clone(), shutdown.clone()));
        let links = Arc::new(Links::new(namespace.clone(), peers.clone(), monitor.clone()));
        let inspector = Arc::new(Inspector::new(peers.clone(), monitor.clone(), links.clone()));
        let group = Group { namespace, monitor, relays, inspector };
        Arc::new(Self { peers, group, groups, links, failover_timeout, stop_requested: Notify::new(), shutdown })
    }

    async fn open_copy(self: Arc<Self>, data_dir: Option<PathBuf>) -> Result<Opened, StoreError> {
        let Group { namespace, monitor, .. } = &self.group;
        let resuming =
            JoinSet::from_iter([resume_clients(namespace.clone(), monitor.own_name().into(), self.failover_timeout)]);
        let member = match data_dir {
            Some(data_dir) => Some(Member::open(self.group.clone(), self.peers.clone(), data_dir).await?),
            None => None,
        };
        Ok(Opened { cluster: self, member, port: None, host: None, resuming })
    }

    /// A leader hands over before it stops.
    pub fn stop(&self) {
        self.group.namespace.note_stopping();
        self.stop_requested.notify_one();
    }

    /// The new trust applies to connections that are opened from now on.
    pub fn reconfigure(&self, trust: Trust, fingerprint: u64) {
        self.peers.set_trust(trust);
        self.group.monitor.set_fingerprint(fingerprint);
    }
}

impl cluster::Cluster for Cluster {
    fn until_serving(self: Arc<Self>) -> BoxFuture<()> {
        Box::pin(self.links.clone().until_serving())
    }

    fn relay(self: Arc<Self>, preamble: Vec<u8>) -> BoxFuture<Option<Relay>> {
        Box::pin(self.group.relays.clone().open(preamble))
    }

    fn view(&self) -> View {
        let places = |group: &Group| NamespacePlaces { problem: group.inspector.problem(), ..group.inspector.places() };
        View { namespaces: self.groups.all().iter().map(places).collect(), ..self.group.inspector.view() }
    }

    fn problem(&self) -> Option<String> {
        self.group.inspector.problem()
    }

    fn is_full_member(&self) -> bool {
        self.groups.all().iter().all(|group| group.monitor.does_its_part())
    }

    fn until_stored_by_all(self: Arc<Self>) -> BoxFuture<()> {
        Box::pin(async move {
            if let Some(membership) = self.group.inspector.membership() {
                membership.until_stored_by_all().await;
            }
        })
    }

    fn change(self: Arc<Self>, change: Change) -> BoxFuture<Result<(), String>> {
        Box::pin(async move {
            let membership = self.group.inspector.membership().ok_or("there is no leader: try again")?;
            if let Change::Remove(leaving) | Change::Add { replaces: Some(leaving), .. } = &change {
                self.groups.check_can_spare(leaving)?;
            }
            match change {
                Change::Add { name, address, replaces } => {
                    membership.add(raft_types::Member { name, address, replaces }).await
                }
                Change::Remove(name) => membership.remove(&name).await,
                Change::HandOver(name) => membership.hand_over(name.as_deref()).await,
            }
        })
    }
}

impl Opened {
    /// The default namespace needs one, for the clients that other nodes relay to any namespace here.
    pub fn with_host(self, host: Host) -> Self {
        Self { host: Some(host), ..self }
    }

    pub fn run(self) -> Running {
        let Cluster { peers, group, groups, .. } = &*self.cluster;
        groups.set(peers.namespace(), Some(group.clone()));
        tokio::spawn(self.run_until_stopped())
    }

    async fn run_until_stopped(self) -> Result<(), StoreError> {
        let Self { cluster, member, port, host, resuming } = self;
        let Cluster { peers, group, groups, links, stop_requested, shutdown, .. } = &*cluster;
        let (socket, raft_thread) = port.unzip();
        let mut tasks = JoinSet::new();
        tasks.spawn(group.monitor.clone().run());
        tasks.spawn(maintenance::log_problems(group.inspector.clone(), peers.namespace().map(String::from)));
        if let Some((socket, host)) = socket.zip(host) {
            let server = Server::new(peers.clone(), group.monitor.clone(), groups.clone(), shutdown.clone());
            tasks.spawn(shutdown.clone().run_until_cancelled_owned(server.run(socket, host)).map(drop));
            tasks.spawn(groups.clone().keep_planning(group.monitor.clone()));
        }
        let linking = tokio::spawn(links.clone().run(shutdown.clone()));
        let ends_the_links = shutdown.clone().drop_guard();
        let result = match member {
            Some(member) => member.run(groups, stop_requested, || shutdown.cancel()).await,
            None => stop_requested.notified().map(Ok).await,
        };
        drop(ends_the_links);
        groups.set(peers.namespace(), None);
        if let Some(raft_thread) = raft_thread {
            raft_thread.stop().await;
        }
        let _ = linking.await;
        drop(resuming);
        tasks.shutdown().await;
        result
    }
}
