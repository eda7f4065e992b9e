//! The deliveries that a client has had, and the credit that they have used.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::model::{ClientState, Delivery, Envelope, Held, LinkId, LinkState, Origin, QoS, Seq, Source, Tag};

/// A client may answer to so many temporary queues and topics after a failover.
const MAX_ANSWERS_OWED: usize = 256;
/// A leader that hands over may not have heard of the last deliveries that were given back.
const MAX_GIVEN_BACK: usize = 1024;
/// Each subscriber of a topic brings its own copy of a message that was not stored, so a client brings only so much.
const MAX_TOPIC_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Deliveries {
    /// The key is the tag's serial.
    held: HashMap<u64, Held>,
    /// So many of those belong to links that have ended.
    orphans: usize,
}

fn link_of<'a>(state: &'a ClientState, held: &Held) -> Option<&'a LinkState> {
    state.links.get(&held.link).map(Box::as_ref).filter(|link| link.number == held.link_number)
}

fn note_given_back(state: &mut ClientState, serial: u64) {
    state.given_back.truncate(MAX_GIVEN_BACK - 1);
    state.given_back.push_front(serial);
}

impl Deliveries {
    pub fn add(&mut self, state: &mut ClientState, delivery: &Delivery, envelope: Option<&Arc<Envelope>>) {
        let serial = delivery.tag.map_or(0, |tag| tag.serial);
        state.last_serial = state.last_serial.max(serial);
        state.byte_credit_used += i64::from(delivery.byte_credit);
        state.window_used += i64::from(delivery.qos > QoS::AtMostOnce);
        let Some(link) = state.links.get_mut(&delivery.link) else {
            if delivery.tag.is_some() && !delivery.is_stored && envelope.is_some_and(|envelope| envelope.durable) {
                note_given_back(state, serial);
            }
            return;
        };
        (link.delivered, link.last_seq, link.served_at) = (link.delivered + 1, delivery.seq, serial);
        if let Some(pool) = link.attach.as_ref().filter(|attach| !attach.is_polling).and_then(|attach| attach.channel) {
            state.pools.entry(pool).or_default().0 += 1;
        }
        let Some(envelope) = envelope else { return };
        if let Some(temporary) = envelope.may_answer_to().filter(|&name| !state.may_answer_to.contains(name)) {
            state.may_answer_to.truncate(MAX_ANSWERS_OWED - 1);
            state.may_answer_to.push_front(temporary.clone());
        }
        if !delivery.is_stored {
            link.latest_arrival = link.latest_arrival.max(envelope.arrived_at);
        }
        // A session cannot give a message back, so one that is not stored is of no more use to the broker.
        let Some(tag) = delivery.tag.filter(|_| delivery.is_stored || link.attach.is_some()) else { return };
        link.held_count += 1;
        let held = Held {
            tag,
            link: delivery.link,
            link_number: link.number,
            part: delivery.part,
            seq: delivery.seq,
            number: delivery.number,
            is_enlisted: false,
            is_in_branch: false,
            unstored: (!delivery.is_stored).then(|| envelope.clone()),
        };
        self.held.insert(serial, held);
    }

    pub fn is_stored(&self, tag: Tag) -> bool {
        self.held.get(&tag.serial).is_some_and(|held| held.unstored.is_none())
    }

    pub fn enlist(&mut self, tag: Tag) {
        if let Some(held) = self.held.get_mut(&tag.serial) {
            held.is_enlisted = true;
        }
    }

    /// Another connection may commit the branch, so a message that is not stored must not come back from here.
    pub fn add_to_branch(&mut self, tag: Tag) {
        if let Some(held) = self.held.get_mut(&tag.serial) {
            (held.is_in_branch, held.unstored) = (true, None);
        }
    }

    pub fn take_from_branches(&mut self, seqs: &[Seq]) -> Vec<Tag> {
        let mut seqs = seqs.to_vec();
        seqs.sort_unstable();
        let consumed = self.held.values_mut().filter(|held| held.is_in_branch && seqs.binary_search(&held.seq).is_ok());
        let take = |held: &mut Held| {
            held.is_in_branch = false;
            held.tag
        };
        consumed.map(take).collect()
    }

    /// This is for a message that is not stored.
    pub fn give_back(&mut self, state: &mut ClientState, tag: Tag) {
        if self.held.get(&tag.serial).and_then(|held| held.unstored.as_ref()).is_some_and(|envelope| envelope.durable) {
            note_given_back(state, tag.serial);
        }
        self.forget(state, tag);
    }

    pub fn forget(&mut self, state: &mut ClientState, tag: Tag) {
        let Some(held) = self.held.remove(&tag.serial) else { return };
        match state.links.get_mut(&held.link).filter(|link| link.number == held.link_number) {
            Some(link) => link.held_count -= 1,
            None => self.orphans -= 1,
        }
        if self.held.is_empty() && self.held.capacity() > 4096 {
            self.held = HashMap::new();
        }
    }

    pub fn remove_link(&mut self, state: &mut ClientState, link: LinkId) {
        self.orphans += state.links.remove(&link).map_or(0, |link| link.held_count);
        // Waiting for a share of them keeps the cost of many detaches in step with their number.
        if 4 * self.orphans > self.held.len() {
            self.held.retain(|_, held| link_of(state, held).is_some());
            self.orphans = 0;
        }
    }

    pub fn list(&self, state: &ClientState) -> Vec<Held> {
        let mut all: Vec<_> = self.held.values().filter(|held| link_of(state, held).is_some()).cloned().collect();
        all.sort_unstable_by_key(|held| held.tag.serial);
        let mut topic_bytes = 0;
        all.retain(|held| {
            let origin = link_of(state, held).and_then(|link| link.attach.as_ref()).map(|attach| &attach.origin);
            let (Some(Origin::Source(Source::Topic(_))), Some(envelope)) = (origin, &held.unstored) else {
                return true;
            };
            topic_bytes += envelope.payload.len();
            topic_bytes <= MAX_TOPIC_BYTES
        });
        all
    }
}
