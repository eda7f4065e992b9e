//! The last message of each topic that asked to be kept.

use std::sync::Arc;

use super::admission::{Obstacle, footprint};
use super::routing::Target;
use super::timers::Timer;
use super::{Core, DropCause};
use crate::state::{ClientId, QueueRef};
use crate::{Address, Envelope, Fact, Format, Name, Protocol, Record, Refusal, SubscriptionOptions};

/// A node of the topic tree, with its slot in its parent's table.
const NODE_BYTES: u64 = 128;

fn clears(envelope: &Envelope) -> bool {
    match envelope.format {
        Format::Mqtt { body_at } => envelope.payload.len() == body_at as usize,
        _ => envelope.payload.is_empty(),
    }
}

/// The broker's own figures would be stale after a restart.
fn is_worth_storing(envelope: &Envelope) -> bool {
    envelope.sender.protocol != Protocol::Internal
}

impl Core {
    pub(super) fn admit_retained(&self, envelope: &Envelope) -> Result<(), Obstacle> {
        if !envelope.retain || clears(envelope) || !is_worth_storing(envelope) {
            Ok(())
        } else if self.disk_is_low {
            Err(Obstacle::Passing(None, Refusal::Disk))
        } else if self.memory_free() == 0 {
            Err(Obstacle::Passing(None, Refusal::Memory))
        } else {
            Ok(())
        }
    }

    pub(super) fn retain(&mut self, envelope: &Arc<Envelope>) {
        let Address::Topic(topic) = &envelope.address else { return };
        if clears(envelope) {
            self.clear_retained(topic);
        } else {
            self.replace_retained(topic, Some(envelope.clone()));
            if is_worth_storing(envelope) {
                self.journal.write_lazily(Record::Put(Box::new(Fact::Retained(envelope.clone()))));
            }
        }
        if envelope.durable {
            self.journal.await_all();
        }
    }

    pub(super) fn clear_retained(&mut self, topic: &Name) {
        if let Some(old) = self.replace_retained(topic, None) {
            // A cluster sends the record to every member, and the topic is all that it needs.
            let key = Envelope::new(old.address.clone(), old.sender.clone(), old.format, Default::default(), self.now);
            self.journal.write_lazily(Record::Delete(Box::new(Fact::Retained(key.into()))));
        }
    }

    pub(super) fn replace_retained(&mut self, topic: &Name, new: Option<Arc<Envelope>>) -> Option<Arc<Envelope>> {
        let old = self.retained.edit(topic, |slot| std::mem::replace(slot, new.clone()));
        if let Some(old) = &old {
            self.cancel(Some(old.expires_at), Timer::Retained(topic.clone()));
            self.loose_bytes -= NODE_BYTES + if old.let_go() { footprint(old.size()) } else { 0 };
            self.stats.retained -= 1;
            self.may_have_room = true;
        }
        if let Some(new) = new {
            self.set_timer(new.expires_at, Timer::Retained(topic.clone()));
            self.loose_bytes += NODE_BYTES + if new.hold() { footprint(new.size()) } else { 0 };
            self.stats.retained += 1;
        }
        old
    }

    pub(super) fn send_retained(
        &mut self,
        client: ClientId,
        queue: QueueRef,
        filter: &str,
        options: &SubscriptionOptions,
    ) {
        let mut matches = Vec::new();
        self.retained.topics_matching(filter, &mut |envelope| matches.push(envelope.clone()));
        if let Some(rights) = &self.clients[client].rights {
            matches.retain(|envelope| !rights.hides(envelope));
        }
        matches.sort_unstable_by(|a, b| a.address.name().cmp(b.address.name()));
        let ids = options.id.map(|id| Arc::new(vec![id]));
        for envelope in matches {
            let sender = &envelope.sender;
            if sender.protocol == Protocol::Mqtt && options.not_from.as_ref() == Some(&sender.client) {
                continue;
            }
            let target = Target { queue, qos: options.qos, retain: true, ids: ids.clone() };
            match self.admit(&target, &envelope) {
                Ok(()) => self.place(target, &envelope),
                Err(_) => self.count_drop(queue, DropCause::Full, "it has no room for the retained messages"),
            }
        }
    }
}
