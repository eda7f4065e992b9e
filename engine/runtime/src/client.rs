//! One client's two-way path to the core.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use lanemq_core::{Command, Ending, Event, Name};

use crate::inbox::{ClientSetting, Input};
use crate::mailbox::{Mailbox, Polled};
use crate::{ShardHandle, Stopped};

/// Dropping it disconnects the client.
pub struct Client {
    pub(crate) shard: ShardHandle,
    mailbox: Arc<Mailbox>,
    pub ending: Ending,
}

impl Client {
    /// `read_ahead` is the bytes of its publishes that may be held while they wait for room.
    pub fn connect(shard: &ShardHandle, read_ahead: u64) -> Self {
        let mailbox = Arc::<Mailbox>::default();
        match shard.send(Input::Connect(mailbox.clone(), read_ahead)) {
            Some(Stopped::Shutdown) => mailbox.stop(Stopped::Shutdown),
            // Without a leader it is told at its first request, when its protocol has a way to say why.
            Some(Stopped::NoLeader) | None => {}
        }
        Self { shard: shard.clone(), mailbox, ending: Ending::Lost }
    }

    /// Connects a client within the broker's own process. It has every right, and its end is never a failed attempt.
    pub fn internal(shard: &ShardHandle, label: Name) -> Self {
        let mut client = Self::connect(shard, u64::MAX);
        client.ending = Ending::Unseen;
        client.configure(ClientSetting::Trusted(label));
        client
    }

    /// The setting takes effect in order with this client's commands.
    pub fn configure(&self, setting: ClientSetting) {
        self.shard.send(Input::Configure(self.mailbox.clone(), Box::new(setting)));
    }

    pub fn submit(&self, commands: Vec<Command>) {
        self.submit_read(commands, 0);
    }

    pub(crate) fn submit_read(&self, commands: Vec<Command>, bytes: usize) {
        self.mailbox.enqueue(bytes);
        let is_request = commands.iter().any(|command| !matches!(command, Command::LogIn(_)));
        if let Some(stopped) = self.shard.send(Input::Commands(self.mailbox.clone(), commands.into_iter(), bytes))
            && is_request
        {
            self.mailbox.stop(stopped);
        }
    }

    /// Waits for at least one event.
    pub async fn events(&self) -> Result<Vec<Event>, Stopped> {
        poll_fn(|context| match ready!(self.collect(context)) {
            Polled { events, .. } if !events.is_empty() => Poll::Ready(Ok(events)),
            Polled { stopped: Some(stopped), .. } => Poll::Ready(Err(stopped)),
            _ => Poll::Pending,
        })
        .await
    }

    /// Takes what has come, and wakes the task when there is more. Pending while the lease is stale.
    pub(crate) fn collect(&self, context: &Context) -> Poll<Polled> {
        let polled = ready!(self.mailbox.poll(context, || self.shard.has_fresh_lease()));
        // It is sent from the client's own task, so that it follows all the client's other commands.
        if polled.must_finish {
            self.submit(vec![Command::Finish]);
        }
        Poll::Ready(polled)
    }

    /// Tells whether there is still room in the core's inbox after a submission.
    pub(crate) fn may_read(&self) -> bool {
        self.mailbox.may_read()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shard.send(Input::Disconnect(self.mailbox.clone(), self.ending));
    }
}
