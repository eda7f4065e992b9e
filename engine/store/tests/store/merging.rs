//! Merging the batches of a cluster's log.

use std::sync::Arc;

use lanemq_core::*;
use lanemq_store::codec::batch;
use lanemq_store::codec::merge::merge;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::{commit, enqueue, open};

fn encoded(records: Vec<Record>) -> Vec<u8> {
    let mut bytes = Vec::new();
    batch::put(&mut bytes, &Batch { records });
    bytes
}

fn number(queue: u64, group: &str, number: u64) -> Record {
    Record::Number(LaneNumber { queue: QueueId(queue), group: group.into(), number, as_of: Seq(number) })
}

#[test]
fn what_has_come_and_gone_is_left_out_unless_it_is_the_source_of_a_copy() {
    let Record::Enqueue(first, shared) = enqueue(2, 9) else { unreachable!() };
    let same = |seq| Record::Enqueue(Placement { seq: Seq(seq), ..first.clone() }, shared.clone());
    let copy = Record::Enqueue(Placement { seq: Seq(6), ..first.clone() }, Enqueued::Copy(Seq(5), Change::None));
    let remove = |seq| Record::Remove(Seq(seq));
    let merged = merge(&[
        encoded(vec![same(2), same(3), same(4), enqueue(5, 1)]),
        encoded(vec![Record::Dispatchable(Seq(2)), copy.clone(), remove(1), remove(2), remove(5)]),
    ]);
    let records = merged.unwrap().records;
    assert_eq!(records, [same(3), same(4), enqueue(5, 1), copy, remove(1), remove(5)]);
    let [Record::Enqueue(_, Enqueued::Envelope(a)), Record::Enqueue(_, Enqueued::Envelope(b)), ..] = &records[..]
    else {
        unreachable!()
    };
    assert!(Arc::ptr_eq(a, b), "a message for several queues is stored once");
}

#[test]
fn only_the_last_number_of_each_lane_stays() {
    let merged = merge(&[
        encoded(vec![number(1, "a", 1), number(2, "a", 7), number(1, "b", 3)]),
        encoded(vec![number(1, "a", 2), number(1, "b", 0)]),
    ]);
    assert_eq!(merged.unwrap().records, [number(1, "a", 2), number(2, "a", 7), number(1, "b", 0)]);
}

#[test]
fn removals_and_a_fan_out_weigh_far_more_than_their_bytes_and_a_steady_flow_does_not() {
    let Record::Enqueue(_, shared) = enqueue(1, 100) else { unreachable!() };
    let copy = |seq| Record::Enqueue(Placement { seq: Seq(seq), ..Placement::default() }, shared.clone());
    assert!(batch::weight(&encoded((1..=1000).map(copy).collect())).unwrap() > 1000 * size_of::<Record>());
    let removals = encoded((1..=1000).map(|seq| Record::Remove(Seq(seq))).collect());
    assert!(batch::weight(&removals).unwrap() > 1000 * size_of::<Record>());
    assert!(batch::weight(&encoded(vec![Record::Remove(Seq(1)); 10])).unwrap() > 10 * size_of::<Record>());
    let flow = encoded((2..=1000).flat_map(|seq| [enqueue(seq, 250), Record::Remove(Seq(seq - 1))]).collect());
    assert_eq!(batch::weight(&flow), Ok(flow.len()));
}

fn random_placement(rng: &mut SmallRng, seq: u64) -> Placement {
    Placement {
        seq: Seq(seq),
        queue: QueueId(rng.random_range(0..300)),
        group: rng.random_bool(0.5).then(|| "g".repeat(rng.random_range(1..200)).into()),
        expires_at: if rng.random() { Time::NEVER } else { Time(seq << 20) },
        due_at: if rng.random() { Time::ZERO } else { Time(seq << 10) },
        returns_to: rng.random_bool(0.5).then_some(Seq(seq - 1)),
        subscription_ids: rng.random_bool(0.5).then(|| Arc::new(vec![1, 500])),
        retain: rng.random(),
        closes_group: rng.random(),
        is_dispatchable: rng.random(),
        ..Placement::default()
    }
}

#[test]
fn a_store_ends_the_same_whether_its_batches_were_merged_or_not() {
    for seed in 0..8 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let scratch = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [mut singly, mut merged] = scratch.each_ref().map(|each| open(each.path()).0);
        let (mut live, mut last_seq, mut held) = (Vec::new(), 0, Vec::new());
        for left in (0..30).rev() {
            let mut records = Vec::new();
            for _ in 0..rng.random_range(1..20) {
                let some = rng.random_range(0..live.len().max(1));
                records.push(match (rng.random_range(0..8), live.get(some).copied()) {
                    (0, _) => number(rng.random_range(1..3), ["a", "b"][some % 2], rng.random_range(0..4)),
                    (1, Some(seq)) => Record::Dispatchable(seq),
                    (2..=4, Some(_)) => Record::Remove(live.swap_remove(some)),
                    (kind, source) => {
                        last_seq += rng.random_range(1..3);
                        live.push(Seq(last_seq));
                        let mut envelope = super::envelope(last_seq.to_string().into_bytes());
                        let user = rng.random_bool(0.5).then(|| "ann".into());
                        envelope.sender = Arc::new(Sender { user, ..Sender::default() });
                        let enqueued = match source.filter(|_| kind == 5) {
                            Some(source) => Enqueued::Copy(source, Change::None),
                            None => Enqueued::Envelope(Arc::new(envelope)),
                        };
                        Record::Enqueue(random_placement(rng, last_seq), enqueued)
                    }
                });
            }
            held.push(encoded(records.clone()));
            commit(&mut singly, records);
            if left == 0 || rng.random_bool(0.2) {
                merged.commit(&merge(&std::mem::take(&mut held)).unwrap()).unwrap();
            }
        }
        drop((singly, merged));
        let [expected, found] = scratch.each_ref().map(|each| {
            let (store, contents) = open(each.path());
            let mut reader = store.reader(1 << 20);
            (live.iter().map(|&seq| reader.read(seq).unwrap().unwrap()).collect::<Vec<_>>(), contents)
        });
        assert_eq!(expected.1.placements.len(), live.len());
        assert_eq!(expected, found, "seed {seed}");
    }
}
