//! Sending a new MQTT subscription its retained messages.
//!
//! A few are placed at once. For more, the session's queue gets a scan, which looks them up as the client reads.

use std::sync::Arc;

use super::SessionManager;
use crate::context::{JOB_STEPS, QueueRef, cost};
use crate::model::{Envelope, Name, SubscriptionOptions};
use crate::queues::Target;
use crate::retained::Found;
use crate::routing::RouteFilter;

/// A subscription looks at so many topics before it is answered.
const MAX_TOPICS_AT_ONCE: usize = 64;
const MAX_BYTES_PER_JOB: u64 = 256 << 10;

fn target_for(queue: QueueRef, options: &SubscriptionOptions) -> Target {
    Target { queue, qos: options.qos, retain: true, subscription_ids: options.id.map(|id| Arc::new(vec![id])) }
}

impl SessionManager<'_> {
    pub(super) fn send_retained(&mut self, session: QueueRef, filter: &Name, options: &SubscriptionOptions) {
        let target = target_for(session, options);
        let route_filter = self.route_filter(session, filter, options, None);
        match self.find_few_retained(filter, &route_filter) {
            Some(few) if self.has_space_for(&target, &few) => {
                for envelope in few {
                    self.router.place(self.cx, self.clients, self.queues, target.clone(), &envelope);
                }
            }
            _ => self.queues.begin_scan(self.cx, self.retained, session, filter, Name::default()),
        }
    }

    /// Returns all the messages for the filter, if they are quickly found.
    fn find_few_retained(&mut self, filter: &str, route_filter: &RouteFilter) -> Option<Vec<Arc<Envelope>>> {
        let (mut search, mut few) = (self.retained.search(filter), Vec::new());
        for _ in 0..MAX_TOPICS_AT_ONCE {
            self.cx.slice.spend(1);
            match self.retained.step(&mut search) {
                Found::Match(envelope) if route_filter.accepts(&envelope) => few.push(envelope),
                Found::Match(_) | Found::NotYet => {}
                Found::End => return Some(few),
            }
        }
        None
    }

    fn has_space_for(&self, target: &Target, envelopes: &[Arc<Envelope>]) -> bool {
        let bytes = envelopes.iter().map(|envelope| cost::envelope(envelope)).sum();
        let are_admitted = envelopes.iter().all(|envelope| self.queues.admit(self.cx, target, envelope).is_ok());
        envelopes.is_empty() || (are_admitted && !self.queues[target.queue].is_over_qos0_share(self.cx, bytes))
    }

    /// Takes the next steps of the job that moves a subscription's backlog to its head.
    pub fn refill_from_backlog(&mut self, queue: QueueRef) {
        if self.queues.refill_from_backlog(self.cx, self.clients, queue) {
            self.continue_scan(queue);
        }
    }

    fn continue_scan(&mut self, session: QueueRef) {
        let Some(filter) = self.queues[session].scanned_filter() else { return };
        let Some(options) = self.router.binding(session, filter) else {
            // The client has unsubscribed since.
            return self.queues.end_scan(self.cx, session);
        };
        let (target, route_filter) = (target_for(session, options), self.route_filter(session, filter, options, None));
        let (mut bytes, max_bytes) = (0, MAX_BYTES_PER_JOB.min(self.cx.memory.free() / 64));
        for _ in 0..JOB_STEPS {
            self.cx.slice.spend(1);
            match self.queues.step_scan(self.retained, session) {
                Found::End => return self.queues.end_scan(self.cx, session),
                Found::Match(envelope) if route_filter.accepts(&envelope) => {
                    bytes += u64::from(envelope.size());
                    if envelope.due_at() > self.cx.now {
                        self.router.place(self.cx, self.clients, self.queues, target.clone(), &envelope);
                        // Placing may end the scan to make space, and the next scan has another filter.
                        break;
                    }
                    self.queues.insert_scanned(self.cx, target.clone(), envelope);
                }
                Found::Match(_) | Found::NotYet => {}
            }
            if bytes > max_bytes || self.queues[session].is_head_full(self.cx) {
                break;
            }
        }
        self.queues.record_scan_progress(self.cx, session);
    }
}
