//! What the model's types cost in memory, each with its share of the tables that hold it.

use crate::model::{Envelope, Extras, Name, Placement};

pub const TIMER: u64 = 96;
/// A name of at most this many bytes is stored inline, and costs nothing more.
const MAX_INLINE: usize = 23;
const TEXT_OVERHEAD: u64 = 32;

#[inline]
pub fn text(text: &str) -> u64 {
    if text.len() > MAX_INLINE { text.len() as u64 + TEXT_OVERHEAD } else { 0 }
}

#[inline]
pub fn optional_text(name: Option<&Name>) -> u64 {
    name.map_or(0, |name| text(name))
}

#[inline]
pub fn envelope(envelope: &Envelope) -> u64 {
    let names = optional_text(envelope.group.as_ref()) + text(&envelope.sender.client);
    u64::from(envelope.size()) + ENVELOPE + envelope.extras.as_deref().map_or(0, extras) + names
}

/// What any envelope takes beside its payload and its names.
pub const ENVELOPE: u64 = size_of::<Envelope>() as u64 + 32;

fn extras(extras: &Extras) -> u64 {
    let remark = extras.death.as_ref().and_then(|death| death.remark.as_ref()).map_or(0, |remark| remark.size());
    let via = extras.bridge_path.as_ref().map(|path| &path.via);
    let addresses = extras.other_addresses.iter().map(|address| size_of_val(address) + address.name().len());
    let deaths =
        extras.death_counts.iter().map(|each| size_of_val(each) + each.queue.len() + each.address.name().len());
    (size_of::<Extras>() + remark + addresses.chain(deaths).sum::<usize>()) as u64
        + optional_text(extras.dedup_id.as_ref())
        + optional_text(extras.may_answer_to.as_ref())
        + optional_text(via)
}

/// The cost of a message that has no entry yet, because it is delayed or in a backlog.
pub fn placement(placement: &Placement) -> u64 {
    let ids = placement.subscription_ids.as_deref().map_or(0, |ids| subscription_ids(ids));
    2 * size_of::<Placement>() as u64 + optional_text(placement.group.as_ref()) + ids
}

pub fn subscription_ids(ids: &[u32]) -> u64 {
    96 + size_of_val(ids) as u64
}
