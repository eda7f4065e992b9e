//! The handle through which all other tasks reach one running core.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use lanemq_core::requests::{ListLargestBacklogs, Request};
use lanemq_core::view::{Backlog, EnvelopeRef};
use lanemq_core::{AdminError, Command, Envelope, Event, LinkId, Name, Time};
use lanemq_store::{Image, Images};
use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::sync::oneshot;

use crate::inbox::{Inbox, Input};
use crate::leader_lease::LeaderLease;
use crate::node_shared::NodeShared;
use crate::{
    Client, Clock, Context, Credentials, Limits, LoginError, Peer, RequestError, Restored, Stopped, StoreError, Users,
};

const LARGEST_BACKLOGS: usize = 5;

struct Shared {
    inbox: Mutex<Inbox>,
    node: Arc<NodeShared>,
    context: Arc<Context>,
    images: Option<Images>,
    lease: Option<LeaderLease>,
}

/// Counts the bytes of all connections so far, without what TLS adds.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
}

#[derive(Clone)]
pub struct ShardHandle(Arc<Shared>);

impl ShardHandle {
    /// With an epoch it leads a cluster, and needs a lease.
    pub(crate) fn new(node: Arc<NodeShared>, restored: &Restored, epoch: Option<u64>) -> Self {
        let clock = Clock::start(restored.core.wall_offset());
        let context = Arc::new(Context { epoch, identity: restored.identity, clock, ..node.context });
        let images = Some(restored.images.clone());
        let lease = epoch.map(|_| LeaderLease::default());
        Self(Arc::new(Shared { inbox: Mutex::default(), node, context, images, lease }))
    }

    /// Lets clients log in, and then tells them that there is no leader.
    pub(crate) fn without_leader(node: Arc<NodeShared>) -> Self {
        let inbox = Mutex::new(Inbox { stopped: Some(Stopped::NoLeader), ..Inbox::default() });
        Self(Arc::new(Shared { inbox, context: Arc::new(node.context.clone()), node, images: None, lease: None }))
    }

    pub fn is_serving(&self) -> bool {
        let inbox = self.0.inbox.lock();
        inbox.stopped.is_none() && !inbox.is_stopping
    }

    pub fn now(&self) -> Time {
        self.0.context.clock.now()
    }

    /// The oldest batch that was handed over is safe.
    pub fn committed(&self) {
        self.update_inbox(|inbox| inbox.is_committed = true);
    }

    pub fn set_disk_low(&self, is_low: bool) {
        if self.0.node.is_disk_low.swap(is_low, Relaxed) != is_low {
            self.update_inbox(|_| ());
        }
    }

    pub fn renew_lease(&self, until: Instant) {
        if self.0.lease.as_ref().is_some_and(|lease| lease.renew(until)) {
            self.send(Input::Resume);
        }
    }

    /// Ends it without another commit. Clients are told to connect again.
    pub fn step_down(&self) {
        self.update_inbox(|inbox| inbox.stopped = inbox.stopped.or(Some(Stopped::NoLeader)));
    }

    /// Answers all that clients have asked so far, tells them why they have to leave, and commits what is left.
    pub fn stop(&self, why: Stopped) {
        self.update_inbox(|inbox| inbox.is_stopping = true);
        self.send(Input::Stop(why));
    }

    /// The core carries the request out between two batches of commands. A change is safe only after [`Self::sync`].
    pub async fn admin<R: Request>(&self, request: R) -> Result<R::Reply, RequestError> {
        let (reply_to, reply) = oneshot::channel();
        self.send(Input::Admin(Box::new(request.into()), reply_to));
        let reply = reply.await.map_err(|_| self.why_stopped())??;
        let mismatch = AdminError::Conflict("the core has answered another request");
        Ok(R::unpack(reply).ok_or(mismatch)?)
    }

    /// Returns once all that has been done so far is committed.
    pub async fn sync(&self) -> Result<(), Stopped> {
        let client = Client::connect(self, 0);
        client.submit(vec![Command::Sync(LinkId::default())]);
        match client.events().await?.first() {
            Some(Event::Synced(_)) => Ok(()),
            _ => Err(self.why_stopped()),
        }
    }

