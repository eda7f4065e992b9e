//! The rules that random runs reach rarely or judge loosely, each as one story.

use lanemq_core::view::PageRequest;
use lanemq_core::*;

use crate::rig::{Rig, bodies, with_queue, with_window};

fn rig(change: impl FnOnce(&mut QueueSettings)) -> Rig {
    let mut settings = with_window();
    change(&mut settings);
    Rig::new(with_queue(settings))
}

fn confirmed(rig: &mut Rig) -> u32 {
    let events = rig.events(rig.producer);
    events.iter().map(|event| if let Event::Confirmed { count, .. } = event { *count } else { 0 }).sum()
}

#[test]
fn an_alarm_pulls_its_lane_forward() {
    let mut rig = rig(|_| {});
    for (text, priority) in [("b1", 5), ("a1", 1), ("b2", 5), ("a2", 9), ("a3", 1)] {
        rig.send(text, priority);
    }
    rig.consume(1, "q", 10);
    assert_eq!(bodies(&rig.deliveries()), "a1 a2 b1 b2 a3");
}

#[test]
fn starved_levels_share_one_delivery_in_ten_and_only_after_max_wait() {
    let mut rig = rig(|settings| settings.max_wait = Span(100));
    for (text, priority) in [("h", 9), ("m", 5), ("l", 1)].repeat(100) {
        rig.send(text, priority);
    }
    rig.consume(1, "q", 30);
    assert_eq!(bodies(&rig.deliveries()).matches('h').count(), 30);
    rig.pass(100);
    rig.credit(1, 70);
    let order = bodies(&rig.deliveries());
    assert_eq!(["h", "m", "l"].map(|level| order.matches(level).count()), [36, 2, 2]);
}

#[test]
fn a_stuck_lane_holds_up_nobody() {
    let mut rig = rig(|settings| settings.ack_timeout = Span::FOREVER);
    rig.consume(1, "q", 1);
    (0..50_000).for_each(|_| rig.send("hot", 9));
    assert_eq!(bodies(&rig.deliveries()), "hot");
    rig.send("cold", 1);
    rig.publish(rig.envelope("q", "loose", None, 0));
    rig.consume(2, "q", 100);
    assert_eq!(bodies(&rig.deliveries()), "cold loose");
}

#[test]
fn a_balanced_queue_hands_a_busy_lane_to_an_idle_consumer() {
    let mut rig = rig(|settings| settings.affinity = Affinity::Balanced);
    rig.consume(1, "q", 100);
    ["a1", "b1"].iter().for_each(|text| rig.send(text, 4));
    let first = rig.deliveries();
    rig.consume(2, "q", 100);
    assert_eq!(bodies(&rig.deliveries()), "");
    ["a2", "b2"].iter().for_each(|text| rig.send(text, 4));
    assert_eq!(bodies(&rig.deliveries()), "a2", "only the lane that moves is paused");
    rig.settle(&first[1].0, Outcome::Accepted);
    let moved = rig.deliveries();
    assert_eq!((bodies(&moved).as_str(), moved[0].0.link, moved[0].0.first_for_owner), ("b2", LinkId(2), true));
}

#[test]
fn a_poison_message_takes_no_other_with_it() {
    let mut rig = rig(|settings| settings.max_deliveries = 5);
    ["p!", "a1", "b1", "p2"].iter().for_each(|text| rig.send(text, 4));
    let mut done = Vec::new();
    for link in 1..10 {
        rig.consume(link, "q", 100);
        loop {
            let held = rig.deliveries();
            if held.is_empty() || bodies(&held).contains('!') {
                break rig.detach(link, Ending::Lost);
            }
            held.iter().for_each(|(delivery, _)| rig.settle(delivery, Outcome::Accepted));
            done.extend(held.into_iter().map(|(_, body)| body));
        }
    }
    done.sort();
    assert_eq!(done, ["a1", "b1", "p2"]);
    rig.consume(10, "q.dlq", 10);
    assert_eq!(bodies(&rig.deliveries()), "p!");
}

