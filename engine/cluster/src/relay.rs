//! A follower's clients are served by the leader: the follower passes their bytes on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lanemq_runtime::Transport;
use lanemq_runtime::cluster::{Later, Relay};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Cluster;
use crate::peers::{Link, PATIENCE};
use crate::probes::Leader;
use crate::wire::{self, Ask, Request, SHARD};

/// For this long after the leader has gone, a new client waits for the next instead of being refused.
pub const WAIT: Duration = Duration::from_secs(4);
/// A relay outlasts its reason by this, so that last words get through and a hiccup cuts nobody off.
const GRACE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Serves a client that another node has relayed, given the preamble that came with it.
pub type Host = Arc<dyn Fn(Bytes, Box<dyn Transport>) -> Later<()> + Send + Sync>;

impl Cluster {
    pub(crate) async fn relay_to_leader(self: Arc<Self>, preamble: Vec<u8>) -> Option<Relay> {
        let (mut leaders, started) = (self.leader.subscribe(), Instant::now());
        loop {
            let leader = leaders.borrow_and_update().clone();
            let deadline = match leader {
                Leader::Here if self.node.engine().is_serving() => return None,
                Leader::Nobody { since } => since.min(started) + WAIT,
                _ => started + WAIT,
            };
            tokio::select! {
                link = timeout_at(deadline, Box::pin(self.reach(&leader, &preamble))) => {
                    let cluster = self.clone();
                    let closing = Box::pin(async move { cluster.until_closed().await });
                    return Some(Relay { link: Box::new(link.ok()?), closing, lapse: Box::pin(self.until_not_led_by(leader)) });
                }
                _ = leaders.changed() => {}
            }
        }
    }

    async fn reach(&self, leader: &Leader, preamble: &[u8]) -> Link {
        let Leader::There { address, .. } = leader else { return std::future::pending().await };
        loop {
            match self.open_relay(address, preamble).await {
                Ok(link) => return link,
                Err(_) => {
                    // Probes must not succeed on old connections while no new one can be made.
                    self.peers.hang_up(address);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn open_relay(&self, address: &str, preamble: &[u8]) -> io::Result<Link> {
        let mut link = self.peers.dial(address).await?;
        let request = Request { shard: SHARD, to: None, ask: Ask::Relay { from: self.name.clone() } };
        wire::send(&mut link, &wire::frame_with(&request, preamble)?, PATIENCE).await?;
        wire::receive_answer::<()>(&mut link, PATIENCE).await?;
        Ok(link)
    }

    async fn until_not_led_by(self: Arc<Self>, leader: Leader) {
        tokio::select! {
            () = until_it_lasts(self.leader.subscribe(), |now| *now != leader) => {}
            () = async { self.until_closed().await; tokio::time::sleep(GRACE).await } => {}
        }
    }

    /// The clients of a node that has gone, or has lost sight of this one, must not keep their lanes.
    pub(crate) async fn host_relayed(&self, from: &str, serving: Later<()>) {
        tokio::select! {
            () = serving => {}
            () = until_it_lasts(self.led.subscribe(), |led| !led.contains(from)) => {}
            () = async { self.until_closed().await; tokio::time::sleep(GRACE).await } => {}
        }
    }
}

/// Returns once `holds` has been true for [`GRACE`].
async fn until_it_lasts<T>(mut values: tokio::sync::watch::Receiver<T>, holds: impl Fn(&T) -> bool) {
    while values.wait_for(&holds).await.is_ok()
        && timeout(GRACE, async { values.wait_for(|value| !holds(value)).await.is_ok() }).await == Ok(true)
    {}
}
