//! Giving one queue a message that has been admitted.

use std::sync::Arc;

use super::state::Original;
use super::{Queue, Queues};
use crate::clients::Clients;
use crate::context::{Context, EntryHandle, QueueRef, cost};
use crate::model::view::Step;
use crate::model::{
    Address, AutoGroup, DropCause, Enqueued, Envelope, Name, Placement, Priority, QoS, Span, SubscriptionIds, Time,
    WhenFull,
};

/// A message with no time to live may still reach a consumer that has credit for it. This is the time for its commit.
const ZERO_TTL_GRACE: Span = Span::seconds(1);

/// A queue that gets a message, and the terms of the subscriptions through which it gets it.
#[derive(Clone)]
pub(crate) struct Target {
    pub queue: QueueRef,
    /// The highest QoS that an MQTT session's subscriptions grant.
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: SubscriptionIds,
}

impl Target {
    pub fn new(queue: QueueRef) -> Self {
        Self { queue, qos: QoS::AtMostOnce, retain: false, subscription_ids: None }
    }
}

impl Queues {
    /// The message is enqueued unless it has expired, is a duplicate, is dropped for space, or goes out at once.
    #[inline]
    pub fn place(&mut self, cx: &mut Context, clients: &mut Clients, mut target: Target, envelope: &Arc<Envelope>) {
        if !self.try_deliver_directly(cx, clients, &mut target, envelope) {
            self.place_in_line(cx, target, envelope);
        }
    }

    #[inline(never)]
    fn place_in_line(&mut self, cx: &mut Context, target: Target, envelope: &Arc<Envelope>) {
        let queue_ref = target.queue;
        let queue = &self.queues[queue_ref];
        let qos = queue.qos_for(&target, envelope);
        let has_grace = queue.terms.is_some()
            && (envelope.expires_at == envelope.arrived_at || queue.settings.ttl == Span::ZERO)
            && self.spare_credit(queue) > queue.waiting();
        if envelope.expires_at <= cx.now && !queue.settings.keeps_expired() && !has_grace {
            cx.stats.expired += 1;
            self.queues[queue_ref].counts.expired += 1;
            return self.trace_arrival(cx, envelope, queue_ref, Step::Expired, None);
        }
        let is_delayed = envelope.due_at() > cx.now;
        if queue.is_at_most_once(qos) && queue.consumers.is_empty() {
            return;
        }
        let is_stored = queue.stores(cx, qos, envelope);
        if self.is_duplicate(cx, queue, envelope, is_stored) {
            cx.stats.duplicates += 1;
            self.trace_arrival(cx, envelope, queue_ref, Step::Duplicate, None);
            // The original may not be committed yet, and the answer says that it is safe.
            return cx.journal.request_commit();
        }
        let envelope = queue.apply_settings(envelope);
        let placement = Placement {
            expires_at: if has_grace { cx.now + ZERO_TTL_GRACE } else { envelope.expires_at },
            due_at: if is_delayed { envelope.due_at() } else { Time::ZERO },
            qos,
            retain: target.retain,
            subscription_ids: target.subscription_ids,
            ..queue.placement_of(&envelope)
        };
        if queue.settings.when_full == WhenFull::DropOldest {
            if !self.drop_for_limits(cx, queue_ref, placement.size) {
                return;
            }
            let is_over_share = self.queues[queue_ref].is_over_share(cx, qos, &envelope, is_stored);
            if is_over_share && !self.drop_for_memory(cx, queue_ref, cost::envelope(&envelope)) {
                return;
            }
        }
        if let Some(dedup_id) = envelope.dedup_id().cloned() {
            self.enqueue_with_dedup_id(cx, queue_ref, placement, envelope, &dedup_id, is_stored);
        } else {
            self.queues[queue_ref].counts.enqueued += 1;
            self.enqueue(cx, queue_ref, placement, Enqueued::Envelope(envelope), is_stored);
        }
        self.keep_length(cx, queue_ref);
    }

