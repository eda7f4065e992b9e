//! How a cluster begins: when all configured members are there and blank, one of them founds it.
//! A node that has lost its disk meets members that are not blank, and so never founds a second.

use std::collections::BTreeMap;

use openraft::ChangeMembers;

use crate::Cluster;
use crate::probes::Status;
use crate::types::Member;

impl Cluster {
    /// The founder starts as the only voter. The others get its data, and then their votes.
    pub(crate) async fn found_if_due(&self) {
        let Ok(statuses) = self.founders() else { return };
        let founder = statuses.iter().min_by_key(|status| (!status.has_own_data, &status.name));
        if founder.is_none_or(|founder| founder.id != self.id) {
            return;
        }
        let member =
            |name: &String| Member { name: name.clone(), address: self.peers.configured[name].clone(), replaces: None };
        tracing::info!(with_data = self.had_data, "founding the cluster");
        let _ = self.raft.initialize(BTreeMap::from([(self.id, member(&self.name))])).await;
    }

    /// The status of each configured member, or why no cluster can be founded from them.
    pub(crate) fn founders(&self) -> Result<Vec<Status>, String> {
        let (statuses, names) = (self.statuses(), self.peers.configured.keys());
        if statuses.iter().any(|status| !status.is_blank) {
            return Err(match self.had_data {
                true => {
                    "this node has data of its own, and the cluster exists: empty its data_dir to let it join".into()
                }
                false => "this node is blank, and waits for the cluster's leader".into(),
            });
        }
        if let Some(name) = names.clone().find(|name| statuses.iter().all(|status| status.name != **name)) {
            return Err(format!("a new cluster needs all of its members, and {name:?} is out of reach"));
        }
        if let Some(other) = statuses.iter().find(|status| status.seats.keys().ne(names.clone())) {
            return Err(format!("{:?} lists other members: give all the same [[cluster.members]]", other.name));
        }
        match &statuses.iter().filter(|status| status.has_own_data).collect::<Vec<_>>()[..] {
            [one, other, ..] => Err(format!(
                "{:?} and {:?} both have data, and only one can seed a cluster: empty the other's data_dir",
                one.name, other.name
            )),
            _ => Ok(statuses),
        }
    }

    /// Joining would replace its data with the cluster's.
    pub(crate) fn guards_own_data(&self) -> bool {
        self.had_data && self.metrics().membership_config.log_id().is_none()
    }

    /// The second step of founding, which a restart may have come before.
    pub(crate) fn founding_learners(&self) -> Option<ChangeMembers<u64, Member>> {
        let is_first = self.metrics().membership_config.log_id().is_some_and(|id| id.index == 0);
        let statuses = if is_first { self.statuses() } else { return None };
        let others = self.peers.configured.iter().filter(|(name, _)| **name != self.name).map(|(name, address)| {
            let status = statuses.iter().find(|status| status.name == *name && status.is_blank)?;
            Some((status.id, Member { name: name.clone(), address: address.clone(), replaces: None }))
        });
        others.collect::<Option<BTreeMap<_, _>>>().filter(|others| !others.is_empty()).map(ChangeMembers::AddNodes)
    }

    /// Until a second member has a vote, what the founder acknowledged would be on one disk only.
    pub(crate) fn has_founded(&self) -> bool {
        let membership = self.metrics().membership_config;
        let is_first = membership.log_id().is_some_and(|id| id.index == 0);
        let awaits_others = if is_first { self.peers.configured.len() } else { membership.nodes().count() } > 1;
        membership.voter_ids().count() > 1 || !awaits_others
    }
}
