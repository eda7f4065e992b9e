//! The leader's changes to who belongs: those that an operator asks for, and those that follow from them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::ChangeMembers;
use tokio::time::timeout;

use crate::reign::term_as_leader;
use crate::types::{Member, Membership, Metrics};
use crate::{Cluster, split_address};

/// Each needs a majority, which may be lost at any time.
const CHANGE_PATIENCE: Duration = Duration::from_secs(5);
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);
/// In entries, for an heir.
const MAX_BEHIND: u64 = 200;
pub const MAX_MEMBERS: usize = 9;

type Outcome = Result<(), String>;

fn ids_named(membership: &Membership, name: &str) -> BTreeSet<u64> {
    membership.nodes().filter(|(_, member)| member.name == name).map(|(id, _)| *id).collect()
}

fn no_such(name: &str) -> String {
    format!("there is no member named {name:?}")
}

impl Cluster {
    pub(crate) async fn add(&self, member: Member) -> Outcome {
        let _only_one = self.changing.lock().await;
        let (stored, name) = (self.metrics_as_leader()?.membership_config, &member.name);
        lanemq_runtime::cluster::check_name(name)?;
        split_address(&member.address).map_err(|cause| format!("address: {cause}"))?;
        if !ids_named(stored.membership(), name).is_empty() {
            return Err(format!("{name:?} is a member already; with an empty disk it catches up by itself"));
        }
        match &member.replaces {
            Some(old) if ids_named(stored.membership(), old).is_empty() => return Err(no_such(old)),
            None if stored.nodes().count() >= MAX_MEMBERS => {
                return Err(format!("{MAX_MEMBERS} members are the most"));
            }
            _ => {}
        }
        let address = self.peers.address_of(&member);
        let status = self.probe(name, &address).await;
        let status = status.map_err(|cause| format!("start {name:?} first: {address} is out of reach: {cause}"))?;
        if !status.is_blank || status.has_own_data {
            return Err(format!("{name:?} has data: stop it, empty its data_dir and start it again"));
        }
        self.change_members(ChangeMembers::AddNodes(BTreeMap::from([(status.id, member)]))).await
    }

    pub(crate) async fn remove(&self, name: &str) -> Outcome {
        let _only_one = self.changing.lock().await;
        let stored = self.metrics_as_leader()?.membership_config;
        let leaving =
            Some(ids_named(stored.membership(), name)).filter(|ids| !ids.is_empty()).ok_or_else(|| no_such(name))?;
        if leaving.contains(&self.id) {
            return Err(format!("{name:?} is the leader: run `lanemq cluster handover` first"));
        }
        let (voters, learners): (BTreeSet<_>, _) =
            leaving.iter().partition(|id| stored.voter_ids().any(|voter| voter == **id));
        self.check_majority(&stored.voter_ids().filter(|id| !voters.contains(id)).collect())?;
        let changes = vec![ChangeMembers::RemoveNodes(learners), ChangeMembers::RemoveVoters(voters)];
        self.change_members(ChangeMembers::Batch(changes)).await
    }

    /// To the member with this name, or else to the one that is furthest along.
    pub(crate) async fn hand_over(&self, name: Option<&str>) -> Outcome {
        let metrics = self.metrics_as_leader()?;
        let membership = metrics.membership_config.membership();
        let named = name.map(|name| ids_named(membership, name));
        match (name, &named) {
            (Some(name), Some(ids)) if ids.is_empty() => return Err(no_such(name)),
            (_, Some(ids)) if ids.contains(&self.id) => return Ok(()),
            _ => {}
        }
        let heir = self.heirs().into_iter().rfind(|id| named.as_ref().is_none_or(|named| named.contains(id)));
        let heir = heir.ok_or("the heir must be in reach, and have caught up")?;
        let _vacant = self.throne.vacate().await;
        self.raft.trigger().transfer_leader(heir).await.map_err(|error| error.to_string())?;
        let has_passed = |metrics: &Metrics| metrics.current_leader.is_some_and(|leader| leader != self.id);
        let waited = self.raft.wait(Some(HANDOVER_PATIENCE)).metrics(has_passed, "handover").await;
        waited.map(drop).map_err(|_| "the heir has not taken over in time: the members will elect a leader".into())
    }

    /// During an upgrade a member of the older data format leads, because it could not read what this one writes.
    /// True if there is such a member.
    pub(crate) async fn defer_to_older_member(&self) -> bool {
        let older = self.older_voters();
        if let Some(heir) = self.heirs().into_iter().rfind(|id| older.contains(id)) {
            let _ = self.raft.trigger().transfer_leader(heir).await;
        }
        !older.is_empty()
    }

    pub(crate) fn older_voters(&self) -> BTreeSet<u64> {
        let membership = self.metrics().membership_config;
        let older = self.statuses().into_iter().filter(|status| status.format < lanemq_store::FORMAT);
        older.map(|status| status.id).filter(|&id| membership.voter_ids().any(|voter| voter == id)).collect()
    }

