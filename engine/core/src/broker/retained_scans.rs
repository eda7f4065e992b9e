//! Sending a new subscription its retained messages.
//!
//! A few are placed at once. For more, the session keeps their place, and they are looked up as fast as the
//! client reads. What is published meanwhile waits behind them.

use std::sync::Arc;

use super::Core;
use super::admission::qos_in;
use super::jobs::PORTION;
use super::routing::Target;
use crate::state::{Backlog, Found, QueueRef, Scan};
use crate::{Envelope, Fact, Name, Placement, Priority, Protocol, QoS, RetainedScan, Seq, SubscriptionOptions, cost};

/// The topics that a subscription looks at before it is answered.
const AT_ONCE: usize = 64;
const PORTION_BYTES: u64 = 256 << 10;

fn target(queue: QueueRef, options: &SubscriptionOptions) -> Target {
    Target { queue, qos: options.qos, retain: true, ids: options.id.map(|id| Arc::new(vec![id])) }
}

impl Core {
    pub(super) fn send_retained(&mut self, at: QueueRef, filter: &Name, options: &SubscriptionOptions) {
        let Some(few) = self.few_retained(at, filter, options) else {
            return self.begin_scan(at, filter, Name::default());
        };
        for envelope in few {
            self.place(target(at, options), &envelope);
        }
    }

    /// All of them, if they are quickly found and there is room for them.
    fn few_retained(
        &mut self,
        at: QueueRef,
        filter: &str,
        options: &SubscriptionOptions,
    ) -> Option<Vec<Arc<Envelope>>> {
        let (mut search, mut few) = (self.retained.search(filter), Vec::new());
        for _ in 0..AT_ONCE {
            self.slice.spend(1);
            match self.retained.step(&mut search) {
                Found::Match(envelope) if self.wants_retained(at, options, &envelope) => few.push(envelope),
                Found::Match(_) | Found::NotYet => {}
                Found::End => {
                    let bytes = few.iter().map(|envelope| cost::envelope(envelope)).sum();
                    let is_admitted = |envelope: &Arc<Envelope>| self.admit(&target(at, options), envelope).is_ok();
                    let has_room =
                        few.iter().all(is_admitted) && !self.is_short_for_unpromised(&self.queues[at], bytes);
                    return (has_room || few.is_empty()).then_some(few);
                }
            }
        }
        None
    }

    fn wants_retained(&self, at: QueueRef, options: &SubscriptionOptions, envelope: &Envelope) -> bool {
        let client = self.queues[at].session.as_ref().and_then(|session| session.client);
        let rights = client.and_then(|client| self.clients[client].rights.as_ref());
        let sender = &envelope.sender;
        rights.is_none_or(|rights| rights.may_see_on_topic(envelope))
            && !(sender.protocol == Protocol::OF_SESSIONS && options.no_local.as_ref() == Some(&sender.client))
    }

    fn begin_scan(&mut self, at: QueueRef, filter: &Name, from: Name) {
        let (count, lane) = (self.retained.len() as u64, self.only_lane(at));
        let (first_seq, first_number) = (self.journal.next_seqs(count), self.lanes[lane].last_number + 1);
        self.lanes[lane].last_number += count;
        let place = RetainedScan { filter: filter.clone(), from: from.clone(), first_seq, first_number, count };
        if self.queues[at].durable {
            self.journal.put(Fact::RetainedScan(self.queues[at].id, place.clone()));
        }
        let scan = Scan { place, search: self.retained.search(filter).starting_at(from), sent: 0 };
        self.change_backlog(at, |backlog| backlog.add_scan(scan));
        self.mark_dirty(at);
    }

    /// It goes behind the stored messages, because the client may have seen some of those, and it has new
    /// numbers, because the client may still hold the old ones.
    pub(super) fn restart_scan(&mut self, at: QueueRef, old: RetainedScan) {
        let lane = self.only_lane(at);
        self.lanes[lane].last_number = self.lanes[lane].last_number.max(old.first_number + old.count);
        self.begin_scan(at, &old.filter, old.from.clone());
        self.journal.delete(Fact::RetainedScan(self.queues[at].id, old));
    }

    fn only_lane(&mut self, session: QueueRef) -> crate::state::LaneRef {
        self.lane_for(session, &Placement { priority: Priority::LOWEST, ..Placement::default() })
    }

    /// Gives entries to the first scan's next messages, once the client has been sent all before them.
    pub(super) fn continue_scan(&mut self, at: QueueRef) {
        if self.queues[at].consumers.is_empty() || self.unread_head(at) > 0 || self.has_enough_in_flight(at) {
            return;
        }
        self.mark_dirty(at);
        let (mut bytes, longest) = (0, self.longest_head(at));
        let most_bytes = PORTION_BYTES.min(self.memory.free() / 64);
        for _ in 0..PORTION {
            self.slice.spend(1);
            match self.next_of_scan(at) {
                Found::End => return self.change_backlog(at, Backlog::end_first_scan),
                Found::NotYet => {}
                Found::Match(envelope) => bytes += u64::from(envelope.size()),
            }
            if bytes > most_bytes || self.queues[at].head_length() >= longest {
                break;
            }
        }
        self.record_scan(at);
    }

    /// Records the topic of the scan's oldest unsettled message.
    fn record_scan(&mut self, at: QueueRef) {
        let lane = self.only_lane(at);
        let oldest = self.lanes[lane].entries.head.map(|head| &self.entries[head]);
        let queue = &mut self.queues[at];
        if let Some(scan) = queue.backlog.as_mut().and_then(|backlog| backlog.first_scan()).filter(|_| queue.durable)
            && let Some(oldest) = oldest.filter(|oldest| oldest.seq >= scan.place.first_seq)
            && let Some(envelope) = &oldest.envelope
        {
            let place = RetainedScan { from: envelope.address.name().clone(), ..scan.place.clone() };
            self.journal.write_lazily(crate::Record::Put(Box::new(Fact::RetainedScan(queue.id, place))));
        }
    }

    /// Looks at one topic, and places its message if it is for the subscriber.
    fn next_of_scan(&mut self, at: QueueRef) -> Found {
        let queue = &mut self.queues[at];
        let Some(scan) = queue.backlog.as_mut().and_then(|backlog| backlog.first_scan()) else { return Found::End };
        let options = queue.subscriptions.get(&scan.place.filter);
        let Some(options) = options.map(|options| SubscriptionOptions::clone(options)) else { return Found::End };
        let envelope = match self.retained.step(&mut scan.search) {
            Found::Match(envelope) => envelope,
            other => return other,
        };
        let (seq, number) = (Seq(scan.place.first_seq.0 + scan.sent), scan.place.first_number + scan.sent);
        scan.sent += 1;
        if !self.wants_retained(at, &options, &envelope) {
            return Found::NotYet;
        }
        let target = target(at, &options);
        if envelope.due_at() > self.now {
            self.place(target, &envelope);
            return Found::Match(envelope);
        }
        let queue = &mut self.queues[at];
        let qos = qos_in(queue, &target, &envelope);
        let placement = Placement {
            seq,
            queue: queue.id,
            number: if qos > QoS::AtMostOnce { number } else { 0 },
            priority: Priority::LOWEST,
            size: envelope.size(),
            expires_at: envelope.expires_at,
            qos,
            retain: true,
            subscription_ids: target.ids,
            ..Placement::default()
        };
        queue.counts.enqueued += 1;
        self.insert_numbered(at, &placement, Some(envelope.clone()));
        Found::Match(envelope)
    }
}
