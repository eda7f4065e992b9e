//! How an adapter, a bridge or a request of the API reaches the core.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use lanemq_core::{Broadcast, Command, Ending, Event, Name};

use crate::channel::Channel;
use crate::inbox::ClientSetting;
use crate::mailbox::Polled;
use crate::resumable::Resumable;
use crate::{ShardHandle, Stopped};

/// Dropping it disconnects the client.
pub struct Client {
    path: Path,
    pub ending: Ending,
}

enum Path {
    ToOneCore(Channel),
    ToEachLeader(Arc<Resumable>),
}

impl Client {
    /// It ends with this core. `read_ahead` is the bytes of its publishes that may be held while they wait for room.
    pub fn connect(shard: &ShardHandle, read_ahead: u64) -> Self {
        Self { path: Path::ToOneCore(Channel::open(shard, read_ahead)), ending: Ending::Lost }
    }

    /// In a cluster it goes on with the next leader, unless there has been none for too long already.
    pub fn connect_across_failovers(shard: &ShardHandle, read_ahead: u64) -> Self {
        match shard.namespace().resumables.add(read_ahead, shard.now()) {
            Some(resumable) => Self { path: Path::ToEachLeader(resumable), ending: Ending::Lost },
            None => Self::connect(shard, read_ahead),
        }
    }

    /// This is for a client within the broker's own process. It has every right, and its end is never a failed attempt.
    pub fn trusted(mut self, label: Name) -> Self {
        self.ending = Ending::Unseen;
        self.configure(ClientSetting::Trusted(label));
        self
    }

    /// The setting takes effect in order with this client's commands.
    pub fn configure(&self, setting: ClientSetting) {
        match &self.path {
            Path::ToOneCore(channel) => channel.configure(setting),
            Path::ToEachLeader(resumable) => resumable.configure(setting),
        }
    }

    pub fn submit(&self, commands: Vec<Command>) {
        self.submit_read(commands, 0);
    }

    pub(crate) fn submit_read(&self, commands: Vec<Command>, bytes: usize) {
        match &self.path {
            Path::ToOneCore(channel) => channel.submit(commands, bytes),
            Path::ToEachLeader(resumable) => resumable.submit(commands, bytes),
        }
    }

    /// Waits for at least one event.
    pub async fn events(&self) -> Result<Vec<Event>, Stopped> {
        poll_fn(|context| match ready!(self.collect(context)) {
            Polled { events, .. } if !events.is_empty() => Poll::Ready(Ok(Broadcast::expand_all(events))),
            Polled { stopped: Some(stopped), .. } => Poll::Ready(Err(stopped)),
            _ => Poll::Pending,
        })
        .await
    }

    /// Takes what has come, and wakes the task when there is more. Pending while the lease is stale.
    pub(crate) fn collect(&self, context: &Context) -> Poll<Polled> {
        match &self.path {
            Path::ToOneCore(channel) => channel.collect(context),
            Path::ToEachLeader(resumable) => resumable.collect(context),
        }
    }

    /// Takes the place of the last [`Self::collect`]'s waker. Returns false if that one has been woken.
    pub(crate) fn replace_waker(&self, waker: &Waker) -> bool {
        match &self.path {
            Path::ToOneCore(channel) => channel.replace_waker(waker),
            Path::ToEachLeader(resumable) => resumable.replace_waker(waker),
        }
    }

    /// Tells whether there is still room in the core's inbox after a submission.
    pub(crate) fn may_read(&self) -> bool {
        match &self.path {
            Path::ToOneCore(channel) => channel.may_read(),
            Path::ToEachLeader(resumable) => resumable.may_read(),
        }
    }

    /// Tells whether some core will answer it, or else it will be told that none does.
    pub(crate) fn is_served(&self) -> bool {
        match &self.path {
            Path::ToOneCore(channel) => channel.shard().is_serving(),
            Path::ToEachLeader(_) => true,
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        match &self.path {
            Path::ToOneCore(channel) => channel.close(self.ending),
            Path::ToEachLeader(resumable) => resumable.clone().leave(self.ending),
        }
    }
}
