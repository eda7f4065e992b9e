//! Branches of distributed transactions among consumers of several ranks, with crashes between any two steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use lanemq_core::*;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use crate::rig::{Rig, body, with_queue};

const MESSAGES: usize = 40;

fn ask(rig: &mut Rig, client: ClientId, request: BranchRequest) -> Result<BranchReply, BranchError> {
    rig.core.handle(client, Command::Branch(Box::new(request)));
    let answer = rig
        .events(client)
        .into_iter()
        .find_map(|event| if let Event::Branch(answer) = event { Some(answer) } else { None });
    *answer.expect("every request is answered")
}

fn work(rig: &Rig, text: &str, settles: Vec<(Tag, Outcome)>) -> BranchWork {
    let transaction =
        Transaction { sends: vec![Arc::new(rig.envelope("out", text, None, 4))], settles, ..Transaction::default() };
    BranchWork { transaction, links: Vec::new(), failure: None, deadline: rig.now + Span(1000), may_be_replayed: true }
}

fn moved(rig: &mut Rig) -> Vec<String> {
    rig.consume(99, "out", u64::MAX);
    rig.deliveries().into_iter().filter(|(delivery, _)| delivery.link == LinkId(99)).map(|(_, body)| body).collect()
}

/// Workers move each message from `q` or `r` to `out`, with a branch for each.
#[derive(Default)]
struct Workers {
    links: Vec<u32>,
    held: Vec<(Delivery, String)>,
    /// A prepared branch has the delivery that its consumer gets back at a rollback, if that consumer is still there.
    prepared: BTreeMap<Name, Option<(Delivery, String)>>,
    committed: usize,
}

impl Workers {
    fn step(&mut self, rig: &mut Rig, rng: &mut SmallRng, number: u32) {
        let manager = rig.producer;
        match rng.random_range(0..40) {
            0 => {
                rig.crash();
                (self.links, self.held) = Default::default();
                self.prepared.values_mut().for_each(|held| *held = None);
                let listed = ask(rig, rig.producer, BranchRequest::Recover);
                assert_eq!(listed, Ok(BranchReply::InDoubt(self.prepared.keys().cloned().collect())));
            }
            1..4 if !self.links.is_empty() => {
                let link = self.links.swap_remove(rng.random_range(0..self.links.len()));
                rig.detach(link, Ending::Seen);
                self.held.retain(|(delivery, _)| delivery.link != LinkId(link));
                for held in self.prepared.values_mut() {
                    held.take_if(|(delivery, _)| delivery.link == LinkId(link));
                }
            }
            1..8 => {
                let rank = Rank { is_exclusive: rng.random_ratio(1, 4), priority: rng.random_range(-1..2) };
                let other_sources = vec![Source::Queue("r".into())];
                rig.attach(
                    number + 100,
                    Attach { rank, other_sources, ..Attach::to(Source::Queue("q".into())) },
                    u64::MAX,
                );
                self.links.push(number + 100);
            }
            8..24 if !self.held.is_empty() => {
                let (delivery, text) = self.held.swap_remove(rng.random_range(0..self.held.len()));
                let id = Name::from(number.to_string());
                let mut work = work(rig, &text, vec![(delivery.tag.expect("a tag"), Outcome::Accepted)]);
                work.may_be_replayed = false;
                assert_eq!(ask(rig, manager, BranchRequest::AddWork(id.clone(), work)), Ok(BranchReply::Done));
                assert_eq!(ask(rig, manager, BranchRequest::Prepare(id.clone())), Ok(BranchReply::Prepared));
                self.prepared.insert(id, Some((delivery, text)));
            }
            choice => {
                let Some(id) = self.prepared.keys().choose(rng).cloned() else { return };
                let held = self.prepared.remove(&id).flatten();
                let request = if choice % 4 == 0 {
                    self.held.extend(held);
                    BranchRequest::Rollback(id)
                } else {
                    self.committed += 1;
                    BranchRequest::Commit { id, is_one_phase: false }
                };
                assert_eq!(ask(rig, manager, request), Ok(BranchReply::Done));
            }
        }
    }
}

#[test]
fn each_message_moves_once_and_each_group_in_order() {
    for seed in 0..60 {
        let (mut rig, mut rng) = (Rig::new(with_queue(QueueSettings::default())), SmallRng::seed_from_u64(seed));
        for number in 0..MESSAGES {
            let (queue, group) = [("q", Some("a")), ("q", Some("b")), ("r", Some("c")), ("q", None)][number % 4];
            rig.publish(rig.envelope(queue, &format!("{}{number:02}", group.unwrap_or("-")), group, 4));
        }
        rig.commit();
        let mut workers = Workers::default();
        for number in 0.. {
            assert!(number < 5000, "seed {seed} has stalled");
            workers.step(&mut rig, &mut rng, number);
            let deliveries = rig.deliveries().into_iter();
            workers.held.extend(deliveries.filter(|(delivery, _)| workers.links.contains(&delivery.link.0)));
            if workers.committed == MESSAGES {
                break;
            }
        }
        let mut moved = moved(&mut rig);
        for group in ["a", "b", "c"] {
            assert!(moved.iter().filter(|text| text.starts_with(group)).is_sorted(), "seed {seed}: {moved:?}");
        }
        moved.sort();
        moved.dedup();
        assert_eq!((moved.len(), workers.held.len()), (MESSAGES, 0), "seed {seed}");
    }
}

