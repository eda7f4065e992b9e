//! What depends on who sends a message: rights, quotas, and the right to answer that it passes on.

use std::sync::Arc;

use super::Publisher;
use crate::model::{ClientId, Envelope, Quotas, Refusal};

impl Publisher<'_> {
    #[inline]
    pub(super) fn check_sender(&mut self, client: ClientId, envelope: &Envelope) -> Result<(), Refusal> {
        self.clients.check_send(client, envelope)?;
        if envelope.retain { self.check_retained_quota(self.clients[client].quotas(), envelope, 0) } else { Ok(()) }
    }

    /// The same transaction adds `pending` retained messages before this one.
    pub fn check_retained_quota(&self, quotas: Quotas, envelope: &Envelope, pending: u32) -> Result<(), Refusal> {
        let Some(limit) = quotas.retained else { return Ok(()) };
        match self.retained.count_before(envelope) {
            Some(count) if count.saturating_add(pending) >= limit => Err(Refusal::Quota { key: "max_retained", limit }),
            _ => Ok(()),
        }
    }

    /// A sender can pass on only a right that it has, or naming another's temporary queue would open it.
    #[inline]
    pub(super) fn pass_on_right_to_answer(&self, client: ClientId, envelope: &mut Arc<Envelope>) {
        let user = self.clients[client].user();
        if self.clients.answerers.has_any_for(user)
            && let Some(reply_to) = (self.queues.config().file().read_content)(envelope).reply_to
            && self.clients.answerers.may_answer(&reply_to, user)
        {
            Arc::make_mut(envelope).extras_mut().may_answer_to = Some(reply_to.name().clone());
        }
    }
}
