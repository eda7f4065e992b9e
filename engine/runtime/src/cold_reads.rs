//! The thread that reads envelopes which are only on disk. What waits here is bounded by the room
//! that the core gives each client.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use lanemq_core::{BodyRequest, Event};
use lanemq_store::Reader;

use crate::client::Mailbox;
use crate::engine::Input;
use crate::{Engine, StoreError};

pub(crate) type Read = Box<dyn FnOnce(&mut Reader) -> Result<(), StoreError> + Send>;

enum Job {
    Read(Read),
    Complete(Arc<Mailbox>, Vec<Event>),
    Supply(BodyRequest),
}

pub(crate) struct ColdReads {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

impl ColdReads {
    pub fn start(engine: Engine, mut reader: Reader) -> io::Result<Self> {
        let (jobs, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name("lanemq-read".into()).spawn(move || {
            if let Err(error) = receiver.iter().try_for_each(|job| work(&engine, &mut reader, job)) {
                engine.fail(error);
            }
        })?;
        Ok(Self { jobs, thread })
    }

    /// Turns each `Fetch` into a `Deliver`, and passes all the events on in their order.
    pub fn complete(&self, mailbox: Arc<Mailbox>, events: Vec<Event>) {
        let _ = self.jobs.send(Job::Complete(mailbox, events));
    }

    pub fn supply(&self, request: BodyRequest) {
        let _ = self.jobs.send(Job::Supply(request));
    }

    pub fn read(&self, read: Read) {
        let _ = self.jobs.send(Job::Read(read));
    }

    pub fn finish(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

fn work(engine: &Engine, reader: &mut Reader, job: Job) -> Result<(), StoreError> {
    match job {
        Job::Read(read) => read(reader)?,
        Job::Complete(mailbox, mut events) => {
            for event in &mut events {
                if let Event::Fetch(delivery) = event
                    && let Some(envelope) = reader.read(delivery.seq)?
                {
                    *event = Event::deliver(std::mem::take(delivery), envelope);
                }
            }
            mailbox.deliver_read(events);
        }
        Job::Supply(request) => {
            let envelopes = request.seqs().map(|seq| reader.read(seq)).collect::<Result<_, _>>()?;
            engine.send(Input::Bodies(request, envelopes));
        }
    }
    Ok(())
}
