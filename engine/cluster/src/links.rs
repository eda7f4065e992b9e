//! Keeps a link to the leader for this node's clients, while another node leads.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use lanemq_runtime::{Namespace, ShardHandle, Stopped, Terms, coarse_sleep, link};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::monitor::{FAILOVER_TIMEOUT, Leader, Monitor};
use crate::peers::{Peers, RPC_TIMEOUT};
use crate::protocol::frame;
use crate::protocol::rpc::Rpc;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Links {
    namespace: Namespace,
    peers: Arc<Peers>,
    monitor: Arc<Monitor>,
    /// This says why the last try has failed.
    error: Mutex<Option<String>>,
}

impl Links {
    pub fn new(namespace: Namespace, peers: Arc<Peers>, monitor: Arc<Monitor>) -> Self {
        Self { namespace, peers, monitor, error: Mutex::default() }
    }

    /// Says why this node cannot serve although there is a leader.
    pub fn problem(&self) -> Option<String> {
        let cause = || self.error.lock().clone().unwrap_or("this node is connecting to the leader".into());
        (!self.namespace.shard().is_serving()).then(cause)
    }

    pub async fn until_serving(self: Arc<Self>) {
        let waited = self.monitor.time_without_leader().unwrap_or_default();
        let deadline = Instant::now() + FAILOVER_TIMEOUT.saturating_sub(waited);
        let _ = timeout_at(deadline, self.namespace.shard_that(ShardHandle::is_serving)).await;
    }

    /// After `shutdown` it returns once the clients have their last answers.
    pub async fn run(self: Arc<Self>, shutdown: CancellationToken) {
        // The link to a leader that is handing over goes on beside the one to its successor.
        let mut links = JoinSet::new();
        shutdown.run_until_cancelled(self.keep_connecting(&mut links, &shutdown)).await;
        links.join_all().await;
    }

    async fn keep_connecting(&self, links: &mut JoinSet<()>, shutdown: &CancellationToken) {
        let mut leaders = self.monitor.watch_leader();
        let mut linked_to = None;
        loop {
            while links.try_join_next().is_some() {}
            let leader = leaders.borrow_and_update().clone();
            let is_linked = linked_to.as_ref() == Some(&leader) && self.namespace.shard().is_serving();
            if let Leader::Remote { address, .. } = &leader
                && !is_linked
            {
                let outcome = tokio::select! {
                    outcome = self.connect(address, leader.clone(), shutdown.clone()) => outcome,
                    _ = leaders.changed() => continue,
                };
                *self.error.lock() =
                    outcome.as_ref().err().map(|error| format!("the leader does not serve this node: {error}"));
                match outcome {
                    Ok(link) => {
                        links.spawn(link);
                        linked_to = Some(leader);
                    }
                    // Probes must not succeed on old connections while no new one can be made.
                    Err(_) => self.peers.close_idle_links(address),
                }
            }
            tokio::select! {
                _ = leaders.changed() => {}
                () = coarse_sleep(RETRY_PAUSE) => {}
            }
        }
    }

    async fn connect(
        &self,
        address: &str,
        leader: Leader,
        shutdown: CancellationToken,
    ) -> io::Result<impl Future<Output = ()> + use<>> {
        if let Some(status) = self.monitor.leader_status().filter(|status| status.link_version != link::VERSION) {
            let cause =
                format!("it runs lanemq {}, which links nodes in another way: give all the same", status.version);
            return Err(io::Error::other(cause));
        }
        let mut stream = self.peers.connect(address).await?;
        let rpc = Rpc::Link {
            from: self.monitor.own_name().into(),
            version: env!("CARGO_PKG_VERSION").into(),
            link_version: link::VERSION,
            is_gateway: self.monitor.is_gateway(),
        };
        frame::send(&mut stream, &frame::encode(&self.peers.request(None, rpc), &[])?, RPC_TIMEOUT).await?;
        let terms: Terms = frame::receive_response(&mut stream, RPC_TIMEOUT).await?;
        let shard = self.namespace.follow(&terms).ok_or_else(|| io::Error::other("this node still leads"))?;
        let link = link::follow(shard.clone(), Box::new(stream));
        let monitor = self.monitor.clone();
        Ok(async move {
            let stop = async {
                shutdown.cancelled().await;
                shard.stop(Stopped::Shutdown);
                std::future::pending().await
            };
            tokio::select! {
                ended = link => {
                    let namespace = (!monitor.is_of_default()).then(|| shard.namespace_name().as_str());
                    tracing::info!(namespace, cause = ended.err().map(|error| error.to_string()), "the link to the leader has ended");
                    monitor.probe_now();
                }
                () = until_deposed(&monitor, &leader, &shard) => {}
                () = stop => {}
            }
        })
    }
}

/// A leader that is frozen or cut off cannot say that it no longer leads. One that has said so ends the link itself.
async fn until_deposed(monitor: &Monitor, leader: &Leader, shard: &ShardHandle) {
    let _ =
        monitor.watch_leader().wait_for(|current| current != leader && !matches!(current, Leader::Absent { .. })).await;
    if !shard.is_serving() {
        std::future::pending().await
    }
}
