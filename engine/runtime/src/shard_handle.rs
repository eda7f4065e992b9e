//! The handle through which all other tasks reach one running core, on this node or on the cluster's leader.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lanemq_core::requests::{ContinueReview, ListLargestBacklogs, ListSessionMessages, Request};
use lanemq_core::view::{Backlog, EnvelopeRef, Message};
use lanemq_core::{
    Accounts, AdminError, Command, Envelope, Event, LinkId, LoginError, Name, Observation, Rates, Review, Seq, Time,
};
use lanemq_store::{CatchUp, Image, Images};
use parking_lot::{Mutex, RwLock};
use prometheus::{Histogram, IntCounterVec};
use tokio::sync::oneshot;

use crate::inbox::{Inbox, Input};
use crate::leader_lease::LeaderLease;
use crate::logins::{Admitted, LoginRequest};
use crate::namespace_shared::NamespaceShared;
use crate::{
    Client, Clock, Context, Credentials, Directory, Limits, Meter, Peer, RequestError, Restored, Sample, Stopped,
    StoreError, Terms,
};

const LARGEST_BACKLOGS: usize = 5;
pub(crate) const NO_LEADER_TO_ASK: LoginError =
    LoginError::Unavailable("this node is not in touch with a majority of its cluster");

struct Shared {
    inbox: Mutex<Inbox>,
    namespace: Arc<NamespaceShared>,
    /// A reload puts another here, for the connections that come after it.
    context: RwLock<Arc<Context>>,
    clock: Clock,
    /// Only the node that has the core has these.
    images: Option<Images>,
    catch_up: Option<CatchUp>,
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
    pub(crate) fn new(namespace: Arc<NamespaceShared>, restored: &Restored, epoch: Option<u64>) -> Self {
        let clock = Clock::start(restored.core.wall_offset());
        let unled = Context::new(*namespace.limits.read(), namespace.read_content);
        let context =
            RwLock::new(Arc::new(Context { epoch, identity: restored.identity, clock: clock.clone(), ..unled }));
        let images = Some(restored.images.clone());
        let lease = epoch.map(|_| LeaderLease::default());
        Self(Arc::new(Shared {
            inbox: Mutex::default(),
            namespace,
            context,
            clock,
            images,
            catch_up: restored.catch_up.clone(),
            lease,
        }))
    }

    /// Its inbox is read by the link to the leader.
    pub(crate) fn following(namespace: Arc<NamespaceShared>, terms: &Terms) -> Self {
        let (clock, unled) = (Clock::following(), Context::new(terms.limits, namespace.read_content));
        let context = Context { epoch: terms.epoch, identity: terms.identity, clock: clock.clone(), ..unled };
        let (context, inbox) = (RwLock::new(Arc::new(context)), Mutex::default());
        let shard =
            Self(Arc::new(Shared { inbox, namespace, context, clock, images: None, catch_up: None, lease: None }));
        shard.follow(terms);
        shard
    }

    pub(crate) fn follow(&self, terms: &Terms) {
        self.0.clock.catch_up_with(terms.now, terms.wall_offset);
        self.0.namespace.logins.note_leader_is_open(!terms.has_users);
        if self.limits() != terms.limits {
            self.set_limits(terms.limits);
        }
    }

    /// Lets clients log in, and then tells them that there is no leader.
    pub(crate) fn without_leader(namespace: Arc<NamespaceShared>) -> Self {
        let inbox = Mutex::new(Inbox { stopped: Some(Stopped::NoLeader), ..Inbox::default() });
        let context = Context::new(*namespace.limits.read(), namespace.read_content);
        let (clock, context) = (context.clock.clone(), RwLock::new(Arc::new(context)));
        Self(Arc::new(Shared { inbox, context, clock, namespace, images: None, catch_up: None, lease: None }))
    }

    pub fn is_serving(&self) -> bool {
        let inbox = self.0.inbox.lock();
        inbox.stopped.is_none() && !inbox.is_stopping
    }

    /// It serves, with a core on this node.
    pub fn is_leading(&self) -> bool {
        self.has_core() && self.is_serving()
    }

    pub(crate) fn has_core(&self) -> bool {
        self.0.images.is_some()
    }

    pub(crate) fn namespace(&self) -> &Arc<NamespaceShared> {
        &self.0.namespace
    }

