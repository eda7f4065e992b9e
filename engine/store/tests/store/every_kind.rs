//! Every kind of record that each format has.

use std::sync::Arc;

use lanemq_core::*;

use crate::{Contents, envelope};

fn remark(format: u32) -> Option<Arc<Remark>> {
    let remark = Remark {
        condition: Some("app:no-account".into()),
        description: Some("no such account".into()),
        details: vec![("account".into(), Property::Integer(7))],
        annotations: vec![("x-opt-tried".into(), vec![0x41].into())],
    };
    (format >= 2).then(|| Arc::new(remark))
}

/// Envelopes that use every field and every choice between them.
fn varied_envelopes(format: u32) -> Vec<Arc<Envelope>> {
    let protocols = [0, 1, 2, 3].map(Protocol);
    let formats = [(Format(0), 0), (Format(1), 0), (Format(3), 2), (Format(2), 0)];
    let reasons = [None, Some(DeadReason::Rejected), Some(DeadReason::MaxDeliveries), Some(DeadReason::Expired)];
    let vary = |n: usize| {
        let sender = Sender { protocol: protocols[n], client: "é-7".into(), user: (n > 1).then(|| "ann".into()) };
        let mut envelope = envelope(vec![n as u8; 3 + n * 100]);
        envelope.sender = Arc::new(sender);
        (envelope.format, envelope.body_at) = formats[n];
        if n > 0 {
            envelope.address = Address::Topic(format!("devices/{n}").into());
            (envelope.group, envelope.priority) = (Some("IBM".into()), Some(Priority::new(3 * n as u64)));
            (envelope.expires_at, envelope.qos) = (Time(1 << 50), QoS::from_bits(n as u8 - 1));
            (envelope.durable, envelope.closes_group, envelope.retain) = (true, n == 2, n == 3);
            *envelope.extras_mut() = Extras {
                dedup_id: (n == 1).then(|| "once".into()),
                due_at: Time(n as u64),
                death: reasons[n].map(|reason| Death {
                    reason,
                    source: "orders".into(),
                    seq: Seq(5),
                    group_seq: 6,
                    remark: remark(format).filter(|_| n == 1),
                }),
                replayed_as: (n == 2).then_some((Seq(8), 9)),
                bridge_path: (n == 3).then(|| Box::new(BridgePath { via: "a1 b2".into(), ..BridgePath::default() })),
                may_answer_to: (format >= 2 && n == 3).then(|| "$temp/7".into()),
                ..Extras::default()
            };
        }
        Arc::new(envelope)
    };
    (0..4).map(vary).collect()
}

/// Returns an exchange, a client's queue, their bindings, and a message that has been through them.
fn topology_facts() -> Vec<Fact> {
    let exchange = ExchangeTerms {
        kind: ExchangeKind::Headers,
        durable: true,
        auto_delete: false,
        internal: true,
        alternate: Some("rest".into()),
    };
    let arguments = QueueArguments {
        message_ttl: Some(Span(0)),
        expires: Some(Span(60_000)),
        max_length: Some(5),
        max_length_bytes: Some(1 << 40),
        overflow: Some(Overflow::RejectPublishDlx),
        max_priority: Some(255),
        delivery_limit: Some(3),
        single_active_consumer: Some(true),
        dead_letter_exchange: Some("".into()),
        dead_letter_routing_key: Some("retry".into()),
        auto_group: Some(AutoGroup::RoutingKey),
        is_quorum: true,
    };
    let binding = |destination| StoredBinding {
        source: ExchangeId(7),
        destination,
        key: "a.#".into(),
        arguments: vec![("x-match".into(), Property::Text("any".into())), ("size".into(), Property::Float(0.5))],
    };
    let mut dead = envelope(vec![1]);
    dead.address = Address::Exchange(ExchangeKey::new("a/b", "c/d").expect("the names are short"));
    let addresses = [dead.address.clone(), Address::Topic("t".into()), Address::Queue("q".into())];
    let count = |(count, address)| DeathCount {
        queue: "q".into(),
        reason: DeadReason::MaxLength,
        count,
        at: Time(4),
        address,
        is_first: count == 3,
    };
    dead.extras_mut().death_counts = (1..).zip(addresses).map(count).collect();
    vec![
        Fact::Exchange(ExchangeId(7), "events".into(), exchange),
        Fact::Terms(QueueId(1), QueueTerms { durable: true, exclusive: false, auto_delete: true, arguments }),
        Fact::Terms(QueueId(2), QueueTerms::default()),
        Fact::Binding(BindingId(u64::MAX), binding(BindTarget::Queue(QueueId(1)))),
        Fact::Binding(BindingId(1), binding(BindTarget::Exchange(ExchangeId(u64::MAX - 1)))),
        Fact::Branch("1-aa-dd".into(), PreparedBranch { sends: vec![Arc::new(dead)], ..PreparedBranch::default() }),
    ]
}

