//! openraft's log, kept in the store's [`Log`]. A thread writes, and the newest entries are read from memory.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use lanemq_runtime::catch_panic;
use lanemq_store::{Error, Log, LogReader};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::protocol::encoding::{self, LogPosition, Vote, size_of_entry};
use crate::protocol::raft_types::{Entry, LogId, RaftVote, Types};

const VOTE_KEY: &str = "vote";
const PURGED_KEY: &str = "purged";
/// Flushed entries stay in memory up to this size.
const MAX_TAIL_BYTES: usize = 8 << 20;
/// This much is sent to a member, or applied, at a time. A single entry may be larger.
pub const PORTION_BYTES: usize = 2 << 20;

/// Between two deletions of a file, the disk is left to the commits.
const FREEING_PAUSE: Duration = Duration::from_millis(5);

type Work = Box<dyn FnOnce(&mut Log) -> io::Result<()> + Send>;

enum Job {
    Work(Work),
    Finish,
}

#[derive(Clone)]
pub struct RaftLog {
    disk: LogReader,
    cache: Arc<Mutex<Cache>>,
    jobs: mpsc::Sender<Job>,
}

#[derive(Default)]
struct Cache {
    vote: Option<RaftVote>,
    purged: Option<LogId>,
    /// The newest entries, including all that are not flushed yet.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
}

enum Found {
    InMemory(Vec<Entry>),
    OnDisk(Range<u64>),
}

impl Cache {
    fn read(&self, range: &Range<u64>, max_bytes: usize) -> Found {
        let start = range.start.max(self.purged.next_index());
        let disk_end = self.tail.front().map_or(range.end, |first| range.end.min(first.log_id.index));
        if start < disk_end {
            return Found::OnDisk(start..disk_end);
        }
        let skipped = self.tail.partition_point(|entry| entry.log_id.index < start);
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in self.tail.range(skipped..) {
            if bytes >= max_bytes || entry.log_id.index >= range.end {
                break;
            }
            bytes += size_of_entry(entry);
            entries.push(entry.clone());
        }
        Found::InMemory(entries)
    }

    fn append(&mut self, entries: &[Entry]) {
        self.tail_bytes += entries.iter().map(size_of_entry).sum::<usize>();
        self.tail.extend(entries.iter().cloned());
    }

    /// `should_evict` is given the oldest entry and the size of the tail.
    fn evict_while(&mut self, should_evict: impl Fn(&Entry, usize) -> bool) {
        while let Some(entry) = self.tail.pop_front_if(|entry| should_evict(entry, self.tail_bytes)) {
            self.tail_bytes -= size_of_entry(&entry);
        }
    }
}

fn run_jobs(mut disk: Log, jobs: mpsc::Receiver<Job>) -> Result<(), Error> {
    loop {
        let timeout = disk.free_a_spare()?.map_or(Duration::MAX, |next| next.max(FREEING_PAUSE));
        match jobs.recv_timeout(timeout) {
            Ok(Job::Work(work)) => work(&mut disk)?,
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Job::Finish) | Err(RecvTimeoutError::Disconnected) => return disk.close(),
        }
    }
}

fn append_to(log: &mut Log, entries: &[Entry]) -> io::Result<()> {
    let mut heads = vec![Vec::new(); entries.len()];
    let mut parts = Vec::new();
    for (head, entry) in heads.iter_mut().zip(entries) {
        let rest = encoding::encode_head(head, entry)?;
        parts.push([&head[..], rest]);
    }
    Ok(log.append(entries.first().map_or(0, |first| first.log_id.index), &parts)?)
}

impl RaftLog {
    pub fn start(
        mut disk: Log,
        on_failure: impl FnOnce(Error) + Send + 'static,
    ) -> Result<(Self, JoinHandle<()>), Error> {
        let mut cache = Cache::default();
        if let Some(json) = disk.note(VOTE_KEY)? {
            cache.vote = Some(serde_json::from_str::<Vote>(&json).map_err(io::Error::from)?.into());
        }
        if let Some(json) = disk.note(PURGED_KEY)? {
            cache.purged = Some(serde_json::from_str::<LogPosition>(&json).map_err(io::Error::from)?.into());
        }
        // Only the entry that founds a cluster comes before any vote.
        if cache.vote.is_none() && (cache.purged.is_some() || disk.last_index() > Some(0)) {
            return Err(Error::Damaged(format!("shard-0/raft/{VOTE_KEY} is missing")));
        }
        disk.release_below(cache.purged.next_index());
        let (jobs, receiver) = mpsc::channel();
        let log = Self { disk: disk.reader(), cache: Arc::new(Mutex::new(cache)), jobs };
        let thread = thread::Builder::new().name("lanemq-log".into()).spawn(move || {
            if let Err(error) = catch_panic(|| run_jobs(disk, receiver)) {
                on_failure(error);
            }
        })?;
        Ok((log, thread))
    }

