//! A subscriber that stores nothing stays connected through a handover, so it must not miss a durable message.
//!
//! The leader puts those in its last batch. The next one removes that record before it serves, so none comes twice.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};

use super::consumer_of;
use crate::context::{QueueRef, cost};
use crate::model::{
    ClientId, ClientKey, Envelope, FoundBy, HandedMessage, HandedQueue, Handover, Name, QueueKind, Resume, Sent, Seq,
};
use crate::sessions::SessionManager;

/// Clients wait while the last batch is replicated.
const MAX_BYTES: u64 = 32 << 20;
const BYTES_PER_MESSAGE: u64 = 64;

pub(super) fn gather(parts: &SessionManager) -> Handover {
    let clients = parts.clients.ids().map(|client| &parts.clients[client]);
    let last_commands = clients.filter_map(|client| Some((client.key()?, client.last_possible_replay()))).collect();
    let mut handover = Handover { last_commands, ..Handover::default() };
    let queues = parts.queues.list_unstored();
    let (mut delayed, mut places, mut bytes) = (parts.queues.find_delayed(&queues), HashMap::new(), 0);
    for queue in queues {
        let Some(found_by) = found_by(parts, queue) else { continue };
        let own = parts.queues.find_durable(parts.clients, queue, delayed.remove(&queue).unwrap_or_default());
        let (filters, parked, stored) = (filters_of(parts, queue), parts.queues.parked_groups(queue), own.stored);
        let mut handed = HandedQueue { found_by, filters, messages: Vec::new(), parked, left_out: 0, stored };
        for (message, envelope) in own.messages {
            let is_new = !places.contains_key(&Arc::as_ptr(envelope));
            let more = BYTES_PER_MESSAGE + if is_new { cost::envelope(envelope) } else { 0 };
            if bytes + more > MAX_BYTES {
                handed.left_out += u64::from(matches!(message.sent, Sent::No));
                continue;
            }
            bytes += more;
            let place = *places.entry(Arc::as_ptr(envelope)).or_insert(handover.envelopes.len());
            handover.envelopes.extend(is_new.then(|| envelope.clone()));
            handed.messages.push(HandedMessage { envelope: place, ..message });
        }
        if !handed.messages.is_empty() || handed.left_out + stored > 0 {
            handover.queues.push(handed);
        }
    }
    handover
}

/// Returns `None` for a queue that ends with this leader.
fn found_by(parts: &SessionManager, queue: QueueRef) -> Option<FoundBy> {
    let queue = &parts.queues[queue];
    if !matches!(queue.kind(), QueueKind::Session(_) | QueueKind::Private) {
        return Some(FoundBy::Kind(queue.kind().clone()));
    }
    let &consumer = queue.consumers().first()?;
    let (client, link) = parts.queues.link_of(consumer);
    let part = parts.clients[client].consumers_of(link).position(|each| each == consumer)?;
    Some(FoundBy::Consumer(parts.clients[client].key()?, link, part as u8))
}

fn filters_of(parts: &SessionManager, queue: QueueRef) -> Vec<(Name, Option<Name>)> {
    if !matches!(parts.queues[queue].kind(), QueueKind::Subscription(_) | QueueKind::Private) {
        return Vec::new();
    }
    parts.router.bindings_of(queue).map(|(filter, options)| (filter.clone(), options.selector.clone())).collect()
}

/// The next leader's side.
#[derive(Default)]
pub(super) struct HandedOver {
    /// These two are `None` after a crash.
    encoded: Option<Bytes>,
    last_commands: Option<HashMap<ClientKey, u64>>,
    queues: Vec<HandedQueue>,
    envelopes: Vec<Arc<Envelope>>,
    /// Each has the serial of the last delivery that has reached its node.
    resumed: HashMap<ClientKey, (ClientId, u64)>,
    /// Their consumers bring these themselves.
    held: HashSet<Seq>,
    /// These are the serials of deliveries that were not accepted.
    given_back: HashSet<u64>,
    current: Option<(QueueRef, VecDeque<HandedMessage>)>,
}

