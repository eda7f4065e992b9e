//! MQTT sessions: taking over, outliving a connection, wills and QoS 2 exchanges.

use std::sync::Arc;

use super::timers::Timer;
use super::{Core, DropCause};
use crate::cost;
use crate::memory::Category;
use crate::state::{ClientId, Entry, Flag, QueueRef, Session};
use crate::{
    Direction, Ending, Envelope, Fact, OpenSession, Outcome, QoS, QueueKind, Record, Refusal, Seq, SessionFacts,
    SessionState, Source, Span, Tag, Time,
};

const SMALL_WILL_BYTES: u64 = 2 << 10;

impl Core {
    pub(super) fn session(&mut self, queue: QueueRef) -> &mut Session {
        self.queues[queue].session.get_or_insert_default()
    }

    pub(super) fn open_session(&mut self, client: ClientId, open: OpenSession) -> Result<Box<SessionState>, Refusal> {
        let kind = QueueKind::Session(open.client.clone());
        self.may_use_client_id(client, &open.client)?;
        open.will.iter().try_for_each(|will| self.may_send_will(&will.envelope))?;
        self.check_memory_for_session(&kind, &open)?;
        if let Some(&old) = self.named.get(&kind).filter(|&&old| self.has_better_claim(client, &open.client, old)) {
            self.take_session_away(old, Refusal::TakenOver);
        }
        if let Some(&old) = self.named.get(&kind) {
            self.may_take_over(client, old)?;
            if std::mem::take(&mut self.session(old).spared_until) > self.now {
                self.session(old).facts.will = None;
            }
            if let Some(holder) = self.session(old).client {
                self.evict(holder, Refusal::TakenOver);
            }
        }
        if let Some(&old) = self.named.get(&kind).filter(|_| open.clean) {
            self.end_session(old);
        }
        let old = self.named.get(&kind).copied();
        let (resumed, at) = (old.is_some(), old.map_or_else(|| self.create_within_limits(kind), Ok)?);
        let expiry = open.expiry.min(self.settings.session_expiry);
        if expiry > Span::ZERO {
            self.make_durable(at);
        }
        let user = self.clients[client].login.user().cloned();
        let session = self.session(at);
        let has_new_user = session.facts.user != user;
        session.client = Some(client);
        let (window, will, seen_up_to) = (open.window, open.will, session.facts.seen_up_to);
        session.facts = SessionFacts { user, expiry, window, offline_since: None, will, seen_up_to };
        let paged_doubts = session.paged_doubts.clone().take(u16::MAX.into());
        let mut outbound: Vec<_> =
            session.exchanges.iter().filter(|((way, _), _)| *way == Direction::Outbound).collect();
        outbound.sort_unstable_by_key(|(_, order)| **order);
        let outbound: Vec<_> = outbound.into_iter().map(|((_, packet), _)| *packet).collect();
        self.session_changed(at);
        self.stats.sessions_online += 1;
        if has_new_user {
            self.rebind(at);
        }

        self.clients[client].session = Some(at);
        self.clients[client].ends_on_refusal = open.ends_on_refusal;
        self.clients[client].window = i64::from(open.window) - outbound.len() as i64;
        let consumer = self.add_consumer(client, open.link, at);
        self.consumers[consumer].qos = QoS::ExactlyOnce;
        self.select_with(consumer, None);
        self.credit(client, open.link, u64::MAX, false);

        let subscriptions = self.queues[at].subscriptions.iter();
        let shared = subscriptions.filter(|(filter, _)| !matches!(Source::parse_mqtt(filter), Ok(Source::Topic(_))));
        let mut shared: Vec<_> = shared.map(|(filter, options)| (filter.clone(), *options.clone())).collect();
        shared.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let returned = self.queues[at].returned.values().map(|&entry| &self.entries[entry]);
        let in_doubt = returned.filter(|entry| entry.qos() == QoS::ExactlyOnce && entry.is(Flag::Attempted));
        let in_doubt = in_doubt.map(Entry::number).chain(paged_doubts).collect();
        Ok(Box::new(SessionState { resumed, expiry, shared, outbound, in_doubt }))
    }

    /// A client may always come back, or come for as long as it is connected, because it may come to consume.
    fn check_memory_for_session(&self, kind: &QueueKind, open: &OpenSession) -> Result<(), Refusal> {
        let will = open.will.as_ref().map_or(0, |will| cost::envelope(&will.envelope));
        let old = self.named.get(kind).map(|&old| &self.queues[old]);
        let old_bytes = old.and_then(|old| old.session.as_ref()).map_or(0, |session| session.counted_bytes);
        let begins_to_last = open.expiry > Span::ZERO && !old.is_some_and(|old| old.durable);
        if begins_to_last || will > old_bytes.max(SMALL_WILL_BYTES) {
            return self.check_memory(Category::Sessions, cost::queue(kind) + will);
        }
        Ok(())
    }

    pub(super) fn count_session(&mut self, at: QueueRef) {
        let session = self.session(at);
        let bytes = cost::session(session);
        let before = std::mem::replace(&mut session.counted_bytes, bytes);
        self.memory.remove(Category::Sessions, before);
        self.memory.add(Category::Sessions, bytes);
    }