#[test]
fn a_branch_that_is_replayed_after_its_commit_sends_nothing_again() {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    for text in ["first", "first", "other work with the same id"] {
        let (client, work) = (rig.producer, work(&rig, text, Vec::new()));
        assert_eq!(ask(&mut rig, client, BranchRequest::AddWork("x".into(), work)), Ok(BranchReply::Done));
        assert_eq!(ask(&mut rig, client, BranchRequest::Prepare("x".into())), Ok(BranchReply::Prepared));
        let commit = BranchRequest::Commit { id: "x".into(), is_one_phase: false };
        assert_eq!(ask(&mut rig, client, commit), Ok(BranchReply::Done));
        rig.crash();
    }
    assert_eq!(moved(&mut rig), ["first", "other work with the same id"]);
}

#[test]
fn a_prepared_branch_refuses_other_work_under_its_id() {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    let add = |rig: &mut Rig, text| {
        let work = work(rig, text, Vec::new());
        ask(rig, rig.producer, BranchRequest::AddWork("x".into(), work))
    };
    let client = rig.producer;
    assert_eq!(add(&mut rig, "first"), Ok(BranchReply::Done));
    assert_eq!(ask(&mut rig, client, BranchRequest::Prepare("x".into())), Ok(BranchReply::Prepared));
    assert_eq!(add(&mut rig, "first"), Ok(BranchReply::Done));
    assert!(matches!(add(&mut rig, "second"), Err(BranchError::OutOfTurn(_))));
    let commit = BranchRequest::Commit { id: "x".into(), is_one_phase: false };
    assert_eq!(ask(&mut rig, client, commit), Ok(BranchReply::Done));
    assert_eq!(moved(&mut rig), ["first"]);
}

#[test]
fn a_replayed_branch_that_only_received_commits_again() {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    rig.publish(rig.envelope("q", "once", None, 4));
    rig.consume(1, "q", 1);
    let tag = rig.deliveries()[0].0.tag.expect("a tag");
    // After a crash the adapter no longer knows the message that the replay acknowledges.
    for (settles, failure) in [(vec![(tag, Outcome::Accepted)], None), (Vec::new(), Some("it has gone".into()))] {
        let (client, mut work) = (rig.producer, work(&rig, "", settles));
        (work.transaction.sends, work.failure) = (Vec::new(), failure);
        assert_eq!(ask(&mut rig, client, BranchRequest::AddWork("x".into(), work)), Ok(BranchReply::Done));
        assert_eq!(ask(&mut rig, client, BranchRequest::Prepare("x".into())), Ok(BranchReply::Prepared));
        let commit = BranchRequest::Commit { id: "x".into(), is_one_phase: false };
        assert_eq!(ask(&mut rig, client, commit), Ok(BranchReply::Done));
        rig.crash();
    }
    rig.consume(1, "q", 1);
    assert!(rig.deliveries().is_empty());
}

#[test]
fn a_branch_that_has_lost_some_work_is_never_committed_in_part() {
    for times_out in [false, true] {
        let mut rig = Rig::new(with_queue(QueueSettings::default()));
        let (first, second) = (rig.core.connect(0), rig.producer);
        let (early, late) = (work(&rig, "early", Vec::new()), work(&rig, "late", Vec::new()));
        assert_eq!(ask(&mut rig, first, BranchRequest::AddWork("x".into(), early)), Ok(BranchReply::Done));
        if times_out {
            rig.pass(1000)
        } else {
            rig.core.disconnect(first, Ending::Lost)
        }
        assert_eq!(ask(&mut rig, second, BranchRequest::AddWork("x".into(), late)), Ok(BranchReply::Done));
        assert!(matches!(ask(&mut rig, second, BranchRequest::Prepare("x".into())), Err(BranchError::RolledBack(_))));
        rig.pass(600_000);
        assert_eq!(ask(&mut rig, second, BranchRequest::Rollback("x".into())), Err(BranchError::Unknown));
        assert!(moved(&mut rig).is_empty());
    }
}

#[test]
fn a_stored_subscription_with_dots_keeps_its_messages_and_hears_both_readings() {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    let subscription = |filter: &str| {
        let name = SubscriptionName { scope: None, name: "s".into(), durable: true };
        let origin = Origin::Subscription { name, filter: filter.into(), shared: false };
        Attach { origin, ..Attach::to(Source::Topic(filter.into())) }
    };
    rig.attach(1, subscription("prices.eu"), 0);
    rig.publish(rig.envelope("topic://prices.eu", "before", None, 4));
    rig.commit();
    rig.crash();
    rig.attach(1, subscription("prices/eu"), 10);
    rig.publish(rig.envelope("topic://prices/eu", "amqp", None, 4));
    rig.publish(rig.envelope("topic://prices.eu", "mqtt", None, 4));
    let events = rig.events(rig.consumer);
    let bodies = events
        .iter()
        .filter_map(|event| if let Event::Deliver(_, envelope) = event { Some(body(envelope)) } else { None });
    assert_eq!(bodies.collect::<Vec<_>>(), ["before", "amqp", "mqtt"]);
}
