//! MQTT sessions, wills, shares and retained messages, on virtual time and across crashes.

use std::sync::Arc;

use lanemq_core::*;

use crate::rig::{Rig, bodies};

pub fn log_in_as(user: &str) -> Command {
    let identity = Identity { user: Some(user.into()), proof: Proof::Certificate, ..Identity::default() };
    Command::LogIn(Box::new(LogIn { identity, client: None }))
}

pub fn open(rig: &mut Rig, id: &str, expiry: u64, will: Option<Will>) -> ClientId {
    open_with_window(rig, id, expiry, will, 10)
}

pub fn open_with_window(rig: &mut Rig, id: &str, expiry: u64, will: Option<Will>, window: u32) -> ClientId {
    let client = rig.core.connect(1 << 20);
    open_for(rig, client, id, expiry, will, window);
    client
}

pub fn open_for(rig: &mut Rig, client: ClientId, id: &str, expiry: u64, will: Option<Will>, window: u32) {
    let open = OpenSession {
        link: LinkId(0),
        client: id.into(),
        ends_on_refusal: false,
        clean: false,
        expiry: Span(expiry),
        will,
        window,
        terms: ConnectionTerms::default(),
    };
    rig.core.handle(client, Command::OpenSession(Box::new(open)));
}

pub fn subscribe(rig: &mut Rig, client: ClientId, filter: &str) {
    let options = Box::new(SubscriptionOptions { qos: QoS::ExactlyOnce, ..SubscriptionOptions::default() });
    rig.core.handle(
        client,
        Command::Subscribe { filter: filter.into(), options, retained_if_new: true, retained_if_known: true },
    );
}

#[test]
fn a_delivery_can_be_settled_late_only_while_its_session_has_no_limit_and_window_to_spare() {
    for (max_messages, max_bytes, late) in [(u64::MAX, u64::MAX, 2), (1 << 20, u64::MAX, 0), (u64::MAX, 1 << 30, 0)] {
        let mut settings = Settings::default();
        (settings.subscriptions.max_messages, settings.subscriptions.max_bytes) = (max_messages, max_bytes);
        let mut rig = Rig::new(settings);
        rig.consume(1, "topic://t", 100);
        let device = open_with_window(&mut rig, "device", 0, None, 50);
        subscribe(&mut rig, device, "t");
        rig.events(device);
        for _ in 0..6 {
            let mut envelope = rig.envelope("topic://t", "m", None, 4);
            envelope.qos = Some(QoS::AtLeastOnce);
            rig.publish(envelope);
            rig.dispatch();
        }
        let flags = rig.events(device).into_iter().filter_map(|event| match event {
            Event::Deliver(delivery, _) => Some(delivery.can_settle_late),
            _ => None,
        });
        // The first message waits for its lane to be made.
        assert_eq!(flags.skip(1).collect::<Vec<_>>(), [0, 1, 2, 3, 4].map(|index| index < late));
        assert!(rig.deliveries().iter().all(|(delivery, _)| !delivery.can_settle_late), "only a session's can");
    }
}

#[test]
fn a_will_goes_once_when_the_session_ends_before_its_delay() {
    let mut rig = Rig::new(Settings::default());
    rig.consume(1, "topic://gone", 10);
    let will = Will { envelope: Arc::new(rig.envelope("topic://gone", "bye", None, 4)), delay: Span(30_000) };
    let device = open(&mut rig, "device", 2000, Some(will));
    rig.core.disconnect(device, Ending::Lost);
    rig.pass(1999);
    assert_eq!(bodies(&rig.deliveries()), "");
    rig.pass(1);
    assert_eq!(bodies(&rig.deliveries()), "bye");
    rig.pass(60_000);
    assert_eq!(bodies(&rig.deliveries()), "");
}

