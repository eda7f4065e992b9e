//! Taking a message in: into all the queues that want it, or into none.

use std::sync::Arc;

use super::admission::{Obstacle, qos_in};
use super::routing::Target;
use super::{Core, DropCause};
use crate::state::{ClientId, Line, Login, Mark, Original, Queue};
use crate::view::Step;
use crate::{
    AutoGroup, Direction, Enqueued, Envelope, Event, LinkId, Placement, Priority, Publish, QoS, Refusal, Span,
    TopicRule, WhenFull,
};

/// What to do about a queue that has no room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    Wait,
    GiveUp,
}

impl Core {
    pub(super) fn publish(&mut self, client: ClientId, link: LinkId, mut publish: Publish) {
        TopicRule::apply_first(&self.settings.rules, &mut publish.envelope);
        self.check_claimed_topic(client, &mut publish.envelope);
        if self.clients[client].held.contains_key(&link) {
            return self.hold(client, link, publish, Line::FanOut);
        }
        if let Err(obstacle) = self.offer(client, link, &publish, Patience::Wait) {
            self.hold(client, link, publish, obstacle);
        }
    }

    /// Takes or refuses the publish and answers it, or else names what it waits for.
    pub(super) fn offer(
        &mut self,
        client: ClientId,
        link: LinkId,
        publish: &Publish,
        patience: Patience,
    ) -> Result<(), Line> {
        if self.clients[client].was_refused {
            return Ok(());
        }
        self.journal.awaited = 0;
        let receipt = self.clients[client].session.zip(publish.receipt);
        let result = match receipt {
            Some((session, packet)) if self.has_exchange(session, Direction::Inbound, packet) => {
                self.journal.await_all();
                Ok(())
            }
            _ => (self.may_send(client, &publish.envelope).map_err(Obstacle::Final))
                .and_then(|()| self.take_in(&publish.envelope, publish.confirm, patience)),
        };
        let result = result.map_err(|obstacle| match obstacle {
            Obstacle::Rejected(queue, cause) if self.clients[client].always_waits => {
                Obstacle::Passing(Line::Queue(queue), cause)
            }
            Obstacle::Final(cause) if cause.is_transient() && self.clients[client].always_waits => {
                Obstacle::Passing(Line::NewQueue, cause)
            }
            obstacle => obstacle,
        });
        match &result {
            Err(Obstacle::Passing(Line::FanOut, _)) => {}
            Err(Obstacle::Passing(_, cause)) if patience == Patience::Wait => self.notice_waiting(cause),
            Err(Obstacle::Final(cause) | Obstacle::Passing(_, cause) | Obstacle::Rejected(_, cause)) => {
                self.trace_arrival(&publish.envelope, None, Step::Refused, Some(cause));
            }
            Ok(()) => {}
        }
        match result {
            Ok(()) if publish.confirm => {
                if let Some((session, packet)) = receipt {
                    self.begin_exchange(session, Direction::Inbound, packet);
                }
                self.confirm(client, link);
            }
            Ok(()) => {}
            Err(Obstacle::Passing(line, _)) if patience == Patience::Wait => return Err(line),
            Err(obstacle) if publish.confirm => self.refuse(client, Event::Refused(link, obstacle.into_refusal())),
            Err(Obstacle::Final(refusal @ Refusal::Forbidden(_))) => self.refuse(client, Event::Denied(refusal)),
            Err(obstacle) => self.count_unrouted_drop(DropCause::Untaken, &obstacle.into_refusal()),
        }
        Ok(())
    }

    fn refuse(&mut self, client: ClientId, answer: Event) {
        self.stats.refused += 1;
        let refused = &mut self.clients[client];
        // The embedding program may send all again, so nothing may overtake this one.
        let will_retry = refused.login == Login::Own && matches!(&answer, Event::Refused(_, why) if why.is_transient());
        refused.was_refused = refused.ends_on_refusal || will_retry;
        self.reply(client, answer);
    }

    /// Publishes one of the broker's own figures, which does not count as traffic.
    pub fn publish_internal(&mut self, envelope: Arc<Envelope>) {
        let published = self.stats.published;
        self.publish_regardless(envelope);
        self.stats.published = published;
    }

    /// Publishes on the broker's own behalf, where nobody can wait or be refused.
    pub(super) fn publish_regardless(&mut self, mut envelope: Arc<Envelope>) {
        TopicRule::apply_first(&self.settings.rules, &mut envelope);
        if envelope.bridge_path().is_some() {
            Arc::make_mut(&mut envelope).extras_mut().bridge_path = None;
        }
        if let Err(obstacle) = self.take_in(&envelope, false, Patience::GiveUp) {
            self.count_unrouted_drop(DropCause::Untaken, &obstacle.into_refusal());
        }
    }

    /// Unless it is `all_or_nothing`, a queue that cannot take the message is left out.
    fn take_in(&mut self, envelope: &Arc<Envelope>, all_or_nothing: bool, patience: Patience) -> Result<(), Obstacle> {
        if self.is_echo(envelope)? {
            return Ok(());
        }
        let mut targets = std::mem::take(&mut self.targets);
        let result = self.plan(envelope, all_or_nothing, patience, &mut targets);
        if result.is_ok() {
            self.carry_out(envelope, &mut targets, self.settings.max_fan_out_per_turn);
        }
        targets.clear();
        self.targets = targets;
        result
    }

