//! The leader's changes to who is a member and who leads: those that an operator asks for, and those that follow.

mod relocation;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::bootstrap::Bootstrap;
use crate::monitor::Monitor;
use crate::peers::{Peers, split_address};
use crate::protocol::frame;
use crate::protocol::raft_types::{Member, Metrics, RaftMembership};
use crate::protocol::rpc::Rpc;
use crate::protocol::status::Status;
use crate::replica::{Replica, term_as_leader};

pub const MAX_MEMBERS: usize = 9;
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
const STORE_RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A member that is more entries behind than this cannot take over at once.
const MAX_SUCCESSOR_LAG: u64 = 200;

/// The error is a text for the operator.
type Outcome = Result<(), String>;

pub struct Membership {
    peers: Arc<Peers>,
    replica: Arc<Replica>,
    monitor: Arc<Monitor>,
    bootstrap: Arc<Bootstrap>,
    /// A change is checked against the members that it will apply to, so only one runs at a time.
    changing: Mutex<()>,
}

fn ids_named(membership: &RaftMembership, name: &str) -> BTreeSet<u64> {
    membership.nodes().filter(|(_, member)| member.name == name).map(|(id, _)| *id).collect()
}

/// Like [`ids_named`], for a name that an operator has given.
fn existing_ids(membership: &RaftMembership, name: &str) -> Result<BTreeSet<u64>, String> {
    let ids = ids_named(membership, name);
    if ids.is_empty() {
        return Err(format!("there is no member named {name:?}"));
    }
    Ok(ids)
}

/// The last entry that the leader knows this member to have.
fn matched_index(metrics: &Metrics, id: u64) -> Option<u64> {
    let matched = metrics.replication.as_ref()?.get(&id)?;
    matched.map(|log_id| log_id.index)
}

impl Membership {
    pub fn new(peers: Arc<Peers>, replica: Arc<Replica>, monitor: Arc<Monitor>, bootstrap: Arc<Bootstrap>) -> Self {
        Self { peers, replica, monitor, bootstrap, changing: Mutex::default() }
    }

    pub async fn add(&self, member: Member) -> Outcome {
        let _one_at_a_time = self.changing.lock().await;
        let metrics = self.metrics_as_leader()?;
        let membership = metrics.membership_config.membership();
        let name = &member.name;
        lanemq_runtime::cluster::check_name(name)?;
        split_address(&member.address).map_err(|cause| format!("address: {cause}"))?;
        if !ids_named(membership, name).is_empty() {
            return Err(format!("{name:?} is a member already; with an empty disk it catches up by itself"));
        }
        if let Some(replaced) = &member.replaces {
            existing_ids(membership, replaced)?;
        } else if membership.nodes().count() >= MAX_MEMBERS {
            return Err(format!("{MAX_MEMBERS} members are the most"));
        }
        let address = self.peers.address_of(name, &member.address);
        let status = self.monitor.probe(name, &address).await;
        let status = status.map_err(|cause| format!("start {name:?} first: {address} is out of reach: {cause}"))?;
        if !status.is_blank || status.has_own_data {
            return Err(format!("{name:?} has data: stop it, empty its data_dir and start it again"));
        }
        self.replica.change_members(ChangeMembers::AddNodes(BTreeMap::from([(status.id, member)]))).await
    }

    pub async fn remove(&self, name: &str) -> Outcome {
        let _one_at_a_time = self.changing.lock().await;
        let metrics = self.metrics_as_leader()?;
        let membership = metrics.membership_config.membership();
        let leaving = existing_ids(membership, name)?;
        if leaving.contains(&self.replica.id()) {
            return Err(format!("{name:?} is the leader: run `lanemq cluster handover` first"));
        }
        let voters: BTreeSet<_> = membership.voter_ids().collect();
        self.check_majority(&voters.difference(&leaving).copied().collect())?;
        let (leaving_voters, leaving_learners) = leaving.into_iter().partition(|id| voters.contains(id));
        let changes = vec![ChangeMembers::RemoveNodes(leaving_learners), ChangeMembers::RemoveVoters(leaving_voters)];
        self.replica.change_members(ChangeMembers::Batch(changes)).await
    }

