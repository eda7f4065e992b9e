//! Transactions. All of one lands in one batch of records, or none of it happens.

use std::sync::Arc;

use hashbrown::HashSet;

use super::Core;
use super::admission::Obstacle;
use super::publish::Patience;
use super::routing::Target;
use crate::state::ClientId;
use crate::view::Step;
use crate::{Attempts, Envelope, GroupInFlight, Outcome, Refusal, Tag, TopicRule, Transaction};

impl Core {
    pub(super) fn enlist(&mut self, tag: Tag) {
        if !self.is_unsettled(tag) {
            return;
        }
        let consumer = &mut self.consumers[tag.consumer];
        let flight = &mut consumer.flights[tag.flight as usize];
        if !std::mem::replace(&mut flight.is_enlisted, true) {
            let lane = self.entries[flight.entry].lane;
            consumer.enlisted += 1;
            consumer.progress_at = self.now;
            self.lanes[lane].enlisted += 1;
            self.refresh(lane);
            self.wake_if_out_of_work(tag.consumer);
        }
    }

    /// Only one message is charged: the only one, or else the last that was a suspect already. Where there
    /// are several, the others go alone from now on.
    pub(super) fn roll_back(&mut self, tags: Vec<Tag>) {
        let flights: Vec<_> = tags.iter().filter_map(|&tag| Some((tag.consumer, self.end_flight(tag)?))).collect();
        let culprit = if tags.len() == 1 { Some(0) } else { flights.iter().rposition(|(_, flight)| flight.is_suspect) };
        for (index, (consumer, flight)) in flights.into_iter().enumerate() {
            self.trace(flight.entry, Step::Failed, Some(consumer), Some(&"its transaction was rolled back"));
            if Some(index) == culprit {
                self.fail(flight.entry, None);
            } else {
                let attempts = self.attempts_of(flight.entry);
                let delivery_count = attempts.delivery_count.saturating_add(1);
                self.record_attempts(flight.entry, Attempts { delivery_count, goes_alone: true, ..attempts });
                self.give_back_uncharged(flight.entry, false, None);
            }
        }
    }

    pub(super) fn commit_transaction(&mut self, client: ClientId, transaction: Transaction) -> Result<(), Refusal> {
        let tags: Vec<_> = transaction.settles.iter().map(|(tag, _)| *tag).collect();
        let Err(refusal) = self.try_commit(client, transaction) else { return Ok(()) };
        if refusal.is_passing() || matches!(refusal, Refusal::Stale | Refusal::OutOfOrder) {
            self.roll_back_blameless(tags, refusal.is_passing());
        } else {
            self.roll_back(tags);
        }
        Err(refusal)
    }

    fn roll_back_blameless(&mut self, tags: Vec<Tag>, waits_for_room: bool) {
        for tag in tags {
            let Some(flight) = self.end_flight(tag) else { continue };
            self.trace(flight.entry, Step::Released, Some(tag.consumer), Some(&"its transaction was refused"));
            let until = waits_for_room.then(|| self.now + self.settings_of(flight.entry).retry_delay);
            self.give_back_uncharged(flight.entry, true, until);
        }
    }

    /// A lane lets a message go while the one before it is in a transaction. That one may have been rolled back since.
    fn overtakes(&self, settles: &[(Tag, Outcome)]) -> bool {
        let entry_of = |tag: &Tag| self.consumers[tag.consumer].flights[tag.flight as usize].entry;
        let is_final = |outcome: &Outcome| matches!(outcome, Outcome::Accepted | Outcome::Rejected);
        let ending = settles.iter().filter(|(_, outcome)| is_final(outcome)).map(|(tag, _)| entry_of(tag));
        let all: HashSet<_> = ending.clone().collect();
        ending.map(|entry| &self.entries[entry]).any(|entry| {
            let lane = &self.lanes[entry.lane];
            lane.group.is_some()
                && self.queues[lane.queue].settings.group_in_flight == GroupInFlight::Auto
                && entry.links.previous.is_some_and(|previous| !all.contains(&previous))
        })
    }

    /// Each send is tested against its queues as they stand before the commit.
    fn try_commit(&mut self, client: ClientId, transaction: Transaction) -> Result<(), Refusal> {
        if !transaction.settles.iter().all(|(tag, _)| self.is_unsettled(*tag)) {
            return Err(Refusal::Stale);
        }
        if self.overtakes(&transaction.settles) {
            return Err(Refusal::OutOfOrder);
        }
        let mut plans = Vec::with_capacity(transaction.sends.len());
        for mut envelope in transaction.sends {
            match self.plan_send(client, &mut envelope) {
                Ok(targets) => plans.extend(targets.map(|targets| (envelope, targets))),
                Err(refusal) => {
                    self.stats.refused += 1;
                    self.trace_arrival(&envelope, None, Step::Refused, Some(&refusal));
                    return Err(refusal);
                }
            }
        }
        // A message that goes back into the queue that it was taken from is no duplicate: it is the only copy.
        for (tag, id) in &transaction.sent_on {
            if self.is_unsettled(*tag) {
                self.forget_dedup_id(self.consumers[tag.consumer].queue, id);
            }
        }
        for (tag, outcome) in transaction.settles {
            self.settle(tag, outcome);
        }
        for (envelope, mut targets) in plans {
            self.carry_out(&envelope, &mut targets);
        }
        self.journal.await_all();
        Ok(())
    }

    /// `None` for an echo.
    fn plan_send(&mut self, client: ClientId, envelope: &mut Arc<Envelope>) -> Result<Option<Vec<Target>>, Refusal> {
        TopicRule::apply_first(&self.settings.rules, envelope);
        self.check_claimed_topic(client, envelope);
        self.may_send(client, envelope)?;
        if self.is_echo(envelope)? {
            return Ok(None);
        }
        let mut targets = Vec::new();
        self.plan(envelope, true, Patience::GiveUp, &mut targets).map_err(Obstacle::into_refusal)?;
        Ok(Some(targets))
    }
}