    pub(super) fn plan(
        &mut self,
        envelope: &Envelope,
        all_or_nothing: bool,
        patience: Patience,
        targets: &mut Vec<Target>,
    ) -> Result<(), Obstacle> {
        self.check_limits(envelope)?;
        self.admit_retained(envelope)?;
        while !self.route(envelope, targets)? {
            self.slice.spend(targets.len() as u64);
            if patience == Patience::Wait {
                return Err(Obstacle::Passing(Line::FanOut, Refusal::Full(envelope.address.name().clone())));
            }
            self.finish_fan_out();
            targets.clear();
        }
        // Handing it straight to a client takes less than a step. A place in a queue is counted where it is given.
        self.slice.spend(targets.len() as u64 / 8);
        let mut left_out = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            match self.admit(target, envelope) {
                Ok(()) => {}
                Err(obstacle @ Obstacle::Passing(..)) if patience == Patience::Wait => return Err(obstacle),
                Err(obstacle) if all_or_nothing => return Err(obstacle),
                Err(_) => left_out.push(index),
            }
        }
        for index in left_out.into_iter().rev() {
            self.count_drop(
                targets.swap_remove(index).queue,
                DropCause::Untaken,
                "it could not take a message that expects no answer",
            );
        }
        Ok(())
    }

    pub(super) fn carry_out(
        &mut self,
        envelope: &Arc<Envelope>,
        targets: &mut Vec<Target>,
        max_fan_out_per_turn: usize,
    ) {
        self.stats.published += 1;
        if envelope.retain {
            self.retain(envelope);
        } else if targets.is_empty() {
            self.stats.unrouted += 1;
            self.trace_arrival(envelope, None, Step::Unrouted, None);
        }
        if targets.len() > max_fan_out_per_turn {
            return self.begin_fan_out(envelope, std::mem::take(targets));
        }
        for target in targets.drain(..) {
            self.place(target, envelope);
        }
    }

    pub(super) fn place(&mut self, target: Target, envelope: &Arc<Envelope>) {
        let at = target.queue;
        if self.queues[at].is_owed {
            self.catch_up_with_fan_out(at);
        }
        let queue = &self.queues[at];
        let qos = qos_in(queue, &target, envelope);
        if envelope.expires_at <= self.now && !queue.settings.dead_letter_expired {
            self.stats.expired += 1;
            self.queues[at].counts.expired += 1;
            return self.trace_arrival(envelope, Some(at), Step::Expired, None);
        }
        let is_delayed = envelope.due_at() > self.now;
        if queue.is_session() && qos == QoS::AtMostOnce {
            let Some(&consumer) = queue.consumers.first() else { return };
            let is_next = queue.messages == queue.in_flight && !queue.has_backlog() && !is_delayed;
            if is_next && self.hand_straight_to(consumer, &target, envelope) {
                return self.trace_arrival(envelope, Some(at), Step::Delivered, Some(&"at QoS 0"));
            }
        }
        let queue = &self.queues[at];
        let is_stored = self.is_stored_in(queue, qos, envelope);
        if self.is_duplicate(queue, envelope, is_stored) {
            self.stats.duplicates += 1;
            self.trace_arrival(envelope, Some(at), Step::Duplicate, None);
            return self.journal.await_all();
        }
        let envelope = tailored_for(queue, envelope);
        let mut placement = Placement {
            queue: queue.id,
            group: envelope.group.clone().filter(|_| !queue.is_ordinary),
            priority: if queue.is_unshared() { Priority::LOWEST } else { envelope.priority.unwrap_or_default() },
            size: envelope.size(),
            expires_at: envelope.expires_at,
            due_at: if is_delayed { envelope.due_at() } else { crate::Time::ZERO },
            closes_group: envelope.closes_group,
            qos,
            retain: target.retain,
            subscription_ids: target.ids,
            ..Placement::default()
        };
        if queue.settings.when_full == WhenFull::DropOldest {
            if !self.make_room(at, placement.size) {
                return;
            }
            let is_over_share = self.is_over_share(&self.queues[at], qos, &envelope, is_stored);
            if is_over_share && !self.free_memory(at, crate::cost::envelope(&envelope)) {
                return;
            }
        }
        let Some(dedup_id) = envelope.dedup_id().cloned() else {
            self.queues[at].counts.enqueued += 1;
            self.enqueue(at, placement, Enqueued::Envelope(envelope), is_stored);
            return;
        };
        let replaced = self.replaced_original(&self.queues[at], &envelope);
        match replaced.map(|original| &self.entries[original]) {
            None => self.queues[at].counts.enqueued += 1,
            Some(original) => {
                self.stats.duplicates += 1;
                if placement.group.is_some() && placement.group == self.lanes[original.lane].group && !is_delayed {
                    (placement.returns_to, placement.number) = (Some(original.seq), original.number());
                }
            }
        }
        if let Some(original) = replaced {
            self.remove(original);
        }
        let original = match self.enqueue(at, placement, Enqueued::Envelope(envelope), is_stored) {
            _ if is_stored => Original::Stored,
            (seq, Some(entry)) => Original::InMemory(Mark { seq, entry }),
            (_, None) => Original::Delayed,
        };
        self.remember_dedup_id(at, &dedup_id, original);
    }
}

/// The envelope with the group and the deadline that this queue gives it.
fn tailored_for(queue: &Queue, envelope: &Arc<Envelope>) -> Arc<Envelope> {
    let settings = &queue.settings;
    let mut envelope = envelope.clone();
    super::bridged::restore_topic(&mut envelope);
    if envelope.group.is_none() {
        match settings.auto_group {
            AutoGroup::None => {}
            AutoGroup::Producer => Arc::make_mut(&mut envelope).group = Some(envelope.sender.client.clone()),
            AutoGroup::Queue => Arc::make_mut(&mut envelope).group = Some(queue.name()),
        }
    }
    if settings.ttl != Span::FOREVER && envelope.arrived_at + settings.ttl < envelope.expires_at {
        Arc::make_mut(&mut envelope).expires_at = envelope.arrived_at + settings.ttl;
    }
    envelope
}