/// What the stored directory of a format holds: every kind of record that the format has.
pub fn every_kind(format: u32) -> (Contents, Vec<Arc<Envelope>>) {
    let envelopes = varied_envelopes(format);
    let kinds = [
        QueueKind::Named("orders".into()),
        QueueKind::Temporary("$temp/1".into()),
        QueueKind::Share { name: "workers".into(), filter: "devices/#".into() },
        QueueKind::Subscription(SubscriptionName { scope: Some("app".into()), name: "S".into(), durable: true }),
        QueueKind::Session("d7".into()),
        QueueKind::Private,
    ];
    let roles = (format >= 2).then(|| Arc::new(vec!["device".into(), "eu".into()]));
    let options = SubscriptionOptions {
        qos: QoS::ExactlyOnce,
        no_local: Some("d7".into()),
        retain_as_published: true,
        id: Some(12),
        selector: Some("a > 1".into()),
        shared: true,
        principal: Some(Box::new(Principal {
            user: Some("ann".into()),
            roles: roles.clone(),
            client: (format >= 2).then(|| "app".into()),
        })),
    };
    let sent_over = |protocol, envelope: &Envelope| {
        let mut envelope = envelope.clone();
        Arc::make_mut(&mut envelope.sender).protocol = protocol;
        Arc::new(envelope)
    };
    let will = Some(Will { envelope: sent_over(Protocol(4), &envelopes[2]), delay: Span(30) });
    let session = SessionFacts {
        user: Some("ann".into()),
        roles,
        last_connection: (format >= 2).then(|| LastConnection {
            address: ([0xfd00, 0, 0, 0, 0, 0, 0, 7], 50_000).into(),
            terms: ConnectionTerms { level: 5, keep_alive: 65_535 },
            seen_at: Time(2),
        }),
        expiry: Span::FOREVER,
        window: 20,
        offline_since: Some(Time(3)),
        seen_up_to: Seq(if format >= 2 { 12 } else { 0 }),
        will,
    };
    let mut facts = vec![Fact::Reserved(Seq(1 << 33)), Fact::BrokerId(BrokerId(u64::MAX))];
    if format >= 2 {
        facts.extend([Fact::Stopped, Fact::WallOffset(WallOffset(-3_600_000))]);
        for (kind, secret) in
            [(AccountKind::User, Secret::Hash("$7$101$a$b".into())), (AccountKind::Role, Secret::None)]
        {
            facts.push(Fact::Account(kind, "ann".into(), StoredAccount { keys: r#"{"admin":true}"#.into(), secret }));
        }
        facts.push(Fact::RemoteSession("lanemq-br7 mqtt://centre".into()));
        facts.push(Fact::SubscriptionSettings("$subscription/audit".into(), r#"{"max_deliveries":3}"#.into()));
    }
    facts.extend((1..).zip(kinds).map(|(id, kind)| Fact::Queue(QueueId(id), kind)));
    facts.extend([
        Fact::Declared(QueueId(1), r#"{"affinity":"balanced"}"#.into()),
        Fact::Paused(QueueId(1)),
        Fact::Session(QueueId(5), session),
        Fact::Subscription(QueueId(5), "devices/+".into(), options),
        Fact::Receipt(QueueId(5), Direction::Inbound, 65535, Seq(20)),
        Fact::Receipt(QueueId(5), Direction::Outbound, 1, Seq(21)),
        Fact::Retained(sent_over(Protocol(5), &envelopes[3])),
        Fact::Attempts(
            Seq(11),
            Attempts {
                delivery_count: 3,
                failures: 2,
                losses: 1,
                retry_at: Time(99),
                is_isolated: format >= 2,
                remark: remark(format),
            },
        ),
        Fact::Parked(
            QueueId(1),
            "IBM".into(),
            [12, 13].map(|n| ParkedBy { queue: "q.dlq".into(), seq: Seq(n), returns_to: Seq(n - 9) }).into(),
        ),
    ]);
    if format >= 2 {
        let scan =
            RetainedScan { filter: "#".into(), from: "a/b".into(), first_seq: Seq(30), first_number: 4, count: 9 };
        facts.push(Fact::RetainedScan(QueueId(5), scan));
        facts.extend([
            Fact::FanOut(envelopes[1].clone()),
            Fact::FannedOutBelow(QueueId(4)),
            Fact::FannedOutTo(QueueId(5)),
        ]);
        let prepared = PreparedBranch {
            user: Some("ann".into()),
            prepared_at: Time(8),
            decision: None,
            sends: envelopes[..2].to_vec(),
            received: vec![Seq(10), Seq(12)],
            fingerprints: vec!["a1".into()],
        };
        let decided = PreparedBranch { decision: Some(Decision::Rollback), ..PreparedBranch::default() };
        facts.extend([Fact::Branch("1-aa-bb".into(), prepared), Fact::Branch("1-aa-cc".into(), decided)]);
        facts.extend(topology_facts());
        let client = ClientKey { node: NodeId(u64::MAX), number: 300 };
        facts.extend([
            Fact::Node(client.node, "a".into()),
            Fact::Transient(QueueId(1), Some(client)),
            Fact::Transient(QueueId(2), None),
            Fact::Progress(client, vec![7, 0, 255].into()),
            Fact::Handover(vec![1, 0, 254].into()),
        ]);
    }
    let placement = |n: u64| Placement {
        seq: Seq(10 + n),
        queue: QueueId(1 + n / 2),
        group: (n > 0).then(|| "IBM".into()),
        number: n,
        priority: Priority::new(3 * n),
        size: 300 * n as u32,
        expires_at: if n == 1 { Time(1 << 50) } else { Time::NEVER },
        due_at: Time(n / 3),
        closes_group: n == 1,
        returns_to: (n == 2).then_some(Seq(5)),
        qos: QoS::from_bits(n as u8).unwrap_or_default(),
        retain: n == 3,
        is_dispatchable: format >= 2 && n == 1,
        subscription_ids: (n == 2).then(|| Arc::new(vec![1, 268_435_455])),
    };
    let numbers = vec![LaneNumber { queue: QueueId(1), group: "SAP".into(), number: 41, as_of: Seq(9) }];
    let seen = vec![SeenId { queue: QueueId(1), id: "once".into(), until: Time(1 << 50) }];
    (Contents { facts, placements: (0..4).map(placement).collect(), numbers, seen }, envelopes)
}

pub fn batch_of_every_kind(format: u32) -> Batch {
    let (contents, envelopes) = every_kind(format);
    let death = Death { reason: DeadReason::Expired, source: "q".into(), seq: Seq(3), group_seq: 4, remark: None };
    let remarked = remark(format).map(|remark| Death { remark: Some(remark), ..death.clone() });
    let deaths = [death].into_iter().chain(remarked).map(|death| Change::DeadLetter(Box::new(death)));
    let changes = [Change::None, Change::Replay, Change::ReplayToTail].into_iter().chain(deaths);
    let same_sender = Arc::new(envelopes[3].changed(&Change::ReplayToTail));
    let bodies = envelopes.iter().chain([&envelopes[3], &same_sender]).cloned().map(Enqueued::Envelope);
    let bodies = bodies.chain(changes.map(|change| Enqueued::Copy(Seq(10), change)));
    let messages = contents.placements.into_iter().cycle().zip(bodies);
    let mut records: Vec<_> = messages.map(|(placement, body)| Record::Enqueue(placement, body)).collect();
    records.extend(
        contents.facts.into_iter().map(Box::new).flat_map(|fact| [Record::Put(fact.clone()), Record::Delete(fact)]),
    );
    records.extend(contents.numbers.into_iter().map(Record::Number));
    records.extend(contents.seen.into_iter().map(Record::Seen).chain([Record::Remove(Seq(14))]));
    records.extend((format >= 2).then_some(Record::Dispatchable(Seq(12))));
    Batch { records }
}