#[test]
fn a_slow_consumer_that_settles_something_is_not_lost() {
    let mut rig = rig(|settings| settings.ack_timeout = Span(100));
    ["a1", "a2", "a3"].iter().for_each(|text| rig.send(text, 4));
    rig.consume(1, "q", 10);
    for (delivery, _) in &rig.deliveries()[..2] {
        rig.pass(99);
        rig.settle(delivery, Outcome::Accepted);
    }
    assert!(rig.events(rig.consumer).is_empty());
    rig.pass(100);
    assert!(matches!(rig.events(rig.consumer)[..], [Event::Detached(LinkId(1), Refusal::AckTimeout)]));
}

#[test]
fn a_full_queue_blocks_until_there_is_room_and_refuses_past_the_read_ahead() {
    let mut rig = rig(|settings| settings.max_messages = 2);
    ["a1", "a2", "a3"].iter().for_each(|text| rig.send(text, 4));
    assert_eq!(confirmed(&mut rig), 2);
    rig.consume(1, "q", 1);
    let first = rig.deliveries();
    rig.settle(&first[0].0, Outcome::Accepted);
    assert_eq!(confirmed(&mut rig), 1);

    (0..3).for_each(|_| rig.send(&"a".repeat(600_000), 4));
    let events = rig.events(rig.producer);
    assert_eq!(events.iter().filter(|event| matches!(event, Event::Refused(_, Refusal::Full(_)))).count(), 3);
}

#[test]
fn a_forgotten_queue_takes_half_of_the_memory_and_others_go_on() {
    let mut settings = Settings::default();
    settings.limits.memory = 1 << 20;
    settings.queue_defaults.when_full = WhenFull::Reject;
    let mut rig = Rig::new(settings);
    let mut taken = Vec::new();
    for queue in ["forgotten", "other"] {
        for _ in 0..200 {
            let mut envelope = rig.envelope(queue, &"x".repeat(10_000), None, 4);
            envelope.durable = false;
            rig.publish(envelope);
        }
        taken.push(confirmed(&mut rig));
    }
    assert!((48..=53).contains(&taken[0]) && taken[1] >= 24, "{taken:?}");
    assert_eq!(rig.disk.message_count(), 0);
}

#[test]
fn durable_publishers_wait_while_the_disk_is_low() {
    let mut rig = rig(|_| {});
    rig.core.set_disk_low(true);
    rig.send("a1", 4);
    assert_eq!(confirmed(&mut rig), 0);
    rig.core.set_disk_low(false);
    assert_eq!(confirmed(&mut rig), 1);
}

#[test]
fn a_message_without_a_group_is_refused_or_given_one() {
    let mut strict = rig(|settings| settings.require_group = true);
    strict.publish(strict.envelope("q", "x", None, 4));
    assert!(matches!(strict.events(strict.producer)[..], [Event::Refused(_, Refusal::GroupRequired(_))]));

    let mut rig = rig(|settings| settings.auto_group = AutoGroup::Producer);
    rig.publish(rig.envelope("q", "x", None, 4));
    rig.consume(1, "q", 1);
    let events = rig.events(rig.consumer);
    assert!(matches!(&events[..], [_, Event::Deliver(_, envelope)] if envelope.group == Some("producer".into())));
}

#[test]
fn idle_lanes_are_forgotten_oldest_first_past_the_limit() {
    let mut settings = Settings::default();
    settings.limits.idle_groups = 2;
    let mut rig = Rig::new(settings);
    rig.consume(1, "q", 100);
    let mut numbers = Vec::new();
    for text in ["a", "b", "c", "b", "a"] {
        rig.send(text, 4);
        let (delivery, _) = rig.deliveries().remove(0);
        rig.settle(&delivery, Outcome::Accepted);
        rig.dispatch();
        numbers.push(delivery.number);
    }
    assert_eq!(numbers, [1, 1, 1, 2, 1]);
}