#[test]
fn session_expiry_goes_on_counting_across_a_crash_and_leaves_nothing_behind() {
    let mut rig = Rig::new(Settings::default());
    let facts_before = rig.disk.fact_count();
    let device = open(&mut rig, "device", 2000, None);
    subscribe(&mut rig, device, "t");
    subscribe(&mut rig, device, "$share/s/t");
    rig.core.disconnect(device, Ending::Lost);
    rig.publish(rig.envelope("topic://t", "x", Some("g"), 4));
    rig.commit();
    rig.pass(1500);
    rig.crash();
    assert_eq!((rig.stats().sessions, rig.disk.message_count()), (1, 2));
    rig.pass(500);
    rig.commit();
    assert_eq!((rig.stats().sessions, rig.disk.message_count(), rig.disk.fact_count()), (0, 0, facts_before));
    assert_eq!(rig.stats().memory.total(), 0);
}

#[test]
fn an_ordinary_subscription_ignores_priority_and_keeps_its_numbers_across_a_crash() {
    let mut rig = Rig::new(Settings::default());
    let device = open(&mut rig, "device", 60_000, None);
    subscribe(&mut rig, device, "t");
    for (text, priority) in [("a", 1), ("b", 9), ("c", 5)] {
        rig.publish(rig.envelope("topic://t", text, Some(text), priority));
    }
    let first = rig.deliveries_to(device);
    assert_eq!(bodies(&first), "a b c");
    rig.settle(&first[0].0, Outcome::Accepted);
    rig.commit();
    rig.crash();
    let device = open(&mut rig, "device", 60_000, None);
    let again: Vec<_> =
        rig.deliveries_to(device).iter().map(|(delivery, _)| (delivery.number, delivery.delivery_count)).collect();
    assert_eq!(again, [(2, 1), (3, 1)]);
}

#[test]
fn a_qos_2_publish_repeated_after_a_crash_is_taken_once() {
    let mut rig = Rig::new(Settings::default());
    for _ in 0..2 {
        let device = open(&mut rig, "device", 60_000, None);
        let publish = Publish { receipt: Some(7), ..Publish::confirmed(rig.envelope("q", "x", None, 4)) };
        rig.core.handle(device, Command::Publish(LinkId(0), publish));
        assert!(matches!(rig.events(device)[..], [_, Event::Confirmed { count: 1, .. }]));
        rig.crash();
    }
    assert_eq!(rig.queue("q").unwrap().ready, 1);
}

/// Accepts all that comes.
pub fn drain(rig: &mut Rig, client: ClientId) -> Vec<String> {
    let mut all = Vec::new();
    while let deliveries = rig.deliveries_to(client)
        && !deliveries.is_empty()
    {
        for (delivery, body) in deliveries {
            rig.settle(&delivery, Outcome::Accepted);
            rig.core.handle(client, Command::Grant { byte_credit: 0, window: 1 });
            all.push(body);
        }
    }
    all
}

pub fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| format!("{number:05}")).collect()
}

pub fn offline_session(rig: &mut Rig, id: &str) {
    let device = open(rig, id, 60_000, None);
    subscribe(rig, device, "t");
    rig.core.disconnect(device, Ending::Lost);
}

pub fn publish_numbers(rig: &mut Rig, range: std::ops::Range<u32>, change: impl Fn(&mut Envelope)) {
    for text in numbers(range) {
        let mut envelope = rig.envelope("topic://t", &text, None, 4);
        change(&mut envelope);
        rig.publish(envelope);
    }
    rig.events(rig.producer);
}

pub fn retain_numbers(rig: &mut Rig, count: u32) {
    publish_numbers(rig, 0..count, |envelope| {
        envelope.address = Address::Topic(format!("r/{}", crate::rig::body(envelope)).into());
        (envelope.retain, envelope.qos) = (true, Some(QoS::AtLeastOnce));
    });
}

#[test]
fn an_offline_sessions_memory_does_not_grow_with_its_depth_also_after_a_crash() {
    let mut rig = Rig::new(Settings::default());
    offline_session(&mut rig, "device");
    publish_numbers(&mut rig, 0..100, |_| {});
    let shallow = rig.stats().memory.total();
    publish_numbers(&mut rig, 100..5000, |_| {});
    assert_eq!(rig.stats().memory.total(), shallow);
    rig.crash();
    assert!(rig.stats().memory.total() <= shallow);
    let device = open(&mut rig, "device", 60_000, None);
    assert_eq!(drain(&mut rig, device), numbers(0..5000));
    assert_eq!(rig.disk.message_count(), 0);
}

