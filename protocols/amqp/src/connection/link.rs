//! What we keep of a link.

use std::borrow::Cow;
use std::collections::VecDeque;

use lanemq_core::{LinkId, Outcome, SubscriptionName};

use crate::address;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LinkKey {
    pub channel: u16,
    pub handle: u32,
}

pub(super) struct Link {
    pub id: LinkId,
    pub role: Role,
}

pub(super) enum Role {
    Incoming(Incoming),
    Outgoing(Outgoing),
    /// We have detached. Until the peer has too, what it sends is ignored.
    Detaching,
}

/// The peer sends on such a link.
pub(super) struct Incoming {
    pub destination: Destination,
    pub delivery_count: u32,
    pub credit: u32,
    /// The core has yet to answer these messages, and does so in order.
    pub unconfirmed: VecDeque<Unconfirmed>,
    pub partial: Option<Box<Partial<'static>>>,
}

pub(super) enum Destination {
    Fixed(address::Destination),
    /// Each message says where it goes.
    Relay,
    Coordinator,
}

#[derive(Clone, Copy)]
pub(super) struct Unconfirmed {
    /// This is `None` if the peer has settled the message.
    pub delivery_id: Option<u32>,
    pub size: u32,
}

/// A message, or as much of it as has come.
pub(super) struct Partial<'a> {
    pub delivery_id: u32,
    pub format: u32,
    pub is_settled: bool,
    pub transaction: Option<u64>,
    pub payload: Cow<'a, [u8]>,
}

/// We send on such a link. Its counts do not wrap, and the wire has their lower halves.
pub(super) struct Outgoing {
    pub sent: u64,
    /// This is the count up to which the peer has given credit.
    pub limit: u64,
    /// This is how far the core's count is ahead, through deliveries that were never sent.
    pub unsent: u64,
    pub is_draining: bool,
    /// The peer's last flow was a drain.
    pub was_drained: bool,
    /// A delivery was given back for lack of credit. Those on their way from the core must follow
    /// it, or they would overtake it, so the core has no credit until it has answered a `Sync`.
    pub is_returning: bool,
    /// A transaction with its deliveries has been rolled back, and it has not given credit since. What it
    /// releases now was only prefetched.
    pub is_rolling_back: bool,
    pub is_presettled: bool,
    /// This has a bit for each part of its source whose topics it has spelled with dots.
    pub dotted_parts: u64,
    pub max_message_size: u64,
    pub default_outcome: Option<Outcome>,
    /// The subscription is deleted when the link is closed.
    pub durable_subscription: Option<Box<SubscriptionName>>,
}

/// Holds the link's part of a flow.
#[derive(Clone, Copy)]
pub(super) struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub drain: bool,
}
