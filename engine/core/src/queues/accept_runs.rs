//! A consumer's acknowledgements mostly come many at once, and are then taken together.
//!
//! The entries go first and their envelopes after them, so that the waits for those in memory overlap.

use std::sync::Arc;

use super::Queues;
use super::state::{Barrier, Entry, EntryFlags, InBranch, Isolation, Unsettled};
use crate::context::{Context, EntryHandle, LaneRef, cost};
use crate::model::{Category, Command, ConsumerRef, Envelope, Outcome, Record};

/// So many envelopes stay in the CPU's nearest cache.
const MAX_RUN: usize = 64;

/// What is left of a message whose entry has gone.
pub(super) struct Accepted {
    envelope: Option<Arc<Envelope>>,
    size: u32,
    handle: EntryHandle,
    lane: LaneRef,
    is_stored: bool,
    /// Its lane has no later message in the store, which would show the lane's count.
    is_last_stored: bool,
    needs_update: bool,
}

impl Queues {
    /// Settles from the front of `commands` as [`Self::settle`] would, while they accept messages that have no history.
    /// Only the lanes that leave their owner may take their next turns in another order.
    /// Returns how many, which may be none.
    #[inline]
    pub fn accept_run(&mut self, cx: &mut Context, commands: &[Command]) -> usize {
        let [Command::Settle(first, Outcome::Accepted), ..] = commands else { return 0 };
        let Some(consumer) = self.consumers.get(first.consumer) else { return 0 };
        let queue = &self.queues[consumer.queue];
        let is_plain = consumer.isolation == Isolation::Off
            && consumer.enlisted == 0
            && !consumer.holds_suspect
            && queue.selective.is_empty()
            && self.adopted.is_empty()
            && self.replayed.is_empty()
            && !cx.tracer.is_on();
        // Where no message is plain, each would otherwise pay for prefetching a whole run.
        if !is_plain || !self.unsettled_entry(*first).is_some_and(Entry::is_plain) {
            return 0;
        }
        let (commands, mut accepted) = (&commands[..commands.len().min(MAX_RUN)], std::mem::take(&mut self.accepted));
        self.prefetch_entries(consumer, commands);
        if !queue.policy.ignores_groups() {
            self.prefetch_lanes(consumer, commands);
        }
        self.take_accepted(cx, first.consumer, commands, &mut accepted);
        let count = accepted.len();
        if count > 0 {
            self.finish_accepted(cx, first.consumer, &mut accepted);
        }
        self.accepted = accepted;
        count
    }

    fn take_accepted(&mut self, cx: &mut Context, from: ConsumerRef, commands: &[Command], taken: &mut Vec<Accepted>) {
        let consumer = &mut self.consumers[from];
        let (queue, entries) = (&mut self.queues[consumer.queue], &mut self.entries);
        let was_limited = consumer.unsettled.len() >= consumer.prefetch as usize || consumer.is_throttled;
        for command in commands {
            let Command::Settle(tag, Outcome::Accepted) = command else { break };
            let Some(unsettled) = consumer.unsettled.get(tag.slot) else { break };
            if tag.consumer != from || tag.serial != unsettled.serial || unsettled.branch != InBranch::No {
                break;
            }
            let (entry_ref, entry) = (unsettled.entry, &entries[unsettled.entry]);
            let lane = &mut self.lanes[entry.lane];
            let is_plain = entry.is_plain()
                && ((lane.barrier == Barrier::None && !lane.must_rewind) || !lane.is_grouped())
                && lane.cursor != Some(entry_ref);
            if !is_plain {
                break;
            }
            consumer.unsettled.remove(tag.slot);
            let entry = entries.remove(entry_ref);
            entry.envelope.iter().for_each(Envelope::prefetch);
            lane.entries.unlink(entries, entry.links, Entry::links);
            lane.in_flight -= 1;
            queue.by_priority[entry.priority().index()] -= 1;
            queue.dispatchable -= u32::from(entry.has(EntryFlags::DISPATCHABLE));
            queue.in_flight_bytes -= u64::from(entry.size);
            let (is_stored, next) = (entry.is_stored(), entry.links.next);
            taken.push(Accepted {
                is_last_stored: is_stored && lane.is_grouped() && !next.is_some_and(|next| entries[next].is_stored()),
                needs_update: lane.is_grouped() && !lane.keeps_status_after_accept(queue.settings.group_in_flight),
                envelope: entry.envelope,
                size: entry.size,
                handle: EntryHandle { seq: entry.seq, entry: entry_ref },
                lane: entry.lane,
                is_stored,
            });
        }
        if taken.is_empty() {
            return;
        }

        let count = taken.len() as u64;
        cx.slice.spend(2 * count);
        cx.memory.remove(Category::Indexes, count * (Entry::BYTES + Unsettled::BYTES));
        cx.stats.accepted += count;
        queue.in_flight -= count;
        queue.counts.accepted += count;
        consumer.acks.count(cx.now, count as u32);
        consumer.note_settled(cx.now, count as u32);
        if was_limited { self.wake(from) } else { self.wake_if_out_of_work(from) }
    }

    fn finish_accepted(&mut self, cx: &mut Context, from: ConsumerRef, accepted: &mut Vec<Accepted>) {
        let queue = self.consumers[from].queue;
        let has_expiries = self.queues[queue].expiries.is_some();
        for Accepted { envelope, size, handle, lane, is_stored, is_last_stored, needs_update } in accepted.drain(..) {
            if is_stored {
                cx.journal.write_lazily(Record::Remove(handle.seq));
                if is_last_stored {
                    self.record_lane_number(cx, lane);
                }
            }
            self.queues[queue].count_out(cx, size, envelope.as_deref().filter(|_| !is_stored));
            if has_expiries {
                self.trim_expiries(cx, queue);
            }
            if let Some(envelope) = envelope {
                if is_stored {
                    self.cache.forget(cx, cost::envelope(&envelope));
                } else if envelope.extras.is_some() {
                    self.forget_original(cx, queue, &envelope, handle);
                }
                envelope.recycle();
            }
            if needs_update {
                self.update_lane(cx, lane);
            }
        }
        if self.queues[queue].backlog.is_some() {
            self.schedule_dispatch(queue);
        }
    }
}
