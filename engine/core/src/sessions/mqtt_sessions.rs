//! An MQTT session is opened, taken over, left by its client and at last ended.

use super::{Session, SessionManager};
use crate::access::AccessFilter;
use crate::context::{QueueRef, Timer, cost};
use crate::model::{
    Attach, Category, ClientId, ConsumerRef, Departure, Direction, Ending, Fact, LastConnection, Name, OpenSession,
    Outcome, Principal, QoS, QueueKind, Refusal, SessionFacts, SessionState, Source, Span, SubscriptionOptions, Tag,
};
use crate::queues::Queue;

/// A will of this size is taken even when the memory is full.
const SMALL_WILL_BYTES: u64 = 2 << 10;

impl SessionManager<'_> {
    pub fn open_session(&mut self, client: ClientId, open: OpenSession) -> Result<Box<SessionState>, Refusal> {
        let kind = QueueKind::Session(open.client.clone());
        self.clients.set_own_id(self.users, client, open.client.clone());
        let principal = self.clients[client].principal();
        self.users.check_client_id(&principal, &open.client)?;
        if let Some(will) = &open.will {
            self.check_will(&will.envelope, &principal)?;
        }
        self.check_space_for_session(&kind, &open)?;
        let kept = self.take_over(client, &kind, &open)?;
        let queue = match kept {
            Some(queue) => queue,
            None => self.queues.create_for_session(self.cx, kind)?,
        };
        let expiry = open.expiry.min(self.sessions.max_expiry);
        if expiry > Span::ZERO {
            self.queues.make_durable(self.cx, queue);
        }
        let has_new_rights = self.set_facts(queue, SessionFacts { expiry, ..self.facts_for(client, &open) });
        self.sessions.get_mut(queue).client = Some(client);
        // After a crash only the record can tell that this client was here.
        if !self.queues[queue].is_durable() && self.is_departure_awaited(&open.client) {
            self.begin_recording(queue);
        }
        self.session_changed(queue);
        if has_new_rights {
            self.rebind(queue);
        }
        self.announce_arrival(queue, kept.is_some());

        let outbound = self.publish.receipts.outbound(queue);
        let consumer = self.consume_session(client, queue, &open, outbound.len());
        self.queues.set_credit(consumer, u64::MAX, false);
        let (shared, in_doubt) = (self.shared_subscriptions(queue), self.queues.numbers_in_doubt(queue));
        Ok(Box::new(SessionState { resumed: kept.is_some(), expiry, shared, outbound, in_doubt }))
    }

    pub(super) fn facts_for(&self, client: ClientId, open: &OpenSession) -> SessionFacts {
        let (client, seen_at) = (&self.clients[client], self.cx.now);
        let Principal { user, roles, .. } = client.principal();
        let last_connection = client.connection().map(|connection| LastConnection {
            address: connection.address,
            terms: open.terms,
            seen_at,
        });
        let (expiry, window, will) = (open.expiry, open.window, open.will.clone());
        SessionFacts { user, roles, last_connection, expiry, window, will, ..SessionFacts::default() }
    }

    /// The consumer has no credit yet. `unfinished` deliveries have places in the client's window already.
    pub(super) fn consume_session(
        &mut self,
        client: ClientId,
        queue: QueueRef,
        open: &OpenSession,
        unfinished: usize,
    ) -> ConsumerRef {
        self.cx.stats.sessions_online += 1;
        self.clients.set_name(client, open.client.clone());
        self.clients.join_session(client, queue, i64::from(open.window) - unfinished as i64, open.ends_on_refusal);
        let has_backlog = self.queues[queue].messages() > 0;
        let selector =
            if has_backlog { AccessFilter::for_backlog(self.clients[client].permissions(), None) } else { None };
        let terms = Attach { qos: QoS::ExactlyOnce, can_overtake: false, ..Attach::to(Source::Topic(Name::default())) };
        self.queues.add_consumer(self.cx, self.clients, (client, open.link, None), queue, &terms, selector)
    }

    /// Returns true if the session has another user or other roles than before.
    pub(super) fn set_facts(&mut self, queue: QueueRef, facts: SessionFacts) -> bool {
        let (user, roles) = (facts.user.clone(), facts.roles.clone());
        let old = std::mem::replace(&mut self.sessions.get_or_create(queue).facts, facts);
        self.sessions.by_user.remove(old.user.as_ref(), queue);
        self.sessions.by_user.insert(user.as_ref(), queue);
        (old.user, old.roles) != (user, roles)
    }

    /// A client may always come back, or come for as long as it is connected, because it may come to consume.
    fn check_space_for_session(&self, kind: &QueueKind, open: &OpenSession) -> Result<(), Refusal> {
        let will_bytes = open.will.as_ref().map_or(0, |will| cost::envelope(&will.envelope));
        let old = self.queues.find(kind);
        let old_will_bytes = old.and_then(|old| self.sessions.get(old)).map_or(0, Session::will_bytes);
        let begins_to_last = open.expiry > Span::ZERO && !old.is_some_and(|old| self.queues[old].is_durable());
        if begins_to_last || will_bytes > old_will_bytes.max(SMALL_WILL_BYTES) {
            let (category, queue_bytes) = Queue::memory_cost(kind);
            return self.cx.memory.check_space(category, queue_bytes + Session::BASE_BYTES + will_bytes);
        }
        Ok(())
    }

    /// Disconnects whoever has the session now. Returns the session if it goes on.
    fn take_over(
        &mut self,
        client: ClientId,
        kind: &QueueKind,
        open: &OpenSession,
    ) -> Result<Option<QueueRef>, Refusal> {
        let Some(old) = self.queues.find(kind) else { return Ok(None) };
        if self.users.has_better_claim(&self.clients[client].principal(), &self.principal_of(old), &open.client) {
            self.evict_and_end_session(old, Refusal::TakenOver);
            return Ok(None);
        }
        self.check_take_over(client, old)?;
        let session = self.sessions.get_mut(old);
        // The client is back in time after a restart of the broker, so it was never gone.
        if std::mem::take(&mut session.grace_until) > self.cx.now {
            session.facts.will = None;
        }
        if open.clean {
            self.evict_and_end_session(old, Refusal::TakenOver);
        } else if let Some(holder) = session.client {
            self.evict(holder, Refusal::TakenOver);
        }
        Ok(self.queues.find(kind))
    }

    /// The session's subscriptions to queues and shares, which the adapter attaches to.
    fn shared_subscriptions(&self, queue: QueueRef) -> Vec<(Name, SubscriptionOptions)> {
        let bindings = self.router.bindings_of(queue);
        let shared = bindings.filter(|(filter, _)| !matches!(Source::parse_mqtt(filter), Ok(Source::Topic(_))));
        let mut shared: Vec<_> = shared.map(|(filter, options)| (filter.clone(), options.clone())).collect();
        shared.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        shared
    }

    /// Brings the session's record, its memory and its timer up to date.
    fn session_changed(&mut self, queue_ref: QueueRef) {
        if self.queues[queue_ref].is_durable() || self.sessions.get_mut(queue_ref).facts.will.is_some() {
            self.begin_recording(queue_ref);
        }
        let (queue, session) = (&self.queues[queue_ref], self.sessions.get_mut(queue_ref));
        if session.is_recorded {
            let facts = SessionFacts { seen_up_to: queue.seen_up_to(), ..session.facts.clone() };
            self.cx.journal.put(Fact::Session(queue.id(), facts));
        }
        self.update_memory_and_timer(queue_ref);
    }

    fn begin_recording(&mut self, queue: QueueRef) {
        if !std::mem::replace(&mut self.sessions.get_mut(queue).is_recorded, true) {
            self.cx.journal.put(Fact::Queue(self.queues[queue].id(), self.queues[queue].kind().clone()));
        }
    }

    /// Holds a session to a `subscriptions.session_expiry` that has been lowered.
    pub fn limit_expiry(&mut self, queue: QueueRef) {
        let max_expiry = self.sessions.max_expiry;
        if self.sessions.get(queue).is_some_and(|session| session.facts.expiry > max_expiry) {
            self.sessions.get_mut(queue).facts.expiry = max_expiry;
            self.session_changed(queue);
        }
    }

    pub(super) fn update_memory_and_timer(&mut self, queue: QueueRef) {
        let session = self.sessions.get_mut(queue);
        self.cx.memory.remove(Category::Sessions, session.counted_bytes);
        session.counted_bytes = session.memory_cost();
        self.cx.memory.add(Category::Sessions, session.counted_bytes);
        if let Some(time) = session.timer {
            self.cx.timers.cancel(time, Timer::Session(queue));
        }
        session.timer = session.next_deadline();
        if let Some(time) = session.timer {
            self.cx.timers.set(time, Timer::Session(queue));
        }
    }

    /// The client leaves in good order.
    pub fn close_session(&mut self, client: ClientId, expiry: Option<Span>, send_will: bool) {
        let Some(queue) = self.clients[client].session() else { return };
        let max_expiry = self.sessions.max_expiry;
        let facts = &mut self.sessions.get_mut(queue).facts;
        if let Some(expiry) = expiry {
            facts.expiry = expiry.min(max_expiry);
        }
        if !send_will {
            facts.will = None;
        }
        self.release_all(client, Ending::Seen, Departure::Disconnect);
        self.clients.record_end(self.cx, client, Refusal::Disconnected);
    }

    pub(super) fn go_offline(&mut self, queue: QueueRef, departure: Departure) {
        let session = self.sessions.get_mut(queue);
        session.client = None;
        session.facts.offline_since = Some(self.cx.now);
        self.cx.stats.sessions_online -= 1;
        self.announce_departure(queue, departure);
        self.queues.page_out_if_long(self.cx, queue);
        self.check_deadlines(queue);
    }

    /// Sends the will of an offline session, and ends the session, as far as their times have come.
    pub fn check_deadlines(&mut self, queue: QueueRef) {
        let facts = &mut self.sessions.get_mut(queue).facts;
        let offline_for = self.cx.now - facts.offline_since.unwrap_or(self.cx.now);
        if offline_for >= facts.expiry {
            return self.end_session(queue);
        }
        if let Some(will) = facts.will.take_if(|will| offline_for >= will.delay) {
            self.send_will(&will.envelope, &self.principal_of(queue));
        }
        self.session_changed(queue);
    }

    pub fn evict_and_end_session(&mut self, queue: QueueRef, reason: Refusal) {
        if let Some(holder) = self.sessions.get(queue).and_then(|session| session.client) {
            self.evict(holder, reason);
        }
        // A session that does not outlive its connection has ended by now, and then this does nothing.
        self.end_session(queue);
    }

    fn end_session(&mut self, queue_ref: QueueRef) {
        let principal = self.principal_of(queue_ref);
        let Some(session) = self.sessions.by_queue.remove(queue_ref) else { return };
        self.sessions.by_user.remove(session.user(), queue_ref);
        self.cx.memory.remove(Category::Sessions, session.counted_bytes);
        if let Some(time) = session.timer {
            self.cx.timers.cancel(time, Timer::Session(queue_ref));
        }
        self.publish.receipts.remove_all(self.cx, self.queues, queue_ref);
        let queue = &self.queues[queue_ref];
        if session.is_recorded {
            self.cx.journal.delete(Fact::Session(queue.id(), SessionFacts::default()));
            // A queue that is not durable has a record only for the sake of its session's.
            if !queue.is_durable() {
                self.cx.journal.delete(Fact::Queue(queue.id(), queue.kind().clone()));
            }
        }
        self.delete_queue(queue_ref);
        if let Some(will) = session.facts.will {
            self.send_will(&will.envelope, &principal);
        }
    }

    /// PUBREL has come. The client uses the packet id again once it is answered, so the answer waits for the record.
    pub fn finish_inbound(&mut self, client: ClientId, packet: u16) {
        let Some(queue) = self.clients[client].session() else { return };
        self.publish.receipts.remove(self.cx, self.queues, queue, Direction::Inbound, packet);
        if self.queues[queue].is_durable() {
            self.cx.journal.request_commit();
        }
    }

    /// PUBREC has come, so the message goes and a receipt takes its place.
    pub fn receive_outbound(&mut self, client: ClientId, tag: Tag, packet: u16) {
        self.queues.settle(self.cx, tag, Outcome::Accepted);
        if let Some(queue) = self.clients[client].session() {
            self.publish.receipts.add(self.cx, self.queues, queue, Direction::Outbound, packet);
        }
    }

    /// PUBCOMP has come.
    pub fn finish_outbound(&mut self, client: ClientId, packet: u16) {
        if let Some(queue) = self.clients[client].session() {
            self.publish.receipts.remove(self.cx, self.queues, queue, Direction::Outbound, packet);
        }
    }

    pub fn restore_session(&mut self, queue: QueueRef, facts: SessionFacts) {
        self.queues.restore_seen_up_to(queue, facts.seen_up_to);
        self.set_facts(queue, facts);
        self.sessions.get_mut(queue).is_recorded = true;
    }

    /// Call it once all is restored. A client that was connected and has not resumed counts as offline from now on, and
    /// then this returns true.
    pub fn finish_restoring_session(&mut self, queue: QueueRef) -> bool {
        if self.sessions.get(queue).is_none() {
            self.set_facts(queue, SessionFacts::default());
        }
        let (max_expiry, will_grace) = (self.sessions.max_expiry, self.sessions.will_grace);
        let session = self.sessions.get_or_create(queue);
        session.facts.expiry = session.facts.expiry.min(max_expiry);
        if session.facts.offline_since.is_some() || session.client.is_some() {
            self.update_memory_and_timer(queue);
            return false;
        }
        session.facts.offline_since = Some(self.cx.now);
        session.grace_until = self.cx.now + will_grace;
        self.session_changed(queue);
        true
    }
}
