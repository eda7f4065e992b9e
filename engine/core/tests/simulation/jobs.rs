//! Work that grows with what is stored takes many short turns, with small batches.

use lanemq_core::*;

use crate::rig::{Rig, bodies, body, with_queue};
use crate::sessions::{offline_session, open, publish_numbers, retain_numbers, subscribe};

const MANY: u32 = 40_000;

/// Runs `begin` and then turns until all is still.
fn assert_takes_short_turns(rig: &mut Rig, begin: impl FnOnce(&mut Rig)) {
    let (start, mut before) = (rig.core.steps(), rig.core.steps());
    begin(rig);
    loop {
        rig.core.dispatch();
        let has_read = rig.disk.serve_backlogs(&mut rig.core);
        let batch = rig.core.take_batch();
        let (steps, records) = (rig.core.steps() - before, batch.records.len());
        assert!(steps < 16_000 && records < 16_000, "a turn of {steps} steps and {records} records");
        rig.disk.apply(batch);
        rig.core.committed();
        if !has_read && rig.core.next_deadline().is_none_or(|time| time > rig.now) {
            break;
        }
        before = rig.core.steps();
        rig.pass(0);
    }
    assert!(rig.core.steps() - start >= u64::from(MANY / 2), "there was no job");
    assert_eq!(rig.check_invariants(), Ok(()));
}

fn with_deep_session() -> Rig {
    let mut rig = Rig::new(Settings::default());
    offline_session(&mut rig, "device");
    publish_numbers(&mut rig, 0..MANY, |_| {});
    rig
}

fn with_deep_queue(change: impl Fn(&mut Envelope)) -> Rig {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    publish_numbers(&mut rig, 0..MANY, |envelope| {
        envelope.address = Address::Queue("q".into());
        change(envelope);
    });
    rig
}

#[test]
fn a_deep_session_ends() {
    let mut rig = with_deep_session();
    assert_takes_short_turns(&mut rig, |rig| rig.pass(60_000));
    assert_eq!((rig.disk.message_count(), rig.stats().memory.total()), (0, 0));
}

#[test]
fn a_job_waits_while_the_store_is_behind() {
    let mut rig = with_deep_session();
    rig.core.set_store_behind(true);
    rig.delete_session("device").unwrap();
    rig.commit();
    assert!(rig.disk.message_count() > MANY as usize / 2);
    assert!(rig.core.next_deadline().is_none_or(|time| time > rig.now) && !rig.core.can_serve_busy_clients());
    assert_takes_short_turns(&mut rig, |rig| rig.core.set_store_behind(false));
    assert_eq!(rig.disk.message_count(), 0);
}

#[test]
fn a_restart_finishes_the_end_of_a_session() {
    let mut rig = with_deep_session();
    rig.delete_session("device").unwrap();
    rig.commit();
    rig.crash();
    assert_takes_short_turns(&mut rig, |_| {});
    assert_eq!((rig.disk.message_count(), rig.stats().memory.total()), (0, 0));
}

#[test]
fn a_session_with_many_filters_ends() {
    let mut rig = Rig::new(Settings::default());
    let device = open(&mut rig, "device", 60_000, None);
    (0..MANY / 4).for_each(|number| subscribe(&mut rig, device, &format!("f/{number}")));
    rig.commit();
    assert_takes_short_turns(&mut rig, |rig| rig.delete_session("device").unwrap());
    assert_eq!(rig.stats().subscriptions, 0);
}

#[test]
fn many_messages_expire_together() {
    let mut rig = with_deep_queue(|envelope| envelope.expires_at = envelope.arrived_at + Span(10));
    assert_takes_short_turns(&mut rig, |rig| rig.pass(10));
    assert_eq!(rig.stats().expired, u64::from(MANY));
}

#[test]
fn many_messages_fall_due_together() {
    let mut rig = with_deep_queue(|envelope| envelope.extras_mut().due_at = envelope.arrived_at + Span(10));
    assert_takes_short_turns(&mut rig, |rig| rig.pass(10));
    assert_eq!(rig.queue("q").unwrap().ready, u64::from(MANY));
}

fn from_q() -> Attach {
    Attach::to(Source::Queue("q".into()))
}

#[test]
fn a_selector_looks_through_a_deep_queue() {
    for is_grouped in [false, true] {
        let mut rig = with_deep_queue(|envelope| {
            envelope.durable = false;
            envelope.group = is_grouped.then(|| body(envelope).into());
        });
        let last = (MANY - 1).to_string();
        assert_takes_short_turns(&mut rig, |rig| {
            rig.attach(1, Attach { selector: Some(last.as_str().into()), ..from_q() }, 1)
        });
        assert_eq!(bodies(&rig.deliveries()), last);
    }
}

#[test]
fn many_selectors_look_through_one_queue() {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    publish_numbers(&mut rig, 0..1000, |envelope| envelope.address = Address::Queue("q".into()));
    assert_takes_short_turns(&mut rig, |rig| {
        for link in 0..1000 {
            rig.attach(link, Attach { selector: Some("none".into()), ..from_q() }, 1);
        }
    });
}

