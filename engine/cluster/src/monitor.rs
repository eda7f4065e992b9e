//! Probes every other node for its status, and keeps track of who serves, who is gone and whose disk is low.
//!
//! This works also for a node that Raft does not speak to yet. Nothing that keeps data safe depends on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lanemq_runtime::cluster::Gateway;
use lanemq_runtime::{Namespace, coarse_sleep, link};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::peers::Peers;
use crate::protocol::frame;
use crate::protocol::raft_types::Metrics;
use crate::protocol::rpc::Rpc;
use crate::protocol::status::{MemberInfo, Status};
use crate::replica::Replica;

/// A failover should be over within this. Until then, requests of the API wait for the next leader instead of being refused.
pub const FAILOVER_TIMEOUT: Duration = Duration::from_secs(4);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_INTERVAL_IN_FAILOVER: Duration = Duration::from_millis(25);

/// Each probe of the leader gets the list.
const MAX_GATEWAYS_SHOWN: usize = 256;
/// There may be many gateways, and their links tell them of most changes. A member without a copy has little to tell.
const SLOW_PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// What the probes of one node have found.
#[derive(Clone, Default)]
pub struct PeerState {
    pub last_status: Option<Status>,
    /// Why the latest probe has failed.
    pub error: Option<String>,
}

impl PeerState {
    /// Gives the status only while the node is in reach.
    pub fn current_status(&self) -> Option<&Status> {
        if self.error.is_some() { None } else { self.last_status.as_ref() }
    }
}

/// Who serves this node's clients.
#[derive(Clone, PartialEq, Eq)]
pub enum Leader {
    Local,
    Remote { name: String, address: String, epoch: u64 },
    Absent { since: Instant },
}

pub struct Follower {
    pub name: String,
    pub version: String,
    pub is_gateway: bool,
}

/// Each namespace has one.
pub struct Monitor {
    name: String,
    fingerprint: AtomicU64,
    namespace: Namespace,
    peers: Arc<Peers>,
    /// This is the default namespace's, whose members are those of the cluster.
    default: Option<Arc<Monitor>>,
    is_gateway: bool,
    has_caught_up: AtomicBool,
    /// A gateway has none, and nor has a member while it deletes its copy.
    replica: Mutex<Option<Arc<Replica>>>,
    peer_states: Mutex<BTreeMap<String, PeerState>>,
    leader: watch::Sender<Leader>,
    /// These are the nodes whose clients this one serves, by the address of their link.
    followers: watch::Sender<BTreeMap<SocketAddr, Follower>>,
    /// This has the name and the address of the last other node that has led, until this one has.
    last_leader: Mutex<Option<(String, String)>>,
    /// Two threads call `refresh`, and an older result must not overwrite a newer one.
    refreshing: Mutex<()>,
    probe_now: Notify,
}

fn in_reach<'a>(peers: &'a BTreeMap<String, PeerState>, own: &'a Status) -> impl Iterator<Item = &'a Status> {
    peers.values().filter_map(PeerState::current_status).chain([own])
}

impl Monitor {
    pub fn new(name: String, fingerprint: u64, namespace: Namespace, peers: Arc<Peers>, is_gateway: bool) -> Self {
        Self {
            name,
            fingerprint: AtomicU64::new(fingerprint),
            namespace,
            peers,
            default: None,
            has_caught_up: AtomicBool::new(false),
            is_gateway,
            replica: Mutex::default(),
            peer_states: Mutex::default(),
            leader: watch::Sender::new(Leader::Absent { since: Instant::now() }),
            followers: watch::Sender::default(),
            last_leader: Mutex::default(),
            refreshing: Mutex::default(),
            probe_now: Notify::new(),
        }
    }

    pub fn for_namespace(self: &Arc<Self>, namespace: Namespace, peers: Arc<Peers>) -> Self {
        Self { default: Some(self.clone()), ..Self::new(self.name.clone(), 0, namespace, peers, self.is_gateway) }
    }

    pub fn is_of_default(&self) -> bool {
        self.default.is_none()
    }

    pub fn replica(&self) -> Option<Arc<Replica>> {
        self.replica.lock().clone()
    }

    pub fn set_replica(&self, replica: Option<Arc<Replica>>) {
        *self.replica.lock() = replica;
    }