    /// Brings the session's record, its timer and its memory up to date.
    pub(super) fn session_changed(&mut self, at: QueueRef) {
        self.count_session(at);
        let queue = &mut self.queues[at];
        let Some(session) = &mut queue.session else { return };
        if queue.durable || session.is_recorded || session.facts.will.is_some() {
            if !std::mem::replace(&mut session.is_recorded, true) {
                self.journal.put(Fact::Queue(queue.id, queue.kind.clone()));
            }
            self.journal.put(Fact::Session(queue.id, session.facts.clone()));
        }
        self.set_session_timer(at);
    }

    pub(super) fn set_session_timer(&mut self, at: QueueRef) {
        let session = self.session(at);
        let deadline = session.next_deadline();
        let old = std::mem::replace(&mut session.timer, deadline);
        self.cancel(old, Timer::Session(at));
        self.set_timer(deadline.unwrap_or(Time::NEVER), Timer::Session(at));
    }

    pub(super) fn close_session(&mut self, client: ClientId, expiry: Option<Span>, send_will: bool) {
        let Some(at) = self.clients[client].session else { return };
        let longest = self.settings.session_expiry;
        let facts = &mut self.session(at).facts;
        facts.expiry = expiry.map_or(facts.expiry, |expiry| expiry.min(longest));
        facts.will.take_if(|_| !send_will);
        self.dismiss(client, Ending::Seen);
    }

    pub(super) fn go_offline(&mut self, at: QueueRef) {
        let now = self.now;
        let session = self.session(at);
        session.client = None;
        session.facts.offline_since = Some(now);
        self.stats.sessions_online -= 1;
        self.page_out_if_long(at);
        self.age_session(at);
    }

    /// Sends the will and ends the session, as far as their times have come.
    pub(super) fn age_session(&mut self, at: QueueRef) {
        let now = self.now;
        let facts = &mut self.session(at).facts;
        let away = now - facts.offline_since.unwrap_or(now);
        if away >= facts.expiry {
            return self.end_session(at);
        }
        if let Some(will) = facts.will.take_if(|will| away >= will.delay) {
            self.send_will(&will.envelope);
        }
        self.session_changed(at);
    }

    pub(super) fn take_session_away(&mut self, at: QueueRef, why: Refusal) {
        let kind = self.queues[at].kind.clone();
        if let Some(holder) = self.session(at).client {
            self.evict(holder, why);
        }
        // One that does not outlive its connection has ended by now.
        if self.named.contains_key(&kind) {
            self.end_session(at);
        }
    }

    pub(super) fn end_session(&mut self, at: QueueRef) {
        let session = std::mem::take(self.session(at));
        self.memory.remove(Category::Sessions, session.counted_bytes);
        self.cancel(session.timer, Timer::Session(at));
        let queue = &mut self.queues[at];
        if session.is_recorded {
            self.journal.delete(Fact::Session(queue.id, SessionFacts::default()));
            if queue.durable {
                for ((direction, packet), order) in session.exchanges {
                    self.journal.delete(Fact::Receipt(queue.id, direction, packet, order));
                }
            } else {
                self.journal.delete(Fact::Queue(queue.id, queue.kind.clone()));
            }
        }
        self.delete_queue(at);
        if let Some(will) = session.facts.will {
            self.send_will(&will.envelope);
        }
    }

    /// A will's times count from when it is sent.
    fn send_will(&mut self, will: &Envelope) {
        let mut envelope = will.clone();
        let waited = self.now - will.arrived_at;
        envelope.arrived_at = self.now;
        envelope.expires_at = will.expires_at + waited;
        if will.due_at() != Time::ZERO {
            envelope.extras_mut().due_at = will.due_at() + waited;
        }
        let envelope = Arc::new(envelope);
        match self.may_send_will(&envelope) {
            Ok(()) => self.publish_regardless(envelope),
            Err(refusal) => self.count_unrouted_drop(DropCause::Untaken, &refusal),
        }
    }

    pub(super) fn has_exchange(&mut self, at: QueueRef, direction: Direction, packet: u16) -> bool {
        self.session(at).exchanges.contains_key(&(direction, packet))
    }

    pub(super) fn begin_exchange(&mut self, at: QueueRef, direction: Direction, packet: u16) {
        let order = self.journal.next_seq();
        self.session(at).exchanges.insert((direction, packet), order);
        self.count_session(at);
        if self.queues[at].durable {
            self.journal.put(Fact::Receipt(self.queues[at].id, direction, packet, order));
        }
    }

    fn end_exchange(&mut self, client: ClientId, direction: Direction, packet: u16) {
        let Some(at) = self.clients[client].session else { return };
        let existed = self.session(at).exchanges.remove(&(direction, packet)).is_some();
        self.count_session(at);
        if existed && self.queues[at].durable {
            let fact = Fact::Receipt(self.queues[at].id, direction, packet, Seq(0));
            self.journal.write_lazily(Record::Delete(Box::new(fact)));
        }
    }

    /// The client reuses the id once it is answered, so the answer waits for the record.
    pub(super) fn finish_inbound(&mut self, client: ClientId, packet: u16) {
        self.end_exchange(client, Direction::Inbound, packet);
        if self.clients[client].session.is_some_and(|at| self.queues[at].durable) {
            self.journal.await_all();
        }
    }

    pub(super) fn receive_outbound(&mut self, client: ClientId, tag: Tag, packet: u16) {
        self.settle(tag, Outcome::Accepted);
        if let Some(at) = self.clients[client].session {
            self.begin_exchange(at, Direction::Outbound, packet);
        }
    }

    pub(super) fn finish_outbound(&mut self, client: ClientId, packet: u16) {
        self.end_exchange(client, Direction::Outbound, packet);
    }
}
