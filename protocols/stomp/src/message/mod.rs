//! Between STOMP's frames and envelope.

mod content;
mod header_names;
mod inbound;
mod outbound;

pub use content::{read_content, select_in_place};
pub use inbound::envelope;
pub use outbound::{Recipient, write_message};
