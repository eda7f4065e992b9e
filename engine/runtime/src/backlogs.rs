//! The thread that keeps the backlog file for the core.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use lanemq_core::BacklogWork;
use lanemq_store::BacklogFile;

use crate::Engine;
use crate::engine::Input;
use crate::writer::or_panic;

/// Past so many placements that wait to be written, the core takes no input from busy clients, and then from none.
const MAX_UNWRITTEN_FOR_BUSY: usize = 32 << 10;
const MAX_UNWRITTEN: usize = 256 << 10;

pub(crate) struct Backlogs {
    jobs: Sender<BacklogWork>,
    unwritten: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Backlogs {
    pub fn start(engine: Engine, mut file: BacklogFile) -> io::Result<Self> {
        let ((jobs, receiver), unwritten) = (mpsc::channel::<BacklogWork>(), Arc::<AtomicUsize>::default());
        let counter = unwritten.clone();
        let thread = thread::Builder::new().name("lanemq-backlog".into()).spawn(move || {
            let work = || {
                for work in receiver {
                    file.append(&work.appends)?;
                    work.put_back.iter().try_for_each(|placements| file.put_back(placements))?;
                    if counter.fetch_sub(work.written(), Relaxed) > MAX_UNWRITTEN_FOR_BUSY {
                        engine.post(|_| ());
                    }
                    for read in work.reads {
                        let placements = file.take(read.queue, read.count)?;
                        engine.send(Input::Backlog(read, placements));
                    }
                    file.sync_if_due()?;
                }
                Ok(())
            };
            or_panic(work).unwrap_or_else(|error| engine.fail(error));
        })?;
        Ok(Self { jobs, unwritten, thread })
    }

    pub fn send(&self, work: BacklogWork) {
        self.unwritten.fetch_add(work.written(), Relaxed);
        let _ = self.jobs.send(work);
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