#[test]
fn what_a_client_leaves_unacknowledged_goes_back_to_the_disk_and_comes_again_flagged() {
    for crashes in [false, true] {
        let mut rig = Rig::new(Settings::default());
        offline_session(&mut rig, "device");
        publish_numbers(&mut rig, 0..3000, |envelope| envelope.qos = Some(QoS::ExactlyOnce));
        let offline = rig.stats().memory.total();
        let device = open_with_window(&mut rig, "device", 60_000, None, 2000);
        assert_eq!(rig.deliveries_to(device).len(), 2000);
        rig.core.disconnect(device, Ending::Lost);
        rig.events(rig.producer);
        if crashes {
            rig.crash();
        }
        assert!(rig.stats().memory.total() <= offline);

        let device = open_with_window(&mut rig, "device", 60_000, None, 3000);
        let mut events = rig.events(device).into_iter();
        let Some(Event::SessionOpened(Ok(state))) = events.next() else { panic!("it has not opened") };
        assert_eq!(state.in_doubt, (1..=2000).collect::<Vec<_>>());
        let again = events.map(|event| match event {
            Event::Deliver(delivery, _) => (delivery.number, delivery.delivery_count),
            other => panic!("{other:?}"),
        });
        assert!(again.eq((1..=3000).map(|number| (number, u32::from(number <= 2000)))));
    }
}

#[test]
fn a_limit_that_an_operator_sets_keeps_the_newest_of_a_deep_session() {
    let mut settings = Settings::default();
    settings.subscriptions.max_messages = 100;
    let mut rig = Rig::new(settings);
    offline_session(&mut rig, "device");
    publish_numbers(&mut rig, 0..3000, |_| {});
    assert_eq!((rig.stats().messages, rig.stats().dropped()), (100, 2900));
    let device = open(&mut rig, "device", 60_000, None);
    assert_eq!(drain(&mut rig, device), numbers(2900..3000));
}

#[test]
fn a_limit_holds_behind_retained_messages_that_are_not_read() {
    let mut settings = Settings::default();
    settings.subscriptions.max_messages = 100;
    let mut rig = Rig::new(settings);
    retain_numbers(&mut rig, 1000);
    let device = open(&mut rig, "device", 60_000, None);
    subscribe(&mut rig, device, "#");
    rig.core.disconnect(device, Ending::Lost);
    publish_numbers(&mut rig, 1000..3000, |_| {});
    assert_eq!(rig.stats().messages, 100);
}

#[test]
fn a_deep_backlog_that_its_user_may_no_longer_receive_does_not_hold_up_the_rest() {
    let mut rig = Rig::new(Settings::default());
    offline_session(&mut rig, "device");
    publish_numbers(&mut rig, 0..10_000, |_| {});
    let device = open(&mut rig, "device", 60_000, None);
    subscribe(&mut rig, device, "other");
    rig.core.disconnect(device, Ending::Lost);
    rig.publish(rig.envelope("topic://other", "visible", None, 4));
    rig.events(device);

    let grant = Arc::new(Grant { receive: vec![Pattern::new("topic://other").unwrap()], ..Grant::default() });
    let users = [("anonymous".into(), Arc::new(Account { grant, ..Account::default() }))].into();
    rig.reconfigure(|settings| settings.access = Arc::new(Access { users, ..Access::default() }));
    let device = open(&mut rig, "device", 60_000, None);
    assert_eq!(drain(&mut rig, device), ["visible"]);
    assert!(rig.stats().messages < 7000 && rig.stats().dropped() > 0);
}

#[test]
fn messages_expire_deep_in_an_offline_session() {
    let mut rig = Rig::new(Settings::default());
    offline_session(&mut rig, "device");
    publish_numbers(&mut rig, 0..1000, |envelope| envelope.expires_at = envelope.arrived_at + Span(10));
    publish_numbers(&mut rig, 1000..1010, |_| {});
    rig.pass(10);
    rig.events(rig.producer);
    assert_eq!((rig.stats().expired, rig.disk.message_count()), (1000, 10));
}

