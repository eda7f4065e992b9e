//! Moves a namespace's replicas and its leader to where the plan wants them.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;

use super::{Membership, ids_named};
use crate::placement::Places;
use crate::protocol::raft_types::Member;
use crate::protocol::status::Status;

impl Membership {
    /// Takes one step toward where a namespace should be. A copy goes only once the new ones have their votes.
    /// Returns the member to hand over to, if only that is left to do.
    pub async fn move_toward(&self, target: &Places) -> Result<Option<String>, String> {
        let _one_at_a_time = self.changing.lock().await;
        let metrics = self.metrics_as_leader()?;
        let membership = metrics.membership_config.membership();
        let is_wanted = |id: &u64| membership.get_node(id).is_some_and(|member| target.replicas.contains(&member.name));
        let unwanted: BTreeSet<_> = membership.learner_ids().filter(|id| !is_wanted(id)).collect();
        if !unwanted.is_empty() {
            return self.replica.change_members(ChangeMembers::RemoveNodes(unwanted)).await.map(|()| None);
        }
        let missing =
            self.blank_members_among(target.replicas.iter().filter(|name| ids_named(membership, name).is_empty()));
        if !missing.is_empty() {
            return self.replica.change_members(ChangeMembers::AddNodes(missing)).await.map(|()| None);
        }
        let (wanted, surplus): (BTreeSet<_>, BTreeSet<_>) = membership.voter_ids().partition(is_wanted);
        let is_whole = wanted.len() == target.replicas.len() && membership.get_joint_config().len() == 1;
        if is_whole && !surplus.is_empty() && !surplus.contains(&self.replica.id()) {
            self.check_majority(&wanted)?;
            return self.replica.change_members(ChangeMembers::RemoveVoters(surplus)).await.map(|()| None);
        }
        Ok(target.leader.clone().filter(|leader| is_whole && leader != self.monitor.own_name()))
    }

    fn blank_members_among<'a>(&self, names: impl Iterator<Item = &'a String>) -> BTreeMap<u64, Member> {
        let blank = |name: &String| {
            let statuses = self.monitor.statuses();
            let status =
                statuses.iter().find(|status| status.name == *name && status.is_blank && !status.has_own_data)?;
            let address = self.monitor.known_addresses().remove(name)?;
            Some((status.id, Member { name: name.clone(), address, replaces: None }))
        };
        names.filter_map(blank).collect()
    }

    /// True if the group has committed that it goes on without this copy.
    pub async fn has_been_removed(&self) -> bool {
        let own_index = || self.replica.metrics().membership_config.log_id().map(|id| id.index);
        // An answer from before this copy was added has an earlier entry than the copy itself knows of.
        let is_without_copy = |leader: &Status| {
            own_index().is_some_and(|own| leader.members_since >= Some(own))
                && leader.members.values().all(|member| !member.ids.contains(&self.replica.id()))
        };
        let Some(leader) = self.monitor.leader_status().filter(is_without_copy) else { return false };
        let Some(address) = self.monitor.known_addresses().remove(&leader.name) else { return false };
        self.monitor.probe(&leader.name, &address).await.is_ok_and(|now| now.epoch.is_some() && is_without_copy(&now))
    }
}