    /// Makes the member with this name the leader, or else the one that is furthest along.
    pub async fn hand_over(&self, name: Option<&str>) -> Outcome {
        let metrics = self.metrics_as_leader()?;
        let mut successors = self.successors();
        if let Some(name) = name {
            let named = existing_ids(metrics.membership_config.membership(), name);
            let named = named.map_err(|cause| {
                self.peers.namespace().map_or(cause, |_| format!("{name:?} has no replica of this namespace"))
            })?;
            if named.contains(&self.replica.id()) {
                return Ok(());
            }
            successors.retain(|id| named.contains(id));
        }
        let successor = successors.pop().ok_or("the new leader must be in reach, and have caught up")?;
        let _no_leader = self.replica.leader_lock().acquire().await;
        self.replica.transfer_leader(successor).await?;
        if !self.replica.wait_for_other_leader(HANDOVER_TIMEOUT).await {
            return Err("the new leader has not taken over in time: the members will elect a leader".into());
        }
        Ok(())
    }

    /// During an upgrade a member of the older data format leads, because it could not read what this one writes.
    /// True if there is such a member.
    pub async fn defer_to_older_member(&self) -> bool {
        let older = self.older_voters();
        if let Some(successor) = self.successors().into_iter().rfind(|id| older.contains(id)) {
            let _ = self.replica.transfer_leader(successor).await;
        }
        !older.is_empty()
    }

    pub fn older_voters(&self) -> BTreeSet<u64> {
        let voters: BTreeSet<_> = self.replica.metrics().membership_config.voter_ids().collect();
        let older = self.monitor.statuses().into_iter().filter(|status| status.format < lanemq_store::FORMAT);
        older.map(|status| status.id).filter(|id| voters.contains(id)).collect()
    }

    /// Gives the voters that could take over at once. The last one is furthest along.
    pub fn successors(&self) -> Vec<u64> {
        let metrics = self.replica.metrics();
        let able = self.monitor.statuses().into_iter().filter(|status| !status.lacks_users);
        let reachable: BTreeSet<_> = able.map(|status| status.id).collect();
        let last_index = metrics.last_log_index.unwrap_or(0);
        let is_caught_up =
            |id| matched_index(&metrics, id).is_some_and(|index| index + MAX_SUCCESSOR_LAG >= last_index);
        let mut successors: Vec<_> = metrics.membership_config.voter_ids().collect();
        successors.retain(|&id| id != self.replica.id() && reachable.contains(&id) && is_caught_up(id));
        successors.sort_by_key(|&id| (matched_index(&metrics, id), id));
        successors
    }

    /// Takes one step, if one is due. A learner gets its vote once it has reached `catch_up_index`.
    pub async fn maintain(&self, catch_up_index: Option<u64>) -> Outcome {
        let _one_at_a_time = self.changing.lock().await;
        let metrics = self.metrics_as_leader()?;
        let membership = metrics.membership_config.membership();
        if let [_, new_voters] = &membership.get_joint_config()[..] {
            // The leader that began this change has gone, so this one finishes it.
            return self.replica.change_members(ChangeMembers::ReplaceAllVoters(new_voters.clone())).await;
        }
        if let Some(learners) = self.bootstrap.learners_to_add() {
            return self.replica.change_members(ChangeMembers::AddNodes(learners)).await;
        }
        if let Some((id, member)) = self.find_member_with_new_disk(membership) {
            return self.add_new_disk(membership, id, member).await;
        }
        let reachable = self.monitor.reachable_ids();
        let has_caught_up = |id| matched_index(&metrics, id).is_some_and(|index| Some(index) >= catch_up_index);
        match membership.learner_ids().find(|&id| reachable.contains(&id) && has_caught_up(id)) {
            Some(learner) => self.promote(membership, learner).await,
            None => Ok(()),
        }
    }

