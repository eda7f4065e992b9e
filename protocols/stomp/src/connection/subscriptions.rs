//! A connection's subscriptions, and the messages that await their ACK.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use lanemq_core::{Address, LinkId, Name, Spelling, Tag};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    Auto,
    /// An ACK covers all earlier messages of the subscription too.
    Client,
    ClientIndividual,
}

/// A subscription goes by the first of its links. It has one link for each part of its destination.
pub(super) type SubscriptionKey = LinkId;

pub(super) struct Subscription {
    /// A client of version 1.0 may give none.
    pub id: Option<Name>,
    pub destination: Name,
    pub ack_mode: AckMode,
    pub is_browser: bool,
    pub links: Vec<LinkId>,
    /// So many of its links have yet to attach.
    pub attaching: usize,
    /// The key is the number of the delivery on this connection.
    unacked: BTreeMap<u64, Unacked>,
    /// Open transactions hold so many of its messages.
    in_transactions: usize,
    /// The client has unsubscribed. The links stay until the transactions that hold its messages have ended.
    pub has_ended: bool,
}

pub(super) struct Link {
    pub subscription: SubscriptionKey,
    /// This is `None` for a link that gets messages from topics.
    pub queue: Option<Address>,
    pub spelling: Spelling,
}

pub(super) struct Unacked {
    pub subscription: SubscriptionKey,
    number: u64,
    message_id: u64,
    pub tag: Tag,
    pub dedup_id: Option<Name>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    by_key: BTreeMap<SubscriptionKey, Subscription>,
    by_id: HashMap<Name, SubscriptionKey>,
    links: HashMap<LinkId, Link>,
    /// This finds a message in the `unacked` of its subscription.
    by_message_id: HashMap<u64, (SubscriptionKey, u64)>,
    last_number: u64,
}

impl Subscription {
    pub fn new(id: Option<Name>, destination: Name, ack_mode: AckMode, is_browser: bool) -> Self {
        let (links, unacked) = Default::default();
        Self {
            id,
            destination,
            ack_mode,
            is_browser,
            links,
            attaching: 0,
            unacked,
            in_transactions: 0,
            has_ended: false,
        }
    }
}

impl Subscriptions {
    pub fn link_count(&self) -> usize {
        self.links.len()
    }

    pub fn find_by_id(&self, id: &str) -> Option<SubscriptionKey> {
        self.by_id.get(id).copied()
    }

    pub fn find_by_destination(&self, destination: &str) -> Option<SubscriptionKey> {
        self.by_key.iter().find(|(_, each)| each.destination == destination && !each.has_ended).map(|(key, _)| *key)
    }

    pub fn get(&self, key: SubscriptionKey) -> Option<&Subscription> {
        self.by_key.get(&key)
    }

    /// Returns `None` once the client has unsubscribed.
    pub fn of_link(&self, link: LinkId) -> Option<(&Subscription, &Link)> {
        let link = self.links.get(&link)?;
        Some((self.by_key.get(&link.subscription).filter(|subscription| !subscription.has_ended)?, link))
    }

    pub fn add(&mut self, key: SubscriptionKey, mut subscription: Subscription, links: Vec<(LinkId, Link)>) {
        subscription.links = links.iter().map(|(id, _)| *id).collect();
        subscription.attaching = links.len();
        if let Some(id) = &subscription.id {
            self.by_id.insert(id.clone(), key);
        }
        self.by_key.insert(key, subscription);
        self.links.extend(links);
    }

    /// Returns the subscription once all its links have attached.
    pub fn count_attached(&mut self, key: SubscriptionKey) -> Option<&Subscription> {
        let subscription = self.by_key.get_mut(&key)?;
        subscription.attaching -= 1;
        (subscription.attaching == 0).then_some(subscription)
    }

    /// Its messages can no longer be acknowledged, and its id is free again.
    pub fn end(&mut self, key: SubscriptionKey) {
        let Some(subscription) = self.by_key.get_mut(&key).filter(|subscription| !subscription.has_ended) else {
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

    /// Returns the links to detach, if the subscription has ended and no transaction needs it.
    pub fn remove_if_unneeded(&mut self, key: SubscriptionKey) -> Vec<LinkId> {
        if !self.by_key.get(&key).is_some_and(|each| each.has_ended && each.in_transactions == 0) {
            return Vec::new();
        }
        let links = self.by_key.remove(&key).map(|subscription| subscription.links).unwrap_or_default();
        for link in &links {
            self.links.remove(link);
        }
        links
    }

    /// Returns the links of all subscriptions.
    pub fn clear(&mut self) -> Vec<LinkId> {
        std::mem::take(self).by_key.into_values().flat_map(|subscription| subscription.links).collect()
    }

    pub fn add_unacked(&mut self, subscription: SubscriptionKey, message_id: u64, tag: Tag, dedup_id: Option<Name>) {
        self.last_number += 1;
        self.put_back(Unacked { subscription, number: self.last_number, message_id, tag, dedup_id });
    }

    /// The message awaits its ACK again, unless its subscription has ended.
    pub fn put_back(&mut self, unacked: Unacked) {
        if let Some(subscription) = self.by_key.get_mut(&unacked.subscription).filter(|each| !each.has_ended) {
            self.by_message_id.insert(unacked.message_id, (unacked.subscription, unacked.number));
            subscription.unacked.insert(unacked.number, unacked);
        }
    }

    /// Takes a message, and for a `cumulative` frame the earlier ones that it covers. The oldest comes first.
    pub fn take_unacked(&mut self, message_id: u64, cumulative: bool) -> Option<Vec<Unacked>> {
        let &(key, number) = self.by_message_id.get(&message_id)?;
        let subscription = self.by_key.get_mut(&key)?;
        let first = if cumulative && subscription.ack_mode == AckMode::Client { 0 } else { number };
        let taken: Vec<_> =
            subscription.unacked.extract_if(first..=number, |_, _| true).map(|(_, each)| each).collect();
        for unacked in &taken {
            self.by_message_id.remove(&unacked.message_id);
        }
        Some(taken)
    }

    pub fn enter_transaction(&mut self, key: SubscriptionKey) {
        if let Some(subscription) = self.by_key.get_mut(&key) {
            subscription.in_transactions += 1;
        }
    }

    pub fn leave_transaction(&mut self, key: SubscriptionKey) {
        if let Some(subscription) = self.by_key.get_mut(&key) {
            subscription.in_transactions -= 1;
        }
    }
}
