//! An MQTT session subscribes and unsubscribes.

use super::SessionManager;
use crate::context::QueueRef;
use crate::model::{Category, ClientId, Name, Refusal, Source, SubscriptionOptions};
use crate::routing::{binding_cost, check_space_for_binding};

/// A session that ends with its connection may have a few small filters even when the memory is full, so that a
/// consumer can always come.
const FEW_FILTERS: usize = 4;
const SMALL_FILTER_BYTES: u64 = 2 << 10;

impl SessionManager<'_> {
    /// The last two arguments say when the retained messages are sent.
    pub fn subscribe(
        &mut self,
        client: ClientId,
        filter: Name,
        options: SubscriptionOptions,
        retained_if_new: bool,
        retained_if_known: bool,
    ) -> Result<(), Refusal> {
        let session = self.clients[client].session().ok_or(Refusal::TakenOver)?;
        // Even one that is refused is gone through several times.
        self.cx.slice.spend(filter.len() as u64 / 8);
        let is_known = self.router.binding(session, &filter).is_some();
        let limit = self.cx.limits().subscriptions;
        if !is_known && self.router.binding_count(session) >= limit {
            return Err(Refusal::limit("subscriptions", limit));
        }
        let source = Source::parse_mqtt(&filter)?;
        self.check_receive_alone(client, &source)?;
        self.cx.check_topic_depth(&filter)?;
        if self.queues[session].retained_scans() >= FEW_FILTERS {
            self.cx.memory.check_space(Category::Indexes, 0)?;
        }
        if !is_known {
            self.check_space_for_filter(session, &filter, &options)?;
        }
        let mut wants_retained = false;
        match source {
            Source::Queue(name) => {
                self.open_queue(client, &name)?;
            }
            Source::Share { name, filter } => {
                self.find_or_create_share(name, filter)?;
            }
            Source::Topic(_) => wants_retained = if is_known { retained_if_known } else { retained_if_new },
        }
        self.bind_and_record(session, filter.clone(), options.clone(), None);
        if wants_retained {
            // The retained messages follow the answer, which has yet to be given.
            self.clients.hold_deliveries(client);
            self.send_retained(session, &filter, &options);
            self.clients.release_deliveries(client);
        }
        Ok(())
    }

    fn check_space_for_filter(
        &self,
        session: QueueRef,
        filter: &str,
        options: &SubscriptionOptions,
    ) -> Result<(), Refusal> {
        let is_small = !self.queues[session].is_durable()
            && self.router.binding_count(session) < FEW_FILTERS
            && binding_cost(filter, options) <= SMALL_FILTER_BYTES;
        if is_small { Ok(()) } else { check_space_for_binding(self.cx, filter, options) }
    }

    /// Returns false if there was no such subscription.
    pub fn unsubscribe(&mut self, client: ClientId, filter: &Name) -> bool {
        self.clients[client].session().is_some_and(|session| self.unbind(session, filter))
    }
}