    /// Gives the addresses of those that must all be blank for this group to be founded, by name.
    /// For any but the default namespace they are the cluster's members, and not known without its leader.
    pub fn founding_members(&self) -> Option<BTreeMap<String, String>> {
        let Some(default) = &self.default else { return Some(self.peers.configured().clone()) };
        let address =
            |(name, member): (String, MemberInfo)| (name.clone(), self.peers.address_of(&name, &member.address));
        Some(default.leader_status()?.members.into_iter().map(address).collect())
    }

    /// A core needs the users of the default namespace, which a member that is catching up does not have yet.
    pub fn has_users(&self) -> bool {
        self.default.as_deref().unwrap_or(self).has_caught_up.load(Relaxed)
    }

    fn note_progress(&self, own: &Status, leader: Option<&Status>) {
        let is_current = match leader {
            Some(leader) => own.is_close_behind(leader),
            // Nobody can say that it is behind.
            None => self.has_users() || self.time_without_leader() > Some(FAILOVER_TIMEOUT),
        };
        self.has_caught_up.store(own.gives_vote_to(own) && is_current, Relaxed);
    }

    /// Says whether this node is all that the group expects of it, so that another member may stop.
    pub fn does_its_part(&self) -> bool {
        let own = self.own_status();
        let Some(leader) = self.leader_status() else { return own.is_blank && !self.is_of_default() };
        if !self.is_of_default() && !leader.members.contains_key(&own.name) {
            return true;
        }
        leader.gives_vote_to(&own) && own.is_close_behind(&leader) && !leader.unreached.contains(&own.name)
    }

    fn unreached(&self) -> Vec<String> {
        let peer_states = self.peer_states.lock();
        peer_states.iter().filter(|(_, state)| state.error.is_some()).map(|(name, _)| name.clone()).collect()
    }

    pub fn own_name(&self) -> &str {
        &self.name
    }

    pub fn set_fingerprint(&self, fingerprint: u64) {
        self.fingerprint.store(fingerprint, Relaxed);
    }

    pub fn watch_leader(&self) -> watch::Receiver<Leader> {
        self.leader.subscribe()
    }

    pub fn last_leader(&self) -> Option<(String, String)> {
        self.last_leader.lock().clone()
    }

    pub fn is_gateway(&self) -> bool {
        self.is_gateway
    }

    pub fn watch_followers(&self) -> watch::Receiver<BTreeMap<SocketAddr, Follower>> {
        self.followers.subscribe()
    }

    pub fn set_follower(&self, address: SocketAddr, follower: Option<Follower>) {
        self.followers.send_modify(|followers| {
            followers.remove(&address);
            followers.extend(follower.map(|follower| (address, follower)));
        });
    }

    fn gateways(&self) -> Vec<Gateway> {
        let followers = self.followers.borrow();
        let gateways = followers.iter().filter(|(_, follower)| follower.is_gateway && self.is_of_default());
        let describe = |(address, Follower { name, version, .. }): (&SocketAddr, &Follower)| Gateway {
            name: name.clone(),
            address: address.ip().to_string(),
            version: version.clone(),
        };
        let mut shown: Vec<_> = gateways.map(describe).take(MAX_GATEWAYS_SHOWN).collect();
        shown.sort_by(|one, other| one.name.cmp(&other.name));
        shown
    }

    /// `None` while this node has a leader.
    pub fn time_without_leader(&self) -> Option<Duration> {
        match *self.leader.borrow() {
            Leader::Absent { since } => Some(since.elapsed()),
            _ => None,
        }
    }

    pub fn peer_states(&self) -> BTreeMap<String, PeerState> {
        self.peer_states.lock().clone()
    }

    pub fn own_status(&self) -> Status {
        let (replica, shard) = (self.replica(), self.namespace.shard());
        let replica = replica.as_deref();
        let metrics = replica.map(Replica::metrics);
        let joined = metrics.as_ref().filter(|metrics| metrics.membership_config.nodes().next().is_some());
        Status {
            id: replica.map_or(0, Replica::id),
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            format: lanemq_store::FORMAT,
            link_version: link::VERSION,
            fingerprint: self.fingerprint.load(Relaxed),
            is_blank: joined.is_none(),
            has_own_data: joined.is_none() && replica.is_some_and(Replica::had_data_at_start),
            is_disk_low: replica.is_some_and(Replica::is_disk_low),
            applied: metrics.as_ref().and_then(|metrics| metrics.last_applied).map(|id| id.index),
            epoch: if shard.is_leading() { shard.context().epoch } else { None },
            gateways: self.gateways(),
            led_by: match &*self.leader.borrow() {
                _ if !shard.is_serving() => None,
                Leader::Local => Some(self.name.clone()),
                Leader::Remote { name, .. } => Some(name.clone()),
                Leader::Absent { .. } => None,
            },
            members: joined.map_or_else(|| self.blank_members(), recorded_members),
            lacks_users: !self.is_of_default() && !self.has_users(),
            members_since: joined.and_then(settled_at),
            unreached: self.unreached(),
        }
    }