    /// A stored message takes the place of a waiting one with the same id that is only in memory.
    fn enqueue_with_dedup_id(
        &mut self,
        cx: &mut Context,
        queue: QueueRef,
        mut placement: Placement,
        envelope: Arc<Envelope>,
        dedup_id: &Name,
        is_stored: bool,
    ) {
        if let Some(replaced) = self.replaceable_original(cx, &self.queues[queue], &envelope) {
            cx.stats.duplicates += 1;
            let original = &self.entries[replaced];
            let is_same_lane = placement.group.is_some() && placement.group == self.lanes[original.lane].group;
            if is_same_lane && placement.due_at == Time::ZERO {
                placement.returns_to = Some(original.seq);
                placement.number = original.number();
            }
            self.remove(cx, replaced);
        } else {
            self.queues[queue].counts.enqueued += 1;
        }
        let original = match self.enqueue(cx, queue, placement, Enqueued::Envelope(envelope), is_stored) {
            _ if is_stored => Original::Stored,
            (seq, Some(entry)) => Original::InMemory(EntryHandle { seq, entry }),
            (_, None) => Original::Delayed,
        };
        self.remember_dedup_id(cx, queue, dedup_id, original);
    }

    /// The queue has left out a message that it had no space for, and whose sender expects no answer.
    pub fn count_left_out(&mut self, cx: &mut Context, queue: QueueRef) {
        self.queues[queue].count_drop(cx, DropCause::Untaken, "it could not take a message that expects no answer");
    }
}

impl Queue {
    /// Fills in what follows from the queue and the envelope alone.
    #[inline(always)]
    pub(super) fn placement_of(&self, envelope: &Envelope) -> Placement {
        Placement {
            queue: self.id,
            group: if self.policy.ignores_groups() { None } else { envelope.group.clone() },
            priority: self.priority_for(envelope.priority),
            size: self.size_of(envelope),
            expires_at: envelope.expires_at,
            closes_group: envelope.closes_group,
            ..Placement::default()
        }
    }

    pub(super) fn priority_for(&self, priority: Option<Priority>) -> Priority {
        match self.settings.max_priority {
            _ if self.policy.has_one_subscriber() => Priority::LOWEST,
            Some(max) => priority.unwrap_or(Priority::LOWEST).min(Priority::new(max.into())),
            None => priority.unwrap_or_default(),
        }
    }

    /// Returns the envelope with the group and the deadline that this queue gives it.
    pub(super) fn apply_settings(&self, envelope: &Arc<Envelope>) -> Arc<Envelope> {
        let settings = &self.settings;
        let mut envelope = envelope.clone();
        restore_bridged_topic(&mut envelope);
        if envelope.group.is_none() {
            match settings.auto_group {
                AutoGroup::None => {}
                AutoGroup::Producer => Arc::make_mut(&mut envelope).group = Some(envelope.sender.client.clone()),
                AutoGroup::RoutingKey => {
                    let (_, key) = envelope.address.exchange_and_key();
                    Arc::make_mut(&mut envelope).group = Some(key).filter(|key| !key.is_empty());
                }
                AutoGroup::Queue => Arc::make_mut(&mut envelope).group = Some(self.name()),
            }
        }
        // So it stays stored as a dead letter too.
        if settings.durable && !envelope.durable {
            Arc::make_mut(&mut envelope).durable = true;
        }
        if settings.ttl != Span::FOREVER && envelope.arrived_at + settings.ttl < envelope.expires_at {
            Arc::make_mut(&mut envelope).expires_at = envelope.arrived_at + settings.ttl;
        }
        envelope
    }
}

/// Once a bridged message has been routed to its queue, it shows the topic that it was first sent to.
fn restore_bridged_topic(envelope: &mut Arc<Envelope>) {
    if let Some(topic) = envelope.bridge_path().and_then(|path| path.topic.clone()) {
        let envelope = Arc::make_mut(envelope);
        envelope.bridge_path_mut().topic = None;
        envelope.address = Address::Topic(topic);
    }
}
