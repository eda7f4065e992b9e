//! Transactions. All of one lands in one batch of records, or none of it happens.

use std::sync::Arc;

use hashbrown::HashSet;

use super::Core;
use super::admission::Obstacle;
use super::publish::Patience;
use super::routing::Target;
use crate::state::{ClientId, Flight, Mark};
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

    /// A message is charged only once it is singled out. One that is rolled back with others a second time becomes a
    /// suspect, and goes alone; the first time may have been the database's fault, and costs a batch worker nothing.
    pub(super) fn roll_back(&mut self, tags: Vec<Tag>) {
        let flights: Vec<_> = tags.iter().filter_map(|&tag| Some((tag.consumer, self.end_flight(tag)?))).collect();
        let suspects: Vec<_> = flights.iter().map(|(_, flight)| flight).filter(|flight| flight.is_suspect).collect();
        let culprit = match suspects[..] {
            _ if tags.len() == 1 => flights.first().map(|(_, flight)| flight.entry),
            [only] => Some(only.entry),
            // Suspects that never come apart have to end too.
            _ => suspects
                .last()
                .map(|last| last.entry)
                .filter(|&last| self.attempts_of(last).delivery_count / 2 > self.settings_of(last).max_deliveries),
        };
        let first_suspect = suspects.first().map(|flight| flight.entry);
        if culprit.is_none() {
            flights.iter().for_each(|&(consumer, _)| self.consumers[consumer].rolled_back.clear());
        }
        for (consumer, Flight { entry, is_suspect, .. }) in flights {
            self.trace(entry, Step::Failed, Some(consumer), Some(&"its transaction was rolled back"));
            if Some(entry) == culprit {
                if tags.len() == 1 {
                    self.clear_others(consumer, entry);
                }
                self.fail(entry, None);
                continue;
            }
            let attempts = self.attempts_of(entry);
            if culprit.is_none() && attempts.delivery_count > 0 {
                self.consumers[consumer].rolled_back.push(Mark { seq: self.entries[entry].seq, entry });
                self.record_attempts(entry, Attempts { is_isolated: true, ..attempts });
            }
            // Suspects from several queues come apart by coming at different times.
            let waits = is_suspect && Some(entry) != first_suspect;
            let until = waits.then(|| self.now + self.settings_of(entry).retry_delay);
            self.give_back_uncharged(entry, true, until);
        }
    }

    pub(super) fn commit_transaction(&mut self, client: ClientId, transaction: Transaction) -> Result<(), Refusal> {
        let tags: Vec<_> = transaction.settles.iter().map(|(tag, _)| *tag).collect();
        let Err(refusal) = self.try_commit(client, transaction) else { return Ok(()) };
        if refusal.is_transient() || matches!(refusal, Refusal::Stale | Refusal::OutOfOrder) {
            self.roll_back_blameless(tags, refusal.is_transient());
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
        let with_ids = plans.iter().filter(|_| !transaction.forwarded.is_empty());
        let with_ids = with_ids.filter_map(|(envelope, targets)| Some((envelope.dedup_id()?, targets)));
        let arriving: HashSet<_> =
            with_ids.flat_map(|(id, targets)| targets.iter().map(move |target| (target.queue, id))).collect();
        for (tag, id) in &transaction.forwarded {
            if self.is_unsettled(*tag) && arriving.contains(&(self.consumers[tag.consumer].queue, id)) {
                self.forget_dedup_id(self.consumers[tag.consumer].queue, id);
            }
        }
        drop(arriving);
        for (tag, outcome) in transaction.settles {
            self.settle(tag, outcome);
        }
        for (envelope, mut targets) in plans {
            self.carry_out(&envelope, &mut targets, usize::MAX);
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
