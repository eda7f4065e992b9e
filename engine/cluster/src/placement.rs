//! Works out which members should hold and lead each namespace, moving as little as it can.
//!
//! Every node works out the same from the same state, and each namespace's leader carries out its own part.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

pub const REPLICAS: usize = 3;
/// Leading the default namespace weighs 1, so that it only breaks ties.
const LEADER_WEIGHT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    InReach,
    /// It keeps its replicas, because it may only be restarting.
    Away,
    Gone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Places {
    pub replicas: BTreeSet<String>,
    pub leader: Option<String>,
    /// These members cannot take a replica of it now, or the lead.
    pub unable: BTreeSet<String>,
}

pub type Plan = BTreeMap<String, Places>;

pub fn rank(namespace: &str, member: &str) -> u64 {
    xxh3_64(format!("{namespace}/{member}").as_bytes())
}

/// `now` has every namespace but the default. Its replicas include those that are still catching up.
pub fn plan(now: &Plan, members: &BTreeMap<String, Presence>, default_leader: &str) -> Plan {
    let mut planner = Planner { plan: now.clone(), members, replicas: BTreeMap::new(), leaders: BTreeMap::new() };
    planner.mend_replicas(now);
    // Without the whole picture, what looks uneven may not be.
    let is_calm = now.values().all(|places| places.leader.is_some())
        && members.values().all(|presence| *presence != Presence::Away);
    while is_calm && planner.move_replica() {}
    planner.mend_leaders(default_leader);
    while is_calm && members.keys().any(|member| planner.move_leader_from(member)) {}
    planner.plan
}

struct Planner<'a> {
    plan: Plan,
    members: &'a BTreeMap<String, Presence>,
    /// These two have the load of each member.
    replicas: BTreeMap<String, usize>,
    leaders: BTreeMap<String, usize>,
}

fn load(loads: &BTreeMap<String, usize>, member: &str) -> usize {
    loads.get(member).copied().unwrap_or(0)
}

fn shift(loads: &mut BTreeMap<String, usize>, from: Option<&str>, to: Option<&str>, weight: usize) {
    if let Some(load) = from.and_then(|from| loads.get_mut(from)) {
        *load -= weight;
    }
    if let Some(to) = to {
        *loads.entry(to.into()).or_default() += weight;
    }
}

fn in_reach(members: &BTreeMap<String, Presence>) -> impl Iterator<Item = &String> {
    members.iter().filter(|(_, presence)| **presence == Presence::InReach).map(|(name, _)| name)
}

