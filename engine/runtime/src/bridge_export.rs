//! Makes the copy of a message that a bridge sends to another broker.

use std::sync::Arc;

use lanemq_core::{Address, BrokerId, Envelope, Event, Seq};
use xxhash_rust::xxh3::Xxh3;

/// A bridge's client id or container id starts with this.
pub const BRIDGE_PREFIX: &str = "lanemq-br";

/// Returns the copy of a message that goes to another broker. Each time it is made it has the same dedup id.
pub fn export_copy(envelope: &Envelope, seq: Seq, own: BrokerId) -> Envelope {
    let mut copy = envelope.clone();
    // A QoS 0 message that never waited has no number, and is never sent again.
    if copy.dedup_id().is_none() && seq > Seq(0) {
        // The time is part of it, because a restored backup uses numbers again.
        let mut hash = Xxh3::new();
        for part in [own.0, seq.0, envelope.arrived_at.0] {
            hash.update(&part.to_be_bytes());
        }
        // The id is short enough to need no allocation where it is remembered.
        copy.extras_mut().dedup_id = Some(format!("{:022x}", hash.digest128() >> 40).into());
    }
    let bridge_path = copy.bridge_path_mut();
    bridge_path.pass(own);
    bridge_path.is_export = true;
    bridge_path.topic = if let Address::Topic(topic) = &envelope.address { Some(topic.clone()) } else { None };
    copy
}

pub(crate) fn export_deliveries(events: &mut [Event], own: BrokerId) {
    for event in events {
        if let Event::Deliver(delivery, envelope) = event {
            *envelope = Arc::new(export_copy(envelope, delivery.seq, own));
        }
    }
}
