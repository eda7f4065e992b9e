//! Messages that come over a bridge, and the clients that live within the broker's own process.

use std::sync::Arc;

use super::Core;
use crate::state::{ClientId, Login};
use crate::{Address, Envelope, Fact, Identity, Name};

/// About sixty brokers. A longer way can only be a loop whose brokers have been replaced.
const LONGEST_VIA: usize = 1024;

impl Core {
    /// The broker's identity. It takes `fresh` if it has none.
    pub fn identify(&mut self, fresh: Identity) -> Identity {
        if self.identity.is_none() {
            self.journal.put(Fact::Identity(fresh));
        }
        *self.identity.get_or_insert(fresh)
    }

    /// Gives every right to a bridge, or to the program that embeds the broker.
    pub fn trust(&mut self, client: ClientId, label: Name) {
        self.log_in(client, Login::Own);
        self.label(client, label);
    }

    pub(super) fn has_come_back(&self, envelope: &Envelope) -> bool {
        let trip = envelope.trip().zip(self.identity);
        trip.is_some_and(|(trip, own)| trip.via.len() > LONGEST_VIA || trip.has_passed(own))
    }

    /// Receivers may trust a message's address, so a sender can claim only a topic that it may send to.
    pub(super) fn check_claimed_topic(&self, client: ClientId, envelope: &mut Arc<Envelope>) {
        let Some(topic) = envelope.trip().and_then(|trip| trip.topic.as_ref()) else { return };
        let is_allowed = Address::topic(topic).is_ok_and(|topic| self.may_send_to(client, &topic).is_ok());
        if !is_allowed || matches!(envelope.address, Address::Topic(_)) {
            Arc::make_mut(envelope).trip_mut().topic = None;
        }
    }
}

/// Once it has been routed to its queue, a message shows the topic that it was first sent to.
pub(super) fn restore_topic(envelope: &mut Arc<Envelope>) {
    if envelope.trip().is_some_and(|trip| trip.topic.is_some()) {
        let envelope = Arc::make_mut(envelope);
        envelope.trip_mut().topic.take().into_iter().for_each(|topic| envelope.address = Address::Topic(topic));
    }
}
