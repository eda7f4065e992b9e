//! Sending the message that an MQTT client has left for the case that it is lost.

use std::sync::Arc;

use super::SessionManager;
use crate::access::Permissions;
use crate::model::{DropCause, Envelope, Principal, Quotas, Refusal, Time};

impl SessionManager<'_> {
    /// A will is checked when it is given, and again when it is sent.
    pub(super) fn check_will(&mut self, will: &Arc<Envelope>, sender: &Principal) -> Result<(), Refusal> {
        will.check_fields()?;
        // A rule may give it a group, and rights can depend on the group.
        let mut will = will.clone();
        self.publisher().resolve(&mut will);
        // A will goes by its sender's rights as they are now. A user that is gone had the right when it connected.
        let (permissions, quotas) = match sender.user.is_some() && !self.users.exists(sender) {
            true => (Permissions::All, Quotas::default()),
            false => self.users.permissions_and_quotas_of(sender),
        };
        permissions.check_send(&will, || false)?;
        self.publisher().check_retained_quota(quotas, &will, 0)
    }

    /// A will's times count from when it is sent.
    pub(super) fn send_will(&mut self, will: &Envelope, sender: &Principal) {
        let waited = self.cx.now - will.arrived_at;
        let mut envelope = will.clone();
        envelope.arrived_at = self.cx.now;
        envelope.expires_at = will.expires_at + waited;
        if will.due_at() != Time::ZERO {
            envelope.extras_mut().due_at = will.due_at() + waited;
        }
        let envelope = Arc::new(envelope);
        match self.check_will(&envelope, sender) {
            Ok(()) => self.publisher().publish_without_sender(envelope),
            Err(refusal) => self.cx.count_drop(DropCause::Untaken, &refusal),
        }
    }
}
