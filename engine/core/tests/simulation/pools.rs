//! A pool of workers under default settings: how lanes are shared, and what a stalled worker is told.

use lanemq_core::view::{PageRequest, WaitingFor};
use lanemq_core::*;

use crate::rig::{Rig, bodies, with_queue};

fn backlog(groups: u32, each: u32) -> Rig {
    let mut rig = Rig::new(Settings::default());
    for group in (0..each).flat_map(|_| 0..groups) {
        rig.publish(rig.envelope("q", "m", Some(&format!("g{group}")), 4));
    }
    rig
}

fn reasons(rig: &mut Rig) -> Vec<Option<WaitingFor>> {
    let window = PageRequest { cursor: None, limit: 1000, search: String::new() };
    let page = rig.groups("q", window).expect("a queue");
    page.items.iter().map(|group| group.waiting_for).collect()
}

#[test]
fn a_lone_worker_has_its_full_credit_within_three_seconds() {
    let mut rig = backlog(1000, 1);
    rig.consume(1, "q", 1000);
    let at_first = rig.deliveries().len();
    assert!((1..50).contains(&at_first), "{at_first}");
    assert!(reasons(&mut rig).contains(&Some(WaitingFor::Handout)));
    let mut held = at_first;
    for _ in 0..30 {
        rig.pass(100);
        held += rig.deliveries().len();
    }
    assert_eq!(held, 1000);
}

#[test]
fn neither_an_urgent_lane_nor_an_idle_worker_waits_for_the_handout() {
    let mut rig = backlog(20, 1);
    rig.consume(1, "q", 1000);
    let [(first, _)] = &rig.deliveries()[..] else { panic!("one lane of 20 is its share") };
    rig.send("alarm", 9);
    let [(alarm, _)] = &rig.deliveries()[..] else { panic!("the alarm alone") };
    rig.settle(first, Outcome::Accepted);
    rig.settle(alarm, Outcome::Accepted);
    assert_eq!(bodies(&rig.deliveries()), "m");
}

#[test]
fn a_fast_worker_needs_few_round_trips_for_many_lanes() {
    let mut rig = backlog(1000, 1);
    rig.consume(1, "q", 1000);
    for _ in 0..20 {
        rig.deliveries().iter().for_each(|(delivery, _)| rig.settle(delivery, Outcome::Accepted));
    }
    assert_eq!(rig.stats().messages, 0);
}

#[test]
fn workers_that_start_a_moment_apart_share_the_lanes() {
    let (mut rig, mut done) = (backlog(40, 30), [0; 4]);
    let mut held = [const { std::collections::VecDeque::new() }; 4];
    for tick in 0..1200 {
        if tick % 30 == 0 && tick < 120 {
            rig.consume(tick / 30, "q", 10_000);
        }
        rig.deliveries().into_iter().for_each(|(delivery, _)| held[delivery.link.0 as usize].push_back(delivery));
        rig.pass(10);
        for (worker, delivery) in held.iter_mut().enumerate().filter_map(|(at, held)| Some((at, held.pop_front()?))) {
            rig.settle(&delivery, Outcome::Accepted);
            done[worker] += 1;
        }
    }
    assert!(done.iter().sum::<u32>() == 1200 && done.iter().all(|&count| count <= 480), "{done:?}");
}

#[test]
fn a_worker_that_waits_for_a_batch_is_noticed_once() {
    let mut rig = backlog(1, 5);
    rig.consume(1, "q", 5);
    assert_eq!(bodies(&rig.deliveries()), "m");
    assert_eq!(reasons(&mut rig), [Some(WaitingFor::Ack)]);
    for _ in 0..4 {
        rig.pass(5000);
    }
    assert_eq!(reasons(&mut rig), [Some(WaitingFor::Batch)]);
    assert!(matches!(rig.core.poll_notices()[..], [Notice::AwaitsBatch { .. }]));
}

