//! Accepts other members on the cluster's port, and answers their requests.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lanemq_runtime::cluster::BoxFuture;
use lanemq_runtime::{Terms, Transport, link};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::groups::{Group, Groups};
use crate::monitor::{Follower, Monitor};
use crate::peers::{IDLE_TIMEOUT, Peers, RPC_TIMEOUT};
use crate::protocol::frame;
use crate::protocol::rpc::{Request, Rpc};
use crate::replica::Replica;

/// This bounds the connections that have not yet proved to be a member's.
const MAX_HANDSHAKES: usize = 128;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

const NOT_LEADING: &str = "it does not lead";

/// Serves a client that another node has relayed, given the preamble that came with it.
pub type Host = Arc<dyn Fn(Bytes, Box<dyn Transport>) -> BoxFuture<()> + Send + Sync>;

pub struct Server {
    peers: Arc<Peers>,
    /// This is the default namespace's.
    monitor: Arc<Monitor>,
    groups: Arc<Groups>,
    shutdown: CancellationToken,
    last_warning: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(peers: Arc<Peers>, monitor: Arc<Monitor>, groups: Arc<Groups>, shutdown: CancellationToken) -> Self {
        Self { peers, monitor, groups, shutdown, last_warning: Mutex::default() }
    }

    pub async fn run(self, socket: TcpListener, host: Host) {
        let server = Arc::new(self);
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            match socket.accept().await {
                Ok((stream, peer)) => {
                    tokio::spawn(server.clone().accept(stream, peer, permit, host.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_PAUSE).await,
            }
        }
    }

    async fn accept(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, permit: OwnedSemaphorePermit, host: Host) {
        let accepted = self.peers.accept(stream, self.monitor.known_addresses().into_values()).await;
        drop(permit);
        match accepted {
            Ok(link) => {
                // The member that sent a request logs what went wrong with it.
                let _ = self.serve(link, peer, host).await;
            }
            Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Other) => {
                self.warn_of_refusal(peer, &error);
            }
            Err(_) => {}
        }
    }

    fn warn_of_refusal(&self, peer: SocketAddr, error: &io::Error) {
        let mut last_warning = self.last_warning.lock();
        if last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            tracing::warn!(%peer, cause = error.to_string(), "refusing a stranger on the cluster's port");
        }
    }

    async fn serve(&self, mut link: impl Transport, peer: SocketAddr, host: Host) -> io::Result<()> {
        loop {
            let (request, body) = tokio::select! {
                received = frame::receive::<Request>(&mut link, IDLE_TIMEOUT) => received?,
                () = self.shutdown.cancelled() => return Ok(()),
            };
            let (group, replica) = match self.receiver_of(&request) {
                Ok(receiver) => receiver,
                Err(cause) => {
                    frame::send(&mut link, &frame::encode_refusal(cause)?, RPC_TIMEOUT).await?;
                    continue;
                }
            };
            let raft = replica.rpc_handler();
            let response = match request.rpc {
                Rpc::Status => frame::encode_success(group.monitor.own_status()),
                Rpc::Store { index } => frame::encode_response(replica.store_up_to(index).await),
                Rpc::Append { vote, previous, committed } => {
                    frame::encode_response(raft.append(vote, previous, committed, &body).await)
                }
                Rpc::Vote { vote, last, is_handover, is_pre_vote } => {
                    frame::encode_response(raft.vote(vote, last, is_handover, is_pre_vote).await)
                }
                Rpc::TransferLeader { vote, successor, last, ended_epoch } => {
                    frame::encode_response(raft.transfer_leader(vote, successor, last, ended_epoch).await)
                }
                Rpc::Snapshot { vote } => frame::encode_response(raft.snapshot(&mut link, vote, &body).await),
                Rpc::Relay { from } => {
                    frame::send(&mut link, &frame::encode_success(())?, RPC_TIMEOUT).await?;
                    drop(replica);
                    group.relays.serve(&from, host(body, Box::new(link))).await;
                    return Ok(());
                }
                Rpc::Link { from, version, is_gateway, .. } => {
                    drop(replica);
                    return Self::serve_link(&group, link, peer, Follower { name: from, version, is_gateway }).await;
                }
            };
            frame::send(&mut link, &response?, RPC_TIMEOUT).await?;
        }
    }

    async fn serve_link(
        group: &Group,
        mut stream: impl Transport,
        peer: SocketAddr,
        follower: Follower,
    ) -> io::Result<()> {
        let (shard, node) = (group.namespace.shard(), follower.name.clone());
        let namespace = (!group.namespace.is_default()).then(|| group.namespace.name().as_str());
        if !shard.is_leading() {
            return frame::send(&mut stream, &frame::encode_refusal(NOT_LEADING)?, RPC_TIMEOUT).await;
        }
        frame::send(&mut stream, &frame::encode_success(Terms::of(&shard))?, RPC_TIMEOUT).await?;
        tracing::info!(namespace, node, %peer, is_gateway = follower.is_gateway, "serving the clients of a node");
        group.monitor.set_follower(peer, Some(follower));
        let served = link::serve(shard, Box::new(stream)).await;
        group.monitor.set_follower(peer, None);
        served.inspect_err(|error| {
            tracing::warn!(namespace, node, cause = error.to_string(), "a node is lost, with its clients")
        })
    }

    /// The error says why the request is refused.
    fn receiver_of(&self, request: &Request) -> Result<(Group, Arc<Replica>), &'static str> {
        let group = self.groups.get(&request.namespace).ok_or("it has no such namespace")?;
        let replica = group.monitor.replica().ok_or("it is deleting its copy")?;
        let refusal = match request.rpc {
            Rpc::Status => None,
            Rpc::Link { link_version, .. } => (link_version != link::VERSION).then_some("it runs another version"),
            Rpc::Relay { .. } => (!group.namespace.shard().is_leading()).then_some(NOT_LEADING),
            // The rest are Raft's requests.
            _ if request.to != Some(replica.id()) => Some("it has another disk than it had"),
            _ if replica.has_own_data() => Some("it has data of its own"),
            _ => None,
        };
        refusal.map_or(Ok((group, replica)), Err)
    }
}
