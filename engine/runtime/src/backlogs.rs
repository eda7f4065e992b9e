//! The thread that keeps the backlog file for the core.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use lanemq_core::BacklogWork;
use lanemq_store::BacklogFile;

use crate::inbox::Input;
use crate::writer::catch_panic;
use crate::{ShardHandle, StoreError};

/// Past so many placements that wait to be written, the core takes no input from busy clients, and then from none.
const MAX_UNWRITTEN_FOR_BUSY: usize = 32 << 10;
const MAX_UNWRITTEN: usize = 256 << 10;

pub(crate) type Peek = Box<dyn FnOnce(&mut BacklogFile) -> Result<(), StoreError> + Send>;

enum Job {
    Work(BacklogWork),
    Peek(Peek),
}

pub(crate) struct Backlogs {
    jobs: Sender<Job>,
    unwritten: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

fn run_jobs(
    shard: &ShardHandle,
    mut file: BacklogFile,
    jobs: Receiver<Job>,
    unwritten: &AtomicUsize,
) -> Result<(), StoreError> {
    for job in jobs {
        let work = match job {
            Job::Work(work) => work,
            Job::Peek(peek) => {
                peek(&mut file)?;
                continue;
            }
        };
        file.append(&work.appends)?;
        for placements in &work.put_back {
            file.put_back(placements)?;
        }
        if unwritten.fetch_sub(work.written(), Relaxed) > MAX_UNWRITTEN_FOR_BUSY {
            // The core may be waiting for this thread to catch up, and an empty post wakes it.
            shard.update_inbox(|_| ());
        }
        for read in work.reads {
            let placements = file.take(read.queue, read.count)?;
            shard.send(Input::Backlog(read, placements));
        }
        file.sync_if_due()?;
    }
    Ok(())
}

impl Backlogs {
    pub fn start(shard: ShardHandle, file: BacklogFile) -> io::Result<Self> {
        let (jobs, receiver) = mpsc::channel();
        let unwritten = Arc::new(AtomicUsize::new(0));
        let counter = unwritten.clone();
        let thread = thread::Builder::new().name("lanemq-backlog".into()).spawn(move || {
            if let Err(error) = catch_panic(|| run_jobs(&shard, file, receiver, &counter)) {
                shard.fail(error);
            }
        })?;
        Ok(Self { jobs, unwritten, thread })
    }

    pub fn send(&self, work: BacklogWork) {
        self.unwritten.fetch_add(work.written(), Relaxed);
        let _ = self.jobs.send(Job::Work(work));
    }

    pub fn peek(&self, peek: Peek) {
        let _ = self.jobs.send(Job::Peek(peek));
    }

    pub fn is_behind(&self) -> bool {
        self.unwritten.load(Relaxed) > MAX_UNWRITTEN_FOR_BUSY
    }

    pub fn is_far_behind(&self) -> bool {
        self.unwritten.load(Relaxed) > MAX_UNWRITTEN
    }

    pub fn finish(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}
