//! A link with a composite source has a consumer in each part's queue. They share the link's credit.

use super::Queues;
use crate::clients::{Client, Clients};
use crate::context::Context;
use crate::model::{ConsumerRef, LinkId};

impl Queues {
    /// Allows `limit` deliveries over the link, counted from the attach.
    pub fn set_credit_of_link(&mut self, client: &Client, link: LinkId, limit: u64, drain: bool) {
        let Some(first) = client.consumers_of(link).next() else { return };
        if self.consumers[first].part.is_none() {
            return self.set_credit(first, limit, drain);
        }
        // The part that is woken first may use all the credit, so they take turns.
        let mut parts: Vec<_> = client.consumers_of(link).collect();
        parts.sort_by_key(|&consumer| self.consumers[consumer].part.map(|part| part.served_at));
        for consumer in parts {
            self.set_credit(consumer, limit, drain);
        }
    }

    /// One part has had a delivery, which uses up credit of all.
    #[cold]
    pub(super) fn count_delivery_to_part(&mut self, cx: &mut Context, clients: &Clients, to: ConsumerRef) {
        if let Some(part) = &mut self.consumers[to].part {
            part.served_at = cx.next_serial();
        }
        self.share_delivery_count(clients, to);
    }

    pub(super) fn share_delivery_count(&mut self, clients: &Clients, of: ConsumerRef) {
        let (client, link) = self.link_of(of);
        for other in clients[client].consumers_of(link) {
            self.consumers[other].delivered = self.consumers[of].delivered;
        }
    }

    pub(super) fn is_any_part_draining(&self, clients: &Clients, consumer: ConsumerRef) -> bool {
        let (client, link) = self.link_of(consumer);
        clients[client].consumers_of(link).any(|part| self.consumers[part].is_draining)
    }
}
