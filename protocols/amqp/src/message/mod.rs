//! An AMQP message: its sections, and the ways between it and an envelope.

mod content;
mod inbound;
mod jms;
mod outbound;
mod sections;
mod selector_fields;

pub use content::read_content;
pub use inbound::envelope;
pub use outbound::{Receiver, write};
pub use sections::{Sections, property};
pub(crate) use selector_fields::select_in_place;
