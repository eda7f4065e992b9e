//! A member's log against a map in memory, and against what a crash or a disk can do to it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use lanemq_store::{Error, Log, Store};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const MIB: usize = 1 << 20;

fn open(path: &Path) -> Result<Log, Error> {
    Store::open(path, &mut ())?.open_log(0x5eed_0123_4567_89ab)
}

fn append(log: &mut Log, first: u64, entries: &[Vec<u8>]) {
    let parts: Vec<_> = entries.iter().map(|entry| entry.split_at(entry.len() / 3).into()).collect();
    log.append(first, &parts).expect("the entries are written");
}

fn all_entries(log: &Log) -> Result<BTreeMap<u64, Vec<u8>>, Error> {
    let mut all = BTreeMap::new();
    loop {
        let next = all.keys().next_back().map_or(0, |last| last + 1);
        let (first, entries) = log.reader().read(next..u64::MAX, MIB)?;
        if entries.is_empty() {
            return Ok(all);
        }
        all.extend((first..).zip(entries));
    }
}

fn segment(path: &Path, first: u64) -> PathBuf {
    path.join(format!("shard-0/raft/{first}.log"))
}

fn flip_bit(file: &Path, at: usize) {
    let mut bytes = fs::read(file).expect("the file is there");
    bytes[at] ^= 1;
    fs::write(file, bytes).expect("the file is written");
}

/// Entry 0 has a flush of its own, and 1 and 2 share one. Each takes 132 bytes.
fn crashed_after_two_flushes() -> tempfile::TempDir {
    let directory = tempfile::tempdir().expect("a folder is made");
    let mut log = open(directory.path()).expect("the log opens");
    append(&mut log, 0, &[vec![0; 100]]);
    append(&mut log, 1, &[vec![1; 100], vec![2; 100]]);
    directory
}

#[test]
fn the_log_agrees_with_a_map_through_cuts_releases_gaps_and_restarts() {
    for seed in 0..3 {
        let (directory, mut random) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(seed));
        let mut log = open(directory.path()).unwrap();
        let (mut model, mut released, mut next) = (BTreeMap::new(), 0, 0);
        for step in 0..90 {
            match random.random_range(0..12) {
                0 => {
                    next = random.random_range(released..=next);
                    log.remove_from(next).unwrap();
                    model.split_off(&next);
                }
                // A snapshot can take it past the last entry.
                1 | 2 => {
                    released = random.random_range(released..=next + 2);
                    next = next.max(released);
                    log.release_below(released);
                    model = model.split_off(&released);
                }
                3 => {
                    if random.random() {
                        log.close().unwrap();
                    }
                    log = open(directory.path()).unwrap();
                    log.release_below(released);
                }
                _ => {
                    let count = random.random_range(1..4);
                    let entry = |_| vec![step; [0, 100, 100, 3 * MIB][random.random_range(0..4)]];
                    let entries: Vec<_> = (0..count).map(entry).collect();
                    append(&mut log, next, &entries);
                    model.extend((next..).zip(entries));
                    next += count;
                }
            }
            assert_eq!(log.last_index().filter(|&last| last >= released), model.keys().next_back().copied());
            assert!(step % 6 != 5 || all_entries(&log).unwrap() == model, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_reused_file_shows_nothing_of_what_it_had() {
    let directory = tempfile::tempdir().unwrap();
    let mut log = open(directory.path()).unwrap();
    append(&mut log, 0, &[vec![0; 100], vec![1; 8 * MIB]]);
    append(&mut log, 2, &[vec![2; 8 * MIB]]);
    log.release_below(2);
    append(&mut log, 3, &[vec![3; 100]]);
    assert!(!segment(directory.path(), 0).exists());
    assert!(fs::metadata(segment(directory.path(), 3)).unwrap().len() > 8 * MIB as u64);
    let log = open(directory.path()).unwrap();
    assert_eq!(all_entries(&log).unwrap().into_keys().collect::<Vec<_>>(), [2, 3]);
}

#[test]
fn a_last_flush_is_dropped_from_its_first_bad_byte_and_never_comes_back() {
    let directory = crashed_after_two_flushes();
    flip_bit(&segment(directory.path(), 0), 200);
    let mut log = open(directory.path()).unwrap();
    assert_eq!(log.last_index(), Some(0));
    append(&mut log, 1, &[vec![9; 100]]);
    let entries = all_entries(&open(directory.path()).unwrap()).unwrap();
    assert_eq!(entries.into_values().collect::<Vec<_>>(), [vec![0; 100], vec![9; 100]]);
}

#[test]
fn damage_before_the_last_flush_is_refused_by_name_and_left_as_it_is() {
    for at in [0, 10, 17, 22, 30, 131] {
        let directory = crashed_after_two_flushes();
        let file = segment(directory.path(), 0);
        flip_bit(&file, at);
        let error = open(directory.path()).err().expect("it is refused").to_string();
        assert!(error.contains(&format!("{} is unreadable at byte 0", file.display())), "{error}");
        assert_eq!(fs::metadata(file).unwrap().len(), 3 * 132);
    }
}

#[test]
fn a_lost_segment_and_a_changed_note_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let mut log = open(directory.path()).unwrap();
    append(&mut log, 1, &[vec![1; 8 * MIB]]);
    append(&mut log, 2, &[vec![2]]);
    log.set_note("vote", "term 4").unwrap();
    assert_eq!(log.note("vote").unwrap().as_deref(), Some("term 4"));

    fs::remove_file(segment(directory.path(), 1)).unwrap();
    flip_bit(&directory.path().join("shard-0/raft/vote"), 22);
    let mut log = open(directory.path()).unwrap();
    log.release_below(1);
    assert!(log.reader().read(1..2, 1).unwrap_err().to_string().contains("has lost the entries before 2"));
    assert!(log.note("vote").unwrap_err().to_string().contains("raft/vote"));
    fs::remove_file(segment(directory.path(), 2)).unwrap();
    assert!(open(directory.path()).err().unwrap().to_string().contains("raft has lost its segments"));
}
