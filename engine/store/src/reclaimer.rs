//! The thread that frees the space of the files that fjall deletes, a few megabytes at a time.
//!
//! Freeing a file of 64 MB can take 30 ms and more, and fjall deletes many in a row under locks that a commit needs.
//! Deleting a file that is still open costs nothing, so this thread opens each before it goes, and then shrinks it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fjall::{AbstractTree, Keyspace};

use crate::journal_check;

const FREE_AT_ONCE: u64 = 4 << 20;
/// Between two steps the disk is left to the commits.
const STEP_PAUSE: Duration = Duration::from_millis(2);
/// A journal takes several times this to fill, so each is seen before it goes.
const BUSY_INTERVAL: Duration = Duration::from_millis(50);
/// A compaction may end after the last commit.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
/// Clients leave the store only so many file descriptors.
const MAX_HELD_FILES: usize = 16;

/// Dropping it ends the thread, and frees at once what is left.
pub struct Reclaimer {
    running: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Reclaimer {
    pub fn start(database: &Path, keyspaces: &[Keyspace]) -> io::Result<Self> {
        let (wake, woken) = mpsc::sync_channel(1);
        let (database, keyspaces) = (database.to_owned(), keyspaces.to_vec());
        let thread = thread::Builder::new().name("lanemq-reclaim".into());
        let thread = thread.spawn(move || run(&database, &keyspaces, &woken))?;
        Ok(Self { running: Some((wake, thread)) })
    }

    /// Call it after each write, because only writes make files obsolete.
    pub fn wake(&self) {
        if let Some((wake, _)) = &self.running {
            let _ = wake.try_send(());
        }
    }
}

impl Drop for Reclaimer {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.running.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}

fn run(database: &Path, keyspaces: &[Keyspace], woken: &Receiver<()>) {
    let mut files = HeldFiles::default();
    // fjall deletes a table's file when the last handle to it is dropped. A version has one to each of its tables.
    let mut replaced_tables = VecDeque::new();
    let mut versions: Vec<_> = keyspaces.iter().map(|keyspace| keyspace.tree.current_version()).collect();
    loop {
        for (keyspace, version) in keyspaces.iter().zip(&mut versions) {
            let current = keyspace.tree.current_version();
            if current.id() != version.id() {
                let kept: hashbrown::HashSet<_> = current.iter_tables().map(|table| table.id()).collect();
                replaced_tables.extend(version.iter_tables().filter(|table| !kept.contains(&table.id())).cloned());
                *version = current;
            }
        }
        for (_, journal) in journal_check::journals(database).unwrap_or_default() {
            files.hold(&journal);
        }
        // Half of the descriptors stay for journals, because those cannot wait their turn.
        while files.len() < MAX_HELD_FILES / 2
            && let Some(table) = replaced_tables.pop_front()
        {
            files.hold(&table.path);
        }
        let has_more = files.shrink_one();
        thread::sleep(if has_more { STEP_PAUSE } else { BUSY_INTERVAL });
        let timeout = if has_more { Duration::ZERO } else { IDLE_INTERVAL };
        if woken.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

/// After an error a file is closed, which frees it at once. That costs time and nothing else.
#[derive(Default)]
struct HeldFiles {
    named: BTreeMap<PathBuf, File>,
    deleted: Vec<File>,
}

impl HeldFiles {
    fn len(&self) -> usize {
        self.named.len() + self.deleted.len()
    }

    fn hold(&mut self, path: &Path) {
        if self.len() < MAX_HELD_FILES
            && !self.named.contains_key(path)
            && let Ok(file) = File::options().write(true).open(path)
        {
            self.named.insert(path.into(), file);
        }
    }

    /// Takes one step. True if there may be more to do.
    fn shrink_one(&mut self) -> bool {
        if self.deleted.is_empty() {
            self.collect_deleted();
        }
        let Some(file) = self.deleted.pop() else { return false };
        if shrink(&file) {
            self.deleted.push(file);
        }
        true
    }

    fn collect_deleted(&mut self) {
        for (path, file) in self.named.extract_if(.., |path, _| !path.exists()) {
            if is_gone_for_good(&path, &file).unwrap_or(false) {
                self.deleted.push(file);
            }
        }
    }
}

/// Closes a file that has no name, on the caller's thread, without holding the disk for long.
pub fn free_gradually(file: File) {
    while shrink(&file) {
        thread::sleep(STEP_PAUSE);
    }
}

/// False if all that is left to do is to close it.
fn shrink(file: &File) -> bool {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    length > FREE_AT_ONCE && file.set_len(length - FREE_AT_ONCE).is_ok()
}

/// A copy made of hard links must stay whole, and a power cut must not bring a shortened journal back.
fn is_gone_for_good(path: &Path, file: &File) -> io::Result<bool> {
    if file.metadata()?.nlink() > 0 {
        return Ok(false);
    }
    let Some(folder) = path.parent() else { return Ok(false) };
    File::open(folder)?.sync_all()?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_file_without_any_name_is_shrunk() {
        let (scratch, mut files) = (tempfile::tempdir().unwrap(), HeldFiles::default());
        let [kept, linked, deleted] = ["kept", "linked", "deleted"].map(|name| {
            let path = scratch.path().join(name);
            let file = File::create(&path).unwrap();
            file.set_len(3 * FREE_AT_ONCE).unwrap();
            files.hold(&path);
            file
        });
        fs::rename(scratch.path().join("linked"), scratch.path().join("copy")).unwrap();
        fs::remove_file(scratch.path().join("deleted")).unwrap();
        let steps = || [&kept, &linked, &deleted].map(|file| file.metadata().unwrap().len() / FREE_AT_ONCE);
        assert!(files.shrink_one());
        assert_eq!(steps(), [3, 3, 2]);
        while files.shrink_one() {}
        assert_eq!(steps(), [3, 3, 1]);
        assert_eq!((files.named.len(), files.deleted.len()), (1, 0));
    }
}
