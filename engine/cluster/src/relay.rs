//! Connects a follower's clients of the API to the leader, and ends those connections when the leader changes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::Namespace;
use lanemq_runtime::cluster::{BoxFuture, Relay};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::monitor::{FAILOVER_TIMEOUT, Leader, Monitor};
use crate::peers::{Link, Peers, RPC_TIMEOUT};
use crate::protocol::frame;
use crate::protocol::rpc::Rpc;

/// A relay is closed only after this delay, so that its last bytes get through and a short fault cuts nobody off.
const CLOSE_DELAY: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Relays {
    namespace: Namespace,
    peers: Arc<Peers>,
    monitor: Arc<Monitor>,
    shutdown: CancellationToken,
}

impl Relays {
    pub fn new(namespace: Namespace, peers: Arc<Peers>, monitor: Arc<Monitor>, shutdown: CancellationToken) -> Self {
        Self { namespace, peers, monitor, shutdown }
    }

    /// `None` leaves the client to this node, which either leads or tells it that there is no leader.
    pub async fn open(self: Arc<Self>, preamble: Vec<u8>) -> Option<Relay> {
        let mut leaders = self.monitor.watch_leader();
        let started = Instant::now();
        loop {
            let leader = leaders.borrow_and_update().clone();
            let deadline = match leader {
                Leader::Local if self.namespace.shard().is_leading() => return None,
                Leader::Absent { since } => since.min(started) + FAILOVER_TIMEOUT,
                _ => started + FAILOVER_TIMEOUT,
            };
            // The handshake's state is large, so it is boxed to keep it out of every client's task.
            let connecting = Box::pin(self.keep_connecting(&leader, &preamble));
            let link = tokio::select! {
                link = timeout_at(deadline, connecting) => link.ok()?,
                _ = leaders.changed() => continue,
            };
            return Some(Relay { link: Box::new(link), leader_lost: Box::pin(self.until_not_led_by(leader)) });
        }
    }

    /// It never returns unless the leader is another node.
    async fn keep_connecting(&self, leader: &Leader, preamble: &[u8]) -> Link {
        let Leader::Remote { address, .. } = leader else { return std::future::pending().await };
        loop {
            if let Ok(link) = self.connect(address, preamble).await {
                return link;
            }
            // Probes must not succeed on old connections while no new one can be made.
            self.peers.close_idle_links(address);
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn connect(&self, address: &str, preamble: &[u8]) -> io::Result<Link> {
        let mut link = self.peers.connect(address).await?;
        let request = self.peers.request(None, Rpc::Relay { from: self.monitor.own_name().into() });
        frame::send(&mut link, &frame::encode(&request, preamble)?, RPC_TIMEOUT).await?;
        frame::receive_response::<()>(&mut link, RPC_TIMEOUT).await?;
        Ok(link)
    }

    async fn until_not_led_by(self: Arc<Self>, leader: Leader) {
        tokio::select! {
            () = until_true_for_close_delay(self.monitor.watch_leader(), |current| *current != leader) => {}
            () = self.after_shutdown() => {}
        }
    }

    /// Serves a client of the node `from` while that node follows this one, because only that node keeps the time for it.
    pub async fn serve(&self, from: &str, serving: BoxFuture<()>) {
        tokio::select! {
            () = serving => {}
            () = until_true_for_close_delay(self.monitor.watch_followers(), |all| all.values().all(|each| each.name != from)) => {}
            () = self.after_shutdown() => {}
        }
    }

    async fn after_shutdown(&self) {
        self.shutdown.cancelled().await;
        sleep(CLOSE_DELAY).await;
    }
}

async fn until_true_for_close_delay<T>(mut values: watch::Receiver<T>, condition: impl Fn(&T) -> bool) {
    while values.wait_for(&condition).await.is_ok() {
        let turns_false = async { values.wait_for(|value| !condition(value)).await.is_ok() };
        if timeout(CLOSE_DELAY, turns_false).await != Ok(true) {
            return;
        }
    }
}
