//! What an operator does must keep the rules too: order, one owner, and all of it across a crash.

use lanemq_core::*;

use crate::rig::{Rig, bodies, with_queue, with_window};

fn rig_with(texts: &[&str]) -> Rig {
    let mut rig = Rig::new(Settings { queues: Vec::new(), ..with_queue(with_window()) });
    texts.iter().for_each(|text| rig.send(text, 4));
    rig.commit();
    rig
}

fn sweep(rig: &mut Rig, kind: SweepKind, mut between_slices: impl FnMut(&mut Rig)) -> u64 {
    let mut sweep = Sweep::new("q", kind);
    while !rig.sweep(&mut sweep).expect("the sweep is allowed") {
        between_slices(rig);
    }
    rig.commit();
    sweep.count
}

#[test]
fn a_pause_and_a_parked_lane_outlast_a_crash() {
    let mut rig = rig_with(&["a1", "b1", "a2"]);
    rig.set_paused("q", true).unwrap();
    rig.park("q", "a").unwrap();
    rig.commit();
    rig.crash();
    rig.consume(1, "q", 10);
    assert_eq!(bodies(&rig.deliveries()), "");
    rig.set_paused("q", false).unwrap();
    assert_eq!(bodies(&rig.deliveries()), "b1");
    rig.resume("q", "a").unwrap();
    assert_eq!(bodies(&rig.deliveries()), "a1 a2");
}

#[test]
fn a_moved_lane_waits_until_its_old_owner_has_settled() {
    let mut rig = rig_with(&["a1"]);
    rig.consume(1, "q", 10);
    let held = rig.deliveries();
    rig.consume(2, "q", 10);
    rig.move_group("q", "a").unwrap();
    rig.send("a2", 9);
    assert_eq!(bodies(&rig.deliveries()), "");
    rig.settle(&held[0].0, Outcome::RELEASED);
    let moved = rig.deliveries();
    assert_eq!(bodies(&moved), "a1 a2");
    assert!(moved[0].0.first_for_owner && moved.iter().all(|(delivery, _)| delivery.link == LinkId(2)));
}

#[test]
fn a_rebalance_moves_half_of_the_lanes() {
    let texts = ["a", "b", "c", "d", "e", "f"];
    let mut rig = rig_with(&texts);
    rig.consume(1, "q", 100);
    let held = rig.deliveries();
    rig.consume(2, "q", 100);
    assert_eq!(sweep(&mut rig, SweepKind::Rebalance, |_| {}), 3);
    held.iter().for_each(|(delivery, _)| rig.settle(delivery, Outcome::Accepted));
    texts.iter().for_each(|text| rig.send(text, 4));
    assert_eq!(rig.deliveries().iter().filter(|(delivery, _)| delivery.link == LinkId(2)).count(), 3);
}

#[test]
fn a_purge_in_slices_leaves_what_is_in_flight_and_what_comes_meanwhile() {
    let mut rig = rig_with(&["a", "b", "c"].repeat(10_000));
    rig.consume(1, "q", 1);
    assert_eq!(bodies(&rig.deliveries()), "a");
    let mut latecomers = 0;
    let purged = sweep(&mut rig, SweepKind::Purge, |rig| {
        rig.send("c", 4);
        latecomers += 1;
    });
    assert!(purged == 29_999 && latecomers > 0);
    rig.crash();
    assert_eq!(rig.queue("q").unwrap().ready, 1 + latecomers);
}

#[test]
fn a_dead_lettered_lane_keeps_its_order_and_a_deleted_queue_leaves_nothing() {
    let mut rig = rig_with(&["a1", "b1", "a2", "a3"]);
    assert_eq!(sweep(&mut rig, SweepKind::DeadLetter("a".into()), |_| {}), 3);
    assert_eq!(sweep(&mut rig, SweepKind::Delete, |_| {}), 1);
    rig.crash();
    assert!(rig.queue("q").is_err() && rig.disk.message_count() == 3);
    rig.consume(1, "q.dlq", 10);
    assert_eq!(bodies(&rig.deliveries()), "a1 a2 a3");
}

fn parking_rig(texts: &[&str]) -> Rig {
    let mut rig = Rig::new(with_queue(QueueSettings { on_dead_letter: OnDeadLetter::Park, ..with_window() }));
    texts.iter().for_each(|text| rig.send(text, 4));
    rig.consume(1, "q", texts.len() as u64);
    rig
}

#[test]
fn replayed_dead_letters_return_to_their_own_places() {
    let mut rig = parking_rig(&["a1", "a2", "a3", "a4", "a5"]);
    for (rejected, crashes) in [([3, 1, 4], false), ([2, 3, 0], true), ([4, 0, 1], true)] {
        let held = rig.deliveries();
        assert_eq!(bodies(&held), "a1 a2 a3 a4 a5");
        rejected.iter().for_each(|&index| rig.settle(&held[index].0, Outcome::Rejected));
        rig.detach(1, Ending::Seen);
        assert_eq!(rig.replay("q", "a"), Ok(3));
        rig.commit();
        if crashes {
            rig.crash();
        }
        rig.consume(1, "q", 5);
    }
    assert_eq!(bodies(&rig.deliveries()), "a1 a2 a3 a4 a5");
}

#[test]
fn a_browser_sees_a_replayed_dead_letter_in_a_long_lane() {
    let mut rig = parking_rig(&[&["a0"][..], &["a"; 2000]].concat());
    rig.consume(1, "q", 1);
    let (first, _) = rig.deliveries().remove(0);
    rig.settle(&first, Outcome::Rejected);
    rig.replay("q", "a").unwrap();
    rig.attach(2, Attach { browse: true, selector: Some("a0".into()), ..Attach::to(Source::Queue("q".into())) }, 10);
    assert_eq!(bodies(&rig.deliveries()), "a0");
}
