//! The clients that go on with the next leader.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use lanemq_core::{
    Broadcast, ClientKey, Command, Ending, Event, NodeAdmission, NodeId, NodeRequest, Refusal, Resumer, Resumption,
    Time,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::channel::Channel;
use crate::mailbox::{MAX_QUEUED, Polled};
use crate::{ClientSetting, ShardHandle, Stopped};

#[derive(Clone, Default)]
enum Leader {
    /// New clients are told so at their first request.
    #[default]
    GivenUp,
    Awaited,
    Serving(ShardHandle, NodeId),
}

/// Has all such clients of a node.
#[derive(Default)]
pub(crate) struct Resumables {
    list: Arc<Mutex<List>>,
    /// It changes only under the list's lock.
    leader: watch::Sender<Leader>,
}

#[derive(Default)]
struct List {
    clients: BTreeMap<u64, Weak<Resumable>>,
    last_number: u64,
    /// There is none unless the node is part of a cluster.
    runtime: Option<Handle>,
    own_id: Option<NodeId>,
    is_node_stopping: bool,
}

pub(crate) struct Resumable {
    list: Arc<Mutex<List>>,
    number: u64,
    read_ahead: u64,
    state: Mutex<State>,
}

struct State {
    resumer: Resumer,
    settings: Vec<ClientSetting>,
    /// There is none between two leaders.
    channel: Option<Channel>,
    has_had_core: bool,
    /// So much input has been read since the last leader went.
    unsent_bytes: usize,
    /// These come before anything from the channel.
    events: Vec<Event>,
    new_shard: Option<ShardHandle>,
    stopped: Option<Stopped>,
    ending: Ending,
    waker: Option<Waker>,
}

impl List {
    fn all(&self) -> Vec<Arc<Resumable>> {
        self.clients.values().filter_map(Weak::upgrade).collect()
    }
}

impl Resumables {
    pub fn enable(&self) {
        let mut list = self.list.lock();
        list.runtime = Some(Handle::current());
        self.leader.send_replace(Leader::Awaited);
    }

    pub fn disable(&self) {
        self.list.lock().runtime = None;
        self.give_up(Stopped::Shutdown, || false);
    }

    /// `put_in_place` lets new clients get a leader's handle, and none of them must find it given up.
    pub fn expect_leader<T>(&self, put_in_place: impl FnOnce() -> T) {
        let list = self.list.lock();
        if list.runtime.is_some() && matches!(*self.leader.borrow(), Leader::GivenUp) {
            self.leader.send_replace(Leader::Awaited);
        }
        put_in_place();
    }

    pub fn note_node_is_stopping(&self) {
        self.list.lock().is_node_stopping = true;
    }

    /// Returns this node's id if its clients will not resume.
    pub fn stopping_node(&self) -> Option<NodeId> {
        let list = self.list.lock();
        list.own_id.filter(|_| list.is_node_stopping)
    }

    /// Returns the clients that have yet to move to this leader. Later ones join it by themselves.
    pub fn begin_serving(&self, shard: &ShardHandle, own_id: NodeId) -> Vec<Arc<Resumable>> {
        let mut list = self.list.lock();
        list.own_id = Some(own_id);
        self.leader.send_replace(Leader::Serving(shard.clone(), own_id));
        list.all()
    }

    pub fn end_serving(&self) {
        let _list = self.list.lock();
        self.leader.send_replace(Leader::Awaited);
    }

    pub fn give_up(&self, why: Stopped, is_leader_near: impl Fn() -> bool) {
        let list = self.list.lock();
        if !is_leader_near() {
            self.leader.send_replace(Leader::GivenUp);
        }
        let all = list.all();
        drop(list);
        for client in all {
            client.change(|state| state.stop(why, Refusal::NoLeader));
        }
    }

    /// Waits for a leader that serves this node. After `None`, each client that was made before has been stopped.
    pub async fn next_leader(&self) -> Option<ShardHandle> {
        let is_known = |leader: &Leader| match leader {
            Leader::GivenUp => true,
            Leader::Awaited => false,
            Leader::Serving(shard, _) => shard.is_serving(),
        };
        match self.leader.subscribe().wait_for(is_known).await.as_deref() {
            Ok(Leader::Serving(shard, _)) => Some(shard.clone()),
            _ => None,
        }
    }

    /// Returns `None` if there is no leader to wait for.
    pub fn add(&self, read_ahead: u64, now: Time) -> Option<Arc<Resumable>> {
        let mut list = self.list.lock();
        let leader = self.leader.borrow().clone();
        if let Leader::GivenUp = leader {
            return None;
        }
        list.last_number += 1;
        let mut state = State {
            resumer: Resumer::new(now),
            settings: Vec::new(),
            channel: None,
            has_had_core: false,
            unsent_bytes: 0,
            events: Vec::new(),
            new_shard: None,
            stopped: None,
            ending: Ending::Lost,
            waker: None,
        };
        match leader {
            Leader::Serving(shard, node) => {
                state.open(&shard, read_ahead, NodeRequest::Join(ClientKey { node, number: list.last_number }));
            }
            _ => state.suspend(),
        }
        let (number, state) = (list.last_number, Mutex::new(state));
        let client = Arc::new(Resumable { list: self.list.clone(), number, read_ahead, state });
        list.clients.insert(number, Arc::downgrade(&client));
        Some(client)
    }
}

