//! Gives each client of another node a client of the core, and sends its events back.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use hashbrown::HashMap;
use lanemq_core::{Accounts, Command, Event, LoginError, Name, NodeRequest, Sender, prefetch};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::envelopes::SentEnvelopes;
use super::messages::{Number, ToFollower, ToLeader};
use super::wire::Wire;
use crate::core_task::MAX_PREFETCHED;
use crate::logins::Admitted;
use crate::{Client, ClientSetting, Meter, ShardHandle, Terms, Transport};

/// A follower hears of taken input in portions, well before its client would have to wait.
const MIN_TAKEN_BYTES: usize = 16 << 10;
/// A login goes on even if its client has left, so the follower's connections do not bound them.
const MAX_LOGINS: usize = 1 << 16;
/// The follower never gives this number. Its client only hears when the core stops.
const LOOKOUT: Number = 0;

struct LeaderEnd {
    shard: ShardHandle,
    wire: Wire,
    clients: HashMap<Number, RemoteClient>,
    woken: Arc<Mutex<Woken>>,
    ready: VecDeque<Number>,
    logins: JoinSet<(Number, Result<Admitted, LoginError>)>,
    envelopes: SentEnvelopes,
}

struct RemoteClient {
    client: Client,
    waker: Waker,
    untaken_bytes: usize,
    user: Option<Name>,
    meter: Option<Meter>,
    /// The memory budget expects all messages of a connection to share this.
    sender: Option<Arc<Sender>>,
}

#[derive(Default)]
struct Woken {
    clients: Vec<Number>,
    task: Option<Waker>,
}

struct ClientWaker(Number, Arc<Mutex<Woken>>);

impl Wake for ClientWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.1.lock();
        woken.clients.push(self.0);
        let task = woken.task.take();
        drop(woken);
        task.into_iter().for_each(Waker::wake);
    }
}

impl Terms {
    pub fn of(shard: &ShardHandle) -> Self {
        let context = shard.context();
        Self {
            epoch: context.epoch,
            identity: context.identity,
            limits: context.limits,
            now: shard.now(),
            wall_offset: shard.clock().wall_offset(),
            has_users: !shard.directory().is_open(),
        }
    }
}

/// Returns when the follower or the core has gone. Clients that are left by then count as lost.
pub async fn serve(shard: ShardHandle, stream: Box<dyn Transport>) -> io::Result<()> {
    let mut end = LeaderEnd {
        shard,
        wire: Wire::new(stream),
        clients: HashMap::new(),
        woken: Arc::default(),
        ready: VecDeque::new(),
        logins: JoinSet::new(),
        envelopes: SentEnvelopes::default(),
    };
    end.connect(LOOKOUT, 0);
    tokio::task::unconstrained(poll_fn(|context| end.poll(context))).await?;
    end.clients.clear();
    end.wire.close().await;
    Ok(())
}