#[test]
fn a_leaving_consumer_does_not_wait_for_the_records_of_another_queue() {
    let mut rig = Rig::new(with_queue(QueueSettings::default()));
    rig.consume(1, "q", 1000);
    publish_numbers(&mut rig, 0..1000, |envelope| {
        envelope.address = Address::Queue("q".into());
        (envelope.durable, envelope.group) = (false, Some(body(envelope).into()));
    });
    assert_eq!(rig.deliveries().len(), 1000);
    for _ in 0..10_000 {
        rig.publish(rig.envelope("other", "", None, 4));
    }
    rig.consume(2, "q", 1);
    rig.detach(1, Ending::Unseen);
    rig.dispatch();
    rig.pass(0);
    rig.dispatch();
    assert!(rig.events_so_far(rig.consumer).iter().any(|event| matches!(event, Event::Deliver(..))));
}

#[test]
fn a_browser_finds_the_order_of_a_deep_queue_while_it_is_consumed() {
    let mut rig = with_deep_queue(|envelope| envelope.group = Some(body(envelope)[..1].into()));
    rig.attach(1, Attach { browse: true, ..from_q() }, u64::MAX);
    let before = rig.core.steps();
    rig.dispatch();
    assert!(matches!(rig.events_so_far(rig.consumer)[..], [Event::Attached(..)]), "it did not pause");
    assert!(rig.core.steps() - before < 6000);

    rig.consume(2, "q", 5);
    let mut browsed = Vec::new();
    while browsed.last() != Some(&(MANY - 1)) {
        let deliveries = rig.deliveries();
        assert!(!deliveries.is_empty(), "it stopped after {:?}", browsed.last());
        for (delivery, body) in deliveries {
            match delivery.tag {
                Some(_) => rig.settle(&delivery, Outcome::Accepted),
                None => browsed.push(body.parse::<u32>().unwrap()),
            }
        }
    }
    assert!(browsed.is_sorted_by(|a, b| a < b) && browsed.len() >= MANY as usize - 5);
}

#[test]
fn a_consumer_with_many_lanes_leaves_and_its_urgent_lane_is_not_overtaken() {
    let mut rig = with_deep_queue(|envelope| envelope.group = Some(body(envelope).into()));
    rig.consume(1, "q", MANY.into());
    while rig.queue("q").unwrap().ready > 0 {
        for (delivery, _) in rig.deliveries() {
            rig.settle(&delivery, Outcome::Accepted);
        }
    }
    rig.publish(rig.envelope("q", "ordinary", Some("0"), 4));
    rig.publish(rig.envelope("q", "urgent", Some(&(MANY - 1).to_string()), 9));
    rig.commit();
    rig.consume(2, "q", 2);
    assert_takes_short_turns(&mut rig, |rig| rig.detach(1, Ending::Seen));
    assert_eq!(bodies(&rig.deliveries()), "urgent ordinary");
}

#[test]
fn many_retained_messages_expire_together() {
    let mut rig = Rig::new(Settings::default());
    publish_numbers(&mut rig, 0..MANY, |envelope| {
        envelope.address = Address::Topic(body(envelope).into());
        (envelope.retain, envelope.expires_at) = (true, envelope.arrived_at + Span(10));
    });
    assert_takes_short_turns(&mut rig, |rig| rig.pass(10));
    assert_eq!(rig.stats().retained, 0);
}

#[test]
fn a_filter_is_held_against_many_retained_topics() {
    let mut rig = Rig::new(Settings::default());
    retain_numbers(&mut rig, MANY);
    let device = open(&mut rig, "device", 0, None);
    assert_takes_short_turns(&mut rig, |rig| subscribe(rig, device, "r/+/nothing"));
}

fn with_many_sessions(count: u32) -> Rig {
    let mut rig = Rig::new(Settings::default());
    (0..count).for_each(|number| offline_session(&mut rig, &number.to_string()));
    rig.commit();
    rig
}

#[test]
fn a_message_reaches_many_sessions() {
    let mut rig = with_many_sessions(MANY);
    rig.publish(rig.envelope("topic://t", "x", None, 4));
    assert_takes_short_turns(&mut rig, |_| {});
    assert_eq!(rig.disk.message_count(), MANY as usize);
}

#[test]
fn a_wide_message_reaches_all_once_and_before_later_ones_whenever_the_broker_crashes() {
    const SESSIONS: u32 = 5000;
    for turns in 0..4 {
        let mut rig = with_many_sessions(SESSIONS);
        let last = open(&mut rig, &(SESSIONS - 1).to_string(), 60_000, None);
        subscribe(&mut rig, last, "own");
        rig.core.disconnect(last, Ending::Lost);
        let facts = rig.events(rig.producer).len() + rig.disk.fact_count();
        rig.publish(rig.envelope("topic://t", "wide", None, 4));
        rig.publish(rig.envelope("topic://own", "soon", None, 4));
        let late = open(&mut rig, "late", 60_000, None);
        subscribe(&mut rig, late, "t");
        (0..turns).for_each(|_| rig.core.dispatch());
        rig.commit();
        assert_eq!(rig.disk.message_count() < SESSIONS as usize, turns < 3);
        rig.crash();

        rig.publish(rig.envelope("topic://own", "later", None, 4));
        rig.events(rig.producer);
        rig.delete_session("late").unwrap();
        assert_eq!(rig.disk.message_count(), SESSIONS as usize + 2);
        rig.commit();
        assert_eq!(rig.disk.fact_count(), facts);
        let last = open(&mut rig, &(SESSIONS - 1).to_string(), 60_000, None);
        assert_eq!(bodies(&rig.deliveries_to(last)), "wide soon later");
    }
}
