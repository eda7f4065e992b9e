//! The outcome that a receiver gives a delivery, and what it says with it.

use std::sync::Arc;

use bytes::Bytes;
use lanemq_core::{InvalidField, MAX_DELAY, Name, Outcome, Property, Refusal, Remark, Span, Time, WallOffset};

use super::{Checked, Item, Scalar, descriptor, identifier, to_property};

const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DELIVERY_DELAY: &str = "x-opt-delivery-delay";

/// Returns `None` if the state is no outcome.
#[inline]
pub fn parse(state: Item, now: Time, offset: WallOffset) -> Checked<Option<Outcome>> {
    Ok(match state.described()? {
        Some((descriptor::ACCEPTED, _)) => Some(Outcome::Accepted),
        Some((descriptor::REJECTED, _)) => Some(Outcome::Rejected),
        Some((descriptor::RELEASED, _)) => Some(Outcome::RELEASED),
        Some((descriptor::MODIFIED, fields)) => {
            let [failed, undeliverable, annotations] = fields.items()?.fields()?;
            let until = due_at(annotations, now, offset).map_err(Refusal::from)?;
            Some(match (undeliverable.flag()?, failed.flag()?, until) {
                (true, was_seen, _) => Outcome::Undeliverable { was_seen },
                (_, true, until) => Outcome::Failed { until },
                (_, _, Some(until)) if until > now => Outcome::Deferred(until),
                _ => Outcome::RELEASED,
            })
        }
        _ => None,
    })
}

/// Returns the error of a rejected outcome, or the annotations of a modified one.
pub fn remark(state: Item) -> Checked<Option<Arc<Remark>>> {
    let mut remark = Remark::default();
    match state.described()? {
        Some((descriptor::REJECTED, fields)) => {
            let Some((_, error)) = fields.items()?.field()?.described()? else { return Ok(None) };
            let [condition, description, info] = error.items()?.fields()?;
            remark.condition = condition.text()?.map(Name::new);
            remark.description = description.text()?.map(Name::new);
            remark.details = details(info)?;
        }
        Some((descriptor::MODIFIED, fields)) => {
            let [_, _, annotations] = fields.items()?.fields()?;
            // These two are about the next delivery alone.
            let kept = named(annotations)?.filter(|(key, _)| key != DELIVERY_TIME && key != DELIVERY_DELAY);
            remark.annotations = kept.map(|(key, value)| (key, Bytes::copy_from_slice(value.encoded()))).collect();
        }
        _ => {}
    }
    Ok((remark != Remark::default()).then(|| Arc::new(remark)))
}

pub fn details(info: Item) -> Checked<Vec<(Name, Property)>> {
    Ok(named(info)?.map(|(name, value)| (name, to_property(value))).collect())
}

/// Returns the pairs of a map, with the last value for a repeated key.
fn named(map: Item<'_>) -> Checked<impl Iterator<Item = (Name, Item<'_>)>> {
    let mut pairs = std::collections::BTreeMap::new();
    for pair in map.pairs()? {
        let (key, value) = pair?;
        if let Some(key) = identifier(key) {
            pairs.insert(key, value);
        }
    }
    Ok(pairs.into_iter())
}

/// Returns when the annotations of a message or an outcome ask for it to be delivered.
pub fn due_at(annotations: Item, now: Time, offset: WallOffset) -> Result<Option<Time>, InvalidField> {
    let milliseconds = |key| match annotations.get(key).map(Item::scalar) {
        None | Some(Some(Scalar::Null)) => Ok(None),
        Some(Some(Scalar::Unsigned(value))) => Ok(Some(value)),
        Some(Some(Scalar::Signed(value) | Scalar::Timestamp(value))) if value >= 0 => Ok(Some(value as u64)),
        // Python and JavaScript make one of many a calculation.
        Some(Some(Scalar::Float(value))) if value >= 0.0 => Ok(Some(value.ceil() as u64)),
        Some(_) => Err(InvalidField::Delay),
    };
    let due_at = match milliseconds(DELIVERY_TIME)? {
        Some(time) => Some(offset.time_at(time)),
        None => milliseconds(DELIVERY_DELAY)?.map(|delay| now + Span(delay)),
    };
    if due_at.is_some_and(|due_at| due_at - now > MAX_DELAY) { Err(InvalidField::Delay) } else { Ok(due_at) }
}