    /// Shows each message's envelope to `view`, one at a time and off the core. `None` is a message
    /// that has gone.
    pub async fn load<T: Send + 'static>(
        &self,
        handles: Vec<Option<EnvelopeRef>>,
        mut view: impl FnMut(usize, &Envelope) -> T + Send + 'static,
    ) -> Result<Vec<Option<T>>, Stopped> {
        let (answer, answered) = oneshot::channel();
        self.send(Input::Read(Box::new(move |reader| {
            let mut views = Vec::new();
            for (index, handle) in handles.into_iter().enumerate() {
                let envelope = match handle {
                    Some(EnvelopeRef { seq, envelope: None }) => reader.read(seq)?,
                    handle => handle.and_then(|handle| handle.envelope),
                };
                views.push(envelope.map(|envelope| view(index, &envelope)));
            }
            let _ = answer.send(views);
            Ok(())
        })));
        answered.await.map_err(|_| self.why_stopped())
    }

    /// Finds the queues, subscriptions and sessions that hold the most bytes.
    pub async fn largest_backlogs(&self) -> Result<Vec<Backlog>, RequestError> {
        let mut largest = Vec::new();
        let mut next = Some(0);
        while let Some(from) = next {
            let (more, rest) = self.admin(ListLargestBacklogs { from, count: LARGEST_BACKLOGS }).await?;
            next = rest;
            largest.extend(more);
            largest.sort_by_key(|backlog| std::cmp::Reverse(backlog.bytes));
            largest.truncate(LARGEST_BACKLOGS);
        }
        Ok(largest)
    }

    /// Returns the stored state, with all that has been done so far.
    pub async fn image(&self) -> Result<Image, Stopped> {
        self.sync().await?;
        let images = self.0.images.clone();
        tokio::task::spawn_blocking(move || images?.take().ok()).await.ok().flatten().ok_or(Stopped::Shutdown)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.0.images.as_ref().map_or(0, Images::stored_bytes)
    }

    pub fn flushes(&self) -> &Histogram {
        &self.0.node.flushes
    }

    pub fn limits(&self) -> &Limits {
        &self.0.context.limits
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { received: self.0.node.bytes_received.load(Relaxed), sent: self.0.node.bytes_sent.load(Relaxed) }
    }

    pub(crate) fn count_received(&self, bytes: usize) {
        self.0.node.bytes_received.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.0.node.bytes_sent.fetch_add(bytes as u64, Relaxed);
    }

    /// Returns the user's name, or `None` for a nameless client that is let in.
    pub async fn log_in(&self, peer: &Peer, credentials: Credentials) -> Result<Option<Name>, LoginError> {
        self.0.node.logins.check(peer, credentials).await
    }

    pub fn users(&self) -> Arc<Users> {
        self.0.node.logins.users()
    }

    pub(crate) fn is_disk_low(&self) -> bool {
        self.0.node.is_disk_low.load(Relaxed)
    }

    pub(crate) fn has_fresh_lease(&self) -> bool {
        self.0.lease.as_ref().is_none_or(LeaderLease::is_fresh)
    }

    pub(crate) fn fail(&self, error: StoreError) {
        self.update_inbox(|inbox| inbox.failure = Some(error));
    }

    pub(crate) fn take_failure(&self) -> Result<(), StoreError> {
        self.0.inbox.lock().failure.take().map_or(Ok(()), Err)
    }

    pub(crate) fn why_stopped(&self) -> Stopped {
        self.0.inbox.lock().stopped.unwrap_or(Stopped::Shutdown)
    }

    /// Drops the input if the core has ended, and tells why it has.
    pub(crate) fn send(&self, input: Input) -> Option<Stopped> {
        self.update_inbox(|inbox| {
            if inbox.stopped.is_none() {
                inbox.inputs.push(input);
            }
            inbox.stopped
        })
    }

    /// Changes the inbox and wakes the core task.
    pub(crate) fn update_inbox<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = self.0.inbox.lock();
        let result = change(&mut inbox);
        let waker = inbox.waker.take();
        drop(inbox);
        if let Some(waker) = waker {
            waker.wake();
        }
        result
    }

    pub(crate) fn inbox(&self) -> &Mutex<Inbox> {
        &self.0.inbox
    }
}

impl PartialEq for ShardHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
