//! The directories, batches and backups of each format read back whole.

use std::fs;
use std::path::{Path, PathBuf};

use lanemq_core::*;
use lanemq_store::{Error, FORMAT};

use crate::every_kind::{batch_of_every_kind, every_kind};
use crate::{commit, enqueue, files, open};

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
