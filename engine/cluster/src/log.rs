//! openraft's log, on the store's. A thread writes, and the newest entries are read from memory.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use futures_util::{Stream, TryStreamExt, stream};
use lanemq_runtime::or_panic;
use lanemq_store::{Error, Log};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::forms::{self, Ballot, Position, size_of_entry};
use crate::types::{Entry, LogId, Types, Vote};

const VOTE: &str = "vote";
const PURGED: &str = "purged";
/// Flushed entries stay in memory up to this.
const TAIL_BYTES: usize = 8 << 20;
/// What is sent to a member, or applied, in one go. One entry may be larger.
pub const PORTION_BYTES: usize = 2 << 20;

/// `None` ends the thread.
type Job = Option<Box<dyn FnOnce(&Log) -> io::Result<()> + Send>>;

#[derive(Clone)]
pub struct RaftLog {
    disk: Log,
    known: Arc<Mutex<Known>>,
    jobs: mpsc::Sender<Job>,
}

#[derive(Default)]
struct Known {
    vote: Option<Vote>,
    purged: Option<LogId>,
    /// The newest entries, with all that are not flushed yet.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
}

enum Found {
    InMemory(Vec<Entry>),
    OnDisk(Range<u64>),
}

impl Known {
    fn read(&self, range: &Range<u64>, most_bytes: usize) -> Found {
        let start = range.start.max(self.purged.next_index());
        let disk_end = self.tail.front().map_or(range.end, |first| range.end.min(first.log_id.index));
        if start < disk_end {
            return Found::OnDisk(start..disk_end);
        }
        let (tail, mut bytes) = (self.tail.range(self.tail.partition_point(|entry| entry.log_id.index < start)..), 0);
        let is_wanted = |entry: &&Entry| {
            let before = bytes;
            bytes += size_of_entry(entry);
            before < most_bytes && entry.log_id.index < range.end
        };
        Found::InMemory(tail.take_while(is_wanted).cloned().collect())
    }

    fn forget_oldest_while(&mut self, goes: impl Fn(&Entry, usize) -> bool) {
        while let Some(entry) = self.tail.pop_front_if(|entry| goes(entry, self.tail_bytes)) {
            self.tail_bytes -= size_of_entry(&entry);
        }
    }
}

impl RaftLog {
    pub fn start(disk: Log, on_failure: impl FnOnce(Error) + Send + 'static) -> io::Result<(Self, JoinHandle<()>)> {
        let vote = disk.note(VOTE)?.map(|note| serde_json::from_slice::<Ballot>(&note)).transpose()?;
        let purged = disk.note(PURGED)?.map(|note| serde_json::from_slice::<Position>(&note)).transpose()?;
        let known = Known { vote: vote.map(Into::into), purged: purged.map(Into::into), ..Known::default() };
        let ((jobs, receiver), written) = (mpsc::channel::<Job>(), disk.clone());
        let thread = thread::Builder::new().name("lanemq-log".into()).spawn(move || {
            let work = || {
                receiver.iter().map_while(|job| job).try_for_each(|job| job(&written))?;
                written.mark_clean_stop()
            };
            or_panic(work).unwrap_or_else(on_failure);
        })?;
        Ok((Self { disk, known: Arc::new(Mutex::new(known)), jobs }, thread))
    }

    /// The thread ends after the jobs so far.
    pub fn finish(&self) {
        let _ = self.jobs.send(None);
    }

    /// The last entry that has been cut off, because the store had it.
    pub fn purged(&self) -> Option<LogId> {
        self.known.lock().purged
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk.disk_bytes()
    }

    fn send(&self, job: impl FnOnce(&Log) -> io::Result<()> + Send + 'static) -> io::Result<()> {
        self.jobs.send(Some(Box::new(job))).map_err(|_| Error::Closed.into())
    }

    async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Log) -> Result<T, Error> + Send + 'static,
    ) -> io::Result<T> {
        let (answer, answered) = oneshot::channel();
        self.send(move |log| Ok(job(log).map(|result| drop(answer.send(result)))?))?;
        answered.await.map_err(|_| Error::Closed.into())
    }

    /// The first entries of `range`, up to the one that reaches `most_bytes`.
    async fn read(&self, mut range: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        loop {
            let on_disk = match self.known.lock().read(&range, most_bytes) {
                Found::InMemory(entries) => return Ok(entries),
                Found::OnDisk(on_disk) => on_disk,
            };
            range.start = on_disk.end;
            let disk = self.disk.clone();
            let stored = tokio::task::spawn_blocking(move || disk.read(on_disk, most_bytes)).await??;
            let mut entries = Vec::new();
            for (index, bytes) in stored {
                entries.append(&mut forms::take_entries(index, &bytes.into())?);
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
            Ok(entries.last().map(|last| last.log_id.index + 1).map(|next| (entries, next)))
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

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.known.lock().vote)
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last = match self.call(Log::last_index).await? {
            Some(index) => self.read(index..index + 1, 1).await?.pop().map(|entry| entry.log_id),
            None => None,
        };
        let last_purged_log_id = self.known.lock().purged;
        Ok(LogState { last_log_id: last.or(last_purged_log_id), last_purged_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let note = serde_json::to_vec(&Ballot::from(*vote))?;
        self.call(move |log| log.set_note(VOTE, &note)).await?;
        self.known.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let (entries, known): (Vec<_>, _) = (entries.into_iter().collect(), self.known.clone());
        {
            let mut known = known.lock();
            known.tail_bytes += entries.iter().map(size_of_entry).sum::<usize>();
            known.tail.extend(entries.iter().cloned());
        }
        self.send(move |log| {
            let encode = |entry: &Entry| {
                let mut bytes = Vec::with_capacity(size_of_entry(entry));
                forms::put_entry(&mut bytes, entry).map(|()| (entry.log_id.index, bytes))
            };
            log.append(entries.iter().map(encode).collect::<io::Result<Vec<_>>>()?.into_iter())?;
            let last = entries.last().map(|entry| entry.log_id);
            known.lock().forget_oldest_while(|entry, bytes| bytes > TAIL_BYTES && Some(entry.log_id) < last);
            flushed.io_completed(Ok(()));
            Ok(())
        })
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.call(move |log| log.remove_from(last.next_index())).await?;
        self.known.lock().forget_oldest_while(|_, _| true);
        Ok(())
    }

    /// Not waited for: should a crash undo it, openraft purges again.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let note = serde_json::to_vec(&Position::from(last))?;
        let mut known = self.known.lock();
        known.purged = Some(last);
        known.forget_oldest_while(|entry, _| entry.log_id.index <= last.index);
        self.send(move |log| Ok(log.set_note(PURGED, &note).and_then(|()| log.release_below(last.index + 1))?))
    }
}
