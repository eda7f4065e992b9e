//! Queues that expire, overflow and reject into each other, under crashes. No confirmed message may be lost on the way.

use std::collections::BTreeSet;

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::rig::{Rig, seed_count};

/// Each of the others dead-letters into the next. This last one has no limits, and no consumer before the end.
const LAST: u32 = 3;

fn declare(rig: &mut Rig, number: u32, random: &mut SmallRng) {
    let arguments = QueueArguments {
        message_ttl: random.random_ratio(1, 3).then(|| Span(random.random_range(0..3) * 400)),
        max_length: random.random_ratio(1, 2).then(|| random.random_range(0..4)),
        max_length_bytes: random.random_ratio(1, 4).then_some(7),
        max_priority: random.random_ratio(1, 3).then_some(9),
        delivery_limit: random.random_ratio(1, 2).then_some(1),
        single_active_consumer: Some(random.random_ratio(1, 4)),
        dead_letter_exchange: Some("".into()),
        dead_letter_routing_key: Some(format!("q{}", number + 1).into()),
        ..QueueArguments::default()
    };
    let terms = QueueTerms {
        durable: true,
        arguments: if number == LAST { QueueArguments::default() } else { arguments },
        ..QueueTerms::default()
    };
    assert!(rig.change_topology(TopologyRequest::DeclareQueue(format!("q{number}").into(), terms)).is_ok());
}

fn play(seed: u64) -> usize {
    let (mut rig, random) = (Rig::new(Settings::default()), &mut SmallRng::seed_from_u64(seed));
    for number in 0..=LAST {
        declare(&mut rig, number, random);
    }
    let (mut unconfirmed, mut owed, mut held) = (Vec::new(), BTreeSet::new(), Vec::<(Delivery, String)>::new());
    for step in 0..250 {
        let (link, queue) = (random.random_range(1..4), format!("q{}", random.random_range(0..LAST)));
        match random.random_range(0..24) {
            0..8 => {
                let group = ["a", "b"].get(random.random_range(0..3)).copied();
                rig.publish(rig.envelope(&queue, &step.to_string(), group, random.random_range(0..10)));
                unconfirmed.push(step.to_string());
            }
            8..13 if !held.is_empty() => {
                let (delivery, body) = held.swap_remove(random.random_range(0..held.len()));
                let outcome =
                    [Outcome::Accepted, Outcome::FAILED, Outcome::FAILED, Outcome::Rejected][random.random_range(0..4)];
                if outcome == Outcome::Accepted {
                    owed.remove(&body);
                }
                rig.settle(&delivery, outcome);
            }
            13 => rig.core.handle(
                rig.consumer,
                Command::Rollback(held.drain(..).filter_map(|(delivery, _)| delivery.tag).collect()),
            ),
            14 | 15 => rig.consume(link, &queue, random.random_range(0..6)),
            16 => rig.core.handle(rig.consumer, Command::Topology(Box::new(TopologyRequest::Cancel(LinkId(link))))),
            17 => rig.detach(link, if random.random() { Ending::Seen } else { Ending::Lost }),
            18 | 19 => rig.pass(random.random_range(0..500)),
            20 => {
                rig.crash();
                (unconfirmed, held) = Default::default();
            }
            _ => rig.commit(),
        }
        rig.dispatch();
        assert_eq!(rig.check_invariants(), Ok(()));
        for event in [rig.producer, rig.consumer].into_iter().flat_map(|client| rig.events_so_far(client)) {
            match event {
                Event::Confirmed { count, .. } => owed.extend(unconfirmed.drain(..count as usize)),
                Event::Deliver(delivery, envelope) => held.push((delivery, crate::rig::body(&envelope))),
                Event::Refused(_, refusal) => panic!("{refusal}"),
                _ => {}
            }
        }
    }
    rig.crash();
    let (mut left, mut dead) = (BTreeSet::new(), 0);
    for number in 0..=LAST {
        rig.consume(number + 1, &format!("q{number}"), u64::MAX);
    }
    // Lanes are handed out over some seconds.
    for _ in 0..300 {
        for (delivery, body) in rig.deliveries() {
            rig.settle(&delivery, Outcome::Accepted);
            dead += usize::from(delivery.link == LinkId(LAST + 1));
            assert!(left.insert(body), "a message has become two");
        }
        rig.pass(50);
    }
    assert_eq!(owed.difference(&left).next(), None);
    dead
}

#[test]
fn no_confirmed_message_is_lost_or_doubled_on_its_way_through_dead_letter_exchanges() {
    let dead: usize = (0..seed_count() / 5).inspect(|seed| println!("seed {seed}")).map(play).sum();
    assert!(dead > 0);
}