impl HandedOver {
    pub fn new(handover: Handover, encoded: Bytes) -> Self {
        let Handover { last_commands, queues, envelopes } = handover;
        Self {
            last_commands: Some(last_commands.into_iter().collect()),
            queues,
            envelopes,
            encoded: Some(encoded),
            ..Self::default()
        }
    }

    pub fn encoded(&self) -> Option<Bytes> {
        self.encoded.clone()
    }

    /// Otherwise a send that was on its way could be taken for one that some subscribers have had.
    pub fn narrow_replays(&self, resume: &mut Resume) {
        if let Some(last_commands) = &self.last_commands {
            // A client that is not listed had yet to reach the last leader.
            resume.replays_until = resume.replays_until.min(last_commands.get(&resume.key).copied().unwrap_or(0));
        }
    }

    pub fn note_resumed(&mut self, client: ClientId, resume: &Resume) {
        if !self.queues.is_empty() {
            self.resumed.insert(resume.key, (client, resume.state.last_serial));
            self.given_back.extend(&resume.state.given_back);
            self.held.extend(resume.held.iter().filter(|held| held.unstored.is_some()).map(|held| held.seq));
        }
    }

    /// Takes one step. Returns false once all messages are in their queues.
    pub fn advance(&mut self, parts: &mut SessionManager) -> bool {
        if let Some((queue, messages)) = &mut self.current
            && let Some(message) = messages.pop_front()
        {
            let queue = *queue;
            self.enqueue(parts, queue, message);
            return true;
        }
        let Some(handed) = self.queues.pop() else { return false };
        let Some(queue) = self.find(parts, &handed) else { return true };
        if parts.queues[queue].is_durable() {
            // It has kept what went to the store, and older messages must not follow those.
            let waiting = handed.messages.iter().filter(|message| matches!(message.sent, Sent::No)).count();
            parts.queues.count_not_handed_over(parts.cx, queue, handed.left_out + waiting as u64);
        } else {
            parts.queues.count_not_handed_over(parts.cx, queue, handed.left_out + handed.stored);
            for (group, dead_letters) in handed.parked {
                parts.queues.park_again(parts.cx, queue, &group, dead_letters);
            }
            self.current = Some((queue, handed.messages.into()));
        }
        true
    }

    fn find(&self, parts: &SessionManager, handed: &HandedQueue) -> Option<QueueRef> {
        let queue = match &handed.found_by {
            FoundBy::Kind(kind) => parts.queues.find(kind)?,
            FoundBy::Consumer(key, link, part) => {
                let consumer = consumer_of(parts, self.resumed.get(key)?.0, *link, *part)?;
                parts.queues.queue_of_consumer(consumer)
            }
        };
        (filters_of(parts, queue) == handed.filters).then_some(queue)
    }

    fn enqueue(&self, parts: &mut SessionManager, queue: QueueRef, mut message: HandedMessage) {
        let may_have_been_seen = match message.sent {
            _ if self.held.contains(&message.seq) => return,
            Sent::No => false,
            Sent::To(_, serial) if self.given_back.contains(&serial) => true,
            Sent::To(client, serial) => match self.resumed.get(&client) {
                Some(&(_, last_serial)) if serial <= last_serial => return,
                resumed => resumed.is_none(),
            },
            Sent::ToLeavingClient => true,
        };
        if may_have_been_seen {
            let attempts = message.attempts.get_or_insert_default();
            attempts.delivery_count = attempts.delivery_count.saturating_add(1);
        }
        match self.envelopes.get(message.envelope) {
            Some(envelope) if is_hidden(parts, queue, envelope) => parts.queues.count_hidden(parts.cx, queue),
            Some(envelope) => parts.queues.enqueue_handed(parts.cx, queue, message, envelope.clone()),
            None => {}
        }
    }
}

/// The message may have come in under wider rights, and a sole subscriber has no filter for that while its queue is empty.
fn is_hidden(parts: &SessionManager, queue: QueueRef, envelope: &Envelope) -> bool {
    let queue = &parts.queues[queue];
    let subscriber = queue.consumers().first().filter(|_| queue.policy().has_one_subscriber());
    let rights =
        subscriber.and_then(|&consumer| parts.clients[parts.queues.link_of(consumer).0].permissions().rights());
    rights.is_some_and(|rights| !rights.may_see_on_topic(envelope))
}
