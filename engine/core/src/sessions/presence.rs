//! Announcing that an MQTT client has come or gone.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use super::SessionManager;
use crate::context::QueueRef;
use crate::model::{Address, ClientId, Departure, Envelope, Format, PRESENCE_PREFIX, Protocol, QoS, QueueKind, Sender};

/// A client id is one level of the topic, whatever is in it.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%');
/// RFC 3339 has no later time than this one, in the year 9999.
const LAST_TIME_MS: u64 = 253_402_300_799_000;

fn topic_of(client_id: &str, event: &str) -> String {
    let mut topic = PRESENCE_PREFIX.to_owned();
    for character in client_id.chars() {
        match character.is_ascii() {
            true => topic.extend(utf8_percent_encode(character.encode_utf8(&mut [0]), ESCAPED)),
            false => topic.push(character),
        }
    }
    topic + "/" + event
}

impl SessionManager<'_> {
    pub fn note_heard(&mut self, client: ClientId) {
        if let Some(queue) = self.clients[client].session()
            && let Some(connection) = &mut self.sessions.get_mut(queue).facts.last_connection
        {
            connection.seen_at = self.cx.now;
        }
    }

    pub(super) fn is_departure_awaited(&self, client_id: &str) -> bool {
        self.router.is_subscribed(&topic_of(client_id, "disconnected"))
    }

    pub(super) fn announce_arrival(&mut self, queue: QueueRef, is_resumed: bool) {
        self.announce(queue, "connected", if is_resumed { "resumed-session" } else { "new-session" });
    }

    pub fn announce_departure(&mut self, queue: QueueRef, departure: Departure) {
        self.announce(queue, "disconnected", departure.as_str());
    }

    fn announce(&mut self, queue: QueueRef, event: &str, reason: &str) {
        let (QueueKind::Session(client), Some(session)) = (self.queues[queue].kind(), self.sessions.get(queue)) else {
            return;
        };
        let topic = topic_of(client, event);
        if !self.router.is_subscribed(&topic) {
            return;
        }
        let (user, connection) = (session.user(), session.facts.last_connection);
        let time_ms = self.cx.wall_offset().unix_milliseconds(self.cx.now).min(LAST_TIME_MS);
        let body = json!({
            "event": event,
            "client": client.as_str(),
            "user": user.map(|user| user.as_str()),
            "address": connection.map(|connection| connection.address.to_string()),
            "reason": reason,
            "time": humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time_ms)).to_string(),
            "protocol_version": connection.map(|connection| connection.terms.version()),
            "keep_alive": connection.map(|connection| connection.terms.keep_alive),
        });
        // With the device as its sender, a rule or `auto_group` gives it the group of the device's own messages.
        let sender = Arc::new(Sender { protocol: Protocol::INTERNAL, client: client.clone(), user: user.cloned() });
        let address = match Address::topic(&topic) {
            Ok(address) => address,
            Err(error) => return self.cx.count_drop(crate::model::DropCause::Untaken, &error),
        };
        let mut envelope = Envelope::new(address, sender, Format::PLAIN, body.to_string().into(), self.cx.now);
        envelope.durable = true;
        envelope.qos = Some(QoS::AtLeastOnce);
        let mut envelope = Arc::new(envelope);
        self.router.apply_rules(&mut envelope);
        if envelope.group.is_none() && self.cx.check_group_name(client).is_ok() {
            Arc::make_mut(&mut envelope).group = Some(client.clone());
        }
        self.publisher().publish_internal(envelope);
    }
}
