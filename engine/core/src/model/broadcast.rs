//! Many deliveries at QoS 0 as one event, so that each costs the core a pointer and not a whole event.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Delivery, Envelope, Event, LinkId};

/// A delivery takes this much of a client's byte credit beyond its size, so that empty ones count too.
pub(crate) const CREDIT_PER_DELIVERY: u32 = 64;

/// Returns the byte credit that `count` deliveries of `bytes` in all take.
#[inline(always)]
pub(crate) fn credit_for(count: u64, bytes: u64) -> u64 {
    bytes + count * u64::from(CREDIT_PER_DELIVERY)
}

/// Messages for one link that have no place in a queue, and nothing to settle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broadcast {
    pub link: LinkId,
    pub envelopes: Envelopes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Envelopes {
    One(Arc<Envelope>),
    Own(Vec<Arc<Envelope>>),
    /// Other subscribers get the same list.
    Shared(Arc<Vec<Arc<Envelope>>>),
}

impl Envelopes {
    /// Returns false if others have this list too.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, envelope: &Arc<Envelope>) -> bool {
        match self {
            Self::One(first) => *self = Self::Own(vec![first.clone(), envelope.clone()]),
            Self::Own(own) => own.push(envelope.clone()),
            Self::Shared(_) => return false,
        }
        true
    }

    /// The last holder of a list recycles its envelopes.
    pub fn recycle(self) {
        let own = match self {
            Self::One(envelope) => return envelope.recycle(),
            Self::Own(own) => Some(own),
            Self::Shared(shared) => Arc::into_inner(shared),
        };
        own.into_iter().flatten().for_each(Envelope::recycle);
    }
}

impl Deref for Envelopes {
    type Target = [Arc<Envelope>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::One(envelope) => std::slice::from_ref(envelope),
            Self::Own(own) => own,
            Self::Shared(shared) => shared,
        }
    }
}

impl Broadcast {
    #[inline(always)]
    pub fn delivery(link: LinkId, size: u32) -> Delivery {
        Delivery { link, byte_credit: size.saturating_add(CREDIT_PER_DELIVERY), ..Delivery::default() }
    }

    /// Puts each broadcast's deliveries in its place.
    pub fn expand_all(events: Vec<Event>) -> Vec<Event> {
        if !events.iter().any(|event| matches!(event, Event::Broadcast(_))) {
            return events;
        }
        let mut expanded = Vec::with_capacity(events.len());
        for event in events {
            match event {
                Event::Broadcast(Self { link, envelopes }) => expanded.extend(
                    envelopes.iter().map(|each| Event::Deliver(Self::delivery(link, each.size()), each.clone())),
                ),
                event => expanded.push(event),
            }
        }
        expanded
    }
}
