//! Several nodes and a leader that changes, with links that are late, lost and cut.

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
const STEPS: usize = 1500;

struct Cluster {
    rng: StdRng,
    now: Time,
    settings: Settings,
    nodes: Vec<Node>,
    leader: Leader,
    ledger: Ledger,
}

impl Cluster {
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
        Self { rng, now: START, settings, nodes, leader, ledger: Ledger::new(affinity) }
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
        match self.rng.random_range(0..5) {
            0 => self.fail_over(),
            1 => {
                self.leader.hand_over();
                self.fail_over();
            }
            2 => {
                self.nodes[chosen].restart(&mut self.ledger);
                self.fail_over();
            }
            // The leader may be lost before it has recorded this, and then the node resumes after all.
            3 => {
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

    /// Some of the batches that were in flight have reached a majority.
    fn fail_over(&mut self) {
        let disk = self.leader.crash(self.rng.random_range(0..4));
        for node in &mut self.nodes {
            node.receive(self.rng.random_range(0..6), &mut self.ledger);
            node.lose_link(&mut self.ledger, false);
        }
        self.leader = Leader::elect(disk, &self.settings, self.now);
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
    let mut cluster = Cluster::new(seed);
    let faults_one_in = [30, 100, 300][seed as usize % 3];
    for step in 0..STEPS {
        cluster.step(false);
        if cluster.rng.random_ratio(1, faults_one_in) {
            cluster.fault();
        }
        if step % 16 == 0 {
            cluster.leader.check_invariants();
        }
    }
    cluster.run_until("the end of all work", |cluster| {
        cluster.nodes.iter().all(Node::is_idle) && cluster.ledger.outstanding().is_none() && cluster.leader.is_drained()
    });
    cluster.nodes.iter_mut().for_each(|node| node.close_all(&mut cluster.ledger));
    cluster.run_until("the removal of all records of clients", |cluster| {
        !cluster.leader.disk().facts().any(|fact| matches!(fact, Fact::Progress(..) | Fact::Transient(..)))
    });
    cluster.leader.check_invariants();
    cluster.ledger.resumptions
}

#[test]
fn clients_of_surviving_nodes_go_on_and_nothing_is_lost_doubled_or_shared() {
    let outcomes: Vec<_> =
        (0..seed_count()).map(|seed| std::panic::catch_unwind(|| play(seed)).map_err(|_| seed)).collect();
    let failed: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.err()).collect();
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
    let resumptions: u64 = outcomes.iter().flatten().sum();
    assert!(resumptions > 10 * seed_count(), "only {resumptions} clients have resumed");
}
