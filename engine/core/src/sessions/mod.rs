//! What clients set up in the broker and how long it lasts: links, subscriptions, MQTT sessions and their wills.

mod bindings;
mod declared_queues;
mod deletion;
mod disconnect;
mod links;
mod logins;
mod mqtt_sessions;
mod mqtt_subscriptions;
mod named_queues;
mod named_subscriptions;
mod packed_session;
mod presence;
mod resuming;
mod retained_copies;
mod retained_replay;
mod session;
mod topology;
mod wills;

use std::sync::Arc;

use anyhow::ensure;
use hashbrown::HashMap;

pub(crate) use session::Session;

use crate::access::Users;
use crate::clients::Clients;
use crate::collections::{ByUser, Slots};
use crate::context::{Context, QueueRef, Timer};
use crate::model::{Category, CompileSelector, MemoryUse, Name, QueueId, QueueKind, Refusal, Selector, Span};
use crate::publish::{PublishState, Publisher};
use crate::queues::Queues;
use crate::retained::{Retained, Search};
use crate::routing::Router;

/// What this part owns.
pub(crate) struct Sessions {
    /// An MQTT session goes by the queue that has its messages.
    by_queue: Slots<QueueRef, Session>,
    /// This has the sessions, and the subscriptions outside any session.
    by_user: ByUser<QueueRef>,
    /// How many MQTT sessions subscribe to each share that has any.
    share_members: HashMap<QueueRef, u32>,
    /// How far each new subscription of a bridge has come with copying the retained messages.
    retained_copies: HashMap<QueueRef, (QueueId, Search)>,
    lifetimes: declared_queues::Lifetimes,
    compile_selector: CompileSelector,
    max_expiry: Span,
    will_grace: Span,
}

impl Sessions {
    pub fn new(compile_selector: CompileSelector, max_expiry: Span, will_grace: Span) -> Self {
        let (by_queue, by_user, share_members, retained_copies, lifetimes) = Default::default();
        Self { by_queue, by_user, share_members, retained_copies, lifetimes, compile_selector, max_expiry, will_grace }
    }

    pub fn len(&self) -> usize {
        self.by_queue.len()
    }

    pub fn set_max_expiry(&mut self, max_expiry: Span) {
        self.max_expiry = max_expiry;
    }

    /// Returns the user's first session or subscription from this slot on.
    pub fn first_of_user_from(&self, user: &Name, slot: usize) -> Option<QueueRef> {
        self.by_user.first_from(Some(user), slot)
    }

    /// Returns `None` if the queue is no session's, or if the session has ended.
    pub fn get(&self, queue: QueueRef) -> Option<&Session> {
        self.by_queue.get(queue)
    }

    pub fn pack_from(&mut self, from: usize, count: usize) -> bool {
        self.by_queue.pack_from(from, count)
    }

    pub fn packed_count(&self) -> usize {
        self.by_queue.packed_count()
    }

    /// A session's queue, its client and its timer all end with it, so no caller has the key of one that is gone.
    fn get_mut(&mut self, queue: QueueRef) -> &mut Session {
        self.by_queue.get_mut(queue).expect("the queue has a session")
    }

    fn get_or_create(&mut self, queue: QueueRef) -> &mut Session {
        if self.get(queue).is_none() {
            self.by_queue.insert(queue, Session::default());
        }
        self.get_mut(queue)
    }

    fn compile(&self, selector: Option<&Name>) -> Result<Option<Arc<dyn Selector>>, Refusal> {
        selector.map(|text| (self.compile_selector)(text).map_err(Refusal::Selector)).transpose()
    }

    /// Also adds this part's memory, counted afresh, to `recount`.
    pub fn check_invariants(
        &self,
        cx: &Context,
        clients: &Clients,
        queues: &Queues,
        recount: &mut MemoryUse,
    ) -> anyhow::Result<()> {
        let is_live = |queue: QueueRef| queues.get(queue).is_some_and(|queue| !queue.is_deleted());
        let is_session = |queue: QueueRef| is_live(queue) && matches!(queues[queue].kind(), QueueKind::Session(_));
        ensure!(queues.keys().filter(|&queue| is_session(queue)).count() == self.len());
        let all = || self.by_queue.keys().filter_map(|queue| Some((queue, self.get(queue)?)));
        for (queue, session) in all() {
            ensure!(is_session(queue), "a session has no queue");
            ensure!(self.by_user.contains(session.user(), queue), "a session is not found by its user");
            match session.client {
                Some(client) => ensure!(clients[client].session() == Some(queue), "a session's client has another"),
                None => ensure!(session.facts.offline_since.is_some() && queues[queue].consumers().is_empty()),
            }
            ensure!(session.timer == session.next_deadline(), "a session's timer is not for its next deadline");
            ensure!(session.timer.is_none_or(|time| cx.timers.is_set(time, Timer::Session(queue))));
            recount[Category::Sessions] += session.memory_cost();
        }
        ensure!(cx.stats.sessions_online == all().filter(|(_, session)| session.client.is_some()).count());
        ensure!(self.share_members.iter().all(|(&share, &count)| is_live(share) && count > 0));
        self.lifetimes.check_invariants(cx, clients, queues)
    }
}

/// This part's state, and the other parts that it works through. It is borrowed for one command.
pub(crate) struct SessionManager<'a> {
    pub sessions: &'a mut Sessions,
    pub cx: &'a mut Context,
    pub users: &'a Users,
    pub clients: &'a mut Clients,
    pub retained: &'a mut Retained,
    pub queues: &'a mut Queues,
    pub router: &'a mut Router,
    pub publish: &'a mut PublishState,
}

impl SessionManager<'_> {
    pub fn publisher(&mut self) -> Publisher<'_> {
        Publisher {
            state: self.publish,
            cx: self.cx,
            clients: self.clients,
            retained: self.retained,
            queues: self.queues,
            router: self.router,
            is_replay: false,
        }
    }
}