    fn blank_members(&self) -> BTreeMap<String, MemberInfo> {
        let info = |address| MemberInfo { address, has_vote: false, ids: Vec::new() };
        self.founding_members().into_iter().flatten().map(|(name, address)| (name, info(address))).collect()
    }

    /// Gives the status of every node in reach, and then of this one.
    pub fn statuses(&self) -> Vec<Status> {
        let mut statuses: Vec<_> =
            self.peer_states.lock().values().filter_map(PeerState::current_status).cloned().collect();
        statuses.push(self.own_status());
        statuses
    }

    pub fn reachable_ids(&self) -> BTreeSet<u64> {
        self.statuses().iter().map(|status| status.id).collect()
    }

    /// Gives the status of the newest leader that is in reach.
    pub fn leader_status(&self) -> Option<Status> {
        self.newest_leader(&self.own_status())
    }

    fn newest_leader(&self, own: &Status) -> Option<Status> {
        let peers = self.peer_states.lock();
        in_reach(&peers, own).filter(|status| status.epoch.is_some()).max_by_key(|status| status.epoch).cloned()
    }

    /// Gives the address of every node that this one knows of, by name.
    pub fn known_addresses(&self) -> BTreeMap<String, String> {
        let mut members = self.own_status().members;
        if let Some(leader) = self.leader_status() {
            members.extend(leader.members);
        }
        let mut addresses: BTreeMap<_, _> = members.into_iter().map(|(name, member)| (name, member.address)).collect();
        addresses.extend(self.founding_members().into_iter().flatten());
        addresses.extend(self.peers.configured().clone());
        addresses
    }

    /// Keeps one probing task running for each other node.
    pub async fn run(self: Arc<Self>) {
        let mut tasks = JoinSet::new();
        let mut probed: HashMap<String, (String, AbortHandle)> = HashMap::new();
        loop {
            let mut addresses = self.known_addresses();
            addresses.remove(&self.name);
            for (name, (_, task)) in probed.extract_if(|name, (address, _)| addresses.get(name) != Some(address)) {
                task.abort();
                self.peer_states.lock().remove(&name);
            }
            for (name, address) in addresses {
                probed.entry(name.clone()).or_insert_with(|| {
                    let task = tasks.spawn(self.clone().keep_probing(name, address.clone()));
                    (address, task)
                });
            }
            // An aborted task stays in the set until it is joined.
            while tasks.try_join_next().is_some() {}
            self.refresh();
            coarse_sleep(PROBE_INTERVAL).await;
        }
    }

    async fn keep_probing(self: Arc<Self>, name: String, address: String) {
        loop {
            let result = self.probe(&name, &address).await;
            let is_reachable = result.is_ok();
            let has_no_copy = !self.is_of_default() && result.as_ref().is_ok_and(|status| status.is_blank);
            self.record_probe(&name, &address, result);
            self.refresh();
            let is_in_failover = self.time_without_leader().is_some_and(|time| time < FAILOVER_TIMEOUT);
            let pause = match (self.is_gateway() || has_no_copy) && self.namespace.shard().is_serving() {
                _ if is_reachable && is_in_failover => sleep(PROBE_INTERVAL_IN_FAILOVER),
                true => coarse_sleep(SLOW_PROBE_INTERVAL),
                false => coarse_sleep(PROBE_INTERVAL),
            };
            tokio::select! {
                () = self.probe_now.notified() => {}
                () = pause => {}
            }
        }
    }

    /// Call it on a sign that the leader is changing.
    pub fn probe_now(&self) {
        self.probe_now.notify_waiters();
    }

