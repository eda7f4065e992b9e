//! What an MQTT session has beyond its queue and its bindings.

use crate::context::cost;
use crate::model::{ClientId, LastConnection, Name, Principal, SessionFacts, Time};

#[derive(Default)]
pub(crate) struct Session {
    /// The queue keeps `seen_up_to`, which is filled in only when these are recorded.
    pub(super) facts: SessionFacts,
    pub(super) client: Option<ClientId>,
    /// The store has it, because it outlives its connection or its will or its departure must outlive the broker.
    pub(super) is_recorded: bool,
    pub(super) timer: Option<Time>,
    /// It lost its client when the last broker ended, and is left as it is until then.
    pub(super) grace_until: Time,
    /// The memory budget has so many bytes for it.
    pub(super) counted_bytes: u64,
}

impl Session {
    pub(super) const BASE_BYTES: u64 = size_of::<Self>() as u64 + cost::TIMER;

    pub fn user(&self) -> Option<&Name> {
        self.facts.user.as_ref()
    }

    pub(super) fn principal(&self, client_id: &Name) -> Principal {
        Principal { user: self.facts.user.clone(), roles: self.facts.roles.clone(), client: Some(client_id.clone()) }
    }

    pub fn last_connection(&self) -> Option<LastConnection> {
        self.facts.last_connection
    }

    pub fn is_connected(&self) -> bool {
        self.client.is_some()
    }

    /// Its client was connected when the last core ended, and has yet to resume.
    pub(super) fn awaits_its_client(&self) -> bool {
        self.client.is_none() && self.facts.offline_since.is_none()
    }

    /// Returns `None` while the client is connected.
    pub fn expires_at(&self) -> Option<Time> {
        Some(self.facts.offline_since? + self.facts.expiry)
    }

    /// How many messages a client may have had in flight that was connected when the last broker ended.
    pub fn open_window(&self) -> u32 {
        if self.facts.offline_since.is_none() { self.facts.window } else { 0 }
    }

    /// When the will is due, or else when the session ends.
    pub(super) fn next_deadline(&self) -> Option<Time> {
        let SessionFacts { expiry, will, offline_since, .. } = &self.facts;
        let wait = will.as_ref().map_or(*expiry, |will| will.delay.min(*expiry));
        let deadline = self.grace_until.max((*offline_since)? + wait);
        (deadline != Time::NEVER).then_some(deadline)
    }

    pub(super) fn will_bytes(&self) -> u64 {
        self.facts.will.as_ref().map_or(0, |will| cost::envelope(&will.envelope))
    }

    pub(super) fn memory_cost(&self) -> u64 {
        let roles = self.facts.roles.as_ref().map_or(0, |roles| 64 + size_of_val(&roles[..]) as u64);
        Self::BASE_BYTES + self.will_bytes() + cost::optional_text(self.user()) + roles
    }
}