#[test]
fn a_lane_with_a_long_name_counts_on_after_a_crash_though_only_its_hash_is_stored() {
    let (mut rig, names) = (rig(|_| {}), ["a", "b"].map(|last| "x".repeat(999) + last));
    let pass_one = |rig: &mut Rig, group: &str| {
        rig.publish(rig.envelope("q", "m", Some(group), 4));
        let (delivery, _) = rig.deliveries().remove(0);
        rig.settle(&delivery, Outcome::Accepted);
        delivery.number
    };
    let listed = |rig: &mut Rig| {
        let page = rig.groups("q", PageRequest { cursor: None, limit: 10, search: String::new() }).unwrap();
        page.items.into_iter().map(|lane| lane.group).collect::<Vec<_>>()
    };
    rig.consume(1, "q", 100);
    assert_eq!([0, 0, 1].map(|index| pass_one(&mut rig, &names[index])), [1, 2, 1]);
    rig.detach(1, Ending::Seen);
    rig.publish(rig.envelope("q", "waits", Some(&names[1]), 4));
    rig.commit();
    rig.crash();
    assert_eq!(listed(&mut rig), [&*names[1]]);
    rig.consume(1, "q", 100);
    assert_eq!(rig.deliveries()[0].0.number, 2);
    assert_eq!(pass_one(&mut rig, &names[0]), 3);
    assert_eq!(listed(&mut rig), [&*names[1], &*names[0]]);
    rig.events(rig.producer);
    rig.publish(rig.envelope("q", "m", Some(&lane_key(&names[0].as_str().into())), 4));
    assert!(matches!(rig.events(rig.producer)[..], [Event::Refused(_, Refusal::Unsupported(_))]));
}

#[test]
fn browsing_shows_a_backlog_on_disk_in_order_and_takes_nothing() {
    let mut rig = rig(|_| {});
    let sent: Vec<_> = (0..3000).map(|index| format!("{}{index}", ["x", "y"][index % 2])).collect();
    sent.iter().for_each(|text| rig.send(text, 4));
    rig.commit();
    rig.crash();
    rig.attach(1, Attach { browse: true, selector: Some("y".into()), ..Attach::to(Source::Queue("q".into())) }, 5000);
    let expected: Vec<_> = sent.iter().filter(|text| text.starts_with('y')).cloned().collect();
    assert_eq!(bodies(&rig.deliveries()), expected.join(" "));
    assert_eq!(rig.queue("q").unwrap().ready, 3000);
}

#[test]
fn a_topic_rule_fills_in_only_what_is_missing() {
    let mut settings = with_queue(QueueSettings::default());
    settings.queues[0].topics = vec!["dev/#".into(), "dev/+/alarm".into()];
    settings.rules = vec![TopicRule::new("dev/{id}/alarm", Some("unit-{id}")).unwrap()];
    settings.rules[0].priority = Some(Priority::new(9));
    let mut rig = Rig::new(settings);
    rig.publish(rig.envelope("topic://dev/7/alarm", "x", None, 2));
    rig.consume(1, "q", 10);
    let events = rig.events(rig.consumer);
    let [_, Event::Deliver(_, envelope)] = &events[..] else { panic!("one copy, not {events:?}") };
    assert_eq!((envelope.group.as_deref(), envelope.priority), (Some("unit-7"), Some(Priority::new(2))));
}

#[test]
fn a_lane_does_not_wait_for_the_retry_of_a_message_that_has_expired() {
    let mut rig = rig(|_| {});
    let mut old = rig.envelope("q", "a1", Some("a"), 4);
    old.expires_at = rig.now + Span(300);
    rig.publish(old);
    rig.send("a2", 4);
    rig.send("a3", 4);
    rig.consume(1, "q", 100);
    let first = rig.deliveries();
    let soon = Outcome::Failed { until: Some(rig.now + Span(1000)) };
    for (index, outcome) in
        [Outcome::Failed { until: Some(rig.now + Span(60_000)) }, Outcome::RELEASED, soon].into_iter().enumerate()
    {
        rig.settle(&first[index].0, outcome);
    }
    rig.pass(300);
    assert_eq!(bodies(&rig.deliveries()), "a2");
    rig.pass(700);
    assert_eq!(bodies(&rig.deliveries()), "a3");
}