    pub async fn probe(&self, name: &str, address: &str) -> Result<Status, String> {
        let request = self.peers.request(None, Rpc::Status);
        let request = frame::encode(&request, &[]).map_err(|error| error.to_string())?;
        match self.peers.call::<Status>(address, request).await {
            Ok(status) if status.name == name => Ok(status),
            Ok(status) => Err(format!("the node at this address is named {:?}", status.name)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err("it closed the connection".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    fn record_probe(&self, member: &str, address: &str, result: Result<Status, String>) {
        let mut peer_states = self.peer_states.lock();
        let state = peer_states.entry(member.into()).or_default();
        match result {
            // The log has one line for a member, not one for each namespace.
            Ok(status) if !self.is_of_default() => *state = PeerState { last_status: Some(status), error: None },
            Err(cause) if !self.is_of_default() => state.error = Some(cause),
            Ok(status) => {
                let previous_fingerprint = state.current_status().map(|previous| previous.fingerprint);
                if previous_fingerprint.is_none() {
                    tracing::info!(member, address, "a member is in reach");
                }
                let differs = status.fingerprint != self.fingerprint.load(Relaxed) && !self.is_gateway();
                if differs && previous_fingerprint != Some(status.fingerprint) {
                    tracing::warn!(member, "a member has other users, rules or queues: clients get the leader's");
                }
                *state = PeerState { last_status: Some(status), error: None };
            }
            Err(cause) => {
                if state.error.is_none() {
                    tracing::warn!(member, address, cause, "a member is out of reach");
                }
                state.error = Some(cause);
            }
        }
    }

    /// Works out who leads, and whether a disk is low. Call it when a status has changed.
    pub fn refresh(&self) {
        let _one_at_a_time = self.refreshing.lock();
        let own = self.own_status();
        let serves_this_node = |leader: &&Status| {
            self.replica()
                .filter(|_| self.is_of_default())
                .is_none_or(|own| leader.members.contains_key(&self.name) && !own.has_own_data())
        };
        let newest = self.newest_leader(&own);
        let leader = newest.as_ref().filter(serves_this_node);
        self.note_progress(&own, leader);

        let is_member = |name: &String| leader.is_some_and(|leader| leader.members.contains_key(name));
        let is_disk_low =
            in_reach(&self.peer_states.lock(), &own).any(|each| each.is_disk_low && is_member(&each.name));
        self.namespace.shard().set_disk_low(is_disk_low);

        match leader.and_then(|status| self.locate(status)) {
            Some(leader) => {
                *self.last_leader.lock() = match &leader {
                    Leader::Remote { name, address, .. } => Some((name.clone(), address.clone())),
                    _ => None,
                };
                send_if_changed(&self.leader, leader);
            }
            None if self.time_without_leader().is_some() => {}
            None => {
                self.leader.send_replace(Leader::Absent { since: Instant::now() });
                self.probe_now();
            }
        }
    }

    fn locate(&self, leader: &Status) -> Option<Leader> {
        let recorded = leader.members.get(&leader.name)?;
        if leader.name == self.name {
            return Some(Leader::Local);
        }
        let address = self.peers.address_of(&leader.name, &recorded.address);
        Some(Leader::Remote { name: leader.name.clone(), address, epoch: leader.epoch? })
    }
}

fn send_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        let has_changed = *current != value;
        *current = value;
        has_changed
    });
}

fn settled_at(metrics: &Metrics) -> Option<u64> {
    let (current, committed) = (&metrics.membership_config, &metrics.committed_membership_config);
    let is_settled = current.log_id() == committed.log_id() && current.membership().get_joint_config().len() == 1;
    current.log_id().filter(|_| is_settled).map(|id| id.index)
}

fn recorded_members(metrics: &Metrics) -> BTreeMap<String, MemberInfo> {
    let membership = metrics.membership_config.membership();
    // A vote is shown only once the last step of its change is committed. Until then no old voter can be spared.
    let committed_voters = metrics.committed_membership_config.membership().get_joint_config();
    let mut members = BTreeMap::new();
    for (id, member) in membership.nodes() {
        let first = || MemberInfo { address: member.address.clone(), has_vote: true, ids: Vec::new() };
        let info = members.entry(member.name.clone()).or_insert_with(first);
        info.ids.push(*id);
        info.has_vote &= membership.voter_ids().any(|voter| voter == *id);
        info.has_vote &= committed_voters.iter().all(|voters| voters.contains(id));
    }
    members
}
