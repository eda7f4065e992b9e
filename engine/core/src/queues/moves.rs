//! An operator deletes single messages, or moves them to another queue.

use std::sync::Arc;

use super::lookup::MessageRef;
use super::{Queues, Target};
use crate::clients::Clients;
use crate::context::{Context, QueueRef};
use crate::model::requests::MoveMessages;
use crate::model::view::Step;
use crate::model::{AdminError, DropCause, Envelope, QoS, QueueKind, Refusal, Span, Time, WhenFull};

impl Queues {
    fn find_waiting(&self, queue: QueueRef, id: &str) -> Result<MessageRef, AdminError> {
        match self.find_message(queue, id)? {
            MessageRef::InLane(entry) if self.entries[entry].is_in_flight() => Err(AdminError::InFlight),
            message => Ok(message),
        }
    }

    fn remove_waiting(&mut self, cx: &mut Context, message: MessageRef, step: Step, detail: &str) {
        match message {
            MessageRef::InLane(entry) => {
                self.trace(cx, entry, step, None, Some(&detail));
                self.remove(cx, entry);
            }
            MessageRef::Delayed(key) => self.remove_delayed(cx, key),
        }
    }

    pub fn delete_message(&mut self, cx: &mut Context, queue: &str, id: &str) -> Result<(), AdminError> {
        let queue = self.find_listed(queue)?;
        self.remove_waiting(cx, self.find_waiting(queue, id)?, Step::Dropped, "an operator has deleted it");
        self.queues[queue].counts.dropped += 1;
        cx.stats.drops[DropCause::Purged as usize] += 1;
        Ok(())
    }

    /// Each message leaves and arrives in one batch. The first refusal ends the move, so that nothing overtakes it.
    pub fn move_messages(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        request: MoveMessages,
    ) -> Result<Vec<Result<(), AdminError>>, AdminError> {
        let (from, to) = (self.find_listed(&request.queue)?, self.find_listed(&request.to)?);
        if from == to {
            return Err(AdminError::Invalid("the messages are in that queue already".into()));
        }
        if !matches!(self.queues[to].kind, QueueKind::Named(_)) {
            return Err(AdminError::Invalid("messages move only to an ordinary queue".into()));
        }
        let mut results = Vec::new();
        for (id, envelope) in request.messages {
            let result = self.move_message(cx, clients, (from, to), &id, envelope);
            let is_refused = matches!(result, Err(AdminError::Refused(_)));
            results.push(result);
            if is_refused {
                break;
            }
        }
        Ok(results)
    }

    fn move_message(
        &mut self,
        cx: &mut Context,
        clients: &mut Clients,
        (from, to): (QueueRef, QueueRef),
        id: &str,
        envelope: Arc<Envelope>,
    ) -> Result<(), AdminError> {
        let message = self.find_waiting(from, id)?;
        let envelope = Arc::new(self.as_moved(cx, (from, to), envelope));
        self.check_takes_without_loss(cx, (from, to), &envelope)?;
        // The queue may have seen this message before, and must not take it for a repeat.
        if let Some(dedup_id) = envelope.dedup_id() {
            self.forget_dedup_id(cx, to, dedup_id);
        }
        self.remove_waiting(cx, message, Step::Moved, &self.queues[to].name());
        self.place(cx, clients, Target::new(to), &envelope);
        Ok(())
    }

    fn as_moved(&self, cx: &Context, (from, to): (QueueRef, QueueRef), envelope: Arc<Envelope>) -> Envelope {
        let (queue, mut moved) = (&self.queues[to], Envelope::clone(&envelope));
        if let Some(extras) = &mut moved.extras {
            extras.replayed_as = None;
            // Among other dead letters it can still be replayed.
            extras.death.take_if(|_| !queue.takes_dead_letters());
        }
        // What is set aside must not vanish by the rule of a queue that it has left, and a dead letter never expires.
        if moved.expires_at == moved.arrived_at + self.queues[from].settings.ttl || queue.takes_dead_letters() {
            moved.expires_at = Time::NEVER;
        }
        // The queue's time to live counts from now, or the move could end an old message at once.
        if queue.settings.ttl != Span::FOREVER {
            moved.arrived_at = cx.now;
        }
        moved
    }

    /// A move takes no more memory than it frees, so only the queue's own limits count.
    fn check_takes_without_loss(
        &self,
        cx: &Context,
        (from, to): (QueueRef, QueueRef),
        envelope: &Arc<Envelope>,
    ) -> Result<(), Refusal> {
        let queue = &self.queues[to];
        queue.check_group(cx, envelope)?;
        if envelope.durable && self.queues[from].is_durable && !queue.is_durable {
            return Err(Refusal::Precondition("the message is durable, and that queue is not".into()));
        }
        if self.replaces_last_value(queue, &queue.apply_settings(envelope)) {
            return Err(Refusal::Precondition("the message would replace its group's last value there".into()));
        }
        let is_stored = queue.stores(cx, QoS::AtLeastOnce, envelope);
        if is_stored && cx.is_disk_low() {
            return Err(Refusal::Disk);
        }
        let would_drop = queue.settings.when_full == WhenFull::DropOldest
            && queue.is_over_share(cx, QoS::AtLeastOnce, envelope, is_stored);
        let is_too_long = queue.has_max_length() && self.is_too_long(queue, Some(queue.size_of(envelope)));
        if would_drop || is_too_long || queue.is_at_limit(envelope.size()) {
            return Err(Refusal::Full(queue.name()));
        }
        Ok(())
    }
}
