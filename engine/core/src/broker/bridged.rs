//! Messages that come over a bridge.

use std::sync::Arc;

use super::Core;
use crate::state::ClientId;
use crate::{Address, BrokerId, Envelope, Fact, Name, Refusal};

/// About sixty brokers. A longer way can only be a loop whose brokers have been replaced.
const LONGEST_VIA: usize = 1024;

impl Core {
    /// The broker's identity. It takes `fresh` if it has none.
    pub fn identify(&mut self, fresh: BrokerId) -> BrokerId {
        if self.identity.is_none() {
            self.journal.put(Fact::BrokerId(fresh));
        }
        *self.identity.get_or_insert(fresh)
    }

    /// Notes that another broker keeps a session for this client id. True if it had one before.
    pub fn note_remote_session(&mut self, client: Name) -> bool {
        let is_new = self.remote_sessions.insert(client.clone());
        if is_new {
            self.journal.put(Fact::RemoteSession(client));
        }
        !is_new
    }

    /// The client's publishes wait for room even where others' are refused. It has to bound them itself.
    pub fn always_block_when_full(&mut self, client: ClientId) {
        self.clients[client].always_waits = true;
    }

    /// Whether a message has come back for a topic, whose subscribers have had it. One that comes back for
    /// a queue is refused, because that queue has passed it on and this is the only copy.
    pub(super) fn is_echo(&mut self, envelope: &Envelope) -> Result<bool, Refusal> {
        let bridge_path = envelope.bridge_path().zip(self.identity);
        if !bridge_path
            .is_some_and(|(bridge_path, own)| bridge_path.via.len() > LONGEST_VIA || bridge_path.has_passed(own))
        {
            return Ok(false);
        }
        let Address::Topic(_) = envelope.address else { return Err(Refusal::Loop) };
        self.stats.duplicates += 1;
        Ok(true)
    }

    /// Receivers may trust a message's address, so a sender can claim only a topic that it may send to.
    pub(super) fn check_claimed_topic(&self, client: ClientId, envelope: &mut Arc<Envelope>) {
        let Some(topic) = envelope.bridge_path().and_then(|bridge_path| bridge_path.topic.as_ref()) else { return };
        let is_allowed = Address::topic(topic).is_ok_and(|topic| self.may_send_to(client, &topic).is_ok());
        if !is_allowed || matches!(envelope.address, Address::Topic(_)) {
            Arc::make_mut(envelope).bridge_path_mut().topic = None;
        }
    }
}

/// Once it has been routed to its queue, a message shows the topic that it was first sent to.
pub(super) fn restore_topic(envelope: &mut Arc<Envelope>) {
    if envelope.bridge_path().is_some_and(|bridge_path| bridge_path.topic.is_some()) {
        let envelope = Arc::make_mut(envelope);
        envelope.bridge_path_mut().topic.take().into_iter().for_each(|topic| envelope.address = Address::Topic(topic));
    }
}