impl Planner<'_> {
    fn mend_replicas(&mut self, now: &Plan) {
        let Self { plan, members, replicas: loads, .. } = self;
        let wanted = REPLICAS.min(members.len());
        for places in plan.values_mut() {
            places.replicas.retain(|member| members.get(member).is_some_and(|presence| *presence != Presence::Gone));
            places.replicas.iter().for_each(|member| shift(loads, None, Some(member), 1));
        }
        for (namespace, Places { replicas, leader, unable }) in plan {
            while replicas.len() > wanted
                && let Some(surplus) = replicas.iter().cloned().max_by_key(|member| {
                    (members[member] == Presence::Away, load(loads, member), leader.as_ref() != Some(member))
                })
            {
                replicas.remove(&surplus);
                shift(loads, Some(&surplus), None, 1);
            }
            while replicas.len() < wanted
                && let Some(added) = in_reach(members)
                    .filter(|member| !replicas.contains(*member) && !unable.contains(*member))
                    .min_by_key(|member| (load(loads, member), rank(namespace, member)))
            {
                replicas.insert(added.clone());
                shift(loads, None, Some(added), 1);
            }
            // With nobody to take its place, a member that is gone keeps it.
            for member in now[namespace].replicas.iter().filter(|member| members.contains_key(*member)) {
                if replicas.len() < wanted {
                    replicas.insert(member.clone());
                }
            }
        }
    }

    fn move_replica(&mut self) -> bool {
        let by_load = |member: &&String| load(&self.replicas, member);
        let (most, least) = (in_reach(self.members).max_by_key(by_load), in_reach(self.members).min_by_key(by_load));
        let Some((from, to)) = most.zip(least).filter(|(most, least)| by_load(most) > by_load(least) + 1) else {
            return false;
        };
        let movable = self.plan.values_mut().filter(|places| {
            places.replicas.contains(from) && !places.replicas.contains(to) && !places.unable.contains(to)
        });
        let Some(places) = movable.min_by_key(|places| places.leader.as_ref() == Some(from)) else { return false };
        places.replicas.remove(from);
        places.replicas.insert(to.clone());
        shift(&mut self.replicas, Some(from), Some(to), 1);
        true
    }

    fn mend_leaders(&mut self, default_leader: &str) {
        let Self { plan, members, leaders: loads, .. } = self;
        shift(loads, None, Some(default_leader), 1);
        for Places { replicas, leader, .. } in plan.values_mut() {
            leader.take_if(|leader| !replicas.contains(leader));
            shift(loads, None, leader.as_deref(), LEADER_WEIGHT);
        }
        for Places { replicas, leader, unable } in plan.values_mut().filter(|places| places.leader.is_none()) {
            let candidates = in_reach(members).filter(|member| replicas.contains(*member) && !unable.contains(*member));
            *leader = candidates.max_by_key(|member| Reverse(load(loads, member))).cloned();
            shift(loads, None, leader.as_deref(), LEADER_WEIGHT);
        }
    }

    /// A member with little to do may hold none of this one's namespaces, so the search goes through others.
    fn move_leader_from(&mut self, from: &String) -> bool {
        let mut reached_by: BTreeMap<&String, String> = BTreeMap::new();
        let mut waiting = VecDeque::from([from]);
        while let Some(member) = waiting.pop_front() {
            if load(&self.leaders, from) > load(&self.leaders, member) + LEADER_WEIGHT {
                shift(&mut self.leaders, Some(from), Some(member), LEADER_WEIGHT);
                let mut successor = Some(member.clone());
                while let Some(places) = successor.as_ref().and_then(|it| self.plan.get_mut(reached_by.get(it)?)) {
                    std::mem::swap(&mut places.leader, &mut successor);
                }
                return true;
            }
            for (namespace, places) in self.plan.iter().filter(|(_, places)| places.leader.as_ref() == Some(member)) {
                for next in in_reach(self.members)
                    .filter(|next| *next != from && places.replicas.contains(*next) && !places.unable.contains(*next))
                {
                    reached_by.entry(next).or_insert_with(|| {
                        waiting.push_back(next);
                        namespace.clone()
                    });
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn members(count: usize) -> BTreeMap<String, Presence> {
        (0..count).map(|number| (format!("m{number}"), Presence::InReach)).collect()
    }

    fn founded(namespaces: usize) -> Plan {
        let places = Places { replicas: ["m0".into()].into(), leader: Some("m0".into()), unable: BTreeSet::new() };
        (0..namespaces).map(|number| (format!("n{number}"), places.clone())).collect()
    }

    /// One namespace at a time takes one step, as its leader would, and then all is planned afresh.
    fn settle(now: &mut Plan, members: &BTreeMap<String, Presence>, random: &mut StdRng) {
        for _ in 0..30 * now.len() {
            let planned = plan(now, members, "m0");
            let unsettled = now.iter_mut().filter(|(name, places)| planned[*name] != **places).choose(random);
            let Some((name, places)) = unsettled else { return };
            let target = &planned[name];
            if !target.replicas.is_subset(&places.replicas) {
                places.replicas.extend(target.replicas.clone());
            } else if target.replicas != places.replicas && target.replicas.contains(places.leader.as_ref().unwrap()) {
                places.replicas.clone_from(&target.replicas);
            } else {
                places.leader.clone_from(&target.leader);
            }
        }
        panic!("it does not come to rest: {now:?}");
    }

    fn spread(members: &BTreeMap<String, Presence>, count: impl Fn(&String) -> usize) -> usize {
        members.keys().map(&count).max().unwrap() - members.keys().map(&count).min().unwrap()
    }

    #[test]
    fn replicas_and_leaders_come_to_rest_evenly_as_members_come_and_go() {
        for seed in 0..60 {
            let random = &mut StdRng::seed_from_u64(seed);
            let mut now = founded(random.random_range(1..16));
            for _ in 0..3 {
                let members = members(random.random_range(1..=9));
                settle(&mut now, &members, random);
                assert!(now.values().all(|places| places.replicas.len() == members.len().min(3)), "seed {seed}");
                let held = |member: &String| now.values().filter(|places| places.replicas.contains(member)).count();
                let led =
                    |member: &String| now.values().filter(|places| places.leader.as_ref() == Some(member)).count();
                assert!(spread(&members, held) <= 1 && spread(&members, led) <= 1, "seed {seed}: {now:?}");
            }
        }
    }

    #[test]
    fn a_member_that_cannot_take_a_namespace_is_passed_over() {
        let mut now = founded(3);
        now.values_mut().for_each(|places| places.unable = ["m3".into()].into());
        settle(&mut now, &members(4), &mut StdRng::seed_from_u64(1));
        assert!(now.values().all(|places| places.replicas.iter().eq(["m0", "m1", "m2"])));
    }

    #[test]
    fn a_member_keeps_its_replicas_while_it_is_away_and_when_nobody_can_take_them() {
        for (count, presence, keeps) in
            [(4, Presence::Away, true), (4, Presence::Gone, false), (3, Presence::Gone, true)]
        {
            let (mut now, mut members) = (founded(4), members(count));
            settle(&mut now, &members, &mut StdRng::seed_from_u64(1));
            members.insert("m1".into(), presence);
            let planned = plan(&now, &members, "m0");
            assert_eq!(planned.values().any(|places| places.replicas.contains("m1")), keeps);
            assert!(planned.values().all(|places| places.replicas.len() == 3));
        }
    }
}
