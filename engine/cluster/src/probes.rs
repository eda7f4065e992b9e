//! Every node asks every other how it is. That tells who serves, who is gone and whose disk is low,
//! also to a node that Raft does not speak to yet. Nothing that keeps data safe depends on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use crate::Cluster;
use crate::types::Member;
use crate::wire::{self, Ask, Request, SHARD};

const EVERY: Duration = Duration::from_millis(250);
const EVERY_WITHOUT_LEADER: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub id: u64,
    pub name: String,
    pub version: String,
    /// The data format that it writes. The first release does not say.
    #[serde(default)]
    pub format: u32,
    /// Of the part of its configuration that all members should share.
    pub fingerprint: u64,
    /// It has never been part of a cluster.
    pub is_blank: bool,
    /// It ran alone before, or was restored from a backup.
    pub has_own_data: bool,
    pub is_disk_low: bool,
    pub applied: Option<u64>,
    /// Set while it serves.
    pub epoch: Option<u64>,
    /// The member that serves its clients.
    pub led_by: Option<String>,
    /// By name. For a blank node, those of its configuration.
    pub seats: BTreeMap<String, Seat>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Seat {
    pub address: String,
    pub has_vote: bool,
    pub ids: Vec<u64>,
}

/// What is known of another node.
#[derive(Clone, Default)]
pub struct Heard {
    pub last: Option<Status>,
    /// Why the latest probe has failed.
    pub error: Option<String>,
}

impl Heard {
    pub fn current(&self) -> Option<&Status> {
        self.last.as_ref().filter(|_| self.error.is_none())
    }
}

/// Who serves this node's clients.
#[derive(Clone, PartialEq, Eq)]
pub enum Leader {
    Here,
    There { name: String, address: String, epoch: u64 },
    Nobody { since: Instant },
}

fn newest_leader(statuses: &[Status]) -> Option<Status> {
    statuses.iter().filter(|status| status.epoch.is_some()).max_by_key(|status| status.epoch).cloned()
}

impl Cluster {
    pub(crate) fn status(&self) -> Status {
        let (metrics, engine) = (self.metrics(), self.node.engine());
        let membership = metrics.membership_config.membership();
        let is_blank = membership.nodes().next().is_none();
        // Until the last step of a change is committed, the old majority cannot be spared.
        let committed_voters = metrics.committed_membership_config.membership().get_joint_config();
        let mut seats = BTreeMap::new();
        for (name, address) in self.peers.configured.iter().filter(|_| is_blank) {
            seats.insert(name.clone(), Seat { address: address.clone(), has_vote: false, ids: Vec::new() });
        }
        for (id, member) in membership.nodes() {
            // A name has two ids while a new disk catches up.
            let seat = seats.entry(member.name.clone()).or_insert(Seat {
                address: member.address.clone(),
                has_vote: true,
                ids: Vec::new(),
            });
            seat.ids.push(*id);
            seat.has_vote &= membership.voter_ids().any(|voter| voter == *id);
            seat.has_vote &= committed_voters.iter().all(|voters| voters.contains(id));
        }
        Status {
            id: self.id,
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            format: lanemq_store::FORMAT,
            fingerprint: self.fingerprint.load(Relaxed),
            is_blank,
            has_own_data: is_blank && self.had_data,
            is_disk_low: self.is_disk_low.load(Relaxed),
            applied: metrics.last_applied.map(|id| id.index),
            epoch: engine.context().epoch.filter(|_| engine.is_serving()),
            led_by: match &*self.leader.borrow() {
                Leader::Here => Some(self.name.clone()),
                Leader::There { name, .. } => Some(name.clone()),
                Leader::Nobody { .. } => None,
            },
            seats,
        }
    }

    /// Of this node and of all that answer.
    pub(crate) fn statuses(&self) -> Vec<Status> {
        let own = self.status();
        self.heard.lock().values().filter_map(Heard::current).cloned().chain([own]).collect()
    }

    /// The status of the newest leader that is in reach.
    pub(crate) fn leader_status(&self) -> Option<Status> {
        newest_leader(&self.statuses())
    }

