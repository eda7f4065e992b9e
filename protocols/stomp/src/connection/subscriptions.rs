//! A connection's subscriptions, and the messages that await their ACK.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use lanemq_core::{LinkId, Name, SourcePart, Tag};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    Auto,
    /// An ACK covers all earlier messages of the subscription too.
    Client,
    ClientIndividual,
}

pub(super) struct Subscription {
    /// A client of version 1.0 may give none.
    pub id: Option<Name>,
    pub destination: Name,
    pub ack_mode: AckMode,
    pub is_browser: bool,
    pub parts: Vec<SourcePart>,
    /// The key is the number of the delivery on this connection.
    unacked: BTreeMap<u64, Unacked>,
    /// Open transactions hold so many of its messages.
    in_transactions: usize,
    /// The client has unsubscribed. The link stays until the transactions that hold its messages have ended.
    pub has_ended: bool,
}

pub(super) struct Unacked {
    pub subscription: LinkId,
    number: u64,
    message_id: u64,
    pub tag: Tag,
    pub dedup_id: Option<Name>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_link: BTreeMap<LinkId, Subscription>,
    by_id: HashMap<Name, LinkId>,
    /// This finds a message in the `unacked` of its subscription.
    by_message_id: HashMap<u64, (LinkId, u64)>,
    last_number: u64,
}

impl Subscription {
    pub fn new(
        id: Option<Name>,
        destination: Name,
        parts: Vec<SourcePart>,
        ack_mode: AckMode,
        is_browser: bool,
    ) -> Self {
        Self {
            id,
            destination,
            ack_mode,
            is_browser,
            parts,
            unacked: BTreeMap::new(),
            in_transactions: 0,
            has_ended: false,
        }
    }
}

impl Subscriptions {
    pub fn count(&self) -> usize {
        self.by_link.len()
    }

    pub fn find_by_id(&self, id: &str) -> Option<LinkId> {
        self.by_id.get(id).copied()
    }

    pub fn find_by_destination(&self, destination: &str) -> Option<LinkId> {
        self.by_link.iter().find(|(_, each)| each.destination == destination && !each.has_ended).map(|(key, _)| *key)
    }

    /// Returns `None` once the client has unsubscribed.
    pub fn live(&self, link: LinkId) -> Option<&Subscription> {
        self.by_link.get(&link).filter(|subscription| !subscription.has_ended)
    }

    pub fn add(&mut self, link: LinkId, subscription: Subscription) {
        if let Some(id) = &subscription.id {
            self.by_id.insert(id.clone(), link);
        }
        self.by_link.insert(link, subscription);
    }

    /// Its messages can no longer be acknowledged, and its id is free again.
    pub fn end(&mut self, key: LinkId) {
        let Some(subscription) = self.by_link.get_mut(&key).filter(|subscription| !subscription.has_ended) else {
            return;
        };
        subscription.has_ended = true;
        if let Some(id) = &subscription.id {
            self.by_id.remove(id);
        }
        for unacked in std::mem::take(&mut subscription.unacked).into_values() {
            // The message may have gone to another subscription already, if the core has ended this one.
            if self.by_message_id.get(&unacked.message_id) == Some(&(key, unacked.number)) {
                self.by_message_id.remove(&unacked.message_id);
            }
        }
    }

    /// Returns true if the subscription has ended and no transaction needs it, so that its link is to be detached.
    pub fn remove_if_unneeded(&mut self, link: LinkId) -> bool {
        let is_unneeded = self.by_link.get(&link).is_some_and(|each| each.has_ended && each.in_transactions == 0);
        if is_unneeded {
            self.by_link.remove(&link);
        }
        is_unneeded
    }

    /// Returns the links of all subscriptions.
    pub fn clear(&mut self) -> Vec<LinkId> {
        std::mem::take(self).by_link.into_keys().collect()
    }

    pub fn add_unacked(&mut self, subscription: LinkId, message_id: u64, tag: Tag, dedup_id: Option<Name>) {
        self.last_number += 1;
        self.put_back(Unacked { subscription, number: self.last_number, message_id, tag, dedup_id });
    }

    /// The message awaits its ACK again, unless its subscription has ended.
    pub fn put_back(&mut self, unacked: Unacked) {
        if let Some(subscription) = self.by_link.get_mut(&unacked.subscription).filter(|each| !each.has_ended) {
            self.by_message_id.insert(unacked.message_id, (unacked.subscription, unacked.number));
            subscription.unacked.insert(unacked.number, unacked);
        }
    }

    /// Takes a message, and for a `cumulative` frame the earlier ones that it covers. The oldest comes first.
    pub fn take_unacked(&mut self, message_id: u64, cumulative: bool) -> Option<Vec<Unacked>> {
        let &(key, number) = self.by_message_id.get(&message_id)?;
        let subscription = self.by_link.get_mut(&key)?;
        let first = if cumulative && subscription.ack_mode == AckMode::Client { 0 } else { number };
        let taken: Vec<_> =
            subscription.unacked.extract_if(first..=number, |_, _| true).map(|(_, each)| each).collect();
        for unacked in &taken {
            self.by_message_id.remove(&unacked.message_id);
        }
        Some(taken)
    }

    pub fn enter_transaction(&mut self, key: LinkId) {
        if let Some(subscription) = self.by_link.get_mut(&key) {
            subscription.in_transactions += 1;
        }
    }

    pub fn leave_transaction(&mut self, key: LinkId) {
        if let Some(subscription) = self.by_link.get_mut(&key) {
            subscription.in_transactions -= 1;
        }
    }
}
