//! Describes the cluster for operators: its members, and why this node cannot serve.

use std::sync::Arc;

use lanemq_core::DEFAULT_NAMESPACE;
use lanemq_runtime::cluster::{Member, NamespacePlaces, Role, View};
use parking_lot::Mutex;

use crate::bootstrap::Bootstrap;
use crate::links::Links;
use crate::membership::Membership;
use crate::monitor::{Monitor, PeerState};
use crate::peers::Peers;
use crate::protocol::status::{MemberInfo, Status};

pub struct Inspector {
    peers: Arc<Peers>,
    monitor: Arc<Monitor>,
    links: Arc<Links>,
    /// A gateway has neither.
    member: Mutex<Option<(Arc<Bootstrap>, Arc<Membership>)>>,
}

impl Inspector {
    pub fn new(peers: Arc<Peers>, monitor: Arc<Monitor>, links: Arc<Links>) -> Self {
        Self { peers, monitor, links, member: Mutex::default() }
    }

    pub fn set_member(&self, member: Option<(Arc<Bootstrap>, Arc<Membership>)>) {
        *self.member.lock() = member;
    }

    pub fn membership(&self) -> Option<Arc<Membership>> {
        self.member.lock().as_ref().map(|(_, membership)| membership.clone())
    }

    /// Gives the leader's status, or else that of the copy which has come furthest.
    fn best_informed(&self) -> Option<Status> {
        let joined = self.monitor.statuses().into_iter().filter(|status| !status.is_blank);
        joined.max_by_key(|status| (status.epoch, status.applied))
    }

    /// It leaves `problem` empty.
    pub fn places(&self) -> NamespacePlaces {
        let name = self.peers.namespace().unwrap_or(DEFAULT_NAMESPACE).into();
        let mut places =
            NamespacePlaces { name, leader: None, replicas: Vec::new(), learners: Vec::new(), problem: None };
        let Some(status) = self.best_informed() else { return places };
        places.leader = status.epoch.map(|_| status.name);
        for (name, member) in status.members {
            if member.has_vote { &mut places.replicas } else { &mut places.learners }.push(name);
        }
        places
    }

    /// It leaves `namespaces` empty.
    pub fn view(&self) -> View {
        let own = self.monitor.own_status();
        let leader = self.monitor.leader_status();
        let mut states = self.monitor.peer_states();
        states.insert(own.name.clone(), PeerState { last_status: Some(own.clone()), error: None });
        let mut members = Vec::new();
        // A gateway's own list says nothing of votes.
        let joined = self.best_informed().filter(|_| self.monitor.is_gateway() || !self.monitor.is_of_default());
        for (name, info) in &leader.as_ref().or(joined.as_ref()).unwrap_or(&own).members {
            let state = states.remove(name).unwrap_or_default();
            members.push(self.describe_member(name, info, &state, &own, leader.as_ref()));
        }
        View {
            members,
            namespaces: Vec::new(),
            node: Some(own.name),
            problem: self.problem().or_else(|| leader.is_none().then(|| self.cause_of_no_leader(false))),
            epoch: leader.as_ref().and_then(|leader| leader.epoch),
            gateways: leader.as_ref().map(|leader| leader.gateways.clone()).unwrap_or_default(),
            leader: leader.map(|leader| leader.name),
        }
    }

    fn describe_member(
        &self,
        name: &str,
        info: &MemberInfo,
        state: &PeerState,
        own: &Status,
        leader: Option<&Status>,
    ) -> Member {
        let (current, standard) = (state.current_status(), if self.monitor.is_gateway() { leader } else { Some(own) });
        let has_other_disk = current.is_some_and(|status| !info.ids.contains(&status.id));
        let has_data = current.is_some_and(|status| !status.is_blank || status.has_own_data);
        let role = if leader.is_some_and(|leader| leader.name == name) {
            Role::Leader
        } else if info.has_vote && !has_other_disk {
            Role::Follower
        } else {
            Role::Learner
        };
        let error = if leader.is_some() && has_other_disk && has_data {
            Some("its disk is not the one that the cluster knows: empty its data_dir".into())
        } else {
            state.error.clone()
        };
        let lag = match (leader.and_then(|leader| leader.applied), &state.last_status) {
            (Some(leader_applied), Some(status)) => Some(leader_applied.saturating_sub(status.applied.unwrap_or(0))),
            _ => None,
        };
        Member {
            name: name.into(),
            address: self.peers.address_of(name, &info.address),
            role,
            reachable: current.is_some(),
            serves: current.is_some_and(|status| status.led_by.is_some()),
            lag,
            disk_low: current.is_some_and(|status| status.is_disk_low),
            config_differs: current
                .zip(standard)
                .is_some_and(|(status, other)| status.fingerprint != other.fingerprint),
            version: state.last_status.as_ref().map(|status| status.version.clone()),
            error,
        }
    }

    /// Says why this node cannot serve, if it cannot.
    pub fn problem(&self) -> Option<String> {
        match self.monitor.time_without_leader() {
            Some(_) => Some(self.cause_of_no_leader(self.monitor.leader_status().is_some())),
            None => self.links.problem(),
        }
    }

    fn cause_of_no_leader(&self, others_have_leader: bool) -> String {
        let own = self.monitor.own_status();
        let Some((bootstrap, membership)) = self.member.lock().clone() else {
            let is_alone = self.monitor.statuses().len() == 1;
            return if is_alone { "no member is in reach" } else { "no member that is in reach leads" }.into();
        };
        if let Some(joined) = self.best_informed().filter(|_| !self.monitor.is_of_default()) {
            return self.missing_majority(&joined).unwrap_or("its replicas have no leader yet".into());
        }
        match bootstrap.initial_members() {
            Err(problem) if own.has_own_data => return problem,
            _ if others_have_leader => {
                return "this node is not a member: add it with `lanemq cluster add`".into();
            }
            Err(problem) if own.is_blank => return problem,
            _ => {}
        }
        if !own.is_blank
            && let Some(problem) = self.missing_majority(&own)
        {
            return problem;
        }
        if !membership.older_voters().is_empty() {
            return "a member runs an older lanemq, and has to lead: if it does not catch up, upgrade it".into();
        }
        "the members have no leader yet".into()
    }

    fn missing_majority(&self, own: &Status) -> Option<String> {
        let voters = own.members.values().filter(|member| member.has_vote).count();
        let mut reachable_voters = self.monitor.statuses();
        reachable_voters.retain(|status| own.members.get(&status.name).is_some_and(|member| member.has_vote));
        let reachable = reachable_voters.len();
        let blank = reachable_voters.iter().filter(|status| status.is_blank).count();
        if 2 * reachable <= voters {
            Some(format!("only {reachable} of {voters} members are in reach, which is no majority"))
        } else if 2 * (voters - blank) <= voters {
            Some(format!(
                "{blank} of {voters} members have lost their disks, which waiting will not mend: see the manual's page on clusters"
            ))
        } else {
            None
        }
    }
}
