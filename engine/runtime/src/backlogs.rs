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

/// Past this many placements that wait to be written, the core takes no input.
const MAX_UNWRITTEN: usize = 128 << 10;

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
                for BacklogWork { appends, reads } in receiver {
                    file.append(&appends)?;
                    if counter.fetch_sub(appends.len(), Relaxed) > MAX_UNWRITTEN {
                        engine.post(|_| ());
                    }
                    for read in reads {
                        let placements = file.take(read.queue, read.count)?;
                        engine.send(Input::Backlog(read, placements));
                    }
                }
                Ok(())
            };
            or_panic(work).unwrap_or_else(|error| engine.fail(error));
        })?;
        Ok(Self { jobs, unwritten, thread })
    }

    pub fn send(&self, work: BacklogWork) {
        self.unwritten.fetch_add(work.appends.len(), Relaxed);
        let _ = self.jobs.send(work);
    }

    pub fn is_behind(&self) -> bool {
        self.unwritten.load(Relaxed) > MAX_UNWRITTEN
    }

    pub fn finish(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}
