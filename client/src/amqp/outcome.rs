//! Reads the outcomes and errors that the broker sends.

use anyhow::Result;
use lanemq_amqp::codec::{Item, Items, condition, descriptor};

use crate::RemoteOutcome;

/// Returns what an `error` field says.
pub fn cause(error: Item) -> String {
    let fields =
        error.described().ok().flatten().and_then(|(_, fields)| fields.items().and_then(Items::fields::<2>).ok());
    match fields.map(|fields| fields.map(|field| field.text().ok().flatten())) {
        Some([Some(condition), description]) => format!("{} ({condition})", description.unwrap_or_default()),
        _ => "it gave no reason".into(),
    }
}

/// RabbitMQ rejects when a queue is full or out of reach. It gives no error then, or one with a `reason`.
fn rejection(error: Item) -> Result<RemoteOutcome> {
    let Some((_, fields)) = error.described()? else {
        return Ok(RemoteOutcome::TryLater(
            "it has rejected the message without an error: its queue may be full".into(),
        ));
    };
    let [_, _, info] = fields.items()?.fields()?;
    Ok(match (cause(error), info.get("reason").and_then(Item::name)) {
        (cause, Some(b"maxlen" | b"unavailable")) => RemoteOutcome::TryLater(cause),
        (cause, _) if cause.ends_with(&format!("({})", condition::LIMIT)) => RemoteOutcome::over_limit(cause),
        (cause, _) => RemoteOutcome::Refused(cause),
    })
}

/// Returns `None` for a state that is no outcome yet.
pub fn remote_outcome(state: Item) -> Result<Option<RemoteOutcome>> {
    Ok(Some(match state.described()? {
        Some((descriptor::ACCEPTED, _)) => RemoteOutcome::Accepted,
        Some((descriptor::REJECTED, fields)) => rejection(fields.items()?.field()?)?,
        Some((descriptor::MODIFIED, _)) => {
            RemoteOutcome::Refused("it has modified the message, and not taken it".into())
        }
        Some((descriptor::RELEASED, _)) => {
            RemoteOutcome::Refused("it has released the message: no queue may want it".into())
        }
        _ => return Ok(None),
    }))
}
