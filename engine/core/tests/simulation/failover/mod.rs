//! Several nodes, and several shards whose leaders change, with links that are late, lost and cut.

mod apps;
mod leader;
mod ledger;
mod node;

use lanemq_core::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::disk::Disk;
use crate::rig::{START, seed_count, with_queue};
use leader::Leader;
use ledger::Ledger;
use node::Node;

const NODES: usize = 3;
const SHARDS: usize = 2;
const STEPS: usize = 1500;

/// Stands for one namespace. Each node has clients in it, and a link of its own to its leader.
struct Shard {
    leading_node: usize,
    rng: StdRng,
    now: Time,
    settings: Settings,
    nodes: Vec<Node>,
    leader: Leader,
    ledger: Ledger,
}

impl Shard {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let affinity = if rng.random() { Affinity::Sticky } else { Affinity::Balanced };
        let group_in_flight = if rng.random() { GroupInFlight::Auto } else { GroupInFlight::Credit };
        let (max_deliveries, retry_delay) = (u32::MAX, Span(5));
        // With a short queue, publishes wait for space across a failover.
        let max_messages = if rng.random_ratio(1, 3) { 12 } else { u64::MAX };
        let queue = QueueSettings {
            affinity,
            group_in_flight,
            max_deliveries,
            retry_delay,
            max_messages,
            ..Default::default()
        };
        let settings = with_queue(queue);
        let leader = Leader::elect(Disk::default(), &settings, START);
        let nodes = (0..NODES).map(Node::new).collect();
        Self {
            leading_node: rng.random_range(0..NODES),
            rng,
            now: START,
            settings,
            nodes,
            leader,
            ledger: Ledger::new(affinity),
        }
    }

    fn step(&mut self, is_ending: bool) {
        let Self { rng, now, nodes, leader, ledger, .. } = self;
        let node = &mut nodes[rng.random_range(0..NODES)];
        match rng.random_range(0..10) {
            0..3 => node.run_an_app(rng, *now, ledger, is_ending),
            3..5 => leader.receive(node, rng.random_range(1..6)),
            5..7 => node.receive(rng.random_range(1..6), ledger),
            7 => leader.commit_oldest(),
            8 => leader.begin_commit(),
            _ => *now = *now + Span(1),
        }
        leader.turn(*now, nodes);
    }

    fn fault(&mut self) {
        let chosen = self.rng.random_range(0..NODES);
        match self.rng.random_range(0..4) {
            0 => self.fail_over(),
            1 if self.rng.random() => self.hand_over(),
            1 => {
                self.leader.hand_over();
                self.fail_over();
            }
            // The leader may be lost before it has recorded this, and then the node resumes after all.
            2 => {
                self.leader.lose(chosen);
                self.nodes[chosen].lose_link(&mut self.ledger, true);
            }
            _ => {
                self.fail_over();
                self.nodes[chosen].be_late(&mut self.ledger);
                self.leader.stop_waiting_for(chosen, self.now);
            }
        }
    }

    fn lose_node(&mut self, node: usize) {
        self.nodes[node].restart(&mut self.ledger);
        if self.leading_node == node { self.fail_over() } else { self.leader.lose(node) }
    }

    /// Some of the batches that were in flight have reached a majority.
    fn fail_over(&mut self) {
        self.ledger.crashes += 1;
        let disk = self.leader.crash(self.rng.random_range(0..4));
        self.elect(disk);
    }

    fn hand_over(&mut self) {
        self.leader.hand_over();
        let disk = self.leader.crash(usize::MAX);
        self.elect(disk);
    }

    fn elect(&mut self, disk: Disk) {
        for node in &mut self.nodes {
            node.receive(self.rng.random_range(0..6), &mut self.ledger);
            node.lose_link(&mut self.ledger, false);
        }
        self.leader = Leader::elect(disk, &self.settings, self.now);
        self.leading_node = self.rng.random_range(0..NODES);
    }

    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..400 {
            if is_done(self) {
                return;
            }
            (0..100).for_each(|_| self.step(true));
            self.now = self.now + Span(5);
        }
        panic!("{what} has not come about: {}", self.ledger.outstanding().unwrap_or_default());
    }
}

fn play(seed: u64) -> u64 {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut shards = [(); SHARDS].map(|()| Shard::new(rng.random()));
    let faults_one_in = [30, 100, 300][seed as usize % 3];
    for step in 0..STEPS {
        let lost_node = rng.random_ratio(1, 3 * faults_one_in).then(|| rng.random_range(0..NODES));
        for shard in &mut shards {
            shard.step(false);
            lost_node.into_iter().for_each(|node| shard.lose_node(node));
            if rng.random_ratio(1, faults_one_in) {
                shard.fault();
            }
            if step % 16 == 0 {
                shard.leader.check_invariants();
            }
        }
    }
    shards.into_iter().map(finish).sum()
}

/// Returns how many clients have resumed.
fn finish(mut shard: Shard) -> u64 {
    shard.run_until("the end of all work", |shard| {
        shard.nodes.iter().all(Node::is_idle) && shard.ledger.outstanding().is_none() && shard.leader.is_drained()
    });
    shard.nodes.iter_mut().for_each(|node| node.close_all(&mut shard.ledger));
    shard.run_until("the removal of all records of clients", |shard| {
        !shard.leader.disk().facts().any(|fact| matches!(fact, Fact::Progress(..) | Fact::Transient(..)))
    });
    shard.leader.check_invariants();
    shard.ledger.resumptions
}

#[test]
fn clients_of_surviving_nodes_go_on_and_nothing_is_lost_doubled_or_shared() {
    // In the last seed, two consumers claim one message, each from another leader.
    let outcomes: Vec<_> =
        (0..seed_count()).chain([1770]).map(|seed| std::panic::catch_unwind(|| play(seed)).map_err(|_| seed)).collect();
    let failed: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.err()).collect();
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
    let resumptions: u64 = outcomes.iter().flatten().sum();
    assert!(resumptions > 10 * seed_count(), "only {resumptions} clients have resumed");
}

#[test]
fn a_subscriber_that_stores_nothing_misses_no_durable_message_at_a_handover() {
    let mut checked = 0;
    for seed in 0..seed_count() / 2 {
        let mut shard = Shard::new(seed);
        for _ in 0..STEPS {
            shard.step(false);
            if shard.rng.random_ratio(1, 60) {
                shard.leader.check_invariants();
                shard.hand_over();
            }
        }
        checked += shard.ledger.checked_for_gaps;
        finish(shard);
    }
    assert!(checked > 10 * seed_count(), "only {checked} messages were checked");
}