impl State {
    fn open(&mut self, shard: &ShardHandle, read_ahead: u64, request: NodeRequest) {
        let channel = Channel::open(shard, read_ahead);
        self.settings.iter().for_each(|setting| channel.configure(setting.clone()));
        channel.configure(ClientSetting::Node(request));
        (self.channel, self.new_shard, self.has_had_core) = (Some(channel), Some(shard.clone()), true);
    }

    fn suspend(&mut self) {
        self.channel = None;
        self.resumer.suspend();
    }

    fn stop(&mut self, why: Stopped, refusal: Refusal) {
        self.suspend();
        if self.stopped.is_none() {
            self.stopped = Some(why);
            self.events.extend((why == Stopped::NoLeader).then_some(Event::Evicted(refusal)));
        }
    }

    fn send(&mut self, commands: Vec<Command>, bytes: usize) {
        match &self.channel {
            Some(channel) if !commands.is_empty() => channel.submit(commands, bytes),
            _ => self.unsent_bytes += bytes,
        }
    }

    /// The next leader tells by a message's arrival whether the last may have delivered it, and none is before its commit.
    fn stamp_commits(&self, commands: &mut [Command]) {
        let Some(channel) = &self.channel else { return };
        for commit in commands.iter_mut().filter(|command| matches!(command, Command::Commit(..))) {
            let now = channel.shard().now();
            // A delay, and a TTL of zero, are measured from the arrival.
            for envelope in
                commit.sends_mut().iter_mut().filter(|it| it.expires_at > now && it.due_at() <= it.arrived_at)
            {
                Arc::make_mut(envelope).arrived_at = now;
            }
        }
    }

    fn may_read(&self) -> bool {
        self.channel.as_ref().map_or(self.stopped.is_none() && self.unsent_bytes < MAX_QUEUED, Channel::may_read)
    }
}

impl Resumable {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn move_to(&self, shard: &ShardHandle, admission: &NodeAdmission, is_node_known: bool) {
        self.change(|state| {
            if state.stopped.is_some() || (state.has_had_core && !is_node_known) {
                return state.stop(Stopped::NoLeader, Refusal::NoLeader);
            }
            let key = ClientKey { node: admission.id, number: self.number };
            let (request, commands) = if state.has_had_core {
                let progress = admission.progress.get(&self.number).map(|progress| &progress[..]);
                let Resumption { resume, commands, events } = state.resumer.resume(key, progress);
                state.events.extend(events);
                match resume {
                    Ok(resume) => (NodeRequest::Resume(resume), commands),
                    Err(refusal) => return state.stop(Stopped::NoLeader, refusal),
                }
            } else {
                (NodeRequest::Join(key), state.resumer.take_replay())
            };
            state.open(shard, self.read_ahead, request);
            let bytes = std::mem::take(&mut state.unsent_bytes);
            state.send(commands, bytes);
        });
    }

    pub fn configure(&self, setting: ClientSetting) {
        let mut state = self.state.lock();
        state.channel.iter().for_each(|channel| channel.configure(setting.clone()));
        state.settings.reserve_exact(1);
        state.settings.push(setting);
    }

    pub fn submit(&self, mut commands: Vec<Command>, bytes: usize) {
        let mut state = self.state.lock();
        if state.stopped.is_none() {
            state.stamp_commits(&mut commands);
            state.resumer.note_commands(&mut commands);
            state.send(commands, bytes);
        }
    }

    pub fn may_read(&self) -> bool {
        self.state.lock().may_read()
    }

    /// Returns false if the last waker has been woken.
    pub fn replace_waker(&self, waker: &Waker) -> bool {
        let mut state = self.state.lock();
        state.waker.as_mut().map(|old| old.clone_from(waker)).is_some()
            && state.channel.as_ref().is_none_or(|channel| channel.replace_waker(waker))
    }

    pub fn collect(&self, context: &Context) -> Poll<Polled> {
        let state = &mut *self.state.lock();
        if !state.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            state.waker = Some(context.waker().clone());
        }
        let mut polled = match &state.channel {
            Some(channel) => ready!(channel.collect(context)),
            None => Polled::default(),
        };
        match polled.stopped {
            Some(Stopped::NoLeader) => {
                polled.events.retain(|event| !matches!(event, Event::Evicted(Refusal::NoLeader)));
                state.suspend();
            }
            stopped => state.stopped = state.stopped.or(stopped),
        }
        if !polled.events.is_empty() {
            polled.events = Broadcast::expand_all(polled.events);
            let commands = state.resumer.note_events(&mut polled.events);
            state.send(commands, 0);
        }
        if !state.events.is_empty() {
            polled.events.splice(..0, std::mem::take(&mut state.events));
        }
        let may_read = if state.channel.is_some() { polled.may_read } else { state.may_read() };
        Poll::Ready(Polled { may_read, stopped: state.stopped, new_shard: state.new_shard.take(), ..polled })
    }

    /// The client stays until its last commands are safe, so that a failover sends no will and repeats no delivery.
    pub fn leave(self: Arc<Self>, ending: Ending) {
        self.state.lock().ending = ending;
        self.submit(vec![Command::Leave(ending)], 0);
        let Some(runtime) = self.list.lock().runtime.clone() else { return };
        runtime.spawn(poll_fn(move |context| match ready!(self.collect(context)) {
            polled if polled.stopped.is_some() || self.state.lock().resumer.has_left() => Poll::Ready(()),
            _ => Poll::Pending,
        }));
    }
}

impl Drop for Resumable {
    fn drop(&mut self) {
        self.list.lock().clients.remove(&self.number);
        let state = self.state.get_mut();
        state.channel.iter().for_each(|channel| channel.close(state.ending));
    }
}
