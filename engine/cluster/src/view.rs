//! The cluster as the rest of the broker sees it.

use std::sync::Arc;

use lanemq_runtime::cluster::{self, Change, Later, Relay, Role, View};

use crate::Cluster;
use crate::probes::{Heard, Leader, Status};
use crate::types::Member;

impl Cluster {
    /// Why this node cannot serve, if it cannot.
    pub(crate) fn problem(&self) -> Option<String> {
        if !matches!(*self.leader.borrow(), Leader::Nobody { .. }) {
            return None;
        }
        let (own, statuses) = (self.status(), self.statuses());
        let voters: Vec<_> = own.seats.iter().filter(|(_, seat)| seat.has_vote).map(|(name, _)| name).collect();
        let here = || statuses.iter().filter(|status| voters.contains(&&status.name));
        let (present, blank) = (here().count(), here().filter(|status| status.is_blank).count());
        Some(match self.founders() {
            Err(problem) if own.has_own_data => problem,
            _ if self.leader_status().is_some() => "this node is not a member: add it with `lanemq cluster add`".into(),
            Err(problem) if own.is_blank => problem,
            _ if !own.is_blank && 2 * present <= voters.len() => {
                format!("only {present} of {} members are in reach, which is no majority", voters.len())
            }
            _ if !own.is_blank && 2 * (voters.len() - blank) <= voters.len() => format!(
                "{blank} of {} members have lost their disks, which waiting will not mend: see the manual's page on clusters",
                voters.len()
            ),
            _ if !self.older_voters().is_empty() => {
                "a member runs an older lanemq, and has to lead: if it does not catch up, upgrade it".into()
            }
            _ => "the members have no leader yet".into(),
        })
    }
}

impl cluster::Cluster for Cluster {
    fn relay(self: Arc<Self>, preamble: Vec<u8>) -> Later<Option<Relay>> {
        Box::pin(self.relay_to_leader(preamble))
    }

    fn view(&self) -> View {
        let (own, leader, mut heard) = (self.status(), self.leader_status(), self.heard.lock().clone());
        heard.insert(self.name.clone(), Heard { last: Some(own.clone()), error: None });
        let members = leader.as_ref().unwrap_or(&own).seats.iter().map(|(name, seat)| {
            let heard = heard.remove(name).unwrap_or_default();
            let applied = heard.last.as_ref().map(|status| status.applied.unwrap_or(0));
            let is_other_disk = |status: &Status| !seat.ids.contains(&status.id);
            let is_stranded = leader.is_some()
                && heard
                    .current()
                    .is_some_and(|status| is_other_disk(status) && (!status.is_blank || status.has_own_data));
            cluster::Member {
                name: name.clone(),
                address: self.peers.configured.get(name).unwrap_or(&seat.address).clone(),
                role: match &leader {
                    Some(leader) if leader.name == *name => Role::Leader,
                    _ if seat.has_vote && heard.current().is_none_or(|status| !is_other_disk(status)) => Role::Follower,
                    _ => Role::Learner,
                },
                reachable: heard.current().is_some(),
                serves: heard.current().is_some_and(|status| status.led_by.is_some()),
                lag: leader.as_ref().and_then(|leader| Some(leader.applied?.saturating_sub(applied?))),
                disk_low: heard.current().is_some_and(|status| status.is_disk_low),
                config_differs: heard.current().is_some_and(|status| status.fingerprint != own.fingerprint),
                version: heard.last.map(|status| status.version),
                error: heard
                    .error
                    .or(is_stranded
                        .then(|| "its disk is not the one that the cluster knows: empty its data_dir".into())),
            }
        });
        View {
            members: members.collect(),
            node: Some(self.name.clone()),
            problem: self.problem(),
            epoch: leader.as_ref().and_then(|leader| leader.epoch),
            leader: leader.map(|leader| leader.name),
        }
    }

    fn change(self: Arc<Self>, change: Change) -> Later<Result<(), String>> {
        Box::pin(async move {
            match change {
                Change::Add { name, address, replaces } => self.add(Member { name, address, replaces }).await,
                Change::Remove(name) => self.remove(&name).await,
                Change::HandOver(name) => self.hand_over(name.as_deref()).await,
            }
        })
    }
}