#[test]
fn many_retained_messages_come_before_later_ones_and_a_crash_loses_none() {
    for crashes in [false, true] {
        let mut rig = Rig::new(Settings::default());
        retain_numbers(&mut rig, 1000);
        let facts_before = rig.disk.fact_count();
        let mut device = open(&mut rig, "device", 60_000, None);
        subscribe(&mut rig, device, "#");
        publish_numbers(&mut rig, 1000..1020, |_| {});
        if crashes {
            rig.crash();
            device = open(&mut rig, "device", 60_000, None);
        }
        let (retained, later) = (numbers(0..1000), numbers(1000..1020));
        assert_eq!(drain(&mut rig, device), if crashes { [later, retained] } else { [retained, later] }.concat());
        rig.delete_session("device").unwrap();
        rig.commit();
        assert_eq!(rig.disk.fact_count(), facts_before);
    }
}

#[test]
fn retained_messages_survive_a_crash_unless_cleared_or_expired() {
    let mut rig = Rig::new(Settings::default());
    for (topic, text) in [("s/a", "a"), ("s/b", "b"), ("s/b/c", "c"), ("s/d", "d"), ("s/a", "")] {
        let mut envelope = rig.envelope(&format!("topic://{topic}"), text, None, 4);
        envelope.retain = true;
        envelope.expires_at = if text == "d" { rig.now + Span(10) } else { Time::NEVER };
        rig.publish(envelope);
    }
    rig.commit();
    rig.pass(10);
    rig.crash();
    let device = open(&mut rig, "device", 0, None);
    subscribe(&mut rig, device, "s/+");
    subscribe(&mut rig, device, "s/#");
    assert_eq!(bodies(&rig.deliveries_to(device)), "b b c");
}

#[test]
fn a_session_consumes_through_all_its_subscriptions_while_the_memory_is_full() {
    let mut settings = Settings::default();
    settings.limits.memory = 1 << 20;
    let mut rig = Rig::new(settings);
    let device = open(&mut rig, "device", 2000, None);
    let queues = || (1..=200).map(|link| (LinkId(link), Name::from(format!("q{link}"))));
    for (_, queue) in queues() {
        subscribe(&mut rig, device, &format!("$queue/{queue}"));
    }
    for number in 0..2000 {
        rig.publish(rig.envelope("other", "", Some(&format!("{number:01000}")), 4));
        rig.commit();
    }
    rig.events(device);
    for (link, queue) in queues() {
        for client in [rig.consumer, device] {
            rig.core.handle(client, Command::Attach(link, Box::new(Attach::to(Source::Queue(queue.clone())))));
        }
    }
    let attached =
        |events: Vec<Event>| events.iter().filter(|event| matches!(event, Event::Attached(_, Ok(_)))).count();
    assert!(attached(rig.events(rig.consumer)) < 200, "the memory is not full");
    assert_eq!(attached(rig.events(device)), 200);
}

#[test]
fn a_connection_that_comes_again_takes_its_client_id_from_its_own_old_socket_only() {
    let mut rig = Rig::new(Settings::default());
    let mut connect = |user: &str, connection: &str| {
        let client = rig.core.connect(1 << 20);
        rig.core.handle(client, log_in_as(user));
        let names = NamedConnection { container: "id".into(), connection: connection.into() };
        rig.core.handle(client, Command::ClaimForConnection(Box::new(names)));
        (client, matches!(rig.events(client)[..], [Event::Claimed(Ok(()))]))
    };
    let results = [connect("ann", "c-1"), connect("ann", "c-2"), connect("bob", "c-1"), connect("ann", "c-1")];
    assert_eq!(results.map(|(_, has_id)| has_id), [true, false, false, true]);
    assert!(matches!(rig.events(results[0].0)[..], [Event::Evicted(Refusal::TakenOver)]));
}
