//! One client's two-way path to one core.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use lanemq_core::{Command, Ending};

use crate::inbox::{ClientSetting, Input};
use crate::mailbox::{Mailbox, Polled};
use crate::{ShardHandle, Stopped};

pub(crate) struct Channel {
    shard: ShardHandle,
    mailbox: Arc<Mailbox>,
}

impl Channel {
    pub fn open(shard: &ShardHandle, read_ahead: u64) -> Self {
        let mailbox = Arc::<Mailbox>::default();
        match shard.send(Input::Connect(mailbox.clone(), read_ahead)) {
            Some(Stopped::Shutdown) => mailbox.stop(Stopped::Shutdown),
            // Without a leader it is told at its first request, when its protocol has a way to say why.
            Some(Stopped::NoLeader) | None => {}
        }
        Self { shard: shard.clone(), mailbox }
    }

    pub fn shard(&self) -> &ShardHandle {
        &self.shard
    }

    pub fn configure(&self, setting: ClientSetting) {
        self.shard.send(Input::Configure(self.mailbox.clone(), Box::new(setting)));
    }

    pub fn submit(&self, commands: Vec<Command>, bytes: usize) {
        self.mailbox.enqueue(bytes);
        let is_request = commands.iter().any(|command| !matches!(command, Command::LogIn(_)));
        if let Some(stopped) = self.shard.send(Input::Commands(self.mailbox.clone(), commands.into_iter(), bytes))
            && is_request
        {
            self.mailbox.stop(stopped);
        }
    }

    /// Takes what has come, and wakes the task when there is more. Pending while the lease is stale.
    pub fn collect(&self, context: &Context) -> Poll<Polled> {
        let polled = ready!(self.mailbox.poll(context, || self.shard.has_fresh_lease()));
        // It is sent from the client's own task, so that it follows all the client's other commands.
        if polled.must_finish {
            self.submit(vec![Command::Finish], 0);
        }
        Poll::Ready(polled)
    }

    pub fn replace_waker(&self, waker: &Waker) -> bool {
        self.mailbox.replace_waker(waker)
    }

    pub fn may_read(&self) -> bool {
        self.mailbox.may_read()
    }

    pub fn close(&self, ending: Ending) {
        self.shard.send(Input::Disconnect(self.mailbox.clone(), ending));
    }
}