impl LeaderEnd {
    fn poll(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        // The core stops every client after it has said this, so whoever is not ready below hears it from the link's end.
        let has_core_ended = self.shard.inbox().lock().stopped.is_some();
        while let Poll::Ready(frame) = self.wire.poll_frame(context)? {
            let Some(mut frame) = frame else { return Poll::Ready(Ok(())) };
            while let Some(message) = frame.next()? {
                self.receive(message)?;
            }
        }
        if self.wire.poll_heartbeat(context)? {
            self.wire.put(&ToFollower::Heartbeat(Box::new(Terms::of(&self.shard))))?;
        }
        while let Poll::Ready(Some(checked)) = self.logins.poll_join_next(context) {
            let (login, result) = checked?;
            self.wire.put(&ToFollower::LoggedIn(login, Box::new(result)))?;
        }
        let mut woken = self.woken.lock();
        woken.task = Some(context.waker().clone());
        self.ready.extend(woken.clients.drain(..));
        drop(woken);
        self.ready.iter().take(MAX_PREFETCHED).filter_map(|number| self.clients.get(number)).for_each(prefetch);
        loop {
            while self.wire.has_space()
                && let Some(client) = self.ready.pop_front()
            {
                self.send_events_of(client)?;
            }
            if self.ready.is_empty() {
                self.envelopes.forget(&mut self.wire)?;
            }
            if self.wire.poll_write(context)?.is_pending() || self.ready.is_empty() {
                break;
            }
        }
        if has_core_ended && self.ready.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn connect(&mut self, number: Number, read_ahead: u64) {
        let client = Client::connect(&self.shard, read_ahead);
        let waker = Waker::from(Arc::new(ClientWaker(number, self.woken.clone())));
        self.clients
            .insert(number, RemoteClient { client, waker, untaken_bytes: 0, user: None, meter: None, sender: None });
        self.ready.push_back(number);
    }

    fn receive(&mut self, message: ToLeader) -> io::Result<()> {
        match message {
            ToLeader::Heartbeat { received, sent } => {
                self.shard.count_received(received as usize);
                self.shard.count_sent(sent as usize);
            }
            ToLeader::LogIn(login, _) if self.logins.len() >= MAX_LOGINS => {
                let refusal = Err(LoginError::Unavailable("too many others are waiting"));
                return self.wire.put(&ToFollower::LoggedIn(login, Box::new(refusal)));
            }
            ToLeader::LogIn(login, request) => {
                let logins = self.shard.namespace().logins.clone();
                self.logins.spawn(async move { (login, logins.admit(*request).await) });
            }
            ToLeader::Connect { client, read_ahead } => self.connect(client, read_ahead),
            ToLeader::Configure(client, setting) => {
                if let Some(remote) = self.clients.get_mut(&client) {
                    if let ClientSetting::Node(NodeRequest::Resume(resume)) = &*setting {
                        remote.user = resume.state.identity.as_ref().and_then(|identity| identity.user.clone());
                    }
                    remote.client.configure(*setting);
                }
            }
            ToLeader::Commands { client, bytes, commands } => return self.submit(client, bytes, commands),
            ToLeader::Disconnect(client, ending) => {
                if let Some(mut remote) = self.clients.remove(&client) {
                    remote.client.ending = ending;
                }
            }
        }
        Ok(())
    }

    fn submit(&mut self, number: Number, bytes: usize, mut commands: Vec<Command>) -> io::Result<()> {
        let Some(remote) = self.clients.get_mut(&number) else { return Ok(()) };
        for command in &mut commands {
            if let Command::LogIn(login) = command {
                remote.user = login.identity.user.clone();
            }
            for envelope in command.sends_mut() {
                match &remote.sender {
                    Some(sender) if Arc::ptr_eq(sender, &envelope.sender) => {}
                    Some(sender) if *sender == envelope.sender => Arc::make_mut(envelope).sender = sender.clone(),
                    _ => remote.sender = Some(envelope.sender.clone()),
                }
            }
        }
        if let Some(meter) = remote.meter.as_ref().filter(|meter| meter.charge_for(&commands).is_some()) {
            self.wire.put(&ToFollower::RateUsed(remote.user.clone(), meter.used_for()))?;
        }
        remote.client.submit_read(commands, bytes);
        remote.untaken_bytes += bytes;
        remote.report_taken(number, &mut self.wire)
    }

    fn send_events_of(&mut self, number: Number) -> io::Result<()> {
        let Some(remote) = self.clients.get_mut(&number) else { return Ok(()) };
        let Poll::Ready(polled) = remote.client.collect(&Context::from_waker(&remote.waker)) else { return Ok(()) };
        if number == LOOKOUT {
            if polled.must_finish || polled.stopped.is_some() {
                self.clients.remove(&LOOKOUT);
                self.wire.put(&ToFollower::Closing)?;
            }
            return Ok(());
        }
        remote.report_taken(number, &mut self.wire)?;
        for event in &polled.events {
            if let Event::LoggedIn(Ok(rates)) = event {
                if remote.meter.is_some() {
                    self.shard.forgive_rate_usage(&remote.user);
                }
                remote.meter = self.shard.meter(remote.user.clone(), *rates);
            }
        }
        if !polled.events.is_empty() {
            self.envelopes.put_events(polled.events, &mut self.wire)?;
            self.wire.put(&ToFollower::EventsOf(number))?;
        }
        if polled.stopped.is_some() { self.wire.put(&ToFollower::Stopped(number)) } else { Ok(()) }
    }
}

impl RemoteClient {
    fn report_taken(&mut self, number: Number, wire: &mut Wire) -> io::Result<()> {
        if self.untaken_bytes < MIN_TAKEN_BYTES || !self.client.may_read() {
            return Ok(());
        }
        wire.put(&ToFollower::Taken(number, std::mem::take(&mut self.untaken_bytes)))
    }
}