    /// Of all nodes that this one knows of, by name.
    pub(crate) fn addresses(&self) -> BTreeMap<String, String> {
        let seats =
            self.status().seats.into_iter().chain(self.leader_status().into_iter().flat_map(|status| status.seats));
        seats.map(|(name, seat)| (name, seat.address)).chain(self.peers.configured.clone()).collect()
    }

    pub(crate) async fn probe_all(self: Arc<Self>) {
        let (mut tasks, mut probed) = (JoinSet::new(), HashMap::<String, (String, AbortHandle)>::new());
        loop {
            let mut addresses = self.addresses();
            addresses.remove(&self.name);
            for (name, (_, task)) in probed.extract_if(|name, (address, _)| addresses.get(name) != Some(address)) {
                task.abort();
                self.heard.lock().remove(&name);
            }
            for (name, address) in addresses {
                let probing = self.clone().probe_for_ever(name.clone(), address.clone());
                probed.entry(name).or_insert_with(|| (address, tasks.spawn(probing)));
            }
            while tasks.try_join_next().is_some() {}
            self.take_stock();
            tokio::time::sleep(EVERY).await;
        }
    }

    async fn probe_for_ever(self: Arc<Self>, name: String, address: String) {
        loop {
            let result = self.probe(&name, &address).await;
            let has_failed = result.is_err();
            self.note(&name, &address, result);
            self.take_stock();
            let is_urgent = !has_failed
                && matches!(*self.leader.borrow(), Leader::Nobody { since } if since.elapsed() < crate::relay::WAIT);
            tokio::time::sleep(if is_urgent { EVERY_WITHOUT_LEADER } else { EVERY }).await;
        }
    }

    pub(crate) async fn probe(&self, name: &str, address: &str) -> Result<Status, String> {
        let request = wire::frame_with(&Request { shard: SHARD, to: None, ask: Ask::Status }, &[]);
        let status: Status =
            async { self.peers.call(address, request?).await }.await.map_err(|error| match error.kind() {
                std::io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
                _ => error.to_string(),
            })?;
        match status.name == name {
            true => Ok(status),
            false => Err(format!("the node at this address is named {:?}", status.name)),
        }
    }

    fn note(&self, member: &str, address: &str, result: Result<Status, String>) {
        let (mut all, own) = (self.heard.lock(), self.fingerprint.load(Relaxed));
        let heard = all.entry(member.into()).or_default();
        match result {
            Ok(status) => {
                if heard.current().is_none() {
                    tracing::info!(member, address, "a member is in reach");
                }
                if status.fingerprint != own && heard.current().is_none_or(|old| old.fingerprint != status.fingerprint)
                {
                    tracing::warn!(member, "a member has other users, rules or queues: clients get the leader's");
                }
                *heard = Heard { last: Some(status), error: None };
            }
            Err(cause) => {
                if heard.error.is_none() {
                    tracing::warn!(member, address, cause, "a member is out of reach");
                }
                heard.error = Some(cause);
            }
        }
    }

    /// Acts on what has been heard, and on this node's own state.
    pub(crate) fn take_stock(&self) {
        let statuses = self.statuses();
        let serving =
            newest_leader(&statuses).filter(|status| status.seats.contains_key(&self.name) && !self.guards_own_data());
        let seats = serving.as_ref().map(|status| &status.seats);
        let is_short =
            |status: &Status| status.is_disk_low && seats.is_some_and(|seats| seats.contains_key(&status.name));
        self.node.engine().set_disk_low(statuses.iter().any(is_short));

        let led = statuses.into_iter().filter(|status| status.led_by.as_ref() == Some(&self.name));
        let led: BTreeSet<_> = led.map(|status| status.name).collect();
        self.led.send_if_modified(|old| std::mem::replace(old, led) != *old);

        let leader = serving.and_then(|Status { name, epoch, mut seats, .. }| {
            let member = Member { address: seats.remove(&name)?.address, name, replaces: None };
            let (address, name) = (self.peers.address_of(&member), member.name);
            Some(if name == self.name { Leader::Here } else { Leader::There { name, address, epoch: epoch? } })
        });
        self.leader.send_if_modified(|old| match leader {
            None if matches!(old, Leader::Nobody { .. }) => false,
            leader => std::mem::replace(old, leader.unwrap_or(Leader::Nobody { since: Instant::now() })) != *old,
        });
    }
}
