//! What one batch of records may hold, whatever clients and the clock do.

use lanemq_core::*;

use crate::rig::{Rig, bodies, body, with_queue};

const MIB: u64 = 1 << 20;

/// Forty stored messages of 1 MiB whose time has just come, and which are only on disk.
fn overdue(set_time: impl Fn(&mut Envelope, Time)) -> Rig {
    let mut rig = Rig::new(with_queue(QueueSettings { dead_letter_expired: true, ..QueueSettings::default() }));
    for _ in 0..40 {
        let mut envelope = rig.envelope("q", &"x".repeat(MIB as usize), Some("g"), 4);
        set_time(&mut envelope, rig.now + Span(100));
        rig.publish(envelope);
    }
    rig.commit();
    rig.crash();
    rig.pass(100);
    rig
}

fn commit_in_portions(rig: &mut Rig) {
    for _ in 0..5 {
        rig.dispatch();
        assert!((8 * MIB..10 * MIB).contains(&rig.core.uncommitted_bytes()));
        assert!(rig.core.next_deadline().is_none_or(|time| time > rig.now), "it would spin");
        rig.commit();
        rig.pass(0);
    }
}

#[test]
fn delayed_messages_that_fall_due_together_move_in_portions() {
    let mut rig = overdue(|envelope, time| envelope.extras_mut().due_at = time);
    commit_in_portions(&mut rig);
    assert_eq!(rig.queue("q").unwrap().ready, 40);
}

#[test]
fn an_expired_backlog_is_dead_lettered_in_portions_and_none_of_it_is_delivered() {
    let mut rig = overdue(|envelope, time| envelope.expires_at = time);
    rig.consume(1, "q", 100);
    commit_in_portions(&mut rig);
    rig.send("fresh", 4);
    assert_eq!(bodies(&rig.deliveries()), "fresh");
    assert_eq!(rig.queue("q.dlq").unwrap().ready, 40);
}

#[test]
fn an_expired_backlog_holds_up_no_other_queue() {
    let mut rig = overdue(|envelope, time| envelope.expires_at = time);
    rig.consume(1, "other", 100);
    rig.publish(rig.envelope("other", "elsewhere", None, 4));
    rig.commit();
    rig.dispatch();
    let events = rig.events_so_far(rig.consumer);
    assert!(matches!(&events[..], [Event::Attached(..), Event::Deliver(_, envelope)] if body(envelope) == "elsewhere"));
    assert!(rig.queue("q.dlq").unwrap().ready < 40);
}

#[test]
fn an_operator_dead_letters_a_group_in_portions() {
    let mut rig = overdue(|_, _| {});
    let mut sweep = Sweep::new("q", SweepKind::DeadLetter("g".into()));
    for is_last in [false, false, false, false, true] {
        assert_eq!(rig.sweep(&mut sweep).unwrap(), is_last);
        assert!(rig.core.uncommitted_bytes() < 10 * MIB);
        rig.commit();
    }
    assert_eq!((sweep.count, rig.queue("q.dlq").unwrap().ready), (40, 40));
}

#[test]
fn a_retained_message_counts_with_its_size() {
    let mut rig = Rig::new(Settings::default());
    let mut envelope = rig.envelope("topic://t", &"x".repeat(MIB as usize), None, 4);
    envelope.retain = true;
    rig.publish(envelope);
    assert!(rig.core.uncommitted_bytes() > MIB);
}

#[test]
fn a_client_id_is_no_way_past_the_limit_on_groups() {
    let mut rig = Rig::new(with_queue(QueueSettings { auto_group: AutoGroup::Producer, ..QueueSettings::default() }));
    let mut envelope = rig.envelope("q", "x", None, 4);
    envelope.sender = Sender { client: "c".repeat(65_535).into(), ..Sender::default() }.into();
    rig.publish(envelope);
    let events = rig.events(rig.producer);
    assert!(matches!(&events[..], [Event::Refused(_, why)] if why.to_string().contains("group_length")), "{events:?}");
}

#[test]
fn a_consumer_that_never_settles_cannot_take_the_memory_far_past_its_limit() {
    const MESSAGES: u32 = 20_000;
    let mut settings = with_queue(QueueSettings::default());
    settings.limits.memory = 1 << 20;
    let mut rig = Rig::new(settings);
    crate::sessions::publish_numbers(&mut rig, 0..MESSAGES, |envelope| envelope.address = Address::Queue("q".into()));
    rig.consume(1, "q", u64::MAX);
    let mut held = Vec::new();
    while let Some(more) = Some(rig.deliveries()).filter(|more| !more.is_empty()) {
        held.extend(more);
    }
    assert!(rig.stats().memory.total() < (1 << 20) + (100 << 10), "{:?}", rig.stats().memory);

    rig.core.handle(rig.consumer, Command::Credit { link: LinkId(1), limit: u64::MAX, drain: true });
    assert!(rig.events(rig.consumer).is_empty(), "the queue is not drained");

    // It may be waiting for a larger batch, so it gets some more after a while.
    rig.pass(5000);
    let more = rig.deliveries();
    assert_eq!(more.len(), 1024);
    held.extend(more);
    let mut received = 0;
    while !held.is_empty() {
        received += held.len();
        for (delivery, _) in held {
            rig.settle(&delivery, Outcome::Accepted);
        }
        held = rig.deliveries();
    }
    assert_eq!(received, MESSAGES as usize);
}