    /// The thread ends after the jobs that it has been sent so far.
    pub fn finish(&self) {
        let _ = self.jobs.send(Job::Finish);
    }

    /// The last entry that has been cut off, because the store had applied it.
    pub fn purged(&self) -> Option<LogId> {
        self.cache.lock().purged
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk.disk_bytes()
    }

    fn send(&self, work: impl FnOnce(&mut Log) -> io::Result<()> + Send + 'static) -> io::Result<()> {
        self.jobs.send(Job::Work(Box::new(work))).map_err(|_| Error::Closed.into())
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Log) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.send(move |log| {
            let _ = sender.send(work(log)?);
            Ok(())
        })?;
        receiver.await.map_err(|_| Error::Closed.into())
    }

    /// Reads the first entries of `range`, up to the one that reaches `max_bytes`.
    async fn read(&self, mut range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        loop {
            let on_disk = match self.cache.lock().read(&range, max_bytes) {
                Found::InMemory(entries) => return Ok(entries),
                Found::OnDisk(on_disk) => on_disk,
            };
            range.start = on_disk.end;
            let disk = self.disk.clone();
            let (first, stored) = tokio::task::spawn_blocking(move || disk.read(on_disk, max_bytes)).await??;
            let mut entries = Vec::new();
            for (index, bytes) in (first..).zip(stored) {
                entries.extend(encoding::decode_entries(index, &bytes.into())?);
            }
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
    }

    fn portions(&self, range: impl RangeBounds<u64>) -> impl Stream<Item = io::Result<Vec<Entry>>> + Send + '_ {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        stream::try_unfold(start, move |start| async move {
            let entries = self.read(start..end, PORTION_BYTES).await?;
            let Some(last) = entries.last() else { return Ok(None) };
            let next = last.log_id.index + 1;
            Ok(Some((entries, next)))
        })
    }
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.portions(range).try_concat().await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.portions(range).map_ok(|entries| stream::iter(entries.into_iter().map(Ok))).try_flatten()
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, PORTION_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.cache.lock().vote)
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last = match self.call(|log| Ok(log.last_index())).await? {
            Some(index) => self.read(index..index + 1, 1).await?.pop().map(|entry| entry.log_id),
            None => None,
        };
        let last_purged_log_id = self.purged();
        Ok(LogState { last_log_id: last.or(last_purged_log_id), last_purged_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        let json = serde_json::to_string(&Vote::from(*vote))?;
        self.call(move |log| log.set_note(VOTE_KEY, &json)).await?;
        self.cache.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        self.cache.lock().append(&entries);
        let cache = self.cache.clone();
        self.send(move |log| {
            append_to(log, &entries)?;
            let last = entries.last().map(|entry| entry.log_id);
            cache.lock().evict_while(|entry, tail_bytes| tail_bytes > MAX_TAIL_BYTES && Some(entry.log_id) < last);
            flushed.io_completed(Ok(()));
            Ok(())
        })
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.call(move |log| log.remove_from(last.next_index())).await?;
        // All earlier appends are flushed by now, so the disk has whatever stays.
        self.cache.lock().evict_while(|_, _| true);
        Ok(())
    }

    /// This does not wait for the disk, because openraft purges again if a crash undoes it.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let json = serde_json::to_string(&LogPosition::from(last))?;
        let mut cache = self.cache.lock();
        cache.purged = Some(last);
        cache.evict_while(|entry, _| entry.log_id.index <= last.index);
        self.send(move |log| {
            log.set_note(PURGED_KEY, &json)?;
            log.release_below(last.index + 1);
            Ok(())
        })
    }
}
