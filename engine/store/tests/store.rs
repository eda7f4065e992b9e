//! The store against a map in memory, and against what a disk can do to it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lanemq_core::*;
use lanemq_store::{Error, FORMAT, Restorer, Store};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[derive(Debug, Default, PartialEq)]
struct Contents {
    facts: Vec<Fact>,
    placements: Vec<Placement>,
    numbers: Vec<LaneNumber>,
    seen: Vec<SeenId>,
}

impl Restorer for Contents {
    fn fact(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    fn message(&mut self, placement: &Placement) {
        self.placements.push(placement.clone());
    }

    fn number(&mut self, number: LaneNumber) {
        self.numbers.push(number);
    }

    fn seen(&mut self, seen: SeenId) {
        self.seen.push(seen);
    }
}

fn open(path: &Path) -> (Store, Contents) {
    let mut contents = Contents::default();
    (Store::open(path, &mut contents).expect("the store opens"), contents)
}

fn refusal(path: &Path) -> Error {
    Store::open(path, &mut Contents::default()).err().expect("the store is refused")
}

fn commit(store: &mut Store, records: impl IntoIterator<Item = Record>) {
    store.commit(&Batch { records: records.into_iter().collect() }).expect("the commit succeeds");
}

fn envelope(payload: Vec<u8>) -> Envelope {
    Envelope::new(Address::Queue("q".into()), Arc::default(), Format::PLAIN, payload.into(), Time(7))
}

fn enqueue(seq: u64, size: usize) -> Record {
    let placement = Placement { seq: Seq(seq), expires_at: Time::NEVER, ..Placement::default() };
    Record::Enqueue(placement, Enqueued::Envelope(Arc::new(envelope(vec![seq as u8 | 1; size]))))
}

fn files(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(path).expect("a directory").map(|entry| entry.expect("an entry").path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => BTreeMap::from([(path.clone(), fs::read(path).expect("a file"))]),
    };
    entries.flat_map(read).collect()
}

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
fn every_kind(format: u32) -> (Contents, Vec<Arc<Envelope>>) {
    let envelopes = varied_envelopes(format);
    let kinds = [
        QueueKind::Named("orders".into()),
        QueueKind::Temporary("$temp/1".into()),
        QueueKind::Share { name: "workers".into(), filter: "devices/#".into() },
        QueueKind::Subscription(SubscriptionName { scope: Some("app".into()), name: "S".into(), durable: true }),
        QueueKind::Session("d7".into()),
        QueueKind::Private,
    ];
    let options = SubscriptionOptions {
        qos: QoS::ExactlyOnce,
        no_local: Some("d7".into()),
        retain_as_published: true,
        id: Some(12),
        selector: Some("a > 1".into()),
        shared: true,
        user: Some("ann".into()),
    };
    let sent_over = |protocol, envelope: &Envelope| {
        let mut envelope = envelope.clone();
        Arc::make_mut(&mut envelope.sender).protocol = protocol;
        Arc::new(envelope)
    };
    let will = Some(Will { envelope: sent_over(Protocol(4), &envelopes[2]), delay: Span(30) });
    let session = SessionFacts {
        user: Some("ann".into()),
        expiry: Span::FOREVER,
        window: 20,
        offline_since: Some(Time(3)),
        seen_up_to: Seq(if format >= 2 { 12 } else { 0 }),
        will,
    };
    let mut facts = vec![Fact::Reserved(Seq(1 << 33)), Fact::BrokerId(BrokerId(u64::MAX))];
    if format >= 2 {
        facts.extend([Fact::Stopped, Fact::WallOffset(WallOffset(-3_600_000))]);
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

fn write_every_kind(path: &Path) {
    let (contents, envelopes) = every_kind(FORMAT);
    let (mut store, _) = open(path);
    let messages = contents.placements.into_iter().zip(envelopes);
    let messages = messages.map(|(placement, envelope)| Record::Enqueue(placement, Enqueued::Envelope(envelope)));
    commit(&mut store, messages.chain([enqueue(14, 1)]));
    commit(&mut store, contents.facts.into_iter().map(|fact| Record::Put(Box::new(fact))));
    commit(&mut store, contents.numbers.into_iter().map(Record::Number));
    commit(&mut store, contents.seen.into_iter().map(Record::Seen).chain([Record::Remove(Seq(14))]));
}

fn fixture(format: u32, ending: &str) -> String {
    format!("{}/tests/fixtures/format-{format}.{ending}", env!("CARGO_MANIFEST_DIR"))
}

fn assert_holds_every_kind(path: &Path, format: u32) {
    let ((store, mut contents), (mut expected, envelopes)) = (open(path), every_kind(format));
    contents.facts.sort_by_key(|fact| format!("{fact:?}"));
    expected.facts.sort_by_key(|fact| format!("{fact:?}"));
    assert_eq!(contents, expected);
    let mut reader = store.reader(0);
    for (placement, envelope) in contents.placements.iter().zip(envelopes) {
        assert_eq!(reader.read(placement.seq).expect("the read succeeds"), Some(envelope));
    }
}

/// `LANEMQ_FIXTURE_DIR` keeps what this writes, which is how a new format gets its fixture.
#[test]
fn every_kind_of_record_reads_back() {
    let scratch = tempfile::tempdir().unwrap();
    let path = std::env::var_os("LANEMQ_FIXTURE_DIR").map_or(scratch.path().into(), PathBuf::from);
    write_every_kind(&path);
    assert_holds_every_kind(&path, FORMAT);
}

#[test]
fn a_directory_of_each_format_opens_whole() {
    for format in 1..=FORMAT {
        let (scratch, mut tar) = (tempfile::tempdir().unwrap(), std::process::Command::new("tar"));
        assert!(tar.args(["xzf", &fixture(format, "tar.gz")]).current_dir(&scratch).status().unwrap().success());
        assert_holds_every_kind(scratch.path(), format);
        assert_holds_every_kind(scratch.path(), format);
    }
}

#[test]
fn a_message_that_becomes_dispatchable_later_reads_back_so() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut store, _) = open(scratch.path());
    commit(&mut store, (1..=5000).map(|seq| enqueue(seq, 1)));
    commit(&mut store, [2, 3, 4999].map(Seq).map(Record::Dispatchable));
    commit(&mut store, [Record::Remove(Seq(3)), enqueue(5001, 1), Record::Dispatchable(Seq(5001))]);
    drop(store);
    let placements = open(scratch.path()).1.placements;
    let dispatchable = placements.iter().filter(|placement| placement.is_dispatchable);
    assert_eq!(dispatchable.map(|placement| placement.seq.0).collect::<Vec<_>>(), [2, 4999, 5001]);
}

fn batch_of_every_kind(format: u32) -> Batch {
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

#[test]
fn a_batch_in_a_clusters_log_has_the_bytes_of_its_format() {
    for format in 1..=FORMAT {
        let (batch, mut written, mut read) = (batch_of_every_kind(format), Vec::new(), Batch::default());
        lanemq_store::codec::batch::put(&mut written, &batch);
        if let Some(path) = std::env::var_os("LANEMQ_FIXTURE_BATCH").filter(|_| format == FORMAT) {
            fs::write(path, &written).unwrap();
        }
        let stored = fs::read(fixture(format, "batch")).unwrap();
        lanemq_store::codec::batch::take(&stored, &mut read).unwrap();
        assert_eq!((read.records, written), (batch.records, stored));
    }
}

fn backup_of_every_kind() -> Vec<u8> {
    let scratch = tempfile::tempdir().expect("a directory");
    write_every_kind(scratch.path());
    let (mut store, _) = open(scratch.path());
    let mut image = store.images().take().expect("an image");
    commit(&mut store, [Record::Remove(Seq(10)), enqueue(50, 1)]);
    std::iter::from_fn(|| image.next_chunk().expect("a chunk")).flatten().collect()
}

#[test]
fn a_backup_holds_the_state_of_its_first_moment() {
    let (scratch, backup) = (tempfile::tempdir().unwrap(), backup_of_every_kind());
    lanemq_store::restore(scratch.path(), &backup[..]).unwrap();
    assert_holds_every_kind(scratch.path(), FORMAT);
    assert!(matches!(lanemq_store::restore(scratch.path(), &backup[..]), Err(Error::Occupied)));
}

#[test]
fn a_backup_of_each_format_restores_whole() {
    if let Some(path) = std::env::var_os("LANEMQ_FIXTURE_BACKUP") {
        fs::write(path, backup_of_every_kind()).unwrap();
    }
    for format in 1..=FORMAT {
        let scratch = tempfile::tempdir().unwrap();
        lanemq_store::restore(scratch.path(), fs::File::open(fixture(format, "backup")).unwrap()).unwrap();
        assert_holds_every_kind(scratch.path(), format);
    }
}

#[test]
fn a_damaged_backup_restores_nothing() {
    let backup = backup_of_every_kind();
    for at in [0, 20, 30, 40, backup.len() / 2, backup.len() - 12, backup.len() - 1] {
        let mut flipped = backup.clone();
        flipped[at] ^= 0x10;
        for damaged in [&flipped[..], &backup[..at]] {
            let scratch = tempfile::tempdir().unwrap();
            assert!(matches!(lanemq_store::restore(scratch.path(), damaged), Err(Error::BadImage(_))), "at {at}");
            assert_eq!(files(scratch.path()).len(), 0);
        }
    }
}

#[test]
fn an_unfinished_image_does_not_keep_the_store_open() {
    let scratch = tempfile::tempdir().unwrap();
    let mut image = open(scratch.path()).0.images().take().unwrap();
    open(scratch.path());
    assert!(matches!(image.next_chunk(), Err(Error::Closed)));
}

#[test]
fn random_commits_match_a_map() {
    for seed in 0..6 {
        let (scratch, random) = (tempfile::tempdir().unwrap(), &mut SmallRng::seed_from_u64(seed));
        let mut model: BTreeMap<Seq, Arc<Envelope>> = BTreeMap::new();
        let mut seq = Seq(0);
        for _restart in 0..4 {
            let (mut store, contents) = open(scratch.path());
            let mut reader = store.reader(100_000);
            assert!(contents.placements.iter().map(|placement| &placement.seq).eq(model.keys()), "seed {seed}");
            for _commit in 0..40 {
                let mut records = Vec::new();
                let mut body = Arc::new(envelope(Vec::new()));
                let removing = random.random_range(0.1..0.9);
                for _ in 0..random.random_range(1..[4, 200][seed as usize % 2]) {
                    let old = model.range(Seq(random.random_range(0..=seq.0))..).next().map(|(seq, _)| *seq);
                    seq.0 += [1, 1, 1, 2, 900, 70_000][random.random_range(0..[4, 6][seed as usize % 3 / 2])];
                    let placement = Placement { seq, ..Placement::default() };
                    match old {
                        Some(old) if random.random_bool(removing) => {
                            let moved = model.remove(&old).unwrap();
                            if random.random_bool(0.2) {
                                model.insert(seq, Arc::new(moved.changed(&Change::Replay)));
                                records.push(Record::Enqueue(placement, Enqueued::Copy(old, Change::Replay)));
                            }
                            records.push(Record::Remove(old));
                        }
                        _ => {
                            if random.random_bool(0.7) {
                                let size = if random.random_bool(0.01) { 80_000 } else { random.random_range(0..600) };
                                body = Arc::new(envelope(vec![random.random(); size]));
                            }
                            model.insert(seq, body.clone());
                            records.push(Record::Enqueue(placement, Enqueued::Envelope(body.clone())));
                        }
                    }
                }
                commit(&mut store, records);
                store.maintain(Time::ZERO).unwrap();
                for (seq, envelope) in model.iter().rev().take(30).chain(model.iter().step_by(20)) {
                    assert_eq!(reader.read(*seq).unwrap().as_ref(), Some(envelope), "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn lane_numbers_fold_to_the_latest_and_dedup_ids_lapse() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut store, _) = open(scratch.path());
    let number = |group: u64, number| LaneNumber {
        queue: QueueId(1),
        group: group.to_string().into(),
        number,
        as_of: Seq(group),
    };
    let seen = |until| SeenId { queue: QueueId(1), id: "id".into(), until: Time(until) };
    for round in 1..=400 {
        commit(
            &mut store,
            (0..1000).map(|group| Record::Number(number(group, round))).chain([Record::Seen(seen(round))]),
        );
        store.maintain(Time(round)).unwrap();
    }
    commit(&mut store, (2..1000).map(|group| Record::Number(number(group, 0))));
    drop(store);
    let (_, contents) = open(scratch.path());
    assert_eq!((contents.numbers, contents.seen), (vec![number(0, 400), number(1, 400)], vec![seen(400)]));
}

#[test]
fn a_fold_in_steps_keeps_the_latest_numbers_wherever_it_is_cut_off() {
    for steps in 1..8 {
        let (scratch, random) = (tempfile::tempdir().unwrap(), &mut SmallRng::seed_from_u64(steps));
        let ((mut store, _), mut latest, mut as_of) = (open(scratch.path()), BTreeMap::new(), 0);
        for round in 0..50 + steps {
            let numbers = [(); 100].map(|()| {
                as_of += 1;
                let group = format!("{:01000}", random.random_range(0..2000)).into();
                LaneNumber { queue: QueueId(1), group, number: random.random_range(0..3), as_of: Seq(as_of) }
            });
            latest.extend(numbers.iter().map(|number| (number.group.clone(), number.clone())));
            commit(&mut store, numbers.map(Record::Number));
            if round >= 50 {
                store.maintain(Time(0)).unwrap();
            }
        }
        drop(store);
        let mut expected: Vec<_> = latest.into_values().filter(|number| number.number > 0).collect();
        expected.sort_by_key(|number| number.as_of);
        assert!(open(scratch.path()).1.numbers == expected, "after {steps} steps");
    }
}

fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

#[test]
fn a_drained_backlog_gives_its_space_back_though_some_messages_stay() {
    let scratch = tempfile::tempdir().unwrap();
    let (mut store, _) = open(scratch.path());
    for batch in 0..100 {
        commit(&mut store, (1..=1000).map(|n| enqueue(batch * 1000 + n, 1000)));
    }
    commit(&mut store, (1..=100_000).filter(|seq| seq % 50 != 0).map(|seq| Record::Remove(Seq(seq))));
    for _round in 0..2 {
        while store.maintain(Time::ZERO).unwrap() {}
    }
    store.compaction(false).unwrap().expect("there is much to gain").run().unwrap();
    assert!(store.compaction(true).unwrap().is_none(), "the tables still hold garbage");
    // Replaced tables are freed by a thread, a few megabytes at a time.
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(30);
    while bytes_under(&scratch.path().join("shard-0/db/keyspaces")) >= 4 << 20 {
        assert!(std::time::Instant::now() < deadline, "replaced tables still take their space");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(store.reader(0).read(Seq(50)).unwrap().unwrap().payload, vec![51; 1000]);
    drop(store);
    assert_eq!(open(scratch.path()).1.placements.len(), 2000);
}

#[test]
fn a_second_user_of_the_directory_is_refused() {
    let scratch = tempfile::tempdir().unwrap();
    let _first = open(scratch.path());
    assert!(matches!(refusal(scratch.path()), Error::Locked));
}

/// Three commits of 10 KB, and the journal that holds them up to its last used byte.
fn three_commits(path: &Path) -> (PathBuf, Vec<u8>) {
    let (mut store, _) = open(path);
    (1..=3).for_each(|seq| commit(&mut store, [enqueue(seq, 10_000)]));
    drop(store);
    let journal = path.join("shard-0/db/0.jnl");
    let mut bytes = fs::read(&journal).expect("a journal");
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).expect("it is not empty") + 1);
    (journal, bytes)
}

#[test]
fn a_torn_last_write_loses_only_itself() {
    let cut_short: fn(&mut Vec<u8>) = |bytes| bytes.truncate(bytes.len() - 5000);
    let page_missing: fn(&mut Vec<u8>) = |bytes| bytes[24_576..28_672].fill(0);
    for tear in [cut_short, page_missing] {
        let scratch = tempfile::tempdir().unwrap();
        let (journal, mut bytes) = three_commits(scratch.path());
        tear(&mut bytes);
        fs::write(journal, bytes).unwrap();
        let (mut store, contents) = open(scratch.path());
        assert_eq!(contents.placements.len(), 2);
        commit(&mut store, [enqueue(4, 1)]);
        drop(store);
        assert_eq!(open(scratch.path()).1.placements.len(), 3);
    }
}

#[test]
fn a_damaged_or_newer_directory_is_refused_and_left_untouched() {
    type Harm = fn(&Path, PathBuf, Vec<u8>) -> std::io::Result<()>;
    let harms: [(&str, Harm); 6] = [
        ("format 3", |shard, _, _| fs::write(shard.join("format"), "lanemq data format 3\n")),
        ("names no format", |shard, _, _| fs::write(shard.join("format"), "")),
        ("format is missing", |shard, _, _| fs::remove_file(shard.join("format"))),
        ("lost its journal", |_, journal, _| fs::remove_file(journal)),
        ("unreadable at byte 0", |_, journal, bytes| fs::write(journal, [&[0; 100], &bytes[100..]].concat())),
        ("unreadable at byte", |_, journal, bytes| {
            fs::write(journal, [&bytes[..15_000], &[0], &bytes[15_001..]].concat())
        }),
    ];
    for (cause, harm) in harms {
        let scratch = tempfile::tempdir().unwrap();
        let (journal, bytes) = three_commits(scratch.path());
        fs::write(&journal, &bytes).unwrap();
        harm(&scratch.path().join("shard-0"), journal, bytes).unwrap();
        let before = files(scratch.path());
        let error = refusal(scratch.path()).to_string();
        assert!(error.contains(cause), "{error}");
        assert!(files(scratch.path()) == before, "{cause}: the directory was changed");
    }
}
