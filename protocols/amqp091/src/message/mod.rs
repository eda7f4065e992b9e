//! Between a message of AMQP 0-9-1 and an envelope.

mod content;
mod deaths;
mod inbound;
mod outbound;

pub use content::read_content;
pub use inbound::{Published, read_header};
pub use outbound::{Recipient, write_delivery, write_returned};

use lanemq_core::Envelope;

use crate::codec::properties::Properties;

const GROUP_ID: &str = "group-id";
const DEDUP_ID: &str = "dedup-id";

/// Returns `None` for a message of another protocol.
#[inline]
fn own_parts(envelope: &Envelope) -> Option<(&[u8], &[u8])> {
    envelope.payload.split_at_checked(envelope.body_at as usize).filter(|_| envelope.format == crate::FORMAT)
}

fn own_properties(envelope: &Envelope) -> Option<Properties<'_>> {
    Properties::read(own_parts(envelope)?.0).ok()
}
