//! The headers in which RabbitMQ tells a dead letter's past.

use std::borrow::Cow;

use lanemq_core::{DeadReason, DeathCount, Envelope, WallOffset};

use crate::codec::TableWriter;

pub fn is_header(name: &[u8]) -> bool {
    name == b"x-death" || name.starts_with(b"x-first-death-") || name.starts_with(b"x-last-death-")
}

fn reason(reason: DeadReason) -> &'static str {
    match reason {
        DeadReason::Rejected => "rejected",
        DeadReason::MaxDeliveries => "delivery_limit",
        DeadReason::Expired => "expired",
        DeadReason::MaxLength => "maxlen",
    }
}

/// The latest comes first. A message in a dead-letter queue has not been through an exchange, so its last has no count yet.
fn counts(envelope: &Envelope) -> Cow<'_, [DeathCount]> {
    let counted = envelope.death_counts();
    match envelope.death() {
        Some(death) if counted.first().is_none_or(|last| last.queue != death.source) => {
            let (queue, address) = (death.source.clone(), envelope.address.clone());
            let last = DeathCount {
                queue,
                reason: death.reason,
                count: 1,
                at: envelope.arrived_at,
                address,
                is_first: counted.is_empty(),
            };
            [&[last], counted].concat().into()
        }
        _ => counted.into(),
    }
}

/// `expiration` is the one that the message was sent with.
pub fn write_headers(headers: &mut TableWriter, envelope: &Envelope, expiration: Option<&[u8]>, offset: WallOffset) {
    let counts = counts(envelope);
    headers.list_of_tables("x-death", &counts, |table, death| {
        let (exchange, key) = death.address.exchange_and_key();
        table.integer("count", death.count as i64).text("reason", reason(death.reason)).text("queue", &*death.queue);
        table.timestamp("time", offset.unix_milliseconds(death.at) / 1000);
        table.text("exchange", exchange).list_of_one_text("routing-keys", &key);
        if let Some(expiration) = expiration.filter(|_| death.is_first) {
            table.text("original-expiration", expiration);
        }
    });
    for (which, death) in [("first", counts.iter().find(|death| death.is_first)), ("last", counts.first())] {
        let Some(death) = death else { continue };
        let parts = [
            ("reason", reason(death.reason)),
            ("queue", &death.queue),
            ("exchange", death.address.exchange_and_key().0),
        ];
        for (part, text) in parts {
            headers.text(&format!("x-{which}-death-{part}"), text);
        }
    }
}
