//! The durable messages of a queue that stores nothing leave one leader, and enter the next.

use std::sync::Arc;

use hashbrown::HashMap;

use super::state::{Entry, EntryFlags, Original};
use super::{Queue, Queues};
use crate::clients::Clients;
use crate::context::{Context, EntryHandle, EntryRef, QueueRef};
use crate::model::{DropCause, Enqueued, Envelope, HandedMessage, Name, ParkedBy, Placement, Sent, Time};

/// What one queue has. The messages do not know their place among the envelopes yet.
#[derive(Default)]
pub(crate) struct Unstored<'a> {
    pub messages: Vec<(HandedMessage, &'a Arc<Envelope>)>,
    pub stored: u64,
}

fn from_placement(placement: &Placement) -> HandedMessage {
    let Placement { seq, qos, retain, due_at, ref subscription_ids, .. } = *placement;
    let subscription_ids = subscription_ids.clone();
    HandedMessage { seq, envelope: 0, qos, retain, subscription_ids, due_at, attempts: None, sent: Sent::No }
}

impl Queues {
    /// Gives the queues that are not durable and have messages. The shortest comes first.
    pub fn list_unstored(&self) -> Vec<QueueRef> {
        let has_some = |queue: &Queue| !queue.is_durable && !queue.is_deleted() && queue.messages > 0;
        let mut queues: Vec<_> =
            self.queues.keys().filter(|&queue| self.queues.get_unless_packed(queue).is_some_and(has_some)).collect();
        queues.sort_by_key(|&queue| self.queues[queue].messages);
        queues
    }

    /// Gives the delayed messages of those queues.
    pub fn find_delayed(&self, queues: &[QueueRef]) -> HashMap<QueueRef, Unstored<'_>> {
        let with_delayed = queues.iter().filter(|&&queue| self.queues[queue].delayed > 0);
        let mut found: HashMap<_, _> = with_delayed.map(|&queue| (queue, Unstored::default())).collect();
        if !found.is_empty() {
            for delayed in self.delayed.values() {
                match (found.get_mut(&delayed.queue), &delayed.unstored) {
                    (Some(own), Some(envelope)) => own.messages.push((from_placement(&delayed.placement), envelope)),
                    (Some(own), None) => own.stored += 1,
                    (None, _) => {}
                }
            }
        }
        found
    }

    /// Adds the queue's other messages to its delayed ones, and keeps those that their senders were told are safe.
    pub fn find_durable<'a>(&'a self, clients: &Clients, queue: QueueRef, mut all: Unstored<'a>) -> Unstored<'a> {
        let queue = &self.queues[queue];
        let sent = self.deliveries_of(clients, queue);
        let lanes = queue.lane_slots.iter().map(|(_, &lane)| &self.lanes[lane]);
        for entry_ref in lanes.flat_map(|lane| self.entries.walk_from(lane.entries.head)) {
            let entry = &self.entries[entry_ref];
            match entry.unstored_envelope() {
                _ if self.in_doubt.contains_key(&entry.seq) => {}
                Some(envelope) => all.messages.push((self.describe_handed(entry, sent.get(&entry_ref)), envelope)),
                None => all.stored += u64::from(!entry.is_in_flight()),
            }
        }
        if let Some(backlog) = &queue.backlog {
            all.stored += backlog.in_file() + backlog.read_ahead();
            all.messages.extend(backlog.unstored().map(|(placement, envelope)| (from_placement(placement), envelope)));
        }
        all.messages.retain(|(message, envelope)| envelope.durable && !queue.is_at_most_once(message.qos));
        all.messages.sort_unstable_by_key(|(message, _)| self.replayed.first_seq(message.seq));
        all
    }

    pub fn parked_groups(&self, queue: QueueRef) -> Vec<(Name, Vec<ParkedBy>)> {
        let lanes = self.queues[queue].lane_slots.iter().map(|(_, &lane)| lane);
        let lanes = lanes.filter(|&lane| self.lanes[lane].is_parked && self.lanes[lane].entries.head.is_some());
        lanes.filter_map(|lane| Some((self.lanes[lane].group.clone()?, self.parked.get(&lane)?.clone()))).collect()
    }

    pub fn park_again(&mut self, cx: &mut Context, queue: QueueRef, group: &Name, dead_letters: Vec<ParkedBy>) {
        self.restore_parked(cx, queue, group, dead_letters);
        let lane = self.lane_for(cx, queue, Some(group), Default::default());
        self.update_lane(cx, lane);
    }

    fn deliveries_of(&self, clients: &Clients, queue: &Queue) -> HashMap<EntryRef, Sent> {
        let mut sent = HashMap::new();
        for consumer in queue.consumers.iter().map(|&consumer| &self.consumers[consumer]) {
            if let Some(client) = clients[consumer.client].key() {
                sent.extend(consumer.unsettled.values().map(|each| (each.entry, Sent::To(client, each.serial))));
            }
        }
        sent
    }

    fn describe_handed(&self, entry: &Entry, sent: Option<&Sent>) -> HandedMessage {
        HandedMessage {
            seq: entry.seq,
            envelope: 0,
            qos: entry.qos(),
            retain: entry.has(EntryFlags::RETAIN),
            subscription_ids: self.subscription_ids.get(&entry.seq).cloned().flatten(),
            due_at: Time::ZERO,
            attempts: self.attempts.get(entry.seq).cloned().map(Box::new),
            sent: if entry.is_in_flight() { sent.copied().unwrap_or(Sent::ToLeavingClient) } else { Sent::No },
        }
    }

    /// The last leader has admitted it, so no limit is asked.
    pub fn enqueue_handed(&mut self, cx: &mut Context, to: QueueRef, message: HandedMessage, envelope: Arc<Envelope>) {
        let HandedMessage { due_at, qos, retain, subscription_ids, attempts, .. } = message;
        let placement = Placement { due_at, qos, retain, subscription_ids, ..self.queues[to].placement_of(&envelope) };
        self.note_arrival_at_last_leader(to, envelope.arrived_at);
        let dedup_id = envelope.dedup_id().cloned();
        let (seq, entry) = self.enqueue(cx, to, placement, Enqueued::Envelope(envelope), false);
        if let Some(id) = dedup_id {
            let original = entry.map_or(Original::Delayed, |entry| Original::InMemory(EntryHandle { seq, entry }));
            self.remember_dedup_id(cx, to, &id, original);
        }
        if let Some((entry, attempts)) = entry.zip(attempts) {
            self.record_attempts(cx, entry, *attempts);
            self.honour_retry_delay(cx, entry);
            self.update_lane(cx, self.entries[entry].lane);
        }
    }

    pub fn count_not_handed_over(&mut self, cx: &mut Context, queue: QueueRef, count: u64) {
        if count > 0 {
            let reason = "it is not durable, and a handover could not take all its messages along";
            self.queues[queue].count_drops(cx, DropCause::Full, count, reason);
        }
    }
}
