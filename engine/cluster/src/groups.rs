//! The Raft groups of this node, one for each namespace, and the plan of where each should be.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lanemq_runtime::{Namespace, coarse_sleep};
use parking_lot::Mutex;

use crate::monitor::Monitor;
use crate::placement::{self, Places, Plan, Presence};
use crate::relay::Relays;
use crate::view::Inspector;

const PLAN_INTERVAL: Duration = Duration::from_millis(250);
/// After this long out of reach, a member's replicas are made anew on others.
const GONE_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Group {
    pub namespace: Namespace,
    pub monitor: Arc<Monitor>,
    pub relays: Arc<Relays>,
    pub inspector: Arc<Inspector>,
}

#[derive(Default)]
pub struct Groups {
    /// The default namespace goes without a name, and so comes first.
    by_name: Mutex<BTreeMap<Option<String>, Group>>,
    plan: Mutex<Plan>,
}

impl Groups {
    pub fn set(&self, name: Option<&str>, group: Option<Group>) {
        let (mut by_name, name) = (self.by_name.lock(), name.map(String::from));
        by_name.remove(&name);
        by_name.extend(group.map(|group| (name, group)));
    }

    pub fn get(&self, name: &Option<String>) -> Option<Group> {
        self.by_name.lock().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Group> {
        self.by_name.lock().values().cloned().collect()
    }

    pub fn planned_for(&self, namespace: &str) -> Option<Places> {
        self.plan.lock().get(namespace).cloned()
    }

    /// If no member had a copy of a namespace, the members would found it anew, and empty.
    pub fn check_can_spare(&self, leaving: &str) -> Result<(), String> {
        let all = self.all();
        let Some((default, others)) = all.split_first() else { return Ok(()) };
        let members = default.monitor.own_status().members;
        for group in others {
            let last_known = group.monitor.peer_states().into_values().filter_map(|state| state.last_status);
            let holders = last_known.chain([group.monitor.own_status()]).filter(|status| !status.is_blank);
            let holders: Vec<_> = holders.map(|status| status.name).collect();
            if !holders.is_empty() && holders.iter().all(|name| name == leaving || !members.contains_key(name)) {
                let name = group.namespace.name();
                return Err(format!(
                    "no other member has a copy of the namespace {name:?}: wait until one has, or take it out of the configuration"
                ));
            }
        }
        Ok(())
    }

    pub async fn keep_planning(self: Arc<Self>, default: Arc<Monitor>) {
        let mut seen_at = BTreeMap::new();
        loop {
            *self.plan.lock() = self.plan(&default, &mut seen_at).unwrap_or_default();
            coarse_sleep(PLAN_INTERVAL).await;
        }
    }

    fn plan(&self, default: &Monitor, seen_at: &mut BTreeMap<String, Instant>) -> Option<Plan> {
        // This node may be the one that is cut off, so the time without a leader counts against nobody.
        let Some(leader) = default.leader_status() else {
            seen_at.clear();
            return None;
        };
        let statuses = default.statuses();
        seen_at.retain(|name, _| leader.members.contains_key(name));
        let presence = |name: &String| {
            let seen_at = seen_at.entry(name.clone()).or_insert_with(Instant::now);
            if statuses.iter().any(|status| status.name == *name) {
                *seen_at = Instant::now();
                return Presence::InReach;
            }
            if seen_at.elapsed() < GONE_AFTER { Presence::Away } else { Presence::Gone }
        };
        let members: BTreeMap<_, _> = leader.members.keys().cloned().zip(leader.members.keys().map(presence)).collect();
        let places = |group: &Group| {
            let (seen, mut able) = (group.inspector.places(), group.monitor.statuses());
            able.retain(|status| !status.has_own_data && !status.lacks_users);
            let unable =
                members.keys().filter(|name| able.iter().all(|status| status.name != **name)).cloned().collect();
            (
                seen.name,
                Places {
                    replicas: seen.replicas.into_iter().chain(seen.learners).collect(),
                    leader: seen.leader,
                    unable,
                },
            )
        };
        let now = self.all().iter().filter(|group| !group.monitor.is_of_default()).map(places).collect();
        Some(placement::plan(&now, &members, &leader.name))
    }
}