#[test]
fn a_guessed_prefetch_shrinks_again_for_a_worker_that_is_only_slow() {
    let mut rig = backlog(1, 5000);
    let source = Attach::to(Source::Queue("q".into()));
    rig.attach(1, Attach { prefetch: 100, prefetch_grows: true, can_overtake: false, ..source }, u64::MAX);
    let mut held = rig.deliveries();
    for done in 0..20 {
        (0..3).for_each(|_| rig.pass(1000));
        rig.settle(&held[done].0, Outcome::Accepted);
        held.extend(rig.deliveries());
    }
    assert!((1000..1005).contains(&held.len()), "{}", held.len());
}

#[test]
fn other_lanes_need_no_commit_of_their_own_beside_one_that_is_stuck() {
    let mut rig = backlog(1, 1000);
    rig.consume(1, "q", 10);
    rig.deliveries();
    rig.send("alarm", 9);
    rig.deliveries();
    rig.send("other", 4);
    rig.commit();
    rig.pass(3000);
    rig.dispatch();
    assert!(matches!(rig.events_so_far(rig.consumer)[..], [Event::Deliver(..)]));
}

#[test]
fn a_crash_flags_what_was_held_and_little_of_a_backlog() {
    let mut rig = backlog(1, 3000);
    rig.consume(1, "q", 1);
    assert_eq!(rig.deliveries()[0].0.delivery_count, 0);
    rig.crash();
    rig.attach(1, Attach { browse: true, ..Attach::to(Source::Queue("q".into())) }, 5000);
    let counts: Vec<_> = rig.deliveries().iter().map(|(delivery, _)| delivery.delivery_count).collect();
    assert_eq!((counts.len(), counts[0]), (3000, 1));
    assert!(counts.iter().sum::<u32>() <= 32, "{counts:?}");
}

/// Each round takes 2 ms, and settles all that it delivers. Returns how often dispatch has had to wait for a commit.
fn work_rounds(rig: &mut Rig, rounds: u32) -> usize {
    let mut waits = 0;
    for _ in 0..rounds {
        rig.commit();
        rig.pass(2);
        rig.dispatch();
        waits += usize::from(rig.core.pending_records() == Some(Urgency::Awaited));
        for (delivery, _) in rig.deliveries() {
            rig.settle(&delivery, Outcome::Accepted);
        }
    }
    waits
}

fn deep_lanes_in_motion(prefetch: u32) -> Rig {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    for text in ["a", "b", "c", "d"].repeat(1000) {
        rig.send(text, 4);
    }
    rig.attach(1, Attach { prefetch, ..Attach::to(Source::Queue("q".into())) }, 100_000);
    work_rounds(&mut rig, 100);
    rig
}

#[test]
fn short_lanes_do_not_make_deep_ones_wait_for_commits() {
    let (mut rig, mut waits) = (deep_lanes_in_motion(100), 0);
    for burst in 0..40 {
        (0..4).for_each(|_| rig.publish(rig.envelope("q", "m", Some(&format!("burst{burst}")), 4)));
        waits += work_rounds(&mut rig, 5);
    }
    assert!(waits <= 8, "{waits}");
}

#[test]
fn a_crash_flags_a_bounded_part_of_the_lanes_that_get_no_turn() {
    let mut rig = deep_lanes_in_motion(4);
    for round in 0..50 {
        for (group, text) in (0..200).flat_map(|group| [(group, "first"), (group, "second")]) {
            rig.publish(rig.envelope("q", text, Some(&format!("{round}.{group}")), 1));
        }
        work_rounds(&mut rig, 5);
    }
    rig.crash();
    rig.attach(1, Attach { browse: true, ..Attach::to(Source::Queue("q".into())) }, 30_000);
    let all: Vec<_> =
        std::iter::repeat_with(|| rig.deliveries()).take_while(|some| !some.is_empty()).flatten().collect();
    let flagged = |text| all.iter().filter(|(delivery, body)| body == text && delivery.delivery_count > 0).count();
    assert!(all.len() > 20_000 && flagged("first") <= 8192, "{} of {}", flagged("first"), all.len());
    assert!(flagged("second") <= 200, "{}", flagged("second"));
}
