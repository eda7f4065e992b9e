//! Consumers, selectors and operators act while long jobs are half done. The model's queues are too small for that.

use std::collections::HashMap;

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::rig::{Rig, body, with_queue};

const GROUPS: u32 = 3000;
const LINKS: u32 = 3;

struct World {
    rig: Rig,
    random: SmallRng,
    /// This is a durable subscription, whose lanes go by arrival, or else a queue.
    is_subscription: bool,
    sent: u32,
    /// The number of the last message that was accepted in each group.
    accepted: HashMap<u32, u32>,
    accepted_count: u32,
}

impl World {
    fn name(&self) -> &'static str {
        if self.is_subscription { "$subscription/s" } else { "q" }
    }

    fn attach(&mut self, link: u32, selector: Option<&str>, browse: bool, credit: u64) {
        let mut attach = Attach { browse, ..Attach::to(Source::Queue("q".into())) };
        if self.is_subscription {
            let name = SubscriptionName { scope: None, name: "s".into(), durable: true };
            attach = Attach { origin: Origin::Subscription { name, filter: "t".into(), shared: false }, ..attach };
        } else {
            attach.selector = selector.map(Name::new);
        }
        self.rig.attach(link, attach, credit);
    }

    fn send(&mut self, count: u32) {
        for number in self.sent..self.sent + count {
            let (to, group) = (if self.is_subscription { "topic://t" } else { "q" }, (number % GROUPS).to_string());
            self.rig.publish(self.rig.envelope(to, &number.to_string(), Some(&group), 4));
        }
        self.sent += count;
    }

    /// One turn, however much work that leaves. The consumers accept all that they get.
    fn turn(&mut self) {
        self.rig.commit();
        self.rig.pass(1);
        self.rig.dispatch();
        self.rig.events_so_far(self.rig.producer);
        for event in self.rig.events_so_far(self.rig.consumer) {
            let Event::Deliver(delivery, envelope) = event else { continue };
            self.rig.core.handle(self.rig.consumer, Command::Grant { byte_credit: delivery.byte_credit, window: 0 });
            if delivery.tag.is_some() {
                let number: u32 = body(&envelope).parse().expect("a number");
                let earlier = self.accepted.insert(number % GROUPS, number);
                assert_eq!(earlier, number.checked_sub(GROUPS), "{number} is out of its group's order");
                self.accepted_count += 1;
                self.rig.settle(&delivery, Outcome::Accepted);
            }
        }
    }

    fn step(&mut self) {
        let link = self.random.random_range(1..=LINKS);
        match self.random.random_range(0..10) {
            0 => self.send(GROUPS / 2),
            1 | 2 => {
                self.rig.detach(link, Ending::Seen);
                self.attach(link, None, false, 0);
                // The operator comes before the old consumer has given up its lanes.
                for _ in 0..20 {
                    let group = self.random.random_range(0..GROUPS).to_string();
                    let _ = self.rig.move_group(self.name(), &group);
                }
            }
            3 => self.attach(link, Some("29"), false, u64::MAX),
            4 if !self.is_subscription => self.attach(link, None, true, u64::MAX),
            5 => self.rig.credit(link, self.random.random_range(0..2 * u64::from(GROUPS))),
            6 => {
                let _ = self.rig.sweep(&mut Sweep::new(self.name(), SweepKind::Rebalance));
            }
            _ => self.turn(),
        }
    }
}

#[test]
fn order_and_invariants_hold_and_all_is_delivered_in_the_end() {
    for seed in 0..8 {
        let (rig, random) = (Rig::new(with_queue(QueueSettings::default())), SmallRng::seed_from_u64(seed));
        let is_subscription = seed % 2 == 0;
        let mut world = World { rig, random, is_subscription, sent: 0, accepted: HashMap::new(), accepted_count: 0 };
        // The first consumer comes to own every lane, and then they all have messages again.
        world.attach(1, None, false, GROUPS.into());
        world.send(GROUPS);
        while world.accepted_count < GROUPS {
            world.turn();
        }
        world.send(GROUPS);
        world.turn();
        for step in 0..60 {
            world.step();
            assert_eq!(world.rig.check_invariants(), Ok(()), "seed {seed}, step {step}");
        }
        for link in 1..=LINKS {
            world.rig.detach(link, Ending::Seen);
        }
        world.attach(1, None, false, u64::MAX);
        for _ in 0..500 {
            world.turn();
        }
        assert_eq!(world.accepted_count, world.sent, "seed {seed}");
    }
}
