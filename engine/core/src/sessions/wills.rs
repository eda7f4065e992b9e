//! Sending the message that an MQTT client has left for the case that it is lost.

use std::sync::Arc;

use super::SessionManager;
use crate::model::{DropCause, Envelope, Refusal, Time};

impl SessionManager<'_> {
    /// A will is checked when it is given, and again when it is sent.
    pub(super) fn check_will(&mut self, will: &Arc<Envelope>) -> Result<(), Refusal> {
        will.check_fields()?;
        // A rule may give it a group, and rights can depend on the group.
        let mut will = will.clone();
        self.publisher().resolve(&mut will);
        self.users.permissions_for_will(will.sender.user.as_ref()).check_send(&will)
    }

    /// A will's times count from when it is sent.
    pub(super) fn send_will(&mut self, will: &Envelope) {
        let waited = self.cx.now - will.arrived_at;
        let mut envelope = will.clone();
        envelope.arrived_at = self.cx.now;
        envelope.expires_at = will.expires_at + waited;
        if will.due_at() != Time::ZERO {
            envelope.extras_mut().due_at = will.due_at() + waited;
        }
        let envelope = Arc::new(envelope);
        match self.check_will(&envelope) {
            Ok(()) => self.publisher().publish_without_sender(envelope),
            Err(refusal) => self.cx.count_drop(DropCause::Untaken, &refusal),
        }
    }
}
