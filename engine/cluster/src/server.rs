//! Accepts other members on the cluster's port, and answers their requests.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lanemq_runtime::cluster::BoxFuture;
use lanemq_runtime::{Node, Terms, Transport, link};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::monitor::{Follower, Monitor};
use crate::peers::{IDLE_TIMEOUT, Peers, RPC_TIMEOUT};
use crate::protocol::frame;
use crate::protocol::rpc::{Request, Rpc, SHARD};
use crate::relay::Relays;
use crate::replica::Replica;

/// This bounds the connections that have not yet proved to be a member's.
const MAX_HANDSHAKES: usize = 128;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

const NOT_LEADING: &str = "it does not lead";

/// Serves a client that another node has relayed, given the preamble that came with it.
pub type Host = Arc<dyn Fn(Bytes, Box<dyn Transport>) -> BoxFuture<()> + Send + Sync>;

pub struct Server {
    node: Node,
    peers: Arc<Peers>,
    replica: Arc<Replica>,
    monitor: Arc<Monitor>,
    relays: Arc<Relays>,
    shutdown: CancellationToken,
    last_warning: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(
        node: Node,
        peers: Arc<Peers>,
        replica: Arc<Replica>,
        monitor: Arc<Monitor>,
        relays: Arc<Relays>,
        shutdown: CancellationToken,
    ) -> Self {
        Self { node, peers, replica, monitor, relays, shutdown, last_warning: Mutex::default() }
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
        let raft = self.replica.rpc_handler();
        loop {
            let (request, body) = tokio::select! {
                received = frame::receive::<Request>(&mut link, IDLE_TIMEOUT) => received?,
                () = self.shutdown.cancelled() => return Ok(()),
            };
            if let Some(cause) = self.cause_to_refuse(&request) {
                frame::send(&mut link, &frame::encode_refusal(cause)?, RPC_TIMEOUT).await?;
                continue;
            }
            let response = match request.rpc {
                Rpc::Status => frame::encode_success(self.monitor.own_status()),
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
                    self.relays.serve(&from, host(body, Box::new(link))).await;
                    return Ok(());
                }
                Rpc::Link { from, version, is_gateway, .. } => {
                    return self.serve_link(link, peer, Follower { name: from, version, is_gateway }).await;
                }
            };
            frame::send(&mut link, &response?, RPC_TIMEOUT).await?;
        }
    }

    async fn serve_link(&self, mut stream: impl Transport, peer: SocketAddr, follower: Follower) -> io::Result<()> {
        let (shard, node) = (self.node.shard(), follower.name.clone());
        if !shard.is_leading() {
            return frame::send(&mut stream, &frame::encode_refusal(NOT_LEADING)?, RPC_TIMEOUT).await;
        }
        frame::send(&mut stream, &frame::encode_success(Terms::of(&shard))?, RPC_TIMEOUT).await?;
        tracing::info!(node, %peer, is_gateway = follower.is_gateway, "serving the clients of a node");
        self.monitor.set_follower(peer, Some(follower));
        let served = link::serve(shard, Box::new(stream)).await;
        self.monitor.set_follower(peer, None);
        served.inspect_err(|error| tracing::warn!(node, cause = error.to_string(), "a node is lost, with its clients"))
    }

    fn cause_to_refuse(&self, request: &Request) -> Option<&'static str> {
        if request.shard != SHARD {
            return Some("it has no such shard");
        }
        match request.rpc {
            Rpc::Status => None,
            Rpc::Link { link_version, .. } => (link_version != link::VERSION).then_some("it runs another version"),
            Rpc::Relay { .. } => (!self.node.shard().is_leading()).then_some(NOT_LEADING),
            // The rest are Raft's requests.
            _ if request.to != Some(self.replica.id()) => Some("it has another disk than it had"),
            _ if self.replica.has_own_data() => Some("it has data of its own"),
            _ => None,
        }
    }
}
