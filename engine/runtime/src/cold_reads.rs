//! The thread that reads envelopes which are only on disk.
//!
//! Its queue needs no bound of its own, because the core gives each client a credit in bytes.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use lanemq_core::requests::AllowResend;
use lanemq_core::{Envelope, EnvelopeRequest, Event, Observation};
use lanemq_store::Reader;
use tokio::sync::oneshot;

use crate::inbox::Input;
use crate::mailbox::Mailbox;
use crate::writer::catch_panic;
use crate::{ShardHandle, StoreError};

pub(crate) type Read = Box<dyn FnOnce(&mut Reader) -> Result<(), StoreError> + Send>;

pub(crate) struct ColdReads {
    shard: ShardHandle,
    jobs: Sender<Read>,
    thread: JoinHandle<()>,
}

impl ColdReads {
    pub fn start(shard: ShardHandle, mut reader: Reader) -> io::Result<Self> {
        let (jobs, receiver) = mpsc::channel::<Read>();
        let thread_engine = shard.clone();
        let thread = thread::Builder::new().name("lanemq-read".into()).spawn(move || {
            if let Err(error) = catch_panic(|| receiver.iter().try_for_each(|read| read(&mut reader))) {
                thread_engine.fail(error);
            }
        })?;
        Ok(Self { shard, jobs, thread })
    }

    /// Turns each `Fetch` into a `Deliver` or a `Gone`, and passes all the events on in their order.
    pub fn complete(&self, mailbox: Arc<Mailbox>, mut events: Vec<Event>) {
        let shard = self.shard.clone();
        self.read(Box::new(move |reader| {
            let (is_observed, mut observations) = (shard.namespace().observe.is_some(), Vec::new());
            for event in &mut events {
                let Event::Fetch(delivery) = event else { continue };
                let delivery = std::mem::take(delivery);
                let Some(envelope) = reader.read(delivery.seq)? else {
                    *event = Event::Gone(delivery);
                    continue;
                };
                // The core hears of it before the receiver could send it back.
                if delivery.tag.is_some() && envelope.death().is_some() && envelope.dedup_id().is_some() {
                    let request = AllowResend { dead_letter: envelope.clone() };
                    let (reply_to, _) = oneshot::channel();
                    shard.send(Input::Admin(Box::new(request.into()), reply_to));
                }
                if let Some(temporary) = envelope.may_answer_to() {
                    shard.send(Input::AllowAnswer(mailbox.clone(), temporary.clone()));
                }
                if is_observed {
                    let traced = envelope.mentions_trace().then(|| Box::new(Envelope::clone(&envelope)));
                    observations.push(Observation::Read(delivery.seq, traced));
                }
                *event = Event::deliver(delivery, envelope);
            }
            shard.observe(observations);
            mailbox.deliver_read(events);
            Ok(())
        }));
    }

    pub fn read_envelopes(&self, request: EnvelopeRequest) {
        let shard = self.shard.clone();
        self.read(Box::new(move |reader| {
            let envelopes = request.seqs().map(|seq| reader.read(seq)).collect::<Result<_, _>>()?;
            shard.send(Input::Envelopes(request, envelopes));
            Ok(())
        }));
    }

    pub fn read(&self, read: Read) {
        let _ = self.jobs.send(read);
    }

    pub fn finish(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}