    pub fn namespace_name(&self) -> &Name {
        &self.0.namespace.name
    }

    pub fn now(&self) -> Time {
        self.0.clock.now()
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// The oldest batch that was handed over is safe.
    pub fn committed(&self) {
        self.update_inbox(|inbox| inbox.committed += 1);
    }

    pub fn set_disk_low(&self, is_low: bool) {
        if self.0.namespace.is_disk_low.swap(is_low, Relaxed) != is_low {
            self.update_inbox(|_| ());
        }
    }

    pub fn set_store_behind(&self, is_behind: bool) {
        self.update_inbox(|inbox| inbox.is_store_behind = is_behind);
    }

    pub fn renew_lease(&self, until: Instant) {
        if self.0.lease.as_ref().is_some_and(|lease| lease.renew(until)) {
            self.send(Input::Resume);
        }
    }

    /// Ends it without another commit.
    pub fn step_down(&self) {
        self.update_inbox(|inbox| inbox.stopped = inbox.stopped.or(Some(Stopped::NoLeader)));
    }

    /// Answers all that the clients who end with it have asked so far, tells them why, and commits what is left.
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

    /// Returns once the change is in force for all clients and queues, and is committed.
    pub async fn finish_review(&self, mut review: Box<Review>) -> Result<Box<Review>, RequestError> {
        while !review.is_done() {
            review = self.admin(ContinueReview { review }).await?;
        }
        self.sync().await?;
        Ok(review)
    }

    /// Returns the first `limit` messages after `after` that wait in an MQTT session, in their order.
    pub async fn session_messages(
        &self,
        client: String,
        after: Seq,
        limit: usize,
    ) -> Result<Vec<Message>, RequestError> {
        let held = self.admin(ListSessionMessages { client, after, limit }).await?;
        let mut messages = held.messages;
        if let Some(queue) = held.in_file {
            let (answer, answered) = oneshot::channel();
            self.send(Input::PeekBacklog(Box::new(move |file| {
                let _ = answer.send(file.peek(queue, after, limit)?);
                Ok(())
            })));
            let placements = answered.await.map_err(|_| self.why_stopped())?;
            messages.extend(placements.iter().map(|placement| Message::in_backlog(placement, None)));
        }
        messages.sort_by_key(|message| message.handle.seq);
        messages.dedup_by_key(|message| message.handle.seq);
        messages.truncate(limit);
        Ok(messages)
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
        let (images, catch_up) = (self.0.images.clone(), self.0.catch_up.clone());
        let take = move || {
            catch_up.map(|catch_up| catch_up()).transpose().ok()?;
            images?.take().ok()
        };
        tokio::task::spawn_blocking(take).await.ok().flatten().ok_or(Stopped::Shutdown)
    }

    /// The oldest comes first. Only the node that has the core has any.
    pub fn history(&self) -> Vec<Sample> {
        self.0.namespace.history.lock().samples()
    }

    pub(crate) fn observe(&self, observations: Vec<Observation>) {
        if let Some(observe) = self.0.namespace.observe.as_ref().filter(|_| !observations.is_empty()) {
            observe(self.namespace_name(), observations);
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.0.images.as_ref().map_or(0, Images::stored_bytes)
    }

    pub fn flushes(&self) -> &Histogram {
        &self.0.namespace.flushes
    }

    pub fn refused_logins(&self) -> &IntCounterVec {
        &self.0.namespace.logins.refused
    }

    pub fn limits(&self) -> Limits {
        self.0.context.read().limits
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        let mut context = self.0.context.write();
        *context = Arc::new(Context { limits, ..Context::clone(&context) });
    }

    pub fn context(&self) -> Arc<Context> {
        self.0.context.read().clone()
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            received: self.0.namespace.bytes_received.load(Relaxed),
            sent: self.0.namespace.bytes_sent.load(Relaxed),
        }
    }

    pub fn core_busy(&self) -> Duration {
        Duration::from_nanos(self.0.namespace.core_busy.load(Relaxed))
    }

    pub(crate) fn count_core_busy(&self, time: Duration) {
        self.0.namespace.core_busy.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn count_received(&self, bytes: usize) {
        self.0.namespace.bytes_received.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.0.namespace.bytes_sent.fetch_add(bytes as u64, Relaxed);
    }

    /// A member answers about itself without its leader, which may be the very thing that an operator asks about.
    pub async fn log_in_to_api(&self, peer: &Peer, credentials: Credentials) -> Result<Admitted, LoginError> {
        let (logins, request) = (&self.0.namespace.logins, self.login_request(peer, "", credentials));
        if logins.has_store() {
            return logins.admit(request).await;
        }
        if let Some(result) = self.ask_leader(request.clone()).await {
            return result;
        }
        // A user of the gateway's own file gets in at once, and about any other only the next leader can tell.
        if (!logins.directory().is_open() || logins.was_leader_open())
            && let Ok(admitted) = logins.admit(request.clone()).await
        {
            return Ok(admitted);
        }
        self.ask_each_leader(&request).await.unwrap_or(Err(NO_LEADER_TO_ASK))
    }

    fn login_request(&self, peer: &Peer, client: &str, credentials: Credentials) -> LoginRequest {
        let expects_users = self.0.namespace.logins.expects_users();
        LoginRequest { peer: peer.clone(), client: client.into(), credentials, expects_users }
    }

    async fn ask_leader(&self, request: LoginRequest) -> Option<Result<Admitted, LoginError>> {
        let (answer, answered) = oneshot::channel();
        self.send(Input::LogIn(Box::new(request), answer));
        answered.await.ok()
    }

    /// Waits through a failover. Returns `None` if this node leads, or has given up waiting.
    async fn ask_each_leader(&self, request: &LoginRequest) -> Option<Result<Admitted, LoginError>> {
        let mut leader = self.clone();
        while !leader.has_core() {
            if let Some(result) = leader.ask_leader(request.clone()).await {
                return Some(result);
            }
            leader = self.0.namespace.resumables.next_leader().await?;
        }
        None
    }

    /// Call it on the default namespace. It returns `None` if there is nobody to ask.
    ///
    /// `client` is the id that the client has given itself, or else empty.
    pub(crate) async fn log_in(
        &self,
        peer: &Peer,
        client: &str,
        credentials: Credentials,
    ) -> Result<Option<Admitted>, LoginError> {
        let (logins, request) = (&self.0.namespace.logins, self.login_request(peer, client, credentials));
        if let Some(result) = self.ask_each_leader(&request).await {
            return result.map(Some);
        }
        if logins.has_store() { logins.admit(request).await.map(Some) } else { Ok(None) }
    }

    /// To take over from a connection that its rate holds back would lose what that has sent, so this waits for it.
    pub(crate) async fn wait_to_take_over(
        &self,
        peer: &Peer,
        user: &Option<Name>,
        client: &str,
    ) -> Result<(), LoginError> {
        let unread = self.0.namespace.rate_usage.lock().unread_input_of(user, client);
        if let Some(mut unread) = unread.filter(|_| !client.is_empty())
            && tokio::time::timeout(self.limits().handshake_timeout, unread.changed()).await.is_err()
        {
            self.note_refused_login(peer, user.as_ref(), LoginError::OverRate);
            return Err(LoginError::OverRate);
        }
        Ok(())
    }

    pub(crate) fn note_refused_login(&self, peer: &Peer, user: Option<&Name>, error: LoginError) {
        self.0.namespace.logins.note_refusal(peer, user, error);
    }

    pub fn directory(&self) -> Directory {
        self.0.namespace.logins.directory()
    }

    /// It waits its turn among the logins.
    pub async fn hash_password(&self, password: Vec<u8>) -> Option<String> {
        self.0.namespace.logins.hash(password).await
    }

    /// Returns `None` for a user without a rate.
    pub fn meter(&self, user: Option<Name>, rates: Rates) -> Option<Meter> {
        self.0.namespace.rate_usage.lock().meter(user, rates)
    }

    pub(crate) fn forgive_rate_usage(&self, user: &Option<Name>) {
        self.0.namespace.rate_usage.lock().forgive(user);
    }

    pub(crate) fn is_disk_low(&self) -> bool {
        self.0.namespace.is_disk_low.load(Relaxed)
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
        self.0.inbox.lock().stopped.unwrap_or(if self.has_core() { Stopped::Shutdown } else { Stopped::NoLeader })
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