    /// Returns once the members in reach have stored all that is committed, or have had their time.
    pub async fn until_stored_by_all(&self) {
        let Some(index) = self.replica.committed_index().await else { return };
        let (addresses, mut others) = (self.monitor.known_addresses(), self.monitor.statuses());
        others.retain(|status| status.id != self.replica.id() && !status.is_blank);
        let ask = async |status: &Status| {
            let request = frame::encode(&self.peers.request(Some(status.id), Rpc::Store { index }), &[]).ok()?;
            self.peers.call::<()>(addresses.get(&status.name)?, request).await.ok()
        };
        // One request has too little time for a disk that is busy.
        let keep_asking = async |status: &Status| {
            while ask(status).await.is_none() && self.monitor.reachable_ids().contains(&status.id) {
                sleep(STORE_RETRY_PAUSE).await;
            }
        };
        let _ = timeout(STORE_TIMEOUT, join_all(others.iter().map(keep_asking))).await;
    }

    /// Gives the id of the new disk, and the member whose name it has.
    fn find_member_with_new_disk(&self, membership: &RaftMembership) -> Option<(u64, Member)> {
        for status in self.monitor.statuses() {
            let is_new_disk = status.is_blank && !status.has_own_data && membership.get_node(&status.id).is_none();
            if is_new_disk && let Some((_, member)) = membership.nodes().find(|(_, member)| member.name == status.name)
            {
                return Some((status.id, member.clone()));
            }
        }
        None
    }

    /// The new disk starts as a learner. An old one that has a vote keeps it until the new one has caught up.
    async fn add_new_disk(&self, membership: &RaftMembership, id: u64, member: Member) -> Outcome {
        let name = member.name.clone();
        let old_ids = ids_named(membership, &name);
        let old_learners = membership.learner_ids().filter(|id| old_ids.contains(id)).collect();
        let added = BTreeMap::from([(id, member)]);
        let changes = vec![ChangeMembers::RemoveNodes(old_learners), ChangeMembers::AddNodes(added)];
        self.replica.change_members(ChangeMembers::Batch(changes)).await?;
        tracing::warn!(
            namespace = self.peers.namespace(),
            member = name,
            "a member has an empty disk: it has no vote until it has caught up"
        );
        Ok(())
    }

    /// Gives a learner its vote, and in the same step removes its old disk and the member that it replaces.
    async fn promote(&self, membership: &RaftMembership, learner: u64) -> Outcome {
        let Some(member) = membership.get_node(&learner) else { return Ok(()) };
        let mut leaving = ids_named(membership, &member.name);
        if let Some(replaced) = &member.replaces {
            leaving.extend(ids_named(membership, replaced));
        }
        if leaving.contains(&self.replica.id()) && membership.voter_ids().count() > 1 {
            return self.hand_over(None).await;
        }
        let mut voters: BTreeSet<_> = membership.voter_ids().filter(|voter| !leaving.contains(voter)).collect();
        voters.insert(learner);
        self.check_majority(&voters)?;
        // Should a member of the old name come back one day, it is not to be replaced again.
        let promoted = BTreeMap::from([(learner, Member { replaces: None, ..member.clone() })]);
        let changes = vec![ChangeMembers::SetNodes(promoted), ChangeMembers::ReplaceAllVoters(voters)];
        self.replica.change_members(ChangeMembers::Batch(changes)).await?;
        tracing::info!(
            namespace = self.peers.namespace(),
            member = member.name,
            "a member has caught up, and has its vote"
        );
        Ok(())
    }

    fn metrics_as_leader(&self) -> Result<Metrics, String> {
        let metrics = self.replica.metrics();
        if term_as_leader(&metrics).is_none() {
            return Err("there is no leader: try again".into());
        }
        Ok(metrics)
    }

    fn check_majority(&self, voters: &BTreeSet<u64>) -> Outcome {
        let reachable_voters = voters.intersection(&self.monitor.reachable_ids()).count();
        if 2 * reachable_voters <= voters.len() {
            return Err("no majority of the remaining members is in reach: the cluster would stop".into());
        }
        Ok(())
    }
}
