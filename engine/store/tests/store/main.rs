//! The store against a map in memory, and against what a disk can do to it.

mod every_kind;
mod formats;
mod log;
mod merging;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lanemq_core::*;
use lanemq_store::{Error, Restorer, Store};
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
fn a_number_under_a_long_names_key_overrules_one_under_the_whole_name_as_format_1_has_it() {
    let scratch = tempfile::tempdir().unwrap();
    let [kept, raised, forgotten] = ["a", "b", "c"].map(|letter| Name::from(letter.repeat(1000)));
    let number =
        |group: &Name, number| LaneNumber { queue: QueueId(1), group: group.clone(), number, as_of: Seq(number) };
    let later = [number(&lane_key(&raised), 2), number(&lane_key(&forgotten), 0)];
    let expected = [number(&kept, 1), later[0].clone()];
    let (mut store, _) = open(scratch.path());
    commit(&mut store, [&kept, &raised, &forgotten].map(|group| Record::Number(number(group, 1))));
    commit(&mut store, later.map(Record::Number));
    drop(store);
    let (mut store, contents) = open(scratch.path());
    assert_eq!(contents.numbers, expected);
    // These make a fold due.
    commit(&mut store, vec![Record::Number(number(&"d".repeat(1000).into(), 0)); 3000]);
    while store.maintain(Time(1)).unwrap() {}
    drop(store);
    assert_eq!(open(scratch.path()).1.numbers, expected);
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
    assert_eq!(store.reader(0).read(Seq(50)).unwrap().unwrap().payload[..], [51; 1000]);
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
