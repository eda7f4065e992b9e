//! The deliveries in a transaction: enlisting them, checking that they may be committed, and rolling them back.

use hashbrown::HashSet;

use super::Queues;
use super::state::{InBranch, Unsettled};
use crate::context::{Context, EntryRef};
use crate::model::view::Step;
use crate::model::{Attempts, ConsumerRef, GroupInFlight, Outcome, Refusal, Tag};

impl Queues {
    /// The delivery is accepted in an open transaction, so the next message of its lane may follow.
    pub fn enlist(&mut self, cx: &mut Context, tag: Tag) {
        let Some(&Unsettled { entry, is_enlisted: false, .. }) = self.unsettled(tag) else { return };
        let (consumer, lane) = (&mut self.consumers[tag.consumer], self.entries[entry].lane);
        consumer.unsettled[tag.slot].is_enlisted = true;
        consumer.enlisted += 1;
        consumer.progress_at = cx.now;
        self.lanes[lane].enlisted += 1;
        self.update_lane(cx, lane);
        self.end_throttling(tag.consumer);
        self.wake_if_out_of_work(tag.consumer);
    }

    /// Checks that a transaction still holds its deliveries, and that none would overtake an earlier one of its lane.
    ///
    /// A lane lets a message go while the one before it is in a transaction, and that one may have been rolled back.
    pub fn check_settles(&self, settles: &[(Tag, Outcome)]) -> Result<(), Refusal> {
        let mut ending = HashSet::new();
        for &(tag, outcome) in settles {
            let entry =
                self.unsettled(tag).filter(|each| each.branch != InBranch::Prepared).ok_or(Refusal::Stale)?.entry;
            if matches!(outcome, Outcome::Accepted | Outcome::Rejected) {
                ending.insert(entry);
            }
        }
        let overtakes = |&entry_ref: &EntryRef| {
            let entry = &self.entries[entry_ref];
            self.lanes[entry.lane].is_grouped()
                && self.queue_of(entry_ref).settings.group_in_flight == GroupInFlight::Auto
                && entry.links.previous.is_some_and(|previous| !ending.contains(&previous))
        };
        if ending.iter().any(overtakes) { Err(Refusal::OutOfOrder) } else { Ok(()) }
    }

    /// An attempt fails only once the message is singled out. One that is rolled back with others a second time becomes an
    /// isolated suspect. The first time may have been the database's fault, and costs a batch worker nothing.
    pub fn roll_back(&mut self, cx: &mut Context, tags: &[Tag]) {
        let taken: Vec<_> =
            tags.iter().filter_map(|&tag| Some((tag.consumer, self.take_unsettled(cx, tag)?))).collect();
        let is_alone = tags.len() == 1;
        let suspects: Vec<_> = taken.iter().filter(|(_, each)| each.is_suspect).map(|(_, each)| each.entry).collect();
        let failed = if is_alone { taken.first().map(|(_, only)| only.entry) } else { self.failed_among(&suspects) };
        if failed.is_none() {
            for &(consumer, _) in &taken {
                self.consumers[consumer].rolled_back.clear();
            }
        }
        for (consumer, Unsettled { entry, is_suspect, .. }) in taken {
            self.trace(cx, entry, Step::Failed, Some(consumer), Some(&"its transaction was rolled back"));
            if Some(entry) == failed {
                if is_alone {
                    self.clear_other_suspects(cx, consumer, entry);
                }
                self.fail(cx, entry, None);
                continue;
            }
            if failed.is_none() {
                self.isolate_if_repeated(cx, consumer, entry);
            }
            // Suspects from several queues come apart by coming again at different times.
            let waits = is_suspect && Some(&entry) != suspects.first();
            let until = waits.then(|| cx.now + self.queue_of(entry).settings.retry_delay);
            self.give_back_without_failure(cx, entry, true, until);
        }
    }

    fn failed_among(&self, suspects: &[EntryRef]) -> Option<EntryRef> {
        let &last = suspects.last()?;
        // Suspects that never come apart have to end too.
        let has_gone_on_too_long =
            self.attempts_of(last).delivery_count / 2 > self.queue_of(last).settings.max_deliveries;
        (suspects.len() == 1 || has_gone_on_too_long).then_some(last)
    }

    fn isolate_if_repeated(&mut self, cx: &mut Context, consumer: ConsumerRef, entry: EntryRef) {
        let attempts = self.attempts_of(entry);
        if attempts.delivery_count > 0 {
            self.consumers[consumer].rolled_back.push(self.entries.handle(entry));
            self.record_attempts(cx, entry, Attempts { is_isolated: true, ..attempts });
        }
    }

    /// Rolls back a transaction that the broker has refused for no fault of its messages.
    pub fn roll_back_without_failure(&mut self, cx: &mut Context, tags: &[Tag], waits_for_space: bool) {
        for &tag in tags {
            let Some(Unsettled { entry, .. }) = self.take_unsettled(cx, tag) else { continue };
            self.trace(cx, entry, Step::Released, Some(tag.consumer), Some(&"its transaction was refused"));
            let until = waits_for_space.then(|| cx.now + self.queue_of(entry).settings.retry_delay);
            self.give_back_without_failure(cx, entry, true, until);
        }
    }
}
