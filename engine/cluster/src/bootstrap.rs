//! Starts a new cluster or a new namespace, once all members are in reach and blank.
//!
//! A node that has lost its disk meets members that are not blank, so it never starts a second cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::monitor::Monitor;
use crate::peers::Peers;
use crate::placement;
use crate::protocol::raft_types::{Member, Metrics};
use crate::protocol::status::Status;
use crate::replica::Replica;

pub struct Bootstrap {
    peers: Arc<Peers>,
    replica: Arc<Replica>,
    monitor: Arc<Monitor>,
}

/// The log's first entry lists only the member that started the cluster.
fn has_initial_membership(metrics: &Metrics) -> bool {
    metrics.membership_config.log_id().is_some_and(|id| id.index == 0)
}

impl Bootstrap {
    pub fn new(peers: Arc<Peers>, replica: Arc<Replica>, monitor: Arc<Monitor>) -> Self {
        Self { peers, replica, monitor }
    }

    /// One member starts as the only voter: the one with data, or else the first by name, or by a hash that spreads
    /// the other namespaces.
    /// The others get its data, and then their votes.
    pub async fn start_if_due(&self) {
        let Ok(statuses) = self.initial_members() else { return };
        let rank = |member: &str| self.peers.namespace().map(|namespace| placement::rank(namespace, member));
        let first = statuses.iter().min_by_key(|status| (!status.has_own_data, rank(&status.name), &status.name));
        if first.is_none_or(|first| first.id != self.replica.id()) {
            return;
        }
        let name = self.monitor.own_name();
        let Some(address) = self.monitor.known_addresses().remove(name) else { return };
        let own = Member { name: name.into(), address, replaces: None };
        tracing::info!(
            namespace = self.peers.namespace(),
            with_data = self.replica.had_data_at_start(),
            "founding the cluster"
        );
        self.replica.initialize(own).await;
    }

    /// Gives the status of each configured member, or says why they cannot start a cluster.
    pub fn initial_members(&self) -> Result<Vec<Status>, String> {
        let mut statuses = self.monitor.statuses();
        let configured = self.monitor.founding_members().ok_or("the default namespace has no leader")?;
        if statuses.iter().any(|status| !status.is_blank) {
            let problem = if self.replica.had_data_at_start() {
                "this node has data of its own, and the cluster exists: empty its data_dir to let it join"
            } else {
                "this node is blank, and waits for the cluster's leader"
            };
            return Err(problem.into());
        }
        statuses.retain(|status| configured.contains_key(&status.name));
        if let Some(name) = configured.keys().find(|name| statuses.iter().all(|status| status.name != **name)) {
            if !self.monitor.is_of_default() {
                return Err(format!(
                    "a new namespace needs all members, and {name:?} is out of reach or does not list it"
                ));
            }
            return Err(format!("a new cluster needs all of its members, and {name:?} is out of reach"));
        }
        if let Some(other) = statuses.iter().find(|status| status.members.keys().ne(configured.keys())) {
            return Err(format!("{:?} lists other members: give all the same [[cluster.members]]", other.name));
        }
        let with_data: Vec<_> = statuses.iter().filter(|status| status.has_own_data).collect();
        if let [one, other, ..] = with_data[..] {
            return Err(format!(
                "{:?} and {:?} both have data, and only one can seed a cluster: empty the other's data_dir",
                one.name, other.name
            ));
        }
        Ok(statuses)
    }

    /// Gives the other configured members, if adding them all is due. This is a step of its own, because the
    /// first member may be restarted before it.
    pub fn learners_to_add(&self) -> Option<BTreeMap<u64, Member>> {
        if !has_initial_membership(&self.replica.metrics()) || !self.monitor.is_of_default() {
            return None;
        }
        let statuses = self.monitor.statuses();
        let mut learners = BTreeMap::new();
        for (name, address) in self.peers.configured() {
            if name != self.monitor.own_name() {
                let status = statuses.iter().find(|status| status.name == *name && status.is_blank)?;
                learners.insert(status.id, Member { name: name.clone(), address: address.clone(), replaces: None });
            }
        }
        if learners.is_empty() { None } else { Some(learners) }
    }

    /// Until a second member has a vote, what the first one acknowledged would be on one disk only.
    pub fn is_complete(&self) -> bool {
        let metrics = self.replica.metrics();
        let expected_members = if has_initial_membership(&metrics) {
            self.monitor.founding_members().map_or(usize::MAX, |members| members.len())
        } else {
            metrics.membership_config.nodes().count()
        };
        expected_members <= 1 || metrics.membership_config.voter_ids().count() > 1
    }
}
