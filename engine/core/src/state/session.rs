//! What an MQTT session has beyond its queue.

use std::collections::BTreeMap;

use super::ClientId;
use crate::{Direction, Seq, SessionFacts, Time};

#[derive(Default)]
pub(crate) struct Session {
    pub facts: SessionFacts,
    pub client: Option<ClientId>,
    pub exchanges: BTreeMap<(Direction, u16), Seq>,
    /// The store has it: it outlives its connection, or has a will that must outlive the broker.
    pub is_recorded: bool,
    pub timer: Option<Time>,
    /// It lost its client with the last broker, and is left as it is until then.
    pub spared_until: Time,
    /// Spans the numbers of the QoS 2 messages in its backlog that the client may have.
    pub paged_doubts: std::ops::Range<u64>,
    /// What the memory budget has for its will and its exchanges.
    pub counted_bytes: u64,
}

impl Session {
    /// When the will is due, or else when the session ends.
    pub fn next_deadline(&self) -> Option<Time> {
        let SessionFacts { expiry, will, offline_since, .. } = &self.facts;
        let wait = will.as_ref().map_or(*expiry, |will| will.delay.min(*expiry));
        Some(self.spared_until.max((*offline_since)? + wait)).filter(|deadline| *deadline != Time::NEVER)
    }
}
