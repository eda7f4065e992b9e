//! A message as JSON, which plain TCP and HTTP share.

mod inbound;
mod outbound;
mod property;

use lanemq_core::Format;

pub use inbound::{Sent, envelope, max_text_bytes, remark};
pub use outbound::Received;
pub use property::{read_property, write_property};

use crate::FormatReader;

/// The payload is a message in JSON, as its sender wrote it.
const FORMAT: Format = Format(2);

pub const READER: FormatReader = FormatReader {
    id: FORMAT,
    read_content: |envelope| inbound::read_content(&envelope.payload),
    select_in_place: None,
};
