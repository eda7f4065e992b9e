//! What each kind of state costs in memory, with its share of the tables that hold it.

use crate::state::{Consumer, Entry, Lane, Queue, Session};
use crate::{Attempts, Envelope, Extras, Name, Placement, QueueKind, SubscriptionOptions};

pub const ENTRY: u64 = size_of::<Entry>() as u64;
/// An unsettled delivery, here and in its connection.
pub const FLIGHT: u64 = 72;
pub const EXPIRY: u64 = 40;
pub const CONSUMER: u64 = size_of::<Consumer>() as u64 + 96;
/// A node, and the smallest table of children.
const TREE_NODE: u64 = 288;
const TIMER: u64 = 96;
/// A shorter name is inline.
const MAX_INLINE: usize = 23;

#[inline]
pub fn text(text: &str) -> u64 {
    if text.len() > MAX_INLINE { text.len() as u64 + 32 } else { 0 }
}

#[inline]
fn optional(name: Option<&Name>) -> u64 {
    name.map_or(0, |name| text(name))
}

#[inline]
pub fn envelope(envelope: &Envelope) -> u64 {
    let extras = envelope.extras.as_deref().map_or(0, |extras| {
        let remark = extras.death.as_ref().and_then(|death| death.remark.as_ref()).map_or(0, |remark| remark.size());
        let via = extras.bridge_path.as_ref().map(|bridge_path| &bridge_path.via);
        (size_of::<Extras>() + remark) as u64 + optional(extras.dedup_id.as_ref()) + optional(via)
    });
    let names = optional(envelope.group.as_ref()) + text(&envelope.sender.client);
    u64::from(envelope.size()) + size_of::<Envelope>() as u64 + 32 + extras + names
}

#[inline]
pub fn lane(lane: &Lane) -> u64 {
    size_of::<Lane>() as u64 + 64 + optional(lane.group.as_ref())
}

/// For a message that has no entry yet.
pub fn placement(placement: &Placement) -> u64 {
    let ids = placement.subscription_ids.as_deref().map_or(0, |ids| subscription_ids(ids));
    2 * size_of::<Placement>() as u64 + optional(placement.group.as_ref()) + ids
}

pub fn subscription_ids(ids: &[u32]) -> u64 {
    96 + size_of_val(ids) as u64
}

pub fn attempts(attempts: &Attempts) -> u64 {
    2 * size_of::<Attempts>() as u64 + attempts.remark.as_ref().map_or(0, |remark| remark.size() as u64)
}

pub fn retained(retained: &Envelope) -> u64 {
    envelope(retained) + 64 + if retained.expires_at == crate::Time::NEVER { 0 } else { TIMER }
}

/// A selector is kept compiled too.
pub fn filter(filter: &str, options: &SubscriptionOptions) -> u64 {
    let selector = options.selector.as_ref().map_or(0, |selector| 16 * selector.len() as u64);
    384 + text(filter) + selector + optional(options.no_local.as_ref())
}

pub fn tree_node(level: &str) -> u64 {
    TREE_NODE + text(level)
}

pub fn queue(kind: &QueueKind) -> u64 {
    let session = if let QueueKind::Session(_) = kind { size_of::<Session>() as u64 + TIMER } else { 0 };
    size_of::<Queue>() as u64 + 256 + session + 2 * text(&kind.name())
}

/// What a session has beyond [`queue`].
pub fn session(session: &Session) -> u64 {
    let will = session.facts.will.as_ref().map_or(0, |will| envelope(&will.envelope));
    will + 40 * session.exchanges.len() as u64 + optional(session.facts.user.as_ref())
}