    /// The voters that could take over at once, with the one that is furthest along last.
    pub(crate) fn heirs(&self) -> Vec<u64> {
        let (metrics, in_reach) = (self.metrics(), self.ids_in_reach());
        let matched = |id| Some((metrics.replication.as_ref()?.get(&id)?.as_ref()?.index, id));
        let others = metrics.membership_config.voter_ids().filter(|id| *id != self.id && in_reach.contains(id));
        let is_near = |(index, _): &(u64, u64)| index + MAX_BEHIND >= metrics.last_log_index.unwrap_or(0);
        others.filter_map(matched).filter(is_near).collect::<BTreeSet<_>>().into_iter().map(|(_, id)| id).collect()
    }

    /// One step, if one is due. `goal` is the index that a learner must have reached.
    pub(crate) async fn tend_members(&self, goal: Option<u64>) -> Outcome {
        let _only_one = self.changing.lock().await;
        let metrics = self.metrics_as_leader()?;
        let membership = metrics.membership_config.membership();
        if let [_, voters] = &membership.get_joint_config()[..] {
            // The leader that began this change has gone.
            return self.change_members(ChangeMembers::ReplaceAllVoters(voters.clone())).await;
        }
        if let Some(change) = self.founding_learners() {
            return self.change_members(change).await;
        }
        if let Some((member, change)) = self.new_disk(membership) {
            self.change_members(change).await?;
            tracing::warn!(member, "a member has an empty disk: it has no vote until it has caught up");
            return Ok(());
        }
        let matched = |id: &u64| metrics.replication.as_ref().and_then(|matched| Some((*matched.get(id)?)?.index));
        let in_reach = self.ids_in_reach();
        let ready =
            membership.learner_ids().find(|id| in_reach.contains(id) && matched(id).is_some() && matched(id) >= goal);
        let Some((id, member)) = ready.and_then(|id| Some((id, membership.get_node(&id)?))) else { return Ok(()) };
        let names = [Some(&member.name), member.replaces.as_ref()];
        let leaving: BTreeSet<_> = names.into_iter().flatten().flat_map(|name| ids_named(membership, name)).collect();
        if leaving.contains(&self.id) && membership.voter_ids().count() > 1 {
            return self.hand_over(None).await;
        }
        let voters = membership.voter_ids().filter(|voter| !leaving.contains(voter)).chain([id]).collect();
        self.check_majority(&voters)?;
        // Should a member of the old name come back one day, it is not to be replaced again.
        let settled = BTreeMap::from([(id, Member { replaces: None, ..member.clone() })]);
        let changes = vec![ChangeMembers::SetNodes(settled), ChangeMembers::ReplaceAllVoters(voters)];
        self.change_members(ChangeMembers::Batch(changes)).await?;
        tracing::info!(member = member.name, "a member has caught up, and has its vote");
        Ok(())
    }

    /// A member that is back with an empty disk starts again as a learner.
    fn new_disk(&self, membership: &Membership) -> Option<(String, ChangeMembers<u64, Member>)> {
        self.statuses().into_iter().find_map(|status| {
            let is_new = status.is_blank && !status.has_own_data && membership.get_node(&status.id).is_none();
            let old = Some(ids_named(membership, &status.name)).filter(|_| is_new)?;
            let member = membership.get_node(old.first()?)?.clone();
            let learners = membership.learner_ids().filter(|id| old.contains(id)).collect();
            let added = BTreeMap::from([(status.id, member)]);
            Some((
                status.name,
                ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(learners), ChangeMembers::AddNodes(added)]),
            ))
        })
    }

    fn metrics_as_leader(&self) -> Result<Metrics, String> {
        Some(self.metrics())
            .filter(|metrics| term_as_leader(metrics).is_some())
            .ok_or("there is no leader: try again".into())
    }

    fn ids_in_reach(&self) -> BTreeSet<u64> {
        self.statuses().iter().map(|status| status.id).collect()
    }

    fn check_majority(&self, voters: &BTreeSet<u64>) -> Outcome {
        match 2 * voters.intersection(&self.ids_in_reach()).count() > voters.len() {
            true => Ok(()),
            false => Err("no majority of the remaining members is in reach: the cluster would stop".into()),
        }
    }

    async fn change_members(&self, change: ChangeMembers<u64, Member>) -> Outcome {
        match timeout(CHANGE_PATIENCE, self.raft.change_membership(change, false)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.forward_to_leader().is_some() => Err("no majority is in reach: try again".into()),
            Ok(Err(error)) => Err(format!("the members cannot be changed now: {error}")),
            Err(_) => Err("no majority has confirmed the change yet: it may still take effect".into()),
        }
    }
}
